"""The tape: one node for each executed step that a gradient may flow back through."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.backends.array import Array
from oarlock.core.call import Call
from oarlock.core.recording import execute
from oarlock.core.state import state
from oarlock.core.tensor import Tensor, wrap

# Where an input came from: a node and which of its outputs, or a leaf Tensor and 0. None if it takes no gradient.
Edge = tuple[Any, int] | None
Cotangents = Sequence[Tensor | None]

next_serial = itertools.count().__next__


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

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.call.name

    def backward(self, cotangents: Cotangents, needs: tuple[bool, ...]) -> Cotangents:
        specs = tuple([None if g is None else g._array.spec for g in cotangents])
        call = self.call.gradient(self.saved_positions, needs, specs)
        given = [g for g in cotangents if g is not None]
        operands = self.saved + [g._array for g in given]
        if state.grad_enabled:
            restored = map(self.restore, self.saved, self.saved_positions)
            return run_call(call, operands, [*map(edge_of, restored), *map(edge_of, given)])
        return run_call(call, operands, None)


def run_call(call: Call, operands: list[Any], edges: list[Edge] | None) -> list[Any]:
    """Execute `call` and return a Tensor or None for each output, on the tape if any of `edges` is live."""
    arrays = execute(call, operands)
    outputs: list[Any] = list(map(wrap, arrays))
    if edges is not None and any(edges):
        positions = call.saved_for(tuple(map(bool, edges)))
        if positions is not None:
            values = operands + arrays
            node = CallNode(edges, len(arrays), [values[at] for at in positions])
            node.call, node.saved_positions = call, positions
            for output, flows in enumerate(call.differentiable):
                if flows:
                    attach(outputs[output], node, output)
    if len(outputs) == len(call.output_specs):
        return outputs
    present = iter(outputs)
    return [None if spec is None else next(present) for spec in call.output_specs]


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
