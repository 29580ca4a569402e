"""`auto_cast`, which casts operators' inputs, and `decorate`, which casts the weights themselves."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from oarlock.core import amp, autograd, basic, mutation
from oarlock.core.amp import Policy
from oarlock.core.state import state, using
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType

_LEVELS = ("O0", "OD", "O1", "O2")
_NORM_LAYERS = ("BatchNorm", "LayerNorm", "InstanceNorm")
_shared_policy = functools.lru_cache(64)(Policy)


def _level(owner: str, level: Any) -> str:
    if str(level).upper() not in _LEVELS:
        raise ValueError(f"{owner}: level must be one of {', '.join(_LEVELS)}, not {level!r}.")
    return level.upper()


def _half(owner: str, dtype: Any) -> DType:
    with contextlib.suppress(TypeError):
        if (found := dtypes.as_dtype(dtype.lower() if isinstance(dtype, str) else dtype)).is_half:
            return found
    raise ValueError(f"{owner}: dtype must be 'float16' or 'bfloat16', not {dtype!r}.")


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple | set | frozenset) else [given]


def make_policy(
    owner: str,
    level: str = "O1",
    dtype: Any = "float16",
    custom_white_list: Any = None,
    custom_black_list: Any = None,
    use_promote: bool = True,
) -> Policy | None:
    """Return the policy for `auto_cast`'s options, or None for level O0. Errors name `owner`."""
    level, dtype = _level(owner, level), _half(owner, dtype)
    white, black = _listed(custom_white_list), _listed(custom_black_list)
    if not all(isinstance(name, str) for name in white + black):
        raise TypeError(f"{owner}: the custom lists must hold names of operators, such as 'conv2d'.")
    if both := sorted({*white} & {*black}):
        raise ValueError(f"{owner}: {both[0]!r} is in both custom lists.")
    if level == "O0":
        return None
    return _shared_policy(dtype, level, amp.operators_named(white), amp.operators_named(black), bool(use_promote))


def auto_cast(
    enable: bool = True,
    custom_white_list: Any = None,
    custom_black_list: Any = None,
    level: str = "O1",
    dtype: Any = "float16",
    use_promote: bool = True,
) -> Any:
    """Run the products of a block, or of a decorated function, on 16-bit floats."""
    if not enable:
        return using(amp=None)
    return using(amp=make_policy("auto_cast", level, dtype, custom_white_list, custom_black_list, use_promote))


amp_guard = auto_cast


def autocast(
    device_type: str | None = None, dtype: Any = None, enabled: bool = True, cache_enabled: bool | None = None
) -> Any:
    """`auto_cast` under PyTorch's signature."""
    return auto_cast(enabled, dtype=dtype or "float16")


def decorate(
    models: Any,
    optimizers: Any = None,
    level: str = "O1",
    dtype: Any = "float16",
    master_weight: bool | None = None,
    save_dtype: Any = None,
    master_grad: bool = False,
    excluded_layers: Any = None,
) -> Any:
    """At level O2, store the weights in 16 bits, except those of norms, and have the optimizers keep float32 copies."""
    if _level("decorate", level) == "O2":
        half, saved_as = _half("decorate", dtype), save_dtype and dtypes.as_dtype(save_dtype)
        if saved_as and not saved_as.is_floating:
            raise ValueError(f"decorate: save_dtype must be a floating-point type, not {saved_as.name}.")
        if not all(hasattr(model, "named_sublayers") for model in _listed(models) or [None]):
            raise TypeError("decorate: models must be a paddle.nn.Layer or a list of them.")
        if not all(hasattr(optimizer, "step") for optimizer in _listed(optimizers)):
            raise TypeError("decorate: optimizers must be a paddle.optimizer.Optimizer or a list of them.")
        for model in _listed(models):
            _narrow(model, half, _listed(excluded_layers))
            if saved_as:
                model.register_state_dict_hook(functools.partial(_saved_as, saved_as, half))
            for param in model.parameters() if master_grad else ():
                keep_gradient_wide(param)
        for optimizer in _listed(optimizers):
            optimizer._multi_precision = master_weight is not False
    return models if optimizers is None else (models, optimizers)


amp_decorate = decorate


def _narrow(model: Any, dtype: DType, excluded: list[Any]) -> None:
    kinds = tuple(each for each in excluded if isinstance(each, type))
    layers = model.sublayers(include_self=True)
    roots = [layer for layer in layers if isinstance(layer, kinds) or any(layer is each for each in excluded)]
    skipped = {id(layer) for root in roots for layer in root.sublayers(include_self=True)}
    with using(tracer=None, grad_enabled=False, amp=None):
        for layer in layers:
            is_norm = any(word in kind.__name__ for kind in type(layer).__mro__ for word in _NORM_LAYERS)
            if is_norm or id(layer) in skipped or not getattr(layer, "_cast_to_low_precision", True):
                continue
            for tensor in (*layer.parameters(include_sublayers=False), *layer.buffers(include_sublayers=False)):
                if tensor.dtype is dtypes.float32:
                    mutation.rebind(tensor, basic.cast(tensor, dtype=dtype))


def keep_gradient_wide(param: Tensor) -> None:
    """Make a 16-bit parameter accumulate its gradient in float32."""
    if param.dtype.is_half and not param.stop_gradient:
        autograd.register_hook(param, functools.partial(basic.cast, dtype=dtypes.float32))


def _saved_as(dtype: DType, half: DType, tensors: dict[str, Tensor]) -> None:
    with using(tracer=None, grad_enabled=False):
        for key, tensor in tensors.items():
            if tensor.dtype in (half, dtypes.float32) and tensor.dtype is not dtype:
                tensors[key] = basic.cast(tensor, dtype=dtype)
                tensors[key].name = tensor.name


def is_float16_supported(device: Any = None) -> bool:
    """Both 16-bit types work on every CPU."""
    return True


is_bfloat16_supported = is_float16_supported


def is_autocast_enabled(device_type: Any = None) -> bool:
    """Tell whether this thread is inside `auto_cast`."""
    return state.amp is not None


def get_autocast_dtype(device_type: Any = None) -> DType:
    """Return the 16-bit type of the enclosing `auto_cast`, or else its default."""
    return getattr(state.amp, "dtype", dtypes.float16)


get_autocast_cpu_dtype = get_autocast_gpu_dtype = get_autocast_dtype


def amp_state() -> dict[str, Any] | None:
    """Return the arguments with which `auto_cast` would repeat the current policy, or None outside it."""
    policy = state.amp
    if not isinstance(policy, Policy):
        return None
    lists = {"custom_white_list": policy.lowered - policy.kept, "custom_black_list": policy.kept}
    return {"enable": True, **lists, "level": policy.level, "dtype": policy.dtype.name, "use_promote": policy.promote}


def white_list() -> dict[str, dict[str, set[str]]]:
    """Return the operators that run in 16 bits, by dtype and level."""
    return {dtype: {level: set(amp.PRODUCTS) for level in _LEVELS[1:]} for dtype in ("float16", "bfloat16")}


def black_list() -> dict[str, dict[str, set[str]]]:
    """Return the operators that run in float32, by dtype and level."""
    lists = {"OD": amp.LOSSES, "O1": amp.LOSSES | amp.SENSITIVE, "O2": amp.LOSSES}
    return {dtype: {level: set(names) for level, names in lists.items()} for dtype in ("float16", "bfloat16")}
