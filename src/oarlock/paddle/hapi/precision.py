"""Turns `Model.prepare`'s `amp_configs` into a casting policy and a loss scaler."""

from __future__ import annotations

import inspect
from typing import Any

from oarlock.core import basic
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.paddle.amp import GradScaler
from oarlock.paddle.amp.casting import make_policy

_CASTING = ("level", "dtype", "custom_white_list", "custom_black_list", "use_promote")
_SCALING = tuple(inspect.signature(GradScaler).parameters)[1:]


def configure(amp_configs: Any, optimizer: Any) -> tuple[Any, Any, GradScaler | None]:
    """Return the optimizer to step, the policy and the scaler. The last two may be None."""
    if hasattr(optimizer, "_amp_policy"):  # It was decorated by `static.amp`.
        if amp_configs:
            raise ValueError("Model.prepare: this optimizer already has mixed precision, so drop amp_configs.")
        return optimizer._optimizer, optimizer._amp_policy, getattr(optimizer, "_scaler", None)
    if amp_configs is None:
        return optimizer, None, None
    options: dict[str, Any] = {"level": amp_configs} if isinstance(amp_configs, str) else dict(amp_configs)
    if options.pop("use_pure_fp16", False):
        options["level"] = "O2"
    for name, value in options.items():
        if name not in _CASTING + _SCALING and (value or name not in ("use_fp16_guard", "custom_black_varnames")):
            raise ValueError(f"Model.prepare: amp_configs takes {', '.join(_CASTING + _SCALING)}, but not {name!r}.")
    policy = make_policy("Model.prepare", **{name: options[name] for name in _CASTING if name in options})
    scaling = {name: options[name] for name in _SCALING if name in options}
    # bfloat16 has the range of float32, so its gradients need no scaling.
    needs_scaler = policy is not None and (policy.dtype is dtypes.float16 or scaling)
    return optimizer, policy, GradScaler(**scaling) if needs_scaler else None


def widened(outputs: list[Any]) -> list[Any]:
    """Return the outputs with 16-bit floats as float32, for the loss and the metrics."""
    return [basic.cast(y, dtype=dtypes.float32) if isinstance(y, Tensor) and y.dtype.is_half else y for y in outputs]
