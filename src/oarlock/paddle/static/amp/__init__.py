"""Mixed precision for Programs."""

from __future__ import annotations

from typing import Any

from oarlock.ir import dtypes
from oarlock.paddle.amp import GradScaler

from . import bf16, rewriting
from .decorator import OptimizerWithMixedPrecision
from .rewriting import AutoMixedPrecisionLists

CustomOpLists = AutoMixedPrecisionLists
fp16_guard = rewriting.guard

_SCALING = "init_loss_scaling incr_every_n_steps decr_every_n_nan_or_inf incr_ratio decr_ratio use_dynamic_loss_scaling"
_NEWER_ORDER = f"level dtype master_weight master_grad {_SCALING} use_amp_guard use_promote"
_OLDER_ORDER = f"{_SCALING} use_pure_fp16 use_fp16_guard use_bf16 use_promote"


def decorate(
    optimizer: Any,
    amp_lists: AutoMixedPrecisionLists | None = None,
    *positional: Any,
    **options: Any,
) -> OptimizerWithMixedPrecision:
    """Return an optimizer that trains in mixed precision. Both of Paddle's signatures are understood."""
    is_newer = bool(positional) and isinstance(positional[0], str)
    names = (_NEWER_ORDER if is_newer else _OLDER_ORDER).split()
    if len(positional) > len(names):
        raise TypeError(f"decorate takes at most {len(names) + 2} positional arguments.")
    return _decorate(optimizer, amp_lists or AutoMixedPrecisionLists(), **dict(zip(names, positional)), **options)


def _decorate(
    optimizer: Any,
    lists: AutoMixedPrecisionLists,
    level: str = "O1",
    dtype: Any = "float16",
    master_weight: bool | None = None,
    master_grad: bool = False,
    init_loss_scaling: float = 2**15,
    incr_every_n_steps: int = 1000,
    decr_every_n_nan_or_inf: int = 2,
    incr_ratio: float = 2.0,
    decr_ratio: float = 0.8,
    use_dynamic_loss_scaling: bool | None = None,
    use_amp_guard: bool = False,
    use_promote: bool = False,
    use_pure_fp16: bool = False,
    use_fp16_guard: bool | None = None,
    use_bf16: bool = False,
) -> OptimizerWithMixedPrecision:
    level = "O2" if use_pure_fp16 else level.upper()
    half = dtypes.bfloat16 if use_bf16 else rewriting.half_type(dtype)
    if level not in ("O0", "OD", "O1", "O2"):
        raise ValueError(f"decorate: level must be 'O0', 'OD', 'O1' or 'O2', not {level!r}.")
    if level == "O2" and not use_pure_fp16:
        optimizer._multi_precision = master_weight is not False
    dynamic = half is dtypes.float16 if use_dynamic_loss_scaling is None else use_dynamic_loss_scaling
    scaler = None
    if level != "O0" and (dynamic or (half is dtypes.float16 and init_loss_scaling != 1)):
        steps = incr_every_n_steps, decr_every_n_nan_or_inf
        scaler = GradScaler(True, init_loss_scaling, incr_ratio, decr_ratio, *steps, dynamic)
    guarded = level == "O2" and (use_amp_guard or (use_pure_fp16 if use_fp16_guard is None else use_fp16_guard))
    return OptimizerWithMixedPrecision(optimizer, lists, half, level, guarded, use_promote, scaler)


def cast_model_to_fp16(
    program: Any,
    amp_lists: AutoMixedPrecisionLists | None = None,
    use_fp16_guard: bool = True,
    dest_type: Any = "float16",
    level: str = "O2",
    use_promote: bool = False,
) -> set[str]:
    """Make the Program compute in 16 bits, and return the names of the parameters that can be stored so."""
    lists = amp_lists or AutoMixedPrecisionLists()
    policy = lists.policy(rewriting.half_type(dest_type), level, use_promote)
    names = rewriting.apply_policy(program, policy, lists, use_fp16_guard and level == "O2")
    return names if level == "O2" else set()


def cast_parameters_to_fp16(
    place: Any,
    program: Any,
    scope: Any = None,
    to_fp16_var_names: Any = None,
    dest_type: Any = "float16",
    rewrite_master_weight: bool = False,
    master_weights: Any = None,
) -> None:
    """Store the named parameters in 16 bits. Call this after the startup program has run."""
    rewriting.cast_parameters(program, scope, to_fp16_var_names, rewriting.half_type(dest_type))
