"""Signals to `Model.fit` at random moments. The resumed run must end with the bits of an unbroken one."""

import os
import random
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

import children
import numpy as np

from oarlock import paddle

nn = paddle.nn


class Augmented(paddle.io.Dataset):
    """Draws from all three global generators."""

    x = np.random.default_rng(0).normal(size=(96, 8)).astype("float32")

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        noise = random.random() * np.random.normal(size=8).astype("float32") + paddle.rand([8]).numpy()
        return self.x[index] + noise, self.x[index].argmax(keepdims=True)


def _fit(folder: Path, ready=None) -> None:
    """Train with everything that has state: shuffling, dropout, batch norm, a schedule, a scaler and a callback."""
    paddle.seed(0)
    with paddle.utils.unique_name.guard():
        net = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1D(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 8))
    model = paddle.Model(net)
    optimizer = paddle.optimizer.AdamW(paddle.optimizer.lr.CosineAnnealingDecay(0.01, 40), parameters=net.parameters())
    precision = {"level": "O2", "init_loss_scaling": 2.0**15, "incr_every_n_steps": 3}
    model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy(), precision)
    callbacks = [paddle.callbacks.EarlyStopping(patience=2, min_delta=10, verbose=0), paddle.callbacks.Callback()]
    if ready:
        callbacks[1].on_train_begin = lambda logs: ready()
    options = {"save_dir": folder, "verbose": 0, "callbacks": callbacks, "accumulate_grad_batches": 2}
    try:
        model.fit(Augmented(), Augmented(), 8, epochs=100, resume=True, **options)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _final_bits(folder: Path) -> list[bytes]:
    return [path.read_bytes() for path in sorted(folder.glob("final.*"))]


def _interrupted(
    train: Callable[..., None], folder: Path, count: int, rng: random.Random, numbers: list[int]
) -> tuple[int, list[float], float]:
    """Return how many runs ended differently, how long each that the signal reached took to stop, and a run's time."""
    train(folder / "compiling")
    began = time.monotonic()
    train(folder / "unbroken")
    seconds, expected = time.monotonic() - began, _final_bits(folder / "unbroken")
    failures, waits = 0, []
    for attempt in range(20 * count):
        run, number = folder / str(attempt), rng.choice(numbers)

        def fit(ready, run=run):
            signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts out ignoring it.
            train(run, ready)
            os._exit(0)

        code, wait = children.interrupt(fit, rng.uniform(0, seconds), number)
        if (run / "final.pdparams").exists():
            continue  # The signal came too late.
        is_lost = number != signal.SIGKILL and (code != 128 + number or not (run / "resume.pdstate").exists())
        failures += is_lost or children.finish(train, run) != 0 or _final_bits(run) != expected
        waits.append(wait)
        if len(waits) == count:
            break
    return failures + count - len(waits), waits, seconds


def killed_fits(folder: Path, count: int, rng: random.Random) -> tuple[int, str]:
    return _interrupted(_fit, folder, count, rng, [signal.SIGKILL])[0], "SIGKILL, then resume=True"


def stopped_fits(folder: Path, count: int, rng: random.Random) -> tuple[int, str]:
    failures, waits, _ = _interrupted(_fit, folder, count, rng, [signal.SIGINT, signal.SIGTERM])
    return failures, f"SIGINT or SIGTERM; the slowest took {max(waits, default=0):.2f} s to save and exit"


def _slow_fit(folder: Path, ready=None) -> None:
    """Train two steps of 0.3 TFLOP each."""
    paddle.seed(0)
    with paddle.utils.unique_name.guard():
        net = nn.Sequential(nn.Conv2D(3, 128, 1), nn.Conv2D(128, 128, 9), nn.ReLU(), nn.Conv2D(128, 128, 9))
    model, callback = paddle.Model(net), paddle.callbacks.Callback()
    model.prepare(paddle.optimizer.Adam(parameters=net.parameters()), paddle.mean)
    if ready:
        callback.on_train_begin = lambda logs: ready()
    try:
        model.fit([[paddle.randn([2, 3, 112, 112])]] * 2, save_dir=folder, verbose=0, callbacks=callback, resume=True)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def stopped_slow_fits(folder: Path, count: int, rng: random.Random) -> tuple[int, str]:
    """A stop that takes over a second fails too, so this needs an idle machine."""
    failures, waits, seconds = _interrupted(_slow_fit, folder, count, rng, [signal.SIGINT, signal.SIGTERM])
    failures += sum(wait > 1 for wait in waits)
    return failures, f"steps of {seconds / 2:.1f} s; the slowest took {max(waits, default=0):.2f} s to save and exit"
