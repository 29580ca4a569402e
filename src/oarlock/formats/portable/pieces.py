"""What the counterparts of the operators that run in NumPy are made of, besides primitives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.formats.portable.operators import node, results
from oarlock.ir import dtypes, layout, prims
from oarlock.ir.dtypes import DType
from oarlock.ir.graph import Graph
from oarlock.ir.value import Value, placeholder


def number(value: Any, dtype: dtypes.DType = dtypes.int64) -> Value:
    return prims.full((), value, dtype)


def counting(length: Value) -> Value:
    """Return 0, 1, ... up to a length that depends on data."""
    return results("Range", [number(0), length.reshape(()), number(1)], [([None], dtypes.int64)])[0]


def running_total(x: Value, axis: int = 0, reverse: bool = False) -> Value:
    return node("CumSum", [x, number(axis)], x.shape, reverse=int(reverse))


def places_of(mask: Value) -> Value:
    """Return [axes, count]: where the mask holds, in row-major order."""
    return results("NonZero", [mask.astype(dtypes.bool_)], [([mask.ndim, None], dtypes.int64)])[0]


def best(x: Value, count: Any, axis: int = -1, largest: bool = True) -> list[Value]:
    """Return the best values along an axis, best first, and their positions."""
    axis %= x.ndim
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    return results("TopK", [x], [(shape, x.dtype), (shape, dtypes.int64)], [count], axis=axis, largest=int(largest))


def rows_of(x: Value, index: Value) -> Value:
    return node("Gather", [x, index], (*index.shape, *x.shape[1:]))


def listed(numbers: Sequence[Any], dtype: DType) -> Value:
    return prims.concat([prims.full((1,), n, dtype) for n in numbers], 0)


def stable_order(keys: Value) -> Value:
    """Return the order of a vector of small integers. Their positions are mixed in, since not every sort is stable."""
    count = keys.shape[0]
    return best(keys.astype(dtypes.int64) * count + prims.iota(count), count, largest=False)[1]


def tally(groups: Value, slots: Value) -> Value:
    """Count the members of each group, of which there are as many as the vector `slots` has elements."""
    return prims.scatter(slots * 0, prims.full(groups.shape, 1, slots.dtype), groups)


def repeat(step: Callable[..., Sequence[Value]], state: Sequence[Value], goes_on: Callable[..., Value]) -> list[Value]:
    """Replace the state by `step(*state)` while `goes_on(*state)` holds anywhere. Both may use outer values."""

    def test(values: Sequence[Value]) -> Value:
        return goes_on(*values).max()

    inputs = [placeholder(layout.dense_spec(x.shape, x.dtype)) for x in state]
    following = [y.astype(x.dtype).broadcast_to(x.shape) for x, y in zip(inputs, step(*inputs), strict=True)]
    outputs, inner = [test(following), *following], dict.fromkeys(inputs)
    for value in Graph(inputs, outputs).nodes:
        if any(x in inner for x in value.inputs):
            inner[value] = None
    outer = list(dict.fromkeys(x for x in [*outputs, *[x for y in inner for x in y.inputs]] if x not in inner))
    loop = Value("repeat", (test(state), *state, *outer), (Graph(inputs + outer, outputs),), (), dtypes.bool_, ())
    return [Value("result", (loop,), (at,), x.shape, x.dtype, x.strides) for at, x in enumerate(inputs)]


def offsets_from(lengths: Value) -> Value:
    return prims.concat([prims.full((1,), 0, dtypes.int64), running_total(lengths.astype(dtypes.int64))], 0)


def spans(offsets: Value) -> tuple[Value, Value]:
    """Return each sequence's start and length."""
    starts, ends = (offsets.narrow(0, first, offsets.shape[0] - 1) for first in (0, 1))
    return starts, ends - starts


def owners(offsets: Value, rows: Value) -> Value:
    return (offsets.narrow(0, 1, offsets.shape[0] - 1) <= rows.unsqueeze(1)).sum(1)


def runs(starts: Value, lengths: Value) -> tuple[Value, Value]:
    """Return the rows of runs that have these starts and lengths, and the offsets of the runs among them."""
    offsets = offsets_from(lengths)
    rows = counting(lengths.astype(dtypes.int64).sum())
    return rows + rows_of(starts - spans(offsets)[0], owners(offsets, rows)), offsets
