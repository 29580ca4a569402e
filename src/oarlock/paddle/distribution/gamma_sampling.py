"""Draws from the gamma distribution, which several others are built on."""

from __future__ import annotations

from oarlock import paddle
from oarlock.core.state import state
from oarlock.core.tensor import Tensor

_RELATIVE_STEP = 1e-5


def standard_gamma(concentration: Tensor) -> Tensor:
    """Draw at rate 1. As the concentration changes, a draw keeps its quantile, which gives its gradient."""
    fixed = concentration.detach()
    draw = paddle.standard_gamma(fixed).clip(min=paddle.finfo(fixed.dtype).tiny)
    if concentration.stop_gradient or not state.grad_enabled:
        return draw
    a, x = fixed.astype("float64"), draw.astype("float64")
    step = _RELATIVE_STEP * paddle.minimum(a, a.sqrt())
    cdf_slope = (paddle.gammainc(a + step, x) - paddle.gammainc(a - step, x)) / (2 * step)
    slope = -cdf_slope * (x + a.lgamma() - (a - 1) * x.log()).exp()
    return draw + slope.astype(draw.dtype) * (concentration - fixed)
