"""Paddle's API. Under `oarlock run` this very module is `paddle`."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any

from oarlock.paddle import _aliases, _release, framework
from oarlock.paddle.tensor import *

# Top-level names that live in a subpackage, which is imported when one of them is first used.
_HOMES = {
    "amp": "autocast is_autocast_enabled get_autocast_dtype get_autocast_cpu_dtype get_autocast_gpu_dtype",
    "autograd": "grad no_grad enable_grad set_grad_enabled is_grad_enabled",
    "device": "CPUPlace CUDAPlace CUDAPinnedPlace XPUPlace IPUPlace CustomPlace set_device get_device "
    "is_compiled_with_cuda is_compiled_with_rocm is_compiled_with_xpu is_compiled_with_ipu is_compiled_with_cinn "
    "is_compiled_with_mlu is_compiled_with_npu is_compiled_with_custom_device is_compiled_with_distribute "
    "get_cudnn_version device_guard",
    "distributed": "DataParallel",
    "framework": "in_dynamic_mode seed manual_seed get_rng_state set_rng_state get_cuda_rng_state set_cuda_rng_state "
    "get_flags set_flags disable_signal_handler",
    "hapi": "Model summary flops",
    "linalg": "cholesky eigvalsh inverse norm",
    "nn.functional": "adaptive_avg_pool1d conv1d conv2d conv3d group_norm layer_norm",
    "signal": "bartlett_window blackman_window hamming_window hann_window kaiser_window",
    "nn": "ParamAttr create_parameter LazyGuard",
    "reader": "batch",
    "serialization": "save load async_save clear_async_save_task_queue",
    "static": "enable_static disable_static",
    "version": "__version__ __git_commit__",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
_SUBPACKAGES = "audio callbacks distribution fft inference io jit metric optimizer profiler sparse utils vision".split()


def __getattr__(name: str) -> Any:
    if name in _HOME_OF:
        found = getattr(importlib.import_module(f"{__name__}.{_HOME_OF[name]}"), name)
    elif not name.startswith("__") and importlib.util.find_spec(f"{__name__}.{name}"):
        found = importlib.import_module(f"{__name__}.{name}")
    else:
        raise AttributeError(f"Oarlock has no paddle.{name}.")
    globals()[name] = found
    return found


def __dir__() -> list[str]:
    """Offer a prompt's completion the names that are not loaded yet."""
    return sorted({*globals(), *_HOME_OF, *(home.partition(".")[0] for home in _HOMES), *_SUBPACKAGES})


_aliases.install()
if _release.current().scalars_are_1d:
    __getattr__("_one_element").install()
    __getattr__("_old_operators").install(_release.current())
if _release.current().starts_static:
    __getattr__("enable_static")()
