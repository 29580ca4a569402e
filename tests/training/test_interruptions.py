"""Ctrl-C while a plan runs."""

import gc
import multiprocessing
import random
import signal
import threading

import numpy as np
import pytest
from training_kit import Points, bits, classifier, prepared

from oarlock import paddle
from oarlock.backends.cpu import long_plans, timing
from oarlock.core import recording
from oarlock.ir.cache import BoundedCache

BATCH = next(iter(paddle.io.DataLoader(Points(), batch_size=8)))


@pytest.fixture
def every_plan_is_long(monkeypatch):
    monkeypatch.setattr(long_plans, "is_long", lambda work: True)
    monkeypatch.setattr(recording, "_plans", BoundedCache(256))


@pytest.fixture
def interrupt_with_usr1():
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    yield
    signal.signal(signal.SIGUSR1, before)


def trained(steps):
    model = prepared(classifier())
    for _ in range(steps):
        model.train_batch(*BATCH)
    return model


@pytest.mark.filterwarnings("ignore:This process.*fork")
@pytest.mark.parametrize(("stuck_part", "steps"), [(0, 2), (1, 3)])
def test_ctrl_c_does_not_wait_for_a_long_plan_or_split_its_update(
    every_plan_is_long, interrupt_with_usr1, monkeypatch, stuck_part, steps
):
    def enter(errand, table):
        if (table is errand._overwriting) == stuck_part and not go_on.is_set():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            assert go_on.wait(60)
        return plain(errand, table)

    expected, model = bits(trained(steps).network), trained(2)
    plain, go_on = long_plans.Errand._enter, threading.Event()
    monkeypatch.setattr(long_plans.Errand, "_enter", enter)
    with pytest.raises(KeyboardInterrupt):
        model.train_batch(*BATCH)
    go_on.set()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(bits, [model.network]).get(60) == expected
    assert bits(model.network) == expected
    model.train_batch(*BATCH)
    assert bits(model.network) == bits(trained(steps + 1).network)


def test_a_long_plan_that_fails_changes_nothing(every_plan_is_long):
    model = trained(2)
    with pytest.raises(ValueError, match="label 99"):
        model.train_batch(BATCH[0], BATCH[1] * 0 + 99)
    assert bits(model.network) == bits(trained(2).network)


def test_one_product_or_a_loop_over_time_can_make_a_plan_long():
    def product(size, repeats=(0, 0)):
        return timing.Subject("product", (1, size, size, size), repeats, ())

    assert not long_plans.is_long(long_plans.work_of([product(256)] * 20))
    assert long_plans.is_long(long_plans.work_of([product(1 << 15)]))
    assert long_plans.is_long(long_plans.work_of([product(256), product(1, (2, 1 << 20))]))


def test_ctrl_c_at_any_moment_is_raised_and_leaves_a_whole_step():
    def step():
        with recording.recorded():
            for x in xs:
                x.scale_(1.0, 1.0)

    xs, rng = [paddle.zeros([3]) for _ in range(8)], random.Random(0)
    step()
    # Python discards an interruption that lands in a collector's callback, and Hypothesis installs one.
    callbacks, gc.callbacks[:] = gc.callbacks[:], []
    before = signal.signal(signal.SIGPROF, signal.default_int_handler)
    try:
        for _ in range(100):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_PROF, rng.uniform(1e-5, 1e-3))
                for _ in range(10_000):
                    step()
            assert len(np.unique([x.numpy() for x in xs])) == 1
    finally:
        signal.signal(signal.SIGPROF, before)
        gc.callbacks[:] = callbacks
