"""Switching to dynamic mode, as `paddle.base` spells it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from oarlock.capture.convert.session import is_converting
from oarlock.core.state import state, using
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.paddle.autograd import grad, no_grad
from oarlock.paddle.device import device_guard
from oarlock.paddle.framework import dygraph_only, in_dynamic_mode
from oarlock.paddle.static.modes import current_builder, disable_static, enable_static, static_mode
from oarlock.paddle.tensor import to_tensor

__all__ = ["disable_dygraph", "enable_dygraph", "enabled", "grad", "guard", "no_grad", "no_grad_", "to_variable"]

enable_dygraph, disable_dygraph, enabled = disable_static, enable_static, in_dynamic_mode
in_to_static_mode = in_declarative_mode = is_converting
no_grad_, non_static_only = no_grad, dygraph_only


@contextmanager
def guard(place: Any = None) -> Iterator[None]:
    """Run operators as they are called for a block."""
    with static_mode(False), device_guard(place):
        yield


def _dygraph_guard(tracer: Any) -> Any:
    return static_mode(tracer is None)


def to_variable(value: Any, name: str | None = None, zero_copy: bool | None = None, dtype: Any = None) -> Tensor:
    """Return a tensor with a copy of `value`, or `value` itself if it is one."""
    if isinstance(value, Tensor):
        return value
    tensor = to_tensor(value, dtype)
    tensor._name = name
    return tensor


class Tracer:
    """The modes of dynamic execution that libraries read off Paddle's tracer."""

    @property
    def _has_grad(self) -> bool:
        return state.grad_enabled

    @_has_grad.setter
    def _has_grad(self, enabled: bool) -> None:
        state.grad_enabled = bool(enabled)

    @property
    def _amp_dtype(self) -> str:
        return getattr(state.amp, "dtype", dtypes.float32).name


def _dygraph_tracer() -> Tracer | None:
    return Tracer() if in_dynamic_mode() else None


def static_only(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make `function` refuse to run in dynamic mode."""

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        current_builder(function.__name__)
        return function(*args, **kwargs)

    return checked


def switch_to_static_graph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make `function` run in static mode."""
    return static_mode(True)(function)


def param_guard(parameters: Any) -> Any:
    """Let a block use parameters in a Program, which here they always can."""
    return using()
