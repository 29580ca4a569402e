"""`FLAGS_*` settings. A flag's value is the last one set, or else the environment's, or else its default."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from oarlock.core import observers

# Paddle has hundreds more, which tune libraries that Oarlock does not use. Those may be set and read back.
_DEFAULTS: dict[str, Any] = {
    "FLAGS_allocator_strategy": "auto_growth",
    "FLAGS_benchmark": False,
    "FLAGS_call_stack_level": 1,
    "FLAGS_check_nan_inf": False,
    "FLAGS_check_nan_inf_level": 0,
    "FLAGS_cpu_deterministic": True,
    "FLAGS_cudnn_deterministic": False,
    "FLAGS_eager_delete_scope": True,
    "FLAGS_eager_delete_tensor_gb": 0.0,
    "FLAGS_enable_pir_api": False,
    "FLAGS_enable_pir_in_executor": False,
    "FLAGS_fast_eager_deletion_mode": True,
    "FLAGS_fraction_of_cpu_memory_to_use": 1.0,
    "FLAGS_fraction_of_gpu_memory_to_use": 0.92,
    "FLAGS_memory_fraction_of_eager_deletion": 1.0,
    "FLAGS_paddle_num_threads": 1,
    "FLAGS_sort_sum_gradient": False,
    "FLAGS_use_cinn": False,
    "FLAGS_use_mkldnn": False,
    "FLAGS_use_onednn": False,
    "FLAGS_use_stride_kernel": True,
}
_TRUTH = {"1": True, "true": True, "on": True, "yes": True, "0": False, "false": False, "off": False, "no": False}
_set: dict[str, Any] = {}


def _typed(name: str, value: Any) -> Any:
    if name not in _DEFAULTS:
        return value
    kind = type(_DEFAULTS[name])
    try:
        return _TRUTH[str(value).strip().lower()] if kind is bool else kind(value)
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{name} takes a value of type {kind.__name__}, not {value!r}.") from None


def flag(name: str) -> Any:
    """Return the value of one flag."""
    if name in _set:
        return _set[name]
    if str(name).startswith("FLAGS_") and os.environ.get(name):
        return _typed(name, os.environ[name])
    if name not in _DEFAULTS:
        raise ValueError(f"get_flags: {name!r} has not been set, and Oarlock has no default for it.")
    return _DEFAULTS[name]


def get_flags(flags: str | Iterable[str]) -> dict[str, Any]:
    """Return the values of one flag or several, by name."""
    return {name: flag(name) for name in ([flags] if isinstance(flags, str) else flags)}


def set_flags(flags: Mapping[str, Any]) -> None:
    """Set flags from a dict. If one is wrong, none is set."""
    if not isinstance(flags, Mapping):
        raise TypeError(f"set_flags: flags must be a dict, not {type(flags).__name__}.")
    for name in flags:
        if not str(name).startswith("FLAGS_"):
            raise ValueError(f"set_flags: the name of a flag starts with FLAGS_, but {name!r} does not.")
    _set.update({name: _typed(name, value) for name, value in flags.items()})
    _apply()


def _check_finite(event: observers.Event) -> None:
    observers.check_finite(event, abort=flag("FLAGS_check_nan_inf_level") == 0)


def _apply() -> None:
    observers.watch(_check_finite, _check_finite if flag("FLAGS_check_nan_inf") else None)


_apply()
