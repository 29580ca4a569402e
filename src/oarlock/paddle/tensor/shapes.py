"""Functions that change a tensor's shape or the order of its elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ir import layout
from oarlock.ir.dims import Dim
from oarlock.ops import shape as ops
from oarlock.paddle.tensor._api import attribute, public


@public("shape", method=False)
def shape_of(input: Tensor) -> Tensor:
    """Return the sizes of `input` as an int64 tensor."""
    shape = input._shape if isinstance(input, Tensor) else np.shape(input)
    if any(isinstance(size, Dim) for size in shape):
        return ops.shape_of(input)
    return from_numpy(np.array(shape, np.int64))


@public(scalar=True)
def numel(x: Tensor) -> Tensor:
    """Return the number of elements as an int64 tensor."""
    return shape_of(x).prod() if -1 in x.shape else from_numpy(np.int64(x.size))


@public(spread="shape")
def reshape(x: Tensor, shape: Any) -> Tensor:
    """Return a view of `x` in another shape. One size may be -1, and 0 keeps the size at that position."""
    return ops.reshape(x, shape=attribute(shape))


@public()
def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1) -> Tensor:
    """Return a view with the axes from `start_axis` to `stop_axis` merged."""
    return ops.flatten(x, start=start_axis, stop=stop_axis)


@public(scalar=True)
def squeeze(x: Tensor, axis: Any = None) -> Tensor:
    """Return a view without those of the axes in `axis` that have size 1."""
    return ops.squeeze(x, axis=attribute(axis))


@public()
def unsqueeze(x: Tensor, axis: Any) -> Tensor:
    """Return a view with an axis of size 1 inserted at each position in `axis`, one after another."""
    return ops.unsqueeze(x, axis=attribute(axis))


@public("transpose swapaxes swapdims")
def transpose(x: Tensor, perm: Any, dim1: int | None = None) -> Tensor:
    """Return a view with the axes in the order `perm`. Given two integers, swap those axes."""
    if isinstance(dim1, int):
        first, second = layout.normalize_axis(perm, x.ndim), layout.normalize_axis(dim1, x.ndim)
        perm = [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)]
    return ops.transpose(x, perm=attribute(perm))


@public("expand broadcast_to", spread="shape")
def expand(x: Tensor, shape: Any) -> Tensor:
    """Return `x` broadcast to `shape`, in which -1 keeps a size."""
    return ops.expand(x, shape=attribute(shape))


@public()
def expand_as(x: Tensor, y: Tensor) -> Tensor:
    """Return `x` broadcast to the shape of `y`."""
    return ops.expand_as(x, y)


@public(spread="repeat_times")
def tile(x: Tensor, repeat_times: Any) -> Tensor:
    """Return copies of `x` side by side, `repeat_times` along each axis."""
    return ops.tile(x, times=attribute(repeat_times))


@public("flip reverse", spread="axis")
def flip(x: Tensor, axis: Any) -> Tensor:
    """Reverse the order of elements along `axis`."""
    return ops.flip(x, axis=attribute(axis))


@public()
def roll(x: Tensor, shifts: Any, axis: Any = None) -> Tensor:
    """Move elements along `axis`, or in the flattened tensor, wrapping round at the end."""
    return ops.roll(x, shifts=attribute(shifts), axis=attribute(axis))


@public()
def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """Zero the elements above a diagonal of the last two axes."""
    return ops.triangle(x, diagonal=diagonal, upper=False)


@public()
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """Zero the elements below a diagonal of the last two axes."""
    return ops.triangle(x, diagonal=diagonal, upper=True)
