"""Devices. Everything runs on the CPU, and asking for another device says so."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from oarlock.backends import allocator
from oarlock.core.random import default_generator

from . import cuda, xpu
from .places import CPUPlace, CUDAPinnedPlace, CUDAPlace, CustomPlace, IPUPlace, Place, XPUPlace, as_place
from .streams import Event, Stream, StreamContext, current_stream, set_stream, stream_guard

_convert_to_place = as_place


def set_device(device: Any) -> Place:
    """Return the place that `device` names, or raise if Oarlock cannot run there."""
    return as_place(device)


def get_device(input: Any = None) -> str:
    """Return the name of the device in use."""
    return "cpu"


@contextlib.contextmanager
def device_guard(device: Any) -> Iterator[None]:
    """Run a block on `device`."""
    as_place(device)
    yield


def synchronize(device: Any = None) -> None:
    """Wait for the device. Operators finish before they return, so there is nothing to wait for."""
    as_place(device)


def _no() -> bool:
    """Oarlock has no such back end."""
    return False


is_compiled_with_cuda = is_compiled_with_rocm = is_compiled_with_xpu = is_compiled_with_cinn = _no
is_compiled_with_distribute = is_compiled_with_npu = is_compiled_with_mlu = is_available = (
    is_current_stream_capturing
) = _no


def is_compiled_with_ipu() -> bool:
    """There is no Graphcore driver, though programs written for `IPUPlace` do run."""
    return False


def is_compiled_with_custom_device(device_type: str) -> bool:
    """Oarlock loads no device plug-ins."""
    return False


def get_cudnn_version() -> None:
    """Return None, as there is no cuDNN."""


def get_all_device_type() -> list[str]:
    """Return the kinds of device that Oarlock runs on."""
    return ["cpu"]


def get_all_custom_device_type() -> list[str]:
    """Return the plug-in devices, of which there are none."""
    return []


get_available_device, get_available_custom_device = get_all_device_type, get_all_custom_device_type
device_count, device = cuda.device_count, device_guard
get_device_properties = get_device_name = get_device_capability = cuda.get_device_properties
manual_seed = default_generator.manual_seed


def get_rng_state(device: Any = None) -> tuple[int, int]:
    """Return the state of the device's generator."""
    as_place(device)
    return default_generator.state


def set_rng_state(new_state: Any, device: Any = None) -> None:
    """Continue from what `get_rng_state` returned."""
    as_place(device)
    seed, drawn = map(int, new_state)
    default_generator.state = seed, drawn


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """bfloat16 works on every CPU."""
    return True


def memory_reserved(device: Any = None) -> int:
    """Return the bytes that Oarlock holds for tensors, in use or idle."""
    as_place(device)
    return allocator.Usage.reserved


def memory_allocated(device: Any = None) -> int:
    """Return the bytes that are in use."""
    return memory_reserved(device) - allocator.idle_bytes()


def max_memory_allocated(device: Any = None) -> int:
    """Return the most bytes that were in use when a large block was allocated, or that are now."""
    return max(allocator.Usage.peak_in_use, memory_allocated(device))


def empty_cache() -> None:
    """Return idle memory to the system."""
    allocator.release_idle()
