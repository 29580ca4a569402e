import os
import signal
import threading
import time

import numpy as np
import pytest
from training_kit import Points, bits, classifier, prepared

from oarlock import paddle
from oarlock.paddle.utils import signals

callbacks = paddle.callbacks


@pytest.fixture(autouse=True)
def usual_handlers():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


class History(callbacks.Callback):
    def __init__(self):
        self.logs = []

    def on_train_batch_end(self, step, logs=None):
        self.logs.append((step, logs["loss"], logs["acc"]))

    def on_eval_end(self, logs=None):
        self.logs.append(logs["loss"])


def signal_at(event, occurrence, number=signal.SIGINT, then=lambda: None):
    callback, count = callbacks.Callback(), iter(range(1, 10**6))
    setattr(callback, event, lambda *_: next(count) == occurrence and (os.kill(os.getpid(), number), then()))
    return callback


def stall():
    time.sleep(60)
    pytest.fail("the signal waited for the step")


def fit(folder, *extra, plateau=False, data=None, seed=0, **options):
    net, history = classifier(seed, dropout=0.3), History()
    np.random.seed(seed)
    model = prepared(net, 0.05 if plateau else paddle.optimizer.lr.ExponentialDecay(0.05, 0.9))
    watchers = [callbacks.ReduceLROnPlateau(patience=1, min_delta=9, verbose=0)] if plateau else []
    options = {"batch_size": 8, "epochs": 3, "save_dir": folder, "resume": True} | options
    data = Points(24, 0.5) if data is None else data
    summary = model.fit(data, Points(16, 0.5), callbacks=[history, *watchers, *extra], **options)
    return bits(net), summary, history.logs, model._optimizer.get_lr(), paddle.get_rng_state(), np.random.random()


@pytest.mark.parametrize(
    ("event", "occurrence", "options"),
    [
        ("on_train_begin", 1, {}),
        ("on_train_batch_begin", 2, {}),
        ("on_train_batch_end", 3, {}),
        ("on_train_batch_end", 4, {"accumulate_grad_batches": 2}),
        ("on_train_batch_end", 5, {"num_workers": 2}),
        ("on_train_batch_end", 5, {"num_iters": 7}),
        ("on_train_batch_end", 8, {"plateau": True}),
        ("on_epoch_end", 2, {"save_freq": 5}),
        ("on_eval_batch_end", 3, {"plateau": True}),
        ("on_eval_end", 2, {"plateau": True}),
        ("on_train_end", 1, {}),
    ],
)
def test_a_stopped_fit_resumes_exactly(tmp_path, event, occurrence, options):
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "stopped", signal_at(event, occurrence), **options)
    assert fit(tmp_path / "stopped", seed=1, **options) == fit(tmp_path / "unbroken", **options)


def test_fit_says_where_it_stopped_and_where_it_resumes(tmp_path, capsys):
    file = tmp_path / "resume.pdstate"
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path, signal_at("on_train_batch_end", 5))
    assert capsys.readouterr().out.splitlines()[-1].startswith(f"Stopped. {file} holds the run after step 2 of epoch 2")
    fit(tmp_path)
    assert capsys.readouterr().out.splitlines()[:2] == [f"Resuming from {file}, after step 2 of epoch 2.", "Epoch 2/3"]
    fit(tmp_path)
    assert "after epoch 3. The run had finished" in capsys.readouterr().out
    fit(tmp_path, verbose=0)
    assert not capsys.readouterr().out


class Stream(paddle.io.IterableDataset):
    def __iter__(self):
        return map(Points(24, 0.5).__getitem__, range(24))


@pytest.mark.parametrize("kind", ["stream", "list"])
def test_sigterm_exits_as_usual_and_other_data_resumes_too(tmp_path, kind):
    data = Stream() if kind == "stream" else list(paddle.io.DataLoader(Points(), batch_size=8))
    with pytest.raises(SystemExit) as exit:
        fit(tmp_path / "stopped", signal_at("on_train_batch_end", 5, signal.SIGTERM), data=data)
    assert exit.value.code == 128 + signal.SIGTERM
    assert fit(tmp_path / "stopped", data=data, seed=1) == fit(tmp_path / "unbroken", data=data)


def test_a_finished_run_can_be_made_longer(tmp_path):
    fit(tmp_path / "longer", epochs=1)
    assert fit(tmp_path / "longer") == fit(tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("event", "occurrence", "options"),
    [
        ("on_train_batch_begin", 1, {}),
        ("on_train_batch_end", 5, {"accumulate_grad_batches": 2}),
        ("on_train_batch_begin", 4, {}),
        ("on_epoch_end", 2, {"save_freq": 5}),
        ("on_eval_batch_end", 3, {"plateau": True}),
    ],
)
@pytest.mark.parametrize("share", [1, 1e-9])
def test_a_slow_step_is_left_for_an_earlier_state(tmp_path, monkeypatch, event, occurrence, options, share):
    monkeypatch.setattr(signals, "GRACE_SECONDS", 0.001)
    monkeypatch.setattr(paddle.utils.resume, "_COPYING_SHARE", share)
    threads = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "stopped", signal_at(event, occurrence, then=stall), **options)
    assert threading.active_count() <= threads
    assert fit(tmp_path / "stopped", seed=1, **options) == fit(tmp_path / "unbroken", **options)


def test_a_signal_that_arrives_twice_still_saves(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path, signal_at("on_train_batch_begin", 1), signal_at("on_train_batch_begin", 1))
    assert (tmp_path / "resume.pdstate").exists()


def test_a_later_signal_does_not_wait_for_the_save(tmp_path, monkeypatch):
    class Stuck:
        set_state_dict = None

        def state_dict(self):
            for _ in range(100):
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(0.02)

    monkeypatch.setattr(signals, "GRACE_SECONDS", 0.01)
    with pytest.raises(KeyboardInterrupt), paddle.utils.Checkpoint(tmp_path / "state", stuck=Stuck()) as checkpoint:
        checkpoint.save()
    assert not list(tmp_path.iterdir())


def test_ctrl_c_never_splits_an_update():
    def interrupt_at_the_bias(name):
        if name == net[0].bias.name:
            raise KeyboardInterrupt
        return True

    net = classifier()
    optimizer = paddle.optimizer.AdamW(parameters=net.parameters(), apply_decay_param_fun=interrupt_at_the_bias)
    net(paddle.to_tensor(Points().x)).sum().backward()
    before = bits(net)
    with pytest.raises(KeyboardInterrupt):
        optimizer.step()
    assert bits(net) == before


def test_another_run_is_refused_and_its_file_kept(tmp_path):
    fit(tmp_path, epochs=1)
    before = (tmp_path / "resume.pdstate").read_bytes()
    with pytest.raises(ValueError, match="another model's"):
        prepared(paddle.nn.Sequential(paddle.nn.Linear(4, 3))).fit(Points(), save_dir=tmp_path, resume=True)
    assert (tmp_path / "resume.pdstate").read_bytes() == before


def test_a_hand_written_loop(tmp_path):
    def train(path, fatal_step=None, seed=0):
        net = classifier(seed, dropout=0.3)
        rate = paddle.optimizer.lr.ExponentialDecay(0.05, 0.5)
        optimizer = paddle.optimizer.Momentum(rate, parameters=net.parameters())
        loader = paddle.io.DataLoader(Points(24, 0.5), batch_size=8, shuffle=True)
        with paddle.utils.Checkpoint(path, net=net, optimizer=optimizer, loader=loader) as checkpoint:
            for epoch in range(checkpoint.load(epoch=0)["epoch"], 3):
                for step, (x, label) in enumerate(loader):
                    paddle.nn.functional.cross_entropy(net(x), label).backward()
                    if (epoch, step) == fatal_step:
                        os.kill(os.getpid(), signal.SIGINT)
                    optimizer.step()
                    optimizer.clear_grad()
                    checkpoint.safe_point(epoch=epoch)
                rate.step()
        return bits(net)

    for step in (0, 2):
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path / str(step), fatal_step=(1, step))
        assert train(tmp_path / str(step), seed=1) == train(tmp_path / "unbroken")
