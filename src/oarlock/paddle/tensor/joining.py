"""Functions that join tensors and take them apart."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from oarlock.core.operator import freeze
from oarlock.core.tensor import Tensor
from oarlock.ir import dims
from oarlock.ops import indexing
from oarlock.ops import shape as ops
from oarlock.ops.attributes import one_axis
from oarlock.paddle.tensor._api import attribute, public, tensors


@public("concat cat concatenate")
def concat(x: Any, axis: Any = 0) -> Tensor:
    """Join tensors along an axis that they have."""
    return ops.concat(*tensors("concat", x), axis=axis)


@public()
def stack(x: Any, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return ops.stack(*tensors("stack", x), axis=axis)


@public()
def split(x: Tensor, num_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    """Cut `x` into a number of equal parts, or into parts of the given sizes, of which one may be -1."""
    return list(ops.split(x, sections=attribute(num_or_sections), axis=axis))


@public()
def chunk(x: Tensor, chunks: int, axis: Any = 0) -> list[Tensor]:
    """Cut `x` into `chunks` equal parts."""
    return split(x, chunks, axis)


@public()
def unbind(input: Tensor, axis: int = 0) -> list[Tensor]:
    """Return the slices of `input` along `axis`."""
    return list(ops.unbind(input, axis=axis))


@public()
def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    """Return copies of the slices of `x` along `axis`. `num` is how many there must be."""
    x = x.clone()
    return unbind(x, axis) if num is None else unbind(ops.unflatten(x, axis=axis, shape=(num,)), axis)


@public(top=False)
def split_with_sizes(x: Tensor, split_sizes: Any, dim: int = 0) -> list[Tensor]:
    """Cut `x` into parts of the given sizes."""
    return split(x, list(split_sizes), dim)


@public()
def tensor_split(x: Tensor, num_or_indices: Any, axis: int = 0) -> list[Tensor]:
    """Cut `x` at the given positions, or into a number of parts whose sizes differ by at most 1."""
    if not x.ndim:
        raise ValueError("tensor_split: a 0-D tensor has no axis to split.")
    size, cuts = x._shape[one_axis(axis, x.ndim)], freeze(num_or_indices)
    if not isinstance(cuts, tuple):
        if cuts < 1:
            raise ValueError(f"tensor_split: the number of parts must be at least 1, not {cuts}.")
        numbers = list(range(1, cuts))  # An absurd count fails here, at once.
        cuts = [at * (size // cuts) + dims.smaller(at, size % cuts) for at in numbers]
    return [indexing.slice_axes(x, axes=axis, starts=a, ends=b) for a, b in zip([0, *cuts], [*cuts, size])]


@public()
def hsplit(x: Tensor, num_or_indices: Any) -> list[Tensor]:
    """Apply `tensor_split` to the second axis, or to a vector's only one."""
    return tensor_split(x, num_or_indices, int(x.ndim > 1))


@public()
def vsplit(x: Tensor, num_or_indices: Any) -> list[Tensor]:
    """Apply `tensor_split` to the first of at least two axes."""
    if x.ndim < 2:
        raise ValueError(f"vsplit: x needs at least 2 dimensions, but has shape {x.shape}.")
    return tensor_split(x, num_or_indices, 0)


@public()
def dsplit(x: Tensor, num_or_indices: Any) -> list[Tensor]:
    """Apply `tensor_split` to the third axis."""
    return tensor_split(x, num_or_indices, 2)


@public(method=False)
def hstack(x: Any) -> Tensor:
    """Join tensors along the second axis, or vectors end to end."""
    parts = [part.atleast_1d() for part in tensors("hstack", x)]
    return concat(parts, int(parts[0].ndim > 1))


@public("vstack row_stack", method=False)
def vstack(x: Any) -> Tensor:
    """Join tensors along the first axis, taking vectors as rows."""
    return concat([part.atleast_2d() for part in tensors("vstack", x)])


@public(method=False)
def dstack(x: Any) -> Tensor:
    """Join tensors along the third axis."""
    return concat([part.atleast_3d() for part in tensors("dstack", x)], 2)


@public(method=False)
def column_stack(x: Any) -> Tensor:
    """Join tensors along the second axis, taking vectors as columns."""
    return concat([part if part.ndim > 1 else part.flatten().unsqueeze(1) for part in tensors("column_stack", x)], 1)


@public(method=False)
def meshgrid(*args: Any, indexing: str | None = "ij") -> list[Tensor]:
    """Return each vector spread over the grid that they span together. With "xy" the first two axes are swapped."""
    if indexing not in ("ij", "xy", None):
        raise ValueError(f"meshgrid: indexing must be 'ij' or 'xy', not {indexing!r}.")
    vectors = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
    grids = ops.meshgrid(*tensors("meshgrid", vectors))
    return [grid.transpose(0, 1) if indexing == "xy" and len(grids) > 1 else grid for grid in grids]


@public(method=False)
def cartesian_prod(x: Any) -> Tensor:
    """Return a row for each way to pick one element from each vector. A lone vector is returned as it is."""
    grids = meshgrid(x)
    return stack([grid.flatten() for grid in grids], 1) if len(grids) > 1 else grids[0]


@public()
def combinations(x: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """Return a row for each way to choose `r` elements of a vector."""
    if x.ndim != 1 or r < 0:
        raise ValueError(f"combinations: cannot choose {r} elements of a tensor of shape {x.shape}.")
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    chosen = np.fromiter(itertools.chain.from_iterable(choose(range(len(x)), r)), np.int64)
    return x[chosen.reshape(-1, r) if r else chosen]
