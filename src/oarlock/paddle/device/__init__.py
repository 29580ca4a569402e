"""Devices: the CPU, and the accelerators that XLA finds."""

from __future__ import annotations

import importlib.util
from typing import Any

from oarlock.backends import allocator
from oarlock.core.random import default_generator

from . import cuda, xpu
from .cuda import device_count, get_device_capability, get_device_name, get_device_properties, is_available
from .moving import device_guard, place_of_tensor, set_device
from .places import (
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    CustomPlace,
    IPUPlace,
    Place,
    XPUPlace,
    as_place,
    current_place,
)
from .streams import Event, Stream, StreamContext, current_stream, set_stream, stream_guard, synchronize

_convert_to_place = as_place


def get_device(input: Any = None) -> str:
    """Return the name of the device where new tensors are made, or where `input` is."""
    return (current_place() if input is None else place_of_tensor(input))._name


def is_compiled_with_cuda() -> bool:
    """Tell whether `CUDAPlace` works here, which is what programs ask this for."""
    return is_available()


def is_compiled_with_distribute() -> bool:
    """Tell whether mpi4py is installed, which jobs of several ranks need."""
    return importlib.util.find_spec("mpi4py") is not None


def _no() -> bool:
    """Oarlock has no such back end."""
    return False


is_compiled_with_rocm = is_compiled_with_xpu = is_compiled_with_cinn = _no
is_compiled_with_npu = is_compiled_with_mlu = is_current_stream_capturing = _no


def is_compiled_with_ipu() -> bool:
    """There is no Graphcore driver, though programs written for `IPUPlace` do run."""
    return False


def is_compiled_with_custom_device(device_type: str) -> bool:
    """Oarlock loads no device plug-ins."""
    return False


def get_cudnn_version() -> None:
    """Return None, as Oarlock never calls cuDNN itself."""


def get_all_device_type() -> list[str]:
    """Return the kinds of device that Oarlock runs on."""
    return ["cpu", "gpu"] if is_available() else ["cpu"]


def get_all_custom_device_type() -> list[str]:
    """Return the plug-in devices, of which there are none."""
    return []


def get_available_device() -> list[str]:
    """Return the name of each device."""
    return ["cpu", *[f"gpu:{index}" for index in range(device_count())]]


get_available_custom_device, device = get_all_custom_device_type, device_guard
manual_seed = default_generator.manual_seed


def get_rng_state(device: Any = None) -> tuple[int, int]:
    """Return the state of the device's generator."""
    as_place(device)
    return default_generator.state


def set_rng_state(new_state: Any, device: Any = None) -> None:
    """Continue from what `get_rng_state` returned."""
    as_place(device)
    default_generator.set_state(new_state)


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """bfloat16 works on every CPU."""
    return True


def memory_reserved(device: Any = None) -> int:
    """Return the bytes that Oarlock holds for tensors, in use or idle."""
    return cuda.memory_reserved(device) if as_place(device).is_gpu_place() else allocator.Usage.reserved


def memory_allocated(device: Any = None) -> int:
    """Return the bytes that are in use."""
    if as_place(device).is_gpu_place():
        return cuda.memory_allocated(device)
    return memory_reserved(device) - allocator.idle_bytes()


def max_memory_allocated(device: Any = None) -> int:
    """Return the most bytes that were in use when a large block was allocated, or that are now."""
    if as_place(device).is_gpu_place():
        return cuda.max_memory_allocated(device)
    return max(allocator.Usage.peak_in_use, memory_allocated(device))


def empty_cache() -> None:
    """Return idle memory to the system."""
    allocator.release_idle()
