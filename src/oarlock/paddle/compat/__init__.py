"""Functions whose names Paddle shares with PyTorch, with PyTorch's arguments and results."""

from __future__ import annotations

import importlib
from typing import Any, NamedTuple

from oarlock.core.tensor import Tensor
from oarlock.ops import indexing, solvers
from oarlock.paddle.compat._text import to_bytes, to_text
from oarlock.paddle.tensor._api import flexible
from oarlock.paddle.tensor.ordering import Selection, selected
from oarlock.paddle.tensor.sampling import Generator

__all__ = ["equal", "max", "median", "min", "nanmedian", "seed", "slogdet", "sort", "split", "unique"]


class SignAndLogarithm(NamedTuple):
    """What `slogdet` returns."""

    sign: Tensor
    logabsdet: Tensor


def _extreme(name: str, input: Tensor, dim: Any, keepdim: bool, other: Tensor | None) -> Any:
    other = dim if isinstance(dim, Tensor) else other
    if other is not None:
        return getattr(input, f"{name}imum")(other)
    if dim is None:
        return getattr(input, f"a{name}")(keepdim=keepdim)
    return selected(input, getattr(input, f"arg{name}")(dim, keepdim=True), dim, keepdim)


@flexible
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """Return the largest element; or those along `dim` and their positions; or the larger of two tensors."""
    return _extreme("max", input, dim, keepdim, other)


@flexible
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """Return the smallest element; or those along `dim` and their positions; or the smaller of two tensors."""
    return _extreme("min", input, dim, keepdim, other)


@flexible
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Return the lower median; or those along `dim` and their positions."""
    return input.median(dim, keepdim, "min")


@flexible
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Apply `median` to the elements that are not NaN."""
    found = input.nanmedian(dim, keepdim, "min")
    return found if dim is None else Selection(found.values, found.indices.clip(0))


@flexible
def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Selection:
    """Return the sorted elements and the positions that they came from."""
    return selected(input, input.argsort(dim, descending), dim, keepdim=True)


@flexible
def split(tensor: Tensor, split_size_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut `tensor` into views of one size, of which the last may be shorter, or into parts of the given sizes."""
    if isinstance(step := split_size_or_sections, list | tuple):
        return tuple(tensor.split(step, dim))
    if not tensor.ndim or step < 1:
        raise ValueError(f"split: a tensor of shape {tensor.shape} has no parts of size {step}.")
    starts = range(0, len(tensor.moveaxis(dim, 0)) or 1, step)
    return tuple(indexing.slice_axes(tensor, axes=dim, starts=start, ends=start + step) for start in starts)


@flexible
def unique(
    input: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False, dim: Any = None
) -> Any:
    """Apply `paddle.unique`. Without `dim`, the inverse has the shape of `input`."""
    found = input.unique(False, return_inverse, return_counts, dim)
    return (found[0], found[1].view_as(input), *found[2:]) if return_inverse and dim is None else found


@flexible
def slogdet(x: Tensor) -> SignAndLogarithm:
    """Return the determinant's sign and the logarithm of its size."""
    return SignAndLogarithm(*solvers.slogdet(x))


def equal(input: Tensor, other: Tensor) -> bool:
    """Tell whether the shapes and the elements are the same."""
    return bool(input.equal_all(other))


def seed() -> int:
    """Seed the random functions from the system, and return the seed."""
    return Generator().seed()


def __getattr__(name: str) -> Any:
    if name != "nn":
        raise AttributeError(f"Oarlock has no paddle.compat.{name}.")
    return importlib.import_module(f"{__name__}.nn")
