"""Process-wide settings: the random state, flags and the current mode."""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Callable
from typing import Any

from oarlock.core.state import state
from oarlock.core.tensor import Parameter
from oarlock.paddle.device import CPUPlace, CUDAPinnedPlace, CUDAPlace, CustomPlace, IPUPlace, XPUPlace, current_place

from .flags import get_flags, set_flags
from .seeding import (
    _manual_program_seed,
    get_cuda_rng_state,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_cuda_rng_state,
    set_rng_state,
)

EagerParamBase = Parameter
_current_expected_place = _current_expected_place_ = current_place
# Names that Paddle repeats here. They are fetched on first use, because their packages import this one.
_HOMES = {
    **dict.fromkeys("ParamAttr get_default_dtype set_default_dtype save load grad no_grad DataParallel".split(), ""),
    "_dygraph_tracer": ".base",
    "convert_np_dtype_to_dtype_": ".base",
    "LayerHelper": ".fluid.layer_helper",
    "Variable": ".static",
}


def in_dynamic_mode() -> bool:
    """Tell whether operators run, as opposed to being added to a Program."""
    return state.tracer is None


in_dygraph_mode = in_dynamic_or_pir_mode = _non_static_mode = in_dynamic_mode


def in_pir_mode() -> bool:
    """Programs here have blocks and operators with the older names, not Paddle 3's PIR."""
    return False


use_pir_api = in_pir_mode


def dygraph_only(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make `function` refuse to run while a Program is being built."""

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if not in_dynamic_mode():
            raise AssertionError(f"{function.__name__} works only in dynamic mode. Call paddle.disable_static().")
        return function(*args, **kwargs)

    return checked


def _no_check_dy2st_diff() -> contextlib.AbstractContextManager[None]:
    """Exempt a block from Paddle's warnings about `to_static`. Oarlock has no such warnings."""
    return contextlib.nullcontext()


def disable_signal_handler() -> None:
    """Remove the framework's crash handlers. Oarlock installs none."""


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"Oarlock has no paddle.framework.{name}.")
    return getattr(importlib.import_module(__name__.rpartition(".")[0] + _HOMES[name]), name)
