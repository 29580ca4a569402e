"""Functions that sort, rank and search."""

from __future__ import annotations

from typing import Any, NamedTuple

from oarlock.core.tensor import Tensor
from oarlock.ir.dtypes import as_dtype
from oarlock.ops import indexing, sorting
from oarlock.paddle.tensor._api import public
from oarlock.paddle.tensor.construction import tensor_of
from oarlock.paddle.tensor.shapes import flat_unless
from oarlock.paddle.tensor.types import converted


class Selection(NamedTuple):
    """Chosen elements, and where they were."""

    values: Tensor
    indices: Tensor


@public()
def argsort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """Return the positions that would sort `x` along `axis`. Equal elements always keep their order."""
    return sorting.argsort(x, axis=axis, descending=descending)


@public()
def sort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """Return `x` sorted along `axis`."""
    return indexing.take_along_axis(x, argsort(x, axis, descending), axis=axis)


@public()
def topk(x: Tensor, k: Any, axis: int | None = None, largest: bool = True, sorted: bool = True) -> Selection:
    """Return the `k` largest or smallest elements along `axis`, always in order, and their positions."""
    axis = -1 if axis is None else axis
    indices = sorting.topk(x, k=k, axis=axis, largest=largest)
    return Selection(indexing.take_along_axis(x, indices, axis=axis), indices)


@public()
def msort(input: Tensor) -> Tensor:
    """Return `input` sorted along its first axis."""
    return sort(input, 0)


def selected(x: Tensor, indices: Tensor, axis: int, keepdim: bool) -> Selection:
    """Return the one element along `axis` that `indices` names, and its position."""
    pair = indexing.take_along_axis(x, indices, axis=axis), indices
    return Selection(*[part if keepdim else part.squeeze(axis) for part in pair])


@public()
def kthvalue(x: Tensor, k: int, axis: int | None = None, keepdim: bool = False) -> Selection:
    """Return the `k`th smallest element along `axis`, counting from 1, and its position."""
    axis = -1 if axis is None else axis
    if k < 1:
        raise ValueError(f"kthvalue: k counts from 1, so it cannot be {k}.")
    indices = sorting.topk(x, k=k, axis=axis, largest=False)
    return selected(x, indices.narrow(axis, -1, 1) if x.ndim else indices, axis, keepdim)


@public()
def mode(x: Tensor, axis: int = -1, keepdim: bool = False) -> Selection:
    """Return the most frequent value along `axis`, and its last position."""
    return selected(x, sorting.mode_position(x, axis=axis), axis, keepdim)


def _distinct(x: Tensor, axis: int | None, consecutive: bool, wanted: tuple[bool, ...], dtype: Any) -> Any:
    if not as_dtype(dtype).is_integer:
        raise TypeError(f"unique: positions need an integer dtype, not {as_dtype(dtype).name}.")
    x, axis = flat_unless(x, axis)
    found = sorting.equal_groups(x, axis=axis, consecutive=consecutive)
    values = indexing.gather(x, found[0], axis=axis)
    extras = [converted(part, dtype) for part, is_wanted in zip(found, wanted) if is_wanted]
    return (values, *extras) if extras else values


@public()
def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: Any = "int64",
    sorted: bool = True,
) -> Any:
    """Return the distinct elements, or slices along `axis`, always in order.

    If asked, also return where each first occurs, which one each of the input's is, and how often each occurs.
    """
    return _distinct(x, axis, False, (return_index, return_inverse, return_counts), dtype)


@public()
def unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, axis: int | None = None, dtype: Any = "int64"
) -> Any:
    """Return the first of each run of equal elements or slices. The options are those of `unique`."""
    return _distinct(x, axis, True, (False, return_inverse, return_counts), dtype)


@public(method=False)
def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    out_int32: bool = False,
    right: bool = False,
    *,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Return where each of `values` would go in the last axis of `sorted_sequence`: before its equals, or after."""
    if side not in (None, "left", "right") or (right and side == "left"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right' and agree with `right`, not {side!r}.")
    if sorter is not None:
        sorted_sequence = indexing.take_along_axis(sorted_sequence, sorter, axis=-1)
    found = sorting.searchsorted(sorted_sequence, tensor_of(values), right=right or side == "right")
    return converted(found, "int32" if out_int32 else None)


@public()
def bucketize(x: Tensor, sorted_sequence: Tensor, out_int32: bool = False, right: bool = False) -> Tensor:
    """Return the bucket of each element of `x`, given a vector of boundaries."""
    if sorted_sequence.ndim != 1:
        raise ValueError(f"bucketize: the boundaries must be a vector, but have shape {sorted_sequence.shape}.")
    return searchsorted(sorted_sequence, x, out_int32, right)


@public()
def isin(x: Tensor, test_x: Tensor, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Tell for each element of `x` whether it is in `test_x`. `assume_unique` changes nothing."""
    return sorting.isin(x, test_x, invert=invert)
