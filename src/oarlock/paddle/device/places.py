"""Places: the objects that name a device."""

from __future__ import annotations

import functools
import logging
from typing import Any


def unavailable(device: str) -> ValueError:
    """Return the error for a device that Oarlock cannot use."""
    return ValueError(f"Oarlock runs on the CPU and has no back end for {device!r}. Use 'cpu' or paddle.CPUPlace().")


class Place:
    """Where a tensor lives."""

    _kind = "cpu"

    def __repr__(self) -> str:
        return f"Place({self._kind})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self._kind == other._kind

    def __hash__(self) -> int:
        return hash(self._kind)

    _equals = __eq__

    def is_cpu_place(self) -> bool:
        return self._kind == "cpu"

    def is_ipu_place(self) -> bool:
        return self._kind == "ipu"

    def is_gpu_place(self) -> bool:
        return False

    is_cuda_pinned_place = is_xpu_place = is_custom_place = is_gpu_place

    def set_place(self, place: Place) -> None:
        """Name the same device as `place`."""
        self._kind = place._kind


class CPUPlace(Place):
    """The host's processor."""


class IPUPlace(Place):
    """Runs programs written for Graphcore's IPU, on the CPU."""

    _kind = "ipu"

    def __init__(self) -> None:
        _explain_ipu()


@functools.cache
def _explain_ipu() -> None:
    logging.getLogger("oarlock").warning("Oarlock has no Graphcore driver, so programs for IPUPlace run on the CPU.")


class _MissingPlace(Place):
    """A class that programs may test for, but not make."""

    def __init__(self, *device: Any) -> None:
        raise unavailable(":".join(map(str, (self._kind, *device))))


class CUDAPlace(_MissingPlace):
    _kind = "gpu"


class CUDAPinnedPlace(_MissingPlace):
    _kind = "gpu_pinned"


class XPUPlace(_MissingPlace):
    _kind = "xpu"


class CustomPlace(_MissingPlace):
    _kind = "custom"


def as_place(device: Any) -> Place:
    """Return the place for a place, a name such as "cpu", or None."""
    if isinstance(device, Place):
        return device
    if device is None:
        return CPUPlace()
    if not isinstance(device, str):
        raise TypeError(f"a device is a place or a name such as 'cpu', not {type(device).__name__}.")
    kind = device.lower().partition(":")[0]
    if kind not in ("cpu", "ipu"):
        raise unavailable(device)
    return CPUPlace() if kind == "cpu" else IPUPlace()
