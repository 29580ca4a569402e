"""Gradient clipping, for an optimizer's `grad_clip`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ops import optimizers

__all__ = ["ClipGradByGlobalNorm", "ClipGradByNorm", "ClipGradByValue"]

Pairs = Sequence[tuple[Any, Any]]


def _is_clipped(param: Tensor, grad: Tensor | None) -> bool:
    return grad is not None and getattr(param, "need_clip", True)


def _checked_norm(owner: object, clip_norm: float) -> float:
    if not clip_norm >= 0:
        raise ValueError(f"{type(owner).__name__}: clip_norm must be 0 or more, not {clip_norm}.")
    return float(clip_norm)


def _squared_l2_norm(x: Tensor) -> Tensor:
    return optimizers.squared_l2_norm(x).reshape([1])


def clip_by_norm(x: Tensor, max_norm: float, name: str | None = None) -> Tensor:
    """Shrink `x` until its L2 norm is at most `max_norm`."""
    return optimizers.scale_gradient(x, optimizers.clip_factor(float(max_norm), optimizers.squared_l2_norm(x)))


def merge_selected_rows(x: Tensor, name: str | None = None) -> Tensor:
    """Return a gradient with no row listed twice. Gradients are dense here, so that is `x`."""
    return x


get_tensor_from_selected_rows = merge_selected_rows


class ClipGradBase:
    """Maps `(parameter, gradient)` pairs to clipped ones. Parameters with `need_clip=False` are left alone."""

    def __call__(self, params_grads: Pairs) -> Pairs:
        return self._dygraph_clip(params_grads)

    def _dygraph_clip(self, params_grads: Pairs) -> Pairs:
        return [(param, self._clip(grad) if _is_clipped(param, grad) else grad) for param, grad in params_grads]

    def _clip(self, grad: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _dygraph_clip(params_grads).")


class ClipGradByValue(ClipGradBase):
    """Limit every element to `[min, max]`. `min` defaults to `-max`."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max, self.min = float(max), float(-max if min is None else min)
        if not self.min <= self.max:
            raise ValueError(f"ClipGradByValue: min ({self.min}) is above max ({self.max}).")

    def __str__(self) -> str:
        return f"Clip Gradient By Value, min = {self.min:f}, max={self.max:f}"

    def _clip(self, grad: Tensor) -> Tensor:
        return optimizers.clip_gradient(grad, self.min, self.max)


class ClipGradByNorm(ClipGradBase):
    """Shrink each gradient until its own L2 norm is at most `clip_norm`."""

    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = _checked_norm(self, clip_norm)

    def __str__(self) -> str:
        return f"Gradient Clip By Norm, clip_norm={self.clip_norm:f}"

    def _clip(self, grad: Tensor) -> Tensor:
        return clip_by_norm(grad, self.clip_norm)


class ClipGradByGlobalNorm(ClipGradBase):
    """Shrink all gradients by one factor until their joint L2 norm is at most `clip_norm`."""

    def __init__(self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False) -> None:
        self.clip_norm, self.group_name = _checked_norm(self, clip_norm), group_name
        self.auto_skip_clip = auto_skip_clip

    def __str__(self) -> str:
        return f"Gradient Clip By GlobalNorm, global_norm={self.clip_norm:f}"

    def _dygraph_clip(self, params_grads: Pairs) -> Pairs:
        norms = [optimizers.squared_l2_norm(grad) for param, grad in params_grads if _is_clipped(param, grad)]
        if not norms:
            return params_grads
        factor = optimizers.clip_factor(self.clip_norm, *norms)
        return [
            (param, optimizers.scale_gradient(grad, factor) if _is_clipped(param, grad) else grad)
            for param, grad in params_grads
        ]


GradientClipBase, GradientClipByValue = ClipGradBase, ClipGradByValue
GradientClipByNorm, GradientClipByGlobalNorm = ClipGradByNorm, ClipGradByGlobalNorm
