"""Recorded blocks: interruptions, and weights that are packed once."""

import signal

import numpy as np
import pytest

from oarlock import paddle
from oarlock.backends.cpu import pool, timing
from oarlock.core.recording import freeze, recorded
from oarlock.core.state import state

nn = paddle.nn


def test_ctrl_c_while_queueing_runs_nothing():
    x = paddle.ones([4])
    with pytest.raises(KeyboardInterrupt), recorded():
        x.add_(x)
        raise KeyboardInterrupt
    assert x.tolist() == [1] * 4


def test_ctrl_c_during_a_plan_keeps_all_of_its_results(monkeypatch):
    enter = pool.entry()
    x, y = paddle.ones([3, 77]), paddle.zeros([77])
    alias = y.clone()
    monkeypatch.setattr(pool, "entry", lambda: lambda slots: (enter(slots), signal.default_int_handler(2, None)))
    with pytest.raises(KeyboardInterrupt), recorded():
        x.scale_(3.0).tanh_()
        y.add_(x.sum(0))
    monkeypatch.undo()
    np.testing.assert_allclose(x.numpy(), np.tanh(3), rtol=1e-6)
    np.testing.assert_allclose((y - alias).numpy(), 3 * np.tanh(3), rtol=1e-6)


def test_a_block_that_never_got_to_exit_is_ended_by_the_next():
    x = paddle.ones([4])
    recorded().__enter__()
    x.add_(x)
    with pytest.raises(KeyboardInterrupt), recorded():
        x.add_(x)
        raise KeyboardInterrupt
    assert x.tolist() == [2] * 4 and state.recording is None


@paddle.no_grad()
def test_frozen_weights_are_prepared_once_for_every_size():
    net = nn.Sequential(nn.Conv2D(64, 64, 3, padding=1), nn.BatchNorm2D(64), nn.Conv2D(64, 64, 1, groups=2))
    net.eval()
    for weight in net.parameters():
        freeze(weight._array)

    def predict(size):
        x = paddle.rand([2, 64, size, size])
        with timing.timed() as samples, recorded():
            y = net(x)
        assert y.numpy().tobytes() == net(x).numpy().tobytes()
        return " ".join(sample.kernel for sample in samples)

    assert "sqrt" in predict(31)
    assert "sqrt" not in predict(31) + predict(43) + predict(47)
    net[1]._variance.set_value(np.full(64, 9, np.float32))
    assert "sqrt" in predict(31)
