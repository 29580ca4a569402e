"""XLA's CPU device plays two GPUs."""

import pytest

from oarlock import paddle
from oarlock.backends import select
from oarlock.backends.array import Placement


@pytest.fixture(scope="module")
def gpus():
    jax = pytest.importorskip("jax")
    from oarlock.backends.xla.device import XlaDevice

    had_devices = Placement.has_devices
    yield [XlaDevice(jax.local_devices(backend="cpu")[0], index) for index in range(2)]
    Placement.has_devices = had_devices


@pytest.fixture
def on_the_first_gpu(monkeypatch, gpus):
    monkeypatch.setattr(select, "accelerators", lambda: gpus)
    with paddle.device.device_guard("gpu"):
        yield


@pytest.fixture
def runs(monkeypatch, gpus):
    """The executables that have computed something."""
    from oarlock.backends.xla.executable import XlaExecutable

    found, execute = [], XlaExecutable._execute
    monkeypatch.setattr(XlaExecutable, "_execute", lambda self, xs: found.append(self) or execute(self, xs))
    return found
