"""The tape: one node for each executed step that a gradient may flow back through."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.backends.array import Array, Placement
from oarlock.core.call import Call
from oarlock.core.pending import postpone
from oarlock.core.recording import execute
from oarlock.core.state import Defaults, state
from oarlock.core.tensor import Tensor, wrap

# Where an input came from: a node and which of its outputs, or a leaf Tensor and 0. None if it takes no gradient.
Edge = tuple[Any, int] | None
Cotangents = Sequence[Tensor | None]

next_serial, _new = itertools.count().__next__, object.__new__


def edge_of(operand: Any) -> Edge:
    if not isinstance(operand, Tensor) or operand.stop_gradient or not operand._array.spec.dtype.is_inexact:
        return None
    return (operand, 0) if operand._node is None else (operand._node, operand._output)


def attach(tensor: Tensor, node: Any, output: int) -> Tensor:
    """Make `tensor` the given output of `node`."""
    tensor._node, tensor._output, tensor.stop_gradient = node, output, False
    return tensor


class Node:
    """A step on the tape. Nodes run backwards in the reverse of the order in which they were made."""

    __slots__ = ("edges", "output_count", "serial", "was_recorded", "hooks", "saved", "__weakref__")
    name: str
    # Whether `backward` only runs operators, and whether it takes doubtful cotangents as they are. See `core.doubt`.
    is_pure = takes_doubtful = False

    def __init__(self, edges: Sequence[Edge], output_count: int, saved: Any) -> None:
        self.edges = edges
        self.output_count = output_count
        self.saved = saved  # Becomes None when a backward pass releases the node.
        self.serial = next_serial()
        self.was_recorded = state.recording is not None
        self.hooks: dict[int, dict[int, Callable[..., Any]]] | None = None

    def backward(self, cotangents: Cotangents, needs: tuple[bool, ...]) -> Cotangents:
        """Return a cotangent, or None, for each edge. Those that `needs` leaves out are ignored."""
        raise NotImplementedError

    def restore(self, value: Any, position: int) -> Any:
        """Return a saved input or output, counted together, as a tensor with the history that it had."""
        if not isinstance(value, Array):
            return value
        tensor = wrap(value)
        edge = self.edges[position] if position < len(self.edges) else (self, position - len(self.edges))
        return tensor if edge is None or not tensor.dtype.is_inexact else attach(tensor, *edge)


class CallNode(Node):
    __slots__ = ("call", "saved_positions")
    call: Call
    saved_positions: tuple[int, ...]
    is_pure = True

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.call.name

    def backward(self, cotangents: Cotangents, needs: tuple[bool, ...]) -> Cotangents:
        operands = self.saved.copy()
        specs: list[Any] = []
        for g in cotangents:
            if g is None:
                specs.append(None)
            else:
                operands.append(array := g._array)
                specs.append(array.spec)
        key = self.saved_positions, needs, tuple(specs)
        call = self.call.gradients.get(key) or self.call.gradient(*key)
        if state.grad_enabled:
            restored = map(self.restore, self.saved, self.saved_positions)
            given = [edge_of(g) for g in cotangents if g is not None]
            return run_call(call, operands, [*map(edge_of, restored), *given])
        if call.is_sparse and self._may_postpone(call):
            return [spec and wrap(postpone(call, operands)) for spec in call.output_specs]
        return run_call(call, operands, None)

    def _may_postpone(self, call: Call) -> bool:
        """A leaf's gradient goes to an optimizer, which can then read the touched rows in place of a whole table."""
        is_for_leaf = any(
            spec and edge and isinstance(edge[0], Tensor) for spec, edge in zip(call.output_specs, self.edges)
        )
        return is_for_leaf and Defaults.observer is None and not Placement.has_devices


def run_call(call: Call, operands: list[Any], edges: list[Edge] | None) -> list[Any]:
    """Execute `call` and return a Tensor or None for each output, on the tape if there are `edges`."""
    arrays, node = execute(call, operands), None
    if edges is not None:
        needs = tuple(map(bool, edges))
        positions = call.saved.get(needs) or call.saved_for(needs)
        if positions is not None:
            node = CallNode(edges, len(arrays), [*map((operands + arrays).__getitem__, positions)])
            node.call, node.saved_positions = call, positions
    outputs: list[Any] = []
    for array in arrays:
        # This is `wrap` and `attach`, whose calls would cost a twentieth of a small operator.
        tensor = _new(Tensor)
        tensor._array = array
        if node is not None and call.differentiable[output := len(outputs)]:
            tensor._node, tensor._output, tensor.stop_gradient = node, output, False
        outputs.append(tensor)
    if call.has_gaps:
        for at, spec in enumerate(call.output_specs):
            if spec is None:
                outputs.insert(at, None)
    return outputs


class FunctionNode(Node):
    """A step whose gradient is a Python function of `(node, cotangents)`, such as a host call or a PyLayer."""

    __slots__ = ("name", "function")

    def __init__(
        self, name: str, function: Callable[..., Cotangents], inputs: Sequence[Any], outputs: int, saved: Any
    ) -> None:
        super().__init__([edge_of(operand) for operand in inputs], outputs, saved)
        self.name, self.function = name, function

    def backward(self, cotangents: Cotangents, needs: tuple[bool, ...]) -> Cotangents:
        return self.function(self, cotangents)
