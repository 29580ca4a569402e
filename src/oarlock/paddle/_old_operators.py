"""What `+`, `*`, `/` and their kin did between two tensors up to Paddle 2.4."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from oarlock import paddle
from oarlock.core import basic
from oarlock.core.state import state
from oarlock.core.tensor import Tensor
from oarlock.ops import legacy
from oarlock.paddle._release import Release

Method = Callable[[Tensor, Any], Any]


def _is_called_by_a_program() -> bool:
    """Oarlock's own code is written for today's rules."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals is globals():
        frame = frame.f_back
    return not frame.f_globals.get("__name__", "").startswith("oarlock.")


def _keeping_left_type(method: Method, aligns_batches: bool) -> Method:
    @functools.wraps(method)
    def combine(x: Tensor, y: Any) -> Any:
        may_differ = isinstance(y, Tensor) and (x.dtype is not y.dtype or (aligns_batches and state.tracer is not None))
        if may_differ and _is_called_by_a_program():
            if x.dtype is not y.dtype and x.dtype.kind == y.dtype.kind and not (x.dtype.is_half or y.dtype.is_half):
                y = basic.cast(y, dtype=x.dtype)
            # Only static mode has a startup program. A traced function keeps the rules of dygraph.
            if aligns_batches and hasattr(state.tracer, "startup") and x.ndim > y.ndim > 0 and y.shape[0] == -1:
                y = legacy.align_from_axis(y, axis=0, rank=x.ndim)
        return method(x, y)

    return combine


def _truncating(method: Method, is_reflected: bool) -> Method:
    @functools.wraps(method)
    def divide(x: Tensor, y: Any) -> Any:
        are_integers = x.dtype.is_integer and (y.dtype.is_integer if isinstance(y, Tensor) else isinstance(y, int))
        if not (are_integers and _is_called_by_a_program()):
            return method(x, y)
        dividend, divisor = (basic.full_like(x, y), x) if is_reflected else (x, y)
        return paddle.divide(dividend, divisor, rounding_mode="trunc")

    return divide


def install(release: Release) -> None:
    """The right operand takes the left one's width. In 1.8's Programs, one with a batch axis is aligned from that."""
    for name in ("truediv", "floordiv", "rtruediv", "rfloordiv") if release.starts_static else ():
        setattr(Tensor, f"__{name}__", _truncating(getattr(Tensor, f"__{name}__"), name.startswith("r")))
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
        setattr(Tensor, f"__{name}__", _keeping_left_type(getattr(Tensor, f"__{name}__"), release.starts_static))
