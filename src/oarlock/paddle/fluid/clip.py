"""Gradient clipping, with `need_clip` as a function of the parameter."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.paddle import static
from oarlock.paddle.nn import clip as modern

Filter = Callable[[Any], bool] | None
GradientClipBase = ClipGradBase = modern.ClipGradBase
ClipGradByValue, ClipGradByNorm = modern.ClipGradByValue, modern.ClipGradByNorm
ClipGradByGlobalNorm = modern.ClipGradByGlobalNorm


class _Filtered(modern.ClipGradBase):
    _need_clip: Filter

    def __call__(self, params_grads: modern.Pairs) -> modern.Pairs:
        chosen = [pair for pair in params_grads if self._need_clip is None or self._need_clip(pair[0])]
        clipped = {id(param): grad for param, grad in self._dygraph_clip(chosen)}
        return [(param, clipped.get(id(param), grad)) for param, grad in params_grads]


class GradientClipByValue(_Filtered, modern.ClipGradByValue):
    """Limit every element to `[min, max]`. `min` defaults to `-max`."""

    def __init__(self, max: float, min: float | None = None, need_clip: Filter = None) -> None:
        super().__init__(max, min)
        self._need_clip = need_clip


class GradientClipByNorm(_Filtered, modern.ClipGradByNorm):
    """Shrink each gradient until its own L2 norm is at most `clip_norm`."""

    def __init__(self, clip_norm: float, need_clip: Filter = None) -> None:
        super().__init__(clip_norm)
        self._need_clip = need_clip


class GradientClipByGlobalNorm(_Filtered, modern.ClipGradByGlobalNorm):
    """Shrink all gradients by one factor until their joint L2 norm is at most `clip_norm`."""

    def __init__(self, clip_norm: float, group_name: str = "default_group", need_clip: Filter = None) -> None:
        super().__init__(clip_norm, group_name)
        self._need_clip = need_clip


class ErrorClipByValue:
    """Given to a variable's `_set_error_clip`, it limits the gradient there, and so all that follow from it."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max, self.min = max, -max if min is None else min


def set_gradient_clip(clip: modern.ClipGradBase, param_list: Any = None, program: Any = None) -> None:
    """Have optimizers with no `grad_clip` clip these parameters, by default all that the Program has so far."""
    if not isinstance(clip, modern.ClipGradBase):
        raise TypeError(f"set_gradient_clip: clip must be such as GradientClipByGlobalNorm, not {clip!r}.")
    block = (program or static.default_main_program()).global_block()
    for param in block.all_parameters() if param_list is None else param_list:
        (block.var(param) if isinstance(param, str) else param).gradient_clip_attr = clip
