"""The places that Paddle's CPU builds cannot make, so that no record holds them."""

from types import SimpleNamespace

import pytest

from oarlock.backends import select
from oarlock.paddle import fluid


def test_cuda_places_name_the_given_gpus(monkeypatch):
    monkeypatch.setattr(select, "accelerators", lambda: [SimpleNamespace(index=index) for index in range(2)])
    assert [[x.gpu_device_id() for x in fluid.cuda_places(ids)] for ids in (None, 1, [1, 0])] == [[0], [1], [1, 0]]
    assert isinstance(fluid.cuda_places()[0], fluid.CUDAPlace) and fluid.is_compiled_with_cuda()
    with pytest.raises(ValueError, match="from 0 to 1"):
        fluid.cuda_places([2])


@pytest.mark.parametrize("make", [fluid.CUDAPlace, fluid.cuda_places, fluid.XPUPlace, fluid.xpu_places])
def test_a_missing_device_is_refused_and_not_advertised(monkeypatch, make):
    monkeypatch.setattr(select, "accelerators", list)
    assert not (fluid.is_compiled_with_cuda() or fluid.is_compiled_with_xpu() or fluid.core.is_compiled_with_rocm())
    with pytest.raises(ValueError, match="'cpu'"):
        make(0)
