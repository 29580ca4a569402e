"""Devices. Everything runs on the CPU, and asking for another device says so."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from . import cuda
from .places import CPUPlace, CUDAPinnedPlace, CUDAPlace, CustomPlace, IPUPlace, Place, XPUPlace, as_place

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
is_compiled_with_distribute = is_compiled_with_npu = is_compiled_with_mlu = is_available = _no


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
device_count = cuda.device_count
