"""Jacobians and Hessians, a row at a time."""

from __future__ import annotations

import functools
import math
from typing import Any

from oarlock.core import autograd, basic
from oarlock.core.tensor import Tensor
from oarlock.paddle import tensor as tensors

from .gradients import as_tensors


def _gradient(y: Tensor, x: Tensor) -> Tensor:
    (found,) = autograd.gradients([y], [x], [None], True, True)
    return basic.full_like(x, 0) if found is None else found


class Jacobian:
    """The derivatives of `ys` for `xs`. Index it to get a tensor; rows are computed when first asked for."""

    def __init__(self, ys: Tensor, xs: Tensor, is_batched: bool = False) -> None:
        ranks = (1, 2) if is_batched else (0, 1)
        if ys.ndim not in ranks or xs.ndim not in ranks or (is_batched and ys._shape[0] != xs._shape[0]):
            raise ValueError(
                f"jacobian: ys {ys.shape} and xs {xs.shape} must have {ranks[0]} or {ranks[1]} dimensions"
                + (" and the same batch size." if is_batched else ". For a batch, pass batch_axis=0.")
            )
        self._axis = int(is_batched)
        self._ys, self._xs = ys, xs
        self._rows: dict[int, Tensor] = {}
        self.shape = [*ys.shape, *xs.shape[self._axis :]]

    def _row(self, row: int) -> Tensor:
        if row not in self._rows:
            self._rows[row] = _gradient(self._ys[..., row], self._xs)
        return self._rows[row]

    @functools.cached_property
    def _whole(self) -> Tensor:
        if self._ys.ndim == self._axis:
            return _gradient(self._ys, self._xs)
        return tensors.stack([self._row(row) for row in range(self._ys.shape[-1])], self._axis)

    def __getitem__(self, index: Any) -> Tensor:
        parts = index if isinstance(index, tuple) else (index,)
        plain = all(isinstance(part, int | slice) for part in parts)
        if plain and len(parts) > self._axis < self._ys.ndim and isinstance(row := parts[self._axis], int):
            return self._row(range(self._ys.shape[-1])[row])[parts[: self._axis] + parts[self._axis + 1 :]]
        return self._whole[index] if self.shape else self._whole

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._whole, name)


def _on_whole(method: str) -> Any:
    return lambda self, other: getattr(self._whole, method)(other._whole if isinstance(other, Jacobian) else other)


for _name in "add radd sub rsub mul rmul truediv rtruediv floordiv mod pow matmul eq ne lt le gt ge".split():
    setattr(Jacobian, f"__{_name}__", _on_whole(f"__{_name}__"))


def jacobian(ys: Any, xs: Any, batch_axis: int | None = None) -> Any:
    """Return the Jacobian of `ys` for `xs`. A list on either side gives a level of tuples."""
    if batch_axis not in (None, 0):
        raise ValueError(f"jacobian: batch_axis must be None or 0, not {batch_axis!r}.")
    if not isinstance(ys, Tensor):
        return tuple(jacobian(y, xs, batch_axis) for y in as_tensors("jacobian", "ys", ys))
    if not isinstance(xs, Tensor):
        return tuple(jacobian(ys, x, batch_axis) for x in as_tensors("jacobian", "xs", xs))
    return Jacobian(ys, xs, batch_axis == 0)


def hessian(ys: Tensor, xs: Any, batch_axis: int | None = None) -> Any:
    """Return the second derivatives of `ys`, which has one element, or one for each sample."""
    if math.prod(ys.shape[batch_axis is not None :]) != 1:
        raise ValueError(f"hessian: ys must have one element (for each sample), but has shape {ys.shape}.")
    first = [_gradient(ys, x) for x in as_tensors("hessian", "xs", xs)]
    return jacobian(first[0] if isinstance(xs, Tensor) else first, xs, batch_axis)
