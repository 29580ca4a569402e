"""A compiled training step returns once its loss is known, and the workers finish the step."""

import copy
import multiprocessing
import subprocess
import sys
import threading

import numpy as np
import pytest
from training_kit import bits

import oarlock
from oarlock import paddle
from oarlock.backends.array import Array
from oarlock.backends.cpu import overlap, pool
from oarlock.core.recording import recorded
from oarlock.paddle import nn

RNG = np.random.default_rng(0)
BATCH = RNG.standard_normal((96, 12, 64), np.float32), RNG.integers(0, 10, (96, 1))


@pytest.fixture(autouse=True)
def two_threads():
    before = pool.Pool.threads
    pool.set_threads(2)
    yield
    pool.set_threads(before)


class Reader(nn.Layer):
    def __init__(self):
        super().__init__()
        self.loop = nn.GRU(64, 48)
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(576, 200), nn.BatchNorm1D(200), nn.ReLU(), nn.Linear(200, 10))

    def forward(self, x):
        return self.head(self.loop(x)[0])


def new_model():
    paddle.seed(1)
    model = paddle.Model(Reader())
    optimizer = paddle.optimizer.Adam(0.01, parameters=model.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy())
    return model


def outcome(model, steps, between=lambda model: None):
    reports = [(repr(model.train_batch(*BATCH)), between(model))[0] for _ in range(steps)]
    return reports, bits(model.network)


def expected(steps):
    pool.set_threads(1)
    found = outcome(new_model(), steps)
    pool.set_threads(2)
    return found


def is_finished(model):
    return all(weight._array.__class__ is Array for weight in model.parameters())


def test_a_step_is_finished_when_its_weights_are_read_and_still_overwrites_them():
    model = new_model()
    outcome(model, 2)
    addresses = {weight._array.address for weight in model.parameters()}
    addresses |= {slot._array.address for slots in model._optimizer._slots.values() for slot in slots.arrays}
    model.train_batch(*BATCH)
    model.train_batch(*BATCH)
    assert not is_finished(model)
    assert bits(model.network) == expected(4)[1] and is_finished(model)
    assert {weight._array.address for weight in model.parameters() if weight.size > 1000} <= addresses


@pytest.mark.parametrize(
    "between",
    [
        lambda model: None,
        lambda model: model.predict_batch(BATCH[0]),
        lambda model: paddle.ones([300, 300]) @ paddle.ones([300, 300]),
        lambda model: copy.deepcopy(model.network),
        lambda model: paddle.device.synchronize(),
        lambda model: pool.set_threads(pool.Pool.threads % 4 + 1),
        lambda model: new_model().train_batch(*BATCH),
    ],
)
def test_what_happens_between_steps_changes_no_bit(between):
    assert outcome(new_model(), 5, between) == expected(5)


def test_a_compiled_function_returns_before_its_update():
    def step():
        loss = nn.functional.cross_entropy(model.network(paddle.to_tensor(BATCH[0])), paddle.to_tensor(BATCH[1]))
        loss.backward()
        model._optimizer.step()
        model._optimizer.clear_grad()
        return {"loss": loss}

    model = new_model()
    losses = [float(oarlock.compile(step)()["loss"]) for _ in range(3)]
    assert not is_finished(model)
    found, model = bits(model.network), new_model()
    assert losses == [float(step()["loss"]) for _ in range(3)] and found == bits(model.network)


def test_a_program_returns_its_fetches_before_its_update():
    def train(threads):
        pool.set_threads(threads)
        paddle.seed(1)
        main, startup, executor = paddle.static.Program(), paddle.static.Program(), paddle.static.Executor()
        with paddle.static.program_guard(main, startup):
            loss = paddle.static.nn.fc(paddle.static.data("x", [96, 12, 64]), 300).square().mean()
            paddle.optimizer.SGD(0.1).minimize(loss)
        executor.run(startup)
        losses = [executor.run(main, {"x": BATCH[0]}, [loss])[0].item() for _ in range(4)]
        assert bool(overlap._underway) == (threads > 1)
        return losses, [np.array(weight).tobytes() for weight in main.state_dict("param").values()]

    paddle.enable_static()
    try:
        assert train(2) == train(1)
    finally:
        paddle.disable_static()


def test_a_step_inside_another_recording_waits_for_all_of_itself():
    model = new_model()
    with recorded():
        model.train_batch(*BATCH)
    assert is_finished(model) and bits(model.network) == expected(1)[1]


def test_a_failed_check_is_raised_by_its_own_step_and_changes_nothing():
    model = new_model()
    model.train_batch(*BATCH)
    with pytest.raises(ValueError, match="label 99"):
        model.train_batch(BATCH[0], BATCH[1] * 0 + 99)
    assert outcome(model, 1)[1] == expected(2)[1]


@pytest.mark.parametrize(("entry", "is_early", "steps"), [("begin", True, 2), ("begin", False, 3), ("join", False, 2)])
def test_ctrl_c_leaves_a_whole_number_of_steps(monkeypatch, entry, is_early, steps):
    def interrupted(*arguments):
        monkeypatch.undo()
        if not is_early:
            getattr(entries, entry)(*arguments)
        raise KeyboardInterrupt

    model, entries = new_model(), pool.overlap_entries()
    model.train_batch(*BATCH)
    model.train_batch(*BATCH)
    monkeypatch.setattr(pool, "overlap_entries", lambda: entries._replace(**{entry: interrupted}))
    with pytest.raises(KeyboardInterrupt):
        model.train_batch(*BATCH)
    assert outcome(model, 1)[1] == expected(steps + 1)[1] and not overlap._underway


def test_python_threads_train_side_by_side():
    models, found = [new_model() for _ in range(3)], []
    threads = [threading.Thread(target=lambda model=model: found.append(outcome(model, 12))) for model in models]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == [expected(12)] * 3


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_finished_weights():
    model, wanted = new_model(), expected(1)[1]
    model.train_batch(*BATCH)
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(bits(model.network) != wanted))
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_python_may_exit_in_the_middle_of_a_step():
    program = """
from oarlock import paddle
from oarlock.backends.cpu import overlap, pool
pool.set_threads(2)
model = paddle.Model(paddle.nn.Sequential(*[paddle.nn.Linear(900, 900) for _ in range(4)]))
model.prepare(paddle.optimizer.SGD(parameters=model.parameters()), paddle.mean)
model.train_batch(paddle.ones([300, 900]))
assert overlap._underway
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=120).returncode == 0
