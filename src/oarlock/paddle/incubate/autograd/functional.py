"""Derivatives of a function at a point. Its inputs need not take gradients."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from oarlock.core.state import using
from oarlock.core.tensor import Tensor
from oarlock.paddle import tensor as tensors
from oarlock.paddle.autograd import functional
from oarlock.paddle.autograd.gradients import as_tensors

from .primapi import forward_grad, grad

Function = Callable[..., Any]


def _separate(x: Tensor) -> Tensor:
    """Return a tensor that takes a gradient of its own, even if `x` is given twice or stops gradients."""
    if not x.stop_gradient:
        return x.clone()
    leaf = x.detach()
    leaf.stop_gradient = False
    return leaf


def _at(name: str, derivative: Function, func: Function, xs: Any, v: Any) -> tuple[Any, Any]:
    with using(grad_enabled=True):
        points = [_separate(x) for x in as_tensors(name, "xs", xs)]
        ys = func(*points)
        return ys, derivative(ys, points[0] if isinstance(xs, Tensor) else points, v)


def vjp(func: Function, xs: Any, v: Any = None) -> tuple[Any, Any]:
    """Return `func(*xs)`, and the product of `v` (ones by default) and its Jacobian."""
    return _at("vjp", grad, func, xs, v)


def jvp(func: Function, xs: Any, v: Any = None) -> tuple[Any, Any]:
    """Return `func(*xs)`, and the product of its Jacobian and `v` (ones by default)."""
    return _at("jvp", forward_grad, func, xs, v)


def _joined(name: str, parts: Any, is_batched: bool) -> Tensor:
    flat = [x.reshape([x._shape[0], -1] if is_batched else [-1]) for x in as_tensors(name, "xs", parts)]
    return tensors.concat(flat, -1)


class Jacobian(functional.Jacobian):
    """The Jacobian of `func` at `xs`, its outputs and its inputs each flattened and joined. Index it to compute."""

    def __init__(self, func: Function, xs: Any, is_batched: bool = False) -> None:
        given = as_tensors("Jacobian", "xs", xs)
        with using(grad_enabled=True):
            point = _separate(_joined("Jacobian", given, is_batched))
            parts = tensors.split(point, [math.prod(x._shape[is_batched:]) for x in given], -1)
            ys = func(*[part.reshape(x._shape) for part, x in zip(parts, given)])
            super().__init__(_joined("Jacobian", ys, is_batched), point, is_batched)
        self.shape = tuple(self.shape)  # type: ignore[assignment]

    def __getitem__(self, index: Any) -> Tensor:
        entries = super().__getitem__(index)
        entries.stop_gradient = False  # As in Paddle, even where they are constants.
        return entries


class Hessian(Jacobian):
    """The second derivatives of a `func` that gives one number, or one for each sample."""

    def __init__(self, func: Function, xs: Any, is_batched: bool = False) -> None:
        def slopes(*points: Tensor) -> Any:
            y = func(*points)
            if not isinstance(y, Tensor) or math.prod(y.shape[is_batched:]) != 1:
                raise RuntimeError("Hessian: the function must return one number, or one for each sample.")
            return grad(y, points)

        super().__init__(slopes, xs, is_batched)
