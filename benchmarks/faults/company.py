"""Training on a machine that something else is using too. Nothing else must be running."""

import statistics
import subprocess
import sys
import time
from pathlib import Path
from random import Random

from oarlock import paddle
from oarlock.backends.cpu.pool import Pool

_ALLOWED = 2.5
_SECONDS = 0.5


def _seconds_per_step(model: paddle.Model, batch: list[paddle.Tensor]) -> float:
    began, steps = time.perf_counter(), 0
    while (spent := time.perf_counter() - began) < _SECONDS:
        model.train_batch(*batch)
        steps += 1
    return spent / steps


def busy_machine(folder: Path, count: int, rng: Random) -> tuple[int, str]:
    """Time steps alone and beside a process that spins, in turn. Short kernels suffer most from a stalled thread."""
    models, slowdowns = paddle.vision.models, {}
    for net, shape in ((models.LeNet(), [64, 1, 28, 28]), (models.resnet18(num_classes=10), [8, 3, 64, 64])):
        model, batch = paddle.Model(net), [paddle.randn(shape), paddle.randint(0, 10, [shape[0], 1])]
        model.prepare(paddle.optimizer.Momentum(parameters=net.parameters()), paddle.nn.CrossEntropyLoss())
        for _ in range(3):
            model.train_batch(*batch)
        ratios = []
        for _ in range(count):
            alone = _seconds_per_step(model, batch)
            with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
                try:
                    ratios.append(_seconds_per_step(model, batch) / alone)
                finally:
                    rival.kill()
        slowdowns[type(net).__name__] = statistics.median(ratios)
    shown = ", ".join(f"{name} {ratio:.2f}x" for name, ratio in slowdowns.items())
    return sum(ratio > _ALLOWED for ratio in slowdowns.values()), f"threads: {Pool.threads}; median slowdown: {shown}"
