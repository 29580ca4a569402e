"""Turns a graph of primitives into calls of jax, while jax traces. `backends/reference.py` says what each means."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from oarlock.backends.xla import elementwise, movement, products
from oarlock.backends.xla.checkpointing import fold_in_reverse
from oarlock.backends.xla.ordered import Ordered, pick
from oarlock.ir import dtypes
from oarlock.ir.graph import Graph, is_check
from oarlock.ir.prims import Failure
from oarlock.ir.value import ELEMENTWISE, Value
from oarlock.passes.simplify import identity_of


class Lowering:
    """A device cannot raise, so checks fold into `status`: the number of the first that failed, or 0, and its value."""

    def __init__(self) -> None:
        self.failures: list[Failure] = []
        self.status: Any = np.zeros(2, np.int64)
        self._loops = {"scan": self._scan, "cond": self._cond, "while": self._while, "unwind": self._unwind}

    def lower(self, graph: Graph, arguments: Sequence[Ordered]) -> list[Ordered]:
        values: dict[Value, Any] = dict(zip(graph.inputs, arguments))
        for node in graph.nodes:
            values[node] = self._node(node, [values[operand] for operand in node.inputs])
        return [values[output] for output in graph.outputs]

    def _node(self, node: Value, operands: list[Any]) -> Any:
        if node.prim in self._loops:
            return self._loops[node.prim](node, operands)
        if 0 in node.shape:
            return _filled(node, 0)
        if node.prim in ELEMENTWISE:
            order = node.order
            return Ordered(self._elementwise(node, [movement.spread(x, node.shape, order) for x in operands]), order)
        if node.prim.startswith(("conv", "contract")) and any(0 in x.shape for x in node.inputs):
            return _filled(node, 0)
        return _RULES[node.prim](node, *operands)

    def _elementwise(self, node: Value, arrays: list[Any]) -> Any:
        if node.prim == "cast":
            return elementwise.cast(arrays[0], node.dtype)
        if node.prim == "bitcast":
            return arrays[0].view(node.dtype.numpy)
        if node.prim != "require":
            return elementwise.FUNCTIONS[node.prim](*arrays)
        if is_check(node):
            self.failures.append(node.attrs[0])
            x, holds = (Ordered(array, node.order).logical.ravel() for array in arrays)
            first = jnp.argmin(holds)
            failure = jnp.stack([np.int64(len(self.failures)), x[first].astype(np.int64)])
            self.status = jnp.where((self.status[0] != 0) | holds[first], self.status, failure)
        return arrays[0]

    def _block(self, graph: Graph, status: Any, arguments: Sequence[Ordered], like: Sequence[Value]) -> tuple[Any, Any]:
        """Lower a branch or a loop's body, and return its status and results, in the orders of `like`."""
        self.status = status
        results = self.lower(graph, arguments)
        return self.status, _along(results, like)

    def _scan(self, node: Value, operands: list[Ordered]) -> list[Ordered]:
        step, length, carried, sliced, reverse = node.attrs
        variables, rows = step.outputs[:carried], step.inputs[carried : carried + sliced]
        initial = _along(operands, variables)

        def body(state: Any, arrays: list[Any]) -> Any:
            arguments = [*_label(state[1], variables), *_label(arrays, rows), *operands[carried + sliced :]]
            status, results = self._block(step, state[0], arguments, step.outputs)
            return (status, results[:carried]), results

        sequences = [x.along(_stacked(row)) for x, row in zip(operands[carried:], rows)]
        (self.status, _), stacks = lax.scan(body, (self.status, initial), sequences, length, reverse)
        for at, first in enumerate(initial):
            stacks[at] = jnp.concatenate([stacks[at], first[None]] if reverse else [first[None], stacks[at]])
        return [Ordered(stack, _stacked(y)) for stack, y in zip(stacks, step.outputs)]

    def _cond(self, node: Value, operands: list[Ordered]) -> list[Ordered]:
        like = node.attrs[0].outputs
        first, second = (functools.partial(self._block, way, arguments=operands[1:], like=like) for way in node.attrs)
        self.status, results = lax.cond(operands[0].array.reshape(()), first, second, self.status)
        return _label(results, like)

    def _while(self, node: Value, operands: list[Ordered]) -> list[Ordered]:
        """Repeat a turn for as long as the first of the values that it carries is true."""
        [turn] = node.attrs
        variables = turn.inputs[: len(turn.outputs)]

        def body(state: tuple[Any, Any]) -> tuple[Any, Any]:
            return self._block(turn, state[0], [*_label(state[1], variables), *operands[len(variables) :]], variables)

        start = self.status, _along(operands, variables)
        self.status, results = lax.while_loop(lambda state: state[1][0] & (state[0][0] == 0), body, start)
        return _label(results, variables)

    def _unwind(self, node: Value, operands: list[Ordered]) -> list[Ordered]:
        """Go back over a loop's turns, last first. `back` takes a turn's inputs, and then what it carries."""
        (turn, back), status = node.attrs, self.status
        variables, carried = turn.inputs[: len(turn.outputs)], back.inputs[len(turn.inputs) :]
        turns, *given = operands
        constants = given[len(variables) : len(turn.inputs)]

        # The forward pass has made the checks.
        def advance(state: list[Any]) -> list[Any]:
            return self._block(turn, status, [*_label(state, variables), *constants], variables)[1]

        def retreat(state: list[Any], totals: list[Any]) -> list[Any]:
            arguments = [*_label(state, variables), *constants, *_label(totals, carried)]
            return self._block(back, status, arguments, carried)[1]

        start, totals = _along(given, variables), _along(given[len(turn.inputs) :], carried)
        totals = fold_in_reverse(turns.array, start, advance, retreat, totals)
        self.status = status
        return _label(totals, carried)


def _along(operands: Sequence[Ordered], values: Sequence[Value]) -> list[Any]:
    return [x.along(value.order) for x, value in zip(operands, values)]


def _label(arrays: Sequence[Any], values: Sequence[Value]) -> list[Ordered]:
    return [Ordered(array, value.order) for array, value in zip(arrays, values)]


def _stacked(row: Value) -> tuple[int, ...]:
    return 0, *[axis + 1 for axis in row.order]


def _filled(node: Value, number: Any) -> Ordered:
    return Ordered(lax.full(pick(node.shape, node.order), np.asarray(number, node.dtype.numpy)), node.order)


def _reduce(node: Value, x: Ordered) -> Ordered:
    combine, axes, _ = node.attrs
    if not x.array.size:
        return _filled(node, identity_of(combine, node.dtype))
    fold: Any = {"add": lax.reduce_sum, "mul": lax.reduce_prod, "maximum": jnp.max, "minimum": jnp.min}[combine]
    return Ordered(fold(x.array, sorted(map(x.order.index, axes))).reshape(pick(node.shape, x.order)), x.order)


_RULES: dict[str, Callable[..., Ordered]] = {
    "constant": lambda node: _filled(node, node.attrs[0]),
    "iota": lambda node: Ordered.plain(lax.iota(np.int64, node.shape[0])),
    "stop_gradient": lambda node, x: x,
    "widen": lambda node, x: Ordered(x.array.astype(dtypes.float32.numpy), x.order),
    "broadcast": lambda node, x: Ordered(movement.spread(x, node.shape, node.order), node.order),
    "permute": lambda node, x: Ordered(x.array, tuple(map(node.attrs.index, x.order))),
    "reshape": movement.reshape,
    "slice": movement.narrow,
    "gather": movement.gather,
    "scatter": movement.scatter,
    "assemble": movement.assemble,
    "place": movement.place,
    "reduce": _reduce,
    "contract": products.contract,
    **dict.fromkeys(("conv", "conv_input_grad", "conv_weight_grad"), products.convolution),
    "result": lambda node, results: results[node.attrs[0]],
}
