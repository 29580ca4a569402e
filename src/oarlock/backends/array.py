"""Arrays: immutable values in host memory or on a device, which back ends take and give."""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np

from oarlock.backends.allocator import Buffer, size_class
from oarlock.ir import dtypes, layout
from oarlock.ir.layout import Spec


class Placement(threading.local):
    """Where new arrays go. A thread may override what the class says."""

    # An XLA device, or None for host memory.
    current: Any = None
    # Until an XLA device exists, nothing needs to ask where an array is.
    has_devices = False


placement = Placement()


class Array:
    """Elements in a buffer. A plan overwrites them only once nothing else can see them.

    `origin` and `slot` are set while the array is still the pending result of a recording.
    On an XLA device the buffer is a `DeviceBuffer`, and the address is None.
    """

    __slots__ = ("spec", "buffer", "address", "origin", "slot", "__weakref__")
    origin: Any
    slot: int

    def __init__(self, spec: Spec, buffer: Any, address: Any) -> None:
        self.spec = spec
        self.buffer = buffer
        self.address = address

    @staticmethod
    def empty(spec: Spec) -> Array:
        shape, dtype, strides = spec
        reaches = [(size - 1) * stride * dtype.itemsize for size, stride in zip(shape, strides)]
        buffer = Buffer(size_class(sum(map(abs, reaches)) + dtype.itemsize))
        return Array(spec, buffer, buffer.block[1] - sum([reach for reach in reaches if reach < 0]))

    @staticmethod
    def from_numpy(values: np.ndarray, spec: Spec | None = None) -> Array:
        """Copy `values`, by default into row-major order. Paddle's uint16 stands for the bits of bfloat16."""
        if spec is None:
            values = values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))
            spec = layout.dense_spec(values.shape, dtypes.as_dtype(values.dtype))
            values = values.view(spec.dtype.numpy)
        if Placement.has_devices and placement.current is not None:
            return placement.current.upload(values, spec)
        array = Array.empty(spec)
        target = array.view()
        if target.size > 1 << 20 and 0 in spec.strides:  # An expanded axis is stored once, however long it is.
            once = tuple(slice(None if stride else 1) for stride in spec.strides)
            target, values = target[once], np.broadcast_to(values, spec.shape)[once]
        target[...] = values
        return array

    @property
    def device(self) -> Any:
        return self.buffer.device if self.address is None else None

    def on(self, device: Any) -> Array:
        """Return these elements on an XLA device, or with None in host memory."""
        if self.device is device:
            return self
        if device is not None:
            return device.upload(self.view(), self.spec)
        array = Array.empty(self.spec)
        array.view()[...] = self.view()
        return array

    @property
    def nbytes(self) -> int:
        return math.prod(self.spec.shape) * self.spec.dtype.itemsize

    def view(self) -> np.ndarray:
        """Return the elements without copying. The view is valid only while this array is alive."""
        if self.address is None:
            return self.buffer.download(self.spec)
        memory, start = self.buffer.block
        shape, dtype, strides = self.spec
        if 0 in shape:
            return np.empty(shape, dtype.numpy)
        byte_strides = [stride * dtype.itemsize for stride in strides]
        return np.ndarray(shape, dtype.numpy, memory, self.address - start, byte_strides)  # type: ignore[arg-type]

    def to_numpy(self) -> np.ndarray:
        return self.view().copy()
