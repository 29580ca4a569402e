"""XLA's devices, and the buffers that live on them."""

from __future__ import annotations

import contextlib
import functools
import os
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from oarlock.backends.array import Array, Placement
from oarlock.backends.reference import ReferenceExecutable
from oarlock.backends.xla import ordered
from oarlock.backends.xla.executable import XlaExecutable
from oarlock.backends.xla.offsets import with_run_time_offsets
from oarlock.backends.xla.ordered import Ordered
from oarlock.ir import layout
from oarlock.ir.cache import BoundedCache
from oarlock.ir.graph import Graph
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value


class DeviceBuffer:
    """An array's elements in their stored shape. What came from NumPy is sent when it is first used, and then stays."""

    __slots__ = ("device", "stored")

    def __init__(self, device: XlaDevice, stored: Any) -> None:
        self.device, self.stored = device, stored

    def resident(self) -> Any:
        if isinstance(self.stored, np.ndarray):
            self.stored = jax.device_put(self.stored, self.device.sharding)
        return self.stored

    def copy(self) -> DeviceBuffer:
        return DeviceBuffer(self.device, jax.device_put(self.resident(), self.device.sharding, may_alias=False))

    def download(self, spec: Spec) -> np.ndarray:
        with self.device.reporting_exhaustion():
            values, order = ordered.load(np.asarray(self.stored), spec, np)
        return values.transpose(layout.inverse_order(order))


class XlaDevice:
    # Set in a forked child, where XLA's threads do not exist. NumPy then stands in.
    is_inherited = False

    def __init__(self, handle: Any, index: int | None = None) -> None:
        """`index` is the number by which programs name an accelerator. XLA's CPU device has none."""
        self.handle, self.index = handle, index
        self.sharding = jax.sharding.SingleDeviceSharding(handle)
        self._executables: BoundedCache[Graph, XlaExecutable] = BoundedCache(4096)
        # Compiling is slow, and different operators and modes often come to the same graph.
        self._compiled: BoundedCache[Any, XlaExecutable] = BoundedCache(512)
        Placement.has_devices = True

    def compile(self, graph: Graph, donated: tuple[int, ...] | None = None) -> Any:
        """Compile an operator's graph or, given the positions that are `donated`, a whole step."""
        if self.is_inherited:
            return ReferenceExecutable(graph)
        general, offsets = with_run_time_offsets(graph, is_step := donated is not None)
        key = _structure(general), is_step
        found = self._compiled.get(key) or self._compiled.remember(key, XlaExecutable(self, general, is_step))
        return found.serving(graph, offsets, donated or ())

    def executable(self, graph: Graph) -> Any:
        """Compile an operator's graph, once."""
        return self._executables.get(graph) or self._executables.remember(graph, self.compile(graph))

    def hold(self, stored: Any) -> DeviceBuffer:
        return DeviceBuffer(self, stored)

    def upload(self, values: np.ndarray, spec: Spec) -> Array:
        """Return a copy of `values` that belongs to this device."""
        stored = np.empty(ordered.stored_shape(spec), spec.dtype.numpy)
        stored[...] = ordered.store(Ordered.plain(np.broadcast_to(values, spec.shape)), spec)
        return Array(spec, self.hold(stored), None)

    def synchronize(self) -> None:
        """Wait until every array on the device has been computed."""
        with self.reporting_exhaustion():
            jax.block_until_ready([x for x in jax.live_arrays(self.handle.platform) if x.sharding == self.sharding])

    @contextlib.contextmanager
    def reporting_exhaustion(self) -> Iterator[None]:
        try:
            yield
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
                raise
            raise MemoryError(f"{self.handle} is out of memory: {str(error).splitlines()[0]}") from None


def _structure(graph: Graph) -> tuple[Any, ...]:
    numbers = {value: at for at, value in enumerate((*graph.inputs, *graph.nodes))}
    nodes = [(value.prim, _attributes(value), value.spec, *map(numbers.get, value.inputs)) for value in numbers]
    return *nodes, tuple(map(numbers.get, graph.outputs))


def _attributes(value: Value) -> tuple[Any, ...]:
    return tuple([_structure(attr) if isinstance(attr, Graph) else attr for attr in value.attrs])


@functools.cache
def host() -> XlaDevice:
    """Return XLA's CPU device."""
    return XlaDevice(jax.local_devices(backend="cpu")[0])


@functools.cache
def accelerators() -> list[XlaDevice]:
    """Return this machine's GPUs or TPUs."""
    # Otherwise jax takes most of every GPU at once, and the other ranks on the machine find none.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    found = [handle for handle in jax.local_devices() if handle.platform != "cpu"]
    return [XlaDevice(handle, index) for index, handle in enumerate(found)]


def _after_fork() -> None:
    XlaDevice.is_inherited = True


os.register_at_fork(after_in_child=_after_fork)
# A forked child, such as a data loader's worker, never calls XLA.
warnings.filterwarnings("ignore", r"os\.fork\(\) was called\. os\.fork\(\) is incompatible", RuntimeWarning)
