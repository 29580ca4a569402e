"""Loops over time as operators, with a gradient that is derived from one step and runs as a reverse loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.core.operator import Operator
from oarlock.ir import autodiff, dtypes, layout, prims
from oarlock.ir.graph import ancestors
from oarlock.ir.value import Value, placeholder, result_type

Maybe = Value | None
# `step(tools, *state, row, *weights, *constants, **attrs)` returns the next state.
Step = Callable[..., Sequence[Value]]


class Activation(NamedTuple):
    function: Callable[[Value], Value]
    # From a cotangent and the function's result to the argument's cotangent.
    pull_back: Callable[[Value, Value], Value]


class Tools:
    """What a step multiplies, splits and activates with. Knowing those places lets the gradient treat them well.

    Only gates are saved for the gradient, so a product must pass through `gate` before anything but additions.
    """

    def __init__(self) -> None:
        # Those that follow each product.
        self.gates: list[list[Value]] = []

    def product(self, x: Value, weight: Value, plus: Maybe = None) -> Value:
        """Return `x @ weight.T + plus`. A step makes one of these with each of its weights, in their order."""
        y = prims.matmul(x, weight.permute((1, 0)))
        self.gates.append([])
        return y if plus is None else y + plus

    def gate(self, activation: Activation, x: Value) -> Value:
        self.gates[-1].append(activation.function(x))
        return self.gates[-1][-1]

    def split(self, x: Value, widths: int | Sequence[Any]) -> list[Value]:
        """Cut the last axis into a number of equal parts, or into parts of the given widths."""
        sizes = [x.shape[-1] // widths] * widths if isinstance(widths, int) else widths
        return [x.narrow(-1, sum(sizes[:at]), size) for at, size in enumerate(sizes)]


class _Replay(Tools):
    """Runs a step again on the gates that the forward loop saved, and pulls cotangents back through it."""

    def __init__(self, saved: Sequence[Value]) -> None:
        self._saved, self._column = saved, 0
        self.products: list[Value] = []
        self.operands: list[Value] = []
        self.totals: dict[Value, Value] = {}
        # Values at which derivation stops, and how their cotangents go on from there.
        self._cuts: list[tuple[list[Value], Callable[..., list[tuple[Maybe, Value]]]]] = []

    def product(self, x: Value, weight: Value, plus: Maybe = None) -> Value:
        y, self._column = prims.full((x.shape[0], weight.shape[0]), 0, x.dtype).detach(), 0
        self.products.append(y)
        self.operands.append(x)
        self._cuts.append(([y], lambda dy: [(x, prims.matmul(dy, weight)), (plus, dy)]))
        return y

    def gate(self, activation: Activation, x: Value) -> Value:
        y = self._saved[len(self.products) - 1].narrow(-1, self._column, x.shape[-1]).detach()
        self._column += x.shape[-1]
        self._cuts.append(([y], lambda dy: [(x, activation.pull_back(dy, y))]))
        return y

    def split(self, x: Value, widths: int | Sequence[Any]) -> list[Value]:
        parts = [part.detach() for part in super().split(x, widths)]
        self._cuts.append((parts, lambda *dys: [(x, prims.concat(dys, -1))]))
        return parts

    def total(self, x: Value) -> Value:
        return self.totals[x] if x in self.totals else prims.full(x.shape, 0, x.dtype)

    def pull_back(self, seeds: Sequence[tuple[Maybe, Value]], inputs: Sequence[Value]) -> None:
        leaves = [*inputs, *[value for values, _ in self._cuts for value in values]]

        def spread(pairs: Sequence[tuple[Maybe, Value]]) -> None:
            outputs, cotangents = zip(*[(y, dy) for y, dy in pairs if y is not None])
            for leaf, found in zip(leaves, autodiff.vjp(outputs, cotangents, leaves)):
                if found is not None:
                    self.totals[leaf] = self.totals[leaf] + found if leaf in self.totals else found

        spread(seeds)
        for values, onward in reversed(self._cuts):
            spread(onward(*map(self.total, values)))


def _present(values: Sequence[Maybe]) -> list[Value]:
    return [x for x in values if x is not None]


def _with_gaps(values: Sequence[Value], like: Sequence[Maybe]) -> list[Any]:
    remaining = iter(values)
    return [None if x is None else next(remaining) for x in like]


class _Loop:
    """The inputs of a loop, sorted by kind and brought to one type."""

    def __init__(self, inputs: Sequence[Any], states: int, weights: int) -> None:
        rows, lengths, *others = inputs
        self.dtype = dtypes.compute_type(result_type(rows, *others[: states + weights]))
        self.rows: Value = rows.astype(self.dtype)
        others = [None if x is None else x.astype(self.dtype) for x in others]
        self.state, self.weights = others[:states], others[states : states + weights]
        self.constants = others[states + weights :]
        if rows.ndim != 3 or not all(x.ndim for x in _present(others)):
            shapes = [list(x.shape) for x in (rows, *_present(others))]
            raise ValueError(f"the input must be 3-D and no state, weight or bias 0-D, but they are {shapes}.")
        self.length, batch = rows.shape[:2]
        if any(x.shape[0] != batch for x in self.state) or (lengths is not None and lengths.size != batch):
            raise ValueError(f"there are {batch} sequences, so each needs one initial state and one length.")
        self.masks = [] if lengths is None else [prims.iota(self.length, 0, 3) < lengths.reshape((batch, 1))]


def _advance(step: Step, tools: Tools, state: Any, row: Value, masks: Any, fixed: Any, attrs: Any) -> Sequence[Value]:
    new = step(tools, *state, row, *fixed, **attrs)
    if [x.shape for x in new] != [x.shape for x in state]:
        raise ValueError(f"the state has the shapes {[list(x.shape) for x in state]}, which do not fit the weights.")
    return [prims.where(masks[0], after, before) for after, before in zip(new, state)] if masks else new


def looped(step: Step, name: str, states: int, weights: int) -> Operator:
    """Return `operator(rows, lengths, *state, *weights, *constants, reverse=False, **attrs)`.

    `rows` is [time, batch, width], and each state [batch, size]. A constant is one row for all sequences or one for
    each. It, and `lengths`, may be None. Beyond its length a sequence keeps its state.

    The first results are the states' histories, [time + 1, batch, size], with the initial state first,
    or last if `reverse` is set.
    """

    def body(*inputs: Any, reverse: bool = False, **attrs: Any) -> list[Value]:
        loop = _Loop(inputs, states, weights)
        sliced = states + 1 + len(loop.masks)

        def forward(*values: Value) -> list[Value]:
            tools, (row, *masks) = Tools(), values[states:sliced]
            fixed = _with_gaps(values[sliced:], loop.weights + loop.constants)
            new = _advance(step, tools, values[:states], row, masks, fixed, attrs)
            return [*new, *[prims.concat(gates, -1) for gates in tools.gates]]

        # Each loop gets the weights in the layout that its products read fastest.
        fixed = [weight.copy((1, 0)) for weight in loop.weights] + _present(loop.constants)
        return prims.scan(forward, loop.state, [loop.rows, *loop.masks], fixed, reverse)

    def gradient(dys: Sequence[Maybe], ys: Sequence[Value], *inputs: Any, reverse: bool = False, **attrs: Any) -> Any:
        loop = _Loop(inputs, states, weights)
        ys = [y.astype(loop.dtype) for y in ys]
        before = [y.narrow(0, int(reverse), loop.length) for y in ys[:states]]
        arriving = [dy.astype(loop.dtype).narrow(0, int(not reverse), loop.length) for dy in _present(dys)]
        constants = _present(loop.constants)
        # A row that a step only adds to a gate's argument is not read again, and so need not be kept.
        reads_rows = _reads_row(step, loop, ys[states:], attrs)
        groups = [before, ys[states:], arriving, loop.masks, [loop.rows] if reads_rows else []]
        # Where each stack that is wanted afterwards ends up: one of `before`, or a result of the loop.
        places: list[int] = []

        def backward(*values: Value) -> list[Value]:
            remaining = iter(values)
            carried, state, gates, extra, masks, rows = (
                [next(remaining) for _ in group] for group in (before, *groups)
            )
            row = rows[0] if rows else prims.full(loop.rows.shape[1:], 0, loop.dtype).detach()
            fixed = _with_gaps(list(remaining), loop.weights + loop.constants)
            # A constant's cotangent is stacked for each sequence, and summed afterwards.
            spread = [x.broadcast_to((row.shape[0], x.shape[-1])).detach() for x in _present(fixed[weights:])]
            fixed[weights:] = _with_gaps(spread, loop.constants)
            tools = _Replay(gates)
            new = _advance(step, tools, state, row, masks, fixed, attrs)
            cotangents = [g if more is None else g + more for g, more in zip(carried, _with_gaps(extra, dys))]
            tools.pull_back(list(zip(new, cotangents)), [*state, row, *spread])
            wanted = [*tools.operands, *map(tools.total, (*tools.products, row, *spread))]
            distinct = list(dict.fromkeys([*state, *wanted]))
            places[:] = map(distinct.index, wanted)
            return [*map(tools.total, state), *distinct[states:]]

        zeros = [prims.full(x.shape, 0, loop.dtype) for x in loop.state]
        fixed = [weight.copy() for weight in loop.weights] + constants
        results = prims.scan(backward, zeros, [x for group in groups for x in group], fixed, not reverse)
        stacks = [(*before, *results[states:])[place] for place in places]
        first = loop.length if reverse else 0
        d_state = [
            g.select(0, first) if dy is None else g.select(0, first) + dy.select(0, first)
            for g, dy in zip(results, dys)
        ]
        d_weights = [
            prims.contract(dy.unsqueeze(3), x.unsqueeze(2), (0, 1)).squeeze(0, 1)
            for x, dy in zip(stacks[:weights], stacks[weights:])
        ]
        d_rows, *d_constants = stacks[2 * weights :]
        d_constants = [g.sum(0) for g in d_constants]
        return d_rows, None, *d_state, *d_weights, *_with_gaps(d_constants, loop.constants)

    operator = Operator(body, name=name, auxiliary=weights)
    operator.gradient(gradient)
    return operator


def _reads_row(step: Step, loop: _Loop, gates: Sequence[Value], attrs: dict[str, Any]) -> bool:
    row = placeholder(layout.dense_spec(loop.rows.shape[1:], loop.dtype))
    tools = _Replay([placeholder(layout.dense_spec(y.shape[1:], y.dtype)) for y in gates])
    return row in ancestors([*step(tools, *loop.state, row, *loop.weights, *loop.constants, **attrs), *tools.operands])
