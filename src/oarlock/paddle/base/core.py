"""The names that programs take from Paddle's compiled extension."""

# ruff: noqa: F401 - most names here are only passed on.
from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from oarlock.core import random
from oarlock.core.state import state
from oarlock.core.tensor import Tensor as _Tensor
from oarlock.ir import dtypes
from oarlock.paddle.base.prim_switches import *  # noqa: F403
from oarlock.paddle.device import (
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    CustomPlace,
    IPUPlace,
    XPUPlace,
    cuda,
    is_compiled_with_cinn,
    is_compiled_with_cuda,
    is_compiled_with_custom_device,
    is_compiled_with_ipu,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
)
from oarlock.paddle.device.places import Place
from oarlock.paddle.framework.flags import flag, set_flags
from oarlock.paddle.static.compiler import BuildStrategy, ExecutionStrategy
from oarlock.paddle.static.lod import LoDTensor
from oarlock.paddle.static.scope import Scope
from oarlock.paddle.tensor.exchange import frombuffer

_Scope = Scope
Tensor = DenseTensor = LoDTensor
LoDTensorArray = DenseTensorArray = list
eager = SimpleNamespace(Tensor=_Tensor)
Generator = random.Generator


class EOFException(Exception):
    """A Program's reader has no more batches."""


class _OfDtypes(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, dtypes.DType)


class DataType(metaclass=_OfDtypes):
    """The dtypes, by Paddle 3's names."""

    BOOL, UINT8, INT8, INT16, INT32, INT64, FLOAT16, BFLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128 = dtypes.ALL


class VarDesc:
    """The home of `VarType`."""

    class VarType(metaclass=_OfDtypes):
        """The dtypes by Paddle 2's names, and what a variable's `type` can be."""

        BOOL, UINT8, INT8, INT16, INT32, INT64, FP16, BF16, FP32, FP64, COMPLEX64, COMPLEX128 = dtypes.ALL
        LOD_TENSOR = DENSE_TENSOR = "dense_tensor"
        LOD_TENSOR_ARRAY = DENSE_TENSOR_ARRAY = "tensor_array"
        SELECTED_ROWS, FEED_MINIBATCH, FETCH_LIST = "selected_rows", "feed_minibatch", "fetch_list"
        READER, RAW, STEP_SCOPES = "reader", "raw", "step_scopes"


class _Flags:
    def __getitem__(self, name: str) -> Any:
        return flag(name)

    def __setitem__(self, name: str, value: Any) -> None:
        set_flags({name: value})


def globals() -> _Flags:
    """Return the flags, to read and set by name."""
    return _Flags()


def default_cpu_generator() -> random.Generator:
    """Return the generator that `paddle.seed` sets."""
    return random.default_generator


def default_cuda_generator(device_id: int = 0) -> random.Generator:
    """Return the one generator that all devices draw from."""
    return random.default_generator


def device_memory_stat_current_value(stat: str, device_id: int) -> int:
    """Return the bytes that are "Allocated" or "Reserved" on an accelerator."""
    return {"Allocated": cuda.memory_allocated, "Reserved": cuda.memory_reserved}[stat](device_id)


def device_memory_stat_peak_value(stat: str, device_id: int) -> int:
    """Return the most bytes that have been "Allocated" or "Reserved" on an accelerator."""
    return {"Allocated": cuda.max_memory_allocated, "Reserved": cuda.max_memory_reserved}[stat](device_id)


def size_of_dtype(dtype: Any) -> int:
    """Return the bytes of one element."""
    return dtypes.as_dtype(dtype).itemsize


def get_cuda_device_count() -> int:
    """Count the GPUs."""
    return cuda.device_count()


def get_custom_device_count(device_type: str) -> int:
    """Return 0: there are no plug-in devices."""
    return 0


def is_compiled_with_mkldnn() -> bool:
    """Return False: Oarlock is built with no such library."""
    return False


is_compiled_with_npu = is_compiled_with_mlu = is_compiled_with_onednn = is_compiled_with_dist = is_compiled_with_mkldnn


def supports_bfloat16() -> bool:
    """Tell whether bfloat16 works here. It does on every CPU, as float16 does."""
    return True


def is_bfloat16_supported(place: Any = None) -> bool:
    """Return True, for any place."""
    return True


is_float16_supported = is_bfloat16_supported


def _has_grad() -> bool:
    return state.grad_enabled


def _set_has_grad(enabled: bool) -> None:
    state.grad_enabled = bool(enabled)
