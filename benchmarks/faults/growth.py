"""Memory over a long run. Bounded caches take a while to fill, so the end is compared with the middle."""

import gc
import os
from collections.abc import Callable
from pathlib import Path
from random import Random

import numpy as np

from oarlock import paddle

nn = paddle.nn
_ALLOWED_MIB = 8


def _resident_mib() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def _growth(step: Callable[[int], None], count: int) -> tuple[int, str]:
    readings = []
    for half in (range(count // 2), range(count // 2, count)):
        for number in half:
            step(number)
        readings.append(_resident_mib())
    return readings[1] - readings[0] > _ALLOWED_MIB, "{:.1f} MiB resident half way, {:.1f} at the end".format(*readings)


def _trainer() -> Callable[[np.ndarray, bool], None]:
    net = nn.Sequential(nn.Linear(8, 8), nn.ReLU())
    model, optimizer = (
        paddle.Model(net),
        paddle.optimizer.Adam(paddle.optimizer.lr.NoamDecay(8, 9), parameters=net.parameters()),
    )
    model.prepare(optimizer, paddle.mean)

    def train(x: np.ndarray, eagerly: bool) -> None:
        if eagerly:
            net(paddle.to_tensor(x)).mean().backward()
            optimizer.step()
            optimizer.clear_grad()
        else:
            model.train_batch(x)
        optimizer._learning_rate.step()

    return train


def many_steps(folder: Path, count: int, rng: Random) -> tuple[int, str]:
    """Train on one shape, eagerly and compiled in turn."""
    train, x = _trainer(), np.ones((4, 8), "float32")
    return _growth(lambda number: train(x, number % 2 == 0), count)


def many_shapes(folder: Path, count: int, rng: Random) -> tuple[int, str]:
    """Train on a new shape at each step."""
    train, shapes = _trainer(), rng.sample([(a, b, 8) for a in range(2, 102) for b in range(2, count + 2)[:100]], count)
    return _growth(lambda number: train(np.ones(shapes[number], "float32"), number % 2 == 0), count)
