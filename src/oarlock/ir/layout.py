"""Arithmetic on shapes and strides. Strides count elements, and are 0 along any axis of size 1."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from oarlock.ir.dims import Dim
from oarlock.ir.dtypes import DType

# Sizes are ints, or Dims that act as ints.
Shape = tuple[Any, ...]
Strides = tuple[Any, ...]
# Axes from the outermost in memory to the innermost.
Order = tuple[int, ...]


class Spec(NamedTuple):
    """Everything about an array but its contents."""

    shape: Shape
    dtype: DType
    strides: Strides


def dense_spec(shape: Sequence[Any], dtype: DType, order: Sequence[int] | None = None) -> Spec:
    return Spec(tuple(shape), dtype, dense_strides(shape, order))


def dense_strides(shape: Sequence[Any], order: Sequence[int] | None = None) -> Strides:
    """Return the strides of a gapless array, row-major unless `order` says otherwise."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        if shape[axis] != 1:
            strides[axis] = step
            step = step * shape[axis]
    return tuple(strides) if step else (0,) * len(shape)


def canonical(shape: Shape, strides: Iterable[Any]) -> Strides:
    """Zero the strides that address nothing, so that equal layouts compare equal."""
    if 0 in shape:
        return (0,) * len(shape)
    return tuple([0 if size == 1 else stride for size, stride in zip(shape, strides)])


def memory_order(strides: Strides) -> Order:
    """Return the axes from outermost to innermost. Axes without a stride come first."""
    still = [axis for axis, stride in enumerate(strides) if not stride]
    moving = [axis for axis, stride in enumerate(strides) if stride]
    moving.sort(key=lambda axis: -abs(strides[axis]))
    return (*still, *moving)


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def filter_order(rank: int) -> Order:
    """Return the layout in which convolutions read their weights: taps, input channels, output channels."""
    return (*range(2, rank), 1, 0)


def is_dense(shape: Shape, strides: Strides) -> bool:
    return strides == dense_strides(shape, memory_order(strides))


def is_expanded(shape: Shape, strides: Strides) -> bool:
    """Tell whether some axis repeats one element."""
    return any(not stride and size != 1 for size, stride in zip(shape, strides))


def order_to_keep(shape: Shape, strides: Strides) -> Order:
    """Return the layout for a gapless copy: the array's own, unless it repeats elements and so has none."""
    return tuple(range(len(shape))) if is_expanded(shape, strides) else memory_order(strides)


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result: list[Any] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if size == 1:
                continue
            if result[axis] != 1 and result[axis] != size:
                listed = " and ".join(str(list(shape)) for shape in shapes if shape)
                raise ValueError(f"the shapes {listed} cannot be broadcast together.")
            if result[axis] == 1 or (isinstance(result[axis], Dim) and not isinstance(size, Dim)):
                result[axis] = size
    return tuple(result)


def broadcast_strides(strides: Strides, rank: int) -> Strides:
    return (0,) * (rank - len(strides)) + strides


def reshape_strides(shape: Shape, strides: Strides, target: Shape) -> Strides | None:
    """Return strides that read the same elements in the shape `target`, or None if that takes a copy."""
    if 0 in shape:
        return (0,) * len(target)
    runs: list[list[Any]] = []
    for size, stride in zip(shape, strides):
        if size == 1:
            continue
        if runs and runs[-1][1] == size * stride:
            runs[-1] = [runs[-1][0] * size, stride]
        else:
            runs.append([size, stride])
    result: list[Any] = []
    for size in reversed(target):
        if size == 1:
            result.append(0)
            continue
        if not runs or runs[-1][0] % size:
            return None
        left, stride = runs.pop()
        result.append(stride)
        if left // size != 1:
            runs.append([left // size, stride * size])
    return tuple(reversed(result))


def merge_axes(shape: Shape, order: Iterable[int], accesses: Sequence[Strides]) -> tuple[Order, ...]:
    """Group the axes of `order` into runs that every access can walk with a single stride."""
    runs: list[list[int]] = []
    for axis in order:
        size = shape[axis]
        if size == 1:
            continue
        if runs and all(strides[runs[-1][-1]] == strides[axis] * size for strides in accesses):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return tuple(map(tuple, runs))


def run_sizes(shape: Shape, runs: Iterable[Order]) -> Shape:
    return tuple([math.prod([shape[axis] for axis in run]) for run in runs])


def normalize_axis(axis: Any, rank: int) -> int:
    """Return `axis` counted from the front. As in Paddle, a 0-D tensor accepts 0 and -1."""
    if not isinstance(axis, int):
        raise TypeError(f"an axis must be an integer, not {axis!r}.")
    bound = max(rank, 1)
    if not -bound <= axis < bound:
        raise ValueError(f"axis {axis} is out of range for a tensor with {rank} dimensions.")
    return axis % bound


def normalize_axes(axes: int | Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """Return the sorted axes that an `axis` argument names. None names them all."""
    if axes is None:
        return tuple(range(rank))
    found = [normalize_axis(axis, rank) for axis in (axes if isinstance(axes, Sequence) else [axes])]
    if len(set(found)) != len(found):
        raise ValueError(f"the axes {axes} name one axis twice.")
    return tuple(sorted(found)) if rank else ()


def inverse_order(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))
