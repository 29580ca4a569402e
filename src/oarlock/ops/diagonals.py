"""Operators that read and write diagonals."""

from __future__ import annotations

from typing import Any

from oarlock.core import mutation
from oarlock.core.operator import operator
from oarlock.ir import dims, prims
from oarlock.ir.value import Value
from oarlock.ops.attributes import integer, one_axis


def _two_axes(axes: tuple[Any, Any], rank: int) -> tuple[int, int]:
    if rank < 2:
        raise ValueError(f"a diagonal needs at least 2 dimensions, not {rank}.")
    first, second = (one_axis(axis, rank) for axis in axes)
    if first == second:
        raise ValueError(f"a diagonal needs two different axes, but both are {first}.")
    return first, second


@operator(view=True)
def diagonal(x: Value, *, offset: Any, axes: tuple[Any, Any]) -> Value:
    pair, offset = _two_axes(axes, x.ndim), integer(offset)
    x = x.permute([*[axis for axis in range(x.ndim) if axis not in pair], *pair])
    *batch, rows, columns = x.shape
    row, column = max(-offset, 0), max(offset, 0)
    length = dims.larger(dims.smaller(rows - row, columns - column), 0)
    flat = x.reshape((*batch, rows * columns))
    return flat.narrow(-1, row * columns + column if length else 0, length, dims.example(columns) + 1)


@operator(narrow=False)
def diagonal_scatter(x: Value, y: Value, *, offset: Any, axes: tuple[Any, Any]) -> Value:
    shape = diagonal(x, offset=offset, axes=axes).shape
    attrs = ("offset", offset), ("axes", axes)
    return mutation.write_back(x, y.astype(x.dtype).broadcast_to(shape), view="diagonal", attrs=attrs)


@operator(narrow=False)
def diag_embed(x: Value, fill: Value, *, offset: Any, axes: tuple[Any, Any]) -> Value:
    if not x.ndim:
        raise ValueError("a 0-D tensor has no axis to put on a diagonal.")
    pair, offset = _two_axes(axes, x.ndim + 1), integer(offset)
    rows = prims.pad(x, [*[(0, 0)] * (x.ndim - 1), (max(-offset, 0), max(offset, 0))]).unsqueeze(-1)
    size = rows.shape[-2]
    square = prims.where((prims.iota(size) - prims.iota(size, 0, 2)).eq(offset), rows, fill.astype(x.dtype))
    others = iter(range(x.ndim - 1))
    order = [x.ndim - 1 + pair.index(axis) if axis in pair else next(others) for axis in range(x.ndim + 1)]
    return square.astype(x.dtype).permute(order)


@operator(narrow=False)
def fill_diagonal(x: Value, fill: Value, *, offset: Any, wrap: bool) -> Value:
    """With `wrap`, a tall matrix gets further diagonals, each after one row without."""
    if x.ndim < 2 or (x.ndim > 2 and any(size != x.shape[0] for size in x.shape)):
        raise ValueError(f"x must be a matrix or have equal sizes, but its shape is {list(x.shape)}.")
    row, *others, column = (prims.iota(size, axis, x.ndim) for axis, size in enumerate(x.shape))
    chosen = (column - (row % (x.shape[1] + 1) if wrap else row)).eq(integer(offset))
    for other in others:
        chosen = chosen & other.eq(row)
    return prims.where(chosen, fill.astype(x.dtype), x).astype(x.dtype)
