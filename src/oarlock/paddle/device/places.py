"""Places: the objects that name a device."""

from __future__ import annotations

import functools
import logging
import re
from typing import Any

from oarlock.backends import select
from oarlock.backends.array import placement


def unavailable(device: str) -> ValueError:
    """Return the error for a kind of device that Oarlock cannot use."""
    return ValueError(f"Oarlock has no back end for {device!r}. Use 'cpu' or 'gpu'.")


class Place:
    """Where a tensor lives."""

    _kind = "cpu"
    _index: int | None = None

    @property
    def _name(self) -> str:
        return self._kind if self._index is None else f"{self._kind}:{self._index}"

    @property
    def _device(self) -> Any:
        """The XLA device that does the work, or None for Oarlock's own CPU back end."""
        if self._kind == "ipu" and select.accelerators():
            return select.accelerator(0)
        return select.host if self._index is None else select.accelerator(self._index)

    def __repr__(self) -> str:
        return f"Place({self._name})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self._name == other._name

    def __hash__(self) -> int:
        return hash(self._name)

    _equals = __eq__

    def is_cpu_place(self) -> bool:
        """Tell whether this is the host's processor."""
        return self._kind == "cpu"

    def is_ipu_place(self) -> bool:
        """Tell whether this is an `IPUPlace`."""
        return self._kind == "ipu"

    def is_gpu_place(self) -> bool:
        """Tell whether this is a GPU or a TPU."""
        return self._kind == "gpu"

    def is_cuda_pinned_place(self) -> bool:
        """Tell whether this is host memory that is bound for a GPU."""
        return self._kind == "gpu_pinned"

    def is_xpu_place(self) -> bool:
        """Return False, as Oarlock has no back end for XPUs or plug-in devices."""
        return False

    is_custom_place = is_xpu_place

    def gpu_device_id(self) -> int:
        """Return the number of the GPU."""
        if self._index is None:
            raise ValueError(f"{self} is not a GPU.")
        return self._index

    def set_place(self, place: Place) -> None:
        """Name the same device as `place`."""
        self._kind, self._index = place._kind, place._index


class CPUPlace(Place):
    """The host's processor."""


class CUDAPlace(Place):
    """One of the accelerators that XLA finds: a GPU or a TPU."""

    _kind = "gpu"

    def __init__(self, device_id: int) -> None:
        self._index = select.accelerator(device_id).index

    get_device_id = Place.gpu_device_id


class CUDAPinnedPlace(Place):
    """Host memory that is bound for a GPU. XLA pins what it sends, so this is ordinary memory."""

    _kind = "gpu_pinned"

    def __init__(self) -> None:
        select.accelerator(0)


class IPUPlace(Place):
    """Runs programs written for Graphcore's IPU: on the first accelerator, or else on the CPU."""

    _kind = "ipu"

    def __init__(self) -> None:
        _explain_ipu("gpu:0" if select.accelerators() else "the CPU")


@functools.cache
def _explain_ipu(stand_in: str) -> None:
    message = "Oarlock has no Graphcore driver, so programs for IPUPlace run on %s."
    logging.getLogger("oarlock").warning(message, stand_in)


class _MissingPlace(Place):
    """A class that programs may test for, but not make."""

    def __init__(self, *device: Any) -> None:
        raise unavailable(":".join(map(str, (self._kind, *device))))


class XPUPlace(_MissingPlace):
    """A Kunlun XPU, for which Oarlock has no back end."""

    _kind = "xpu"


class CustomPlace(_MissingPlace):
    """A plug-in device, for which Oarlock has no back end."""

    _kind = "custom"


def place_of(device: Any) -> Place:
    """Return the place for an XLA device or None."""
    return CPUPlace() if device is None or device.index is None else CUDAPlace(device.index)


def current_place() -> Place:
    """Return the place where new tensors are made."""
    return place_of(placement.current)


def as_place(device: Any) -> Place:
    """Return the place for a place, a name such as "cpu" or "gpu:1", or None, which is the current one."""
    if isinstance(device, Place):
        return device
    if device is None:
        return current_place()
    if not isinstance(device, str):
        raise TypeError(f"a device is a place or a name such as 'cpu', not {type(device).__name__}.")
    if match := re.fullmatch(r"(?:gpu|cuda|tpu)(?::(\d+))?", device.lower()):
        return CUDAPlace(int(match[1]) if match[1] else select.preferred_index())
    kinds = {"cpu": CPUPlace, "ipu": IPUPlace, "gpu_pinned": CUDAPinnedPlace}
    if (kind := kinds.get(device.lower().partition(":")[0])) is None:
        raise unavailable(device)
    return kind()
