"""Functions that sort, rank and search."""

from __future__ import annotations

from typing import Any, NamedTuple

from oarlock.core.tensor import Tensor
from oarlock.ops import indexing, sorting
from oarlock.paddle.tensor._api import public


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
