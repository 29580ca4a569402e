"""Measures the memory of a static ResNet-50 training step under each setting of the two memory switches.

Each setting runs in a process of its own. "Planned" is what the step's plan allocates beyond feeds, parameters and
optimizer state. "Measured" is how far the process's peak resident size rises above its size before the first step,
so it includes the compiler.
"""

import argparse
import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np


def resident(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def measure(batch, size, inplace, shares):
    from oarlock import paddle

    static = paddle.static
    paddle.enable_static()
    paddle.seed(0)
    images, labels = static.data("images", [batch, 3, size, size]), static.data("labels", [batch, 1], "int64")
    loss = paddle.nn.functional.cross_entropy(paddle.vision.models.resnet50()(images), labels)
    paddle.optimizer.Momentum(0.001).minimize(loss)
    executor, strategy = static.Executor(), static.BuildStrategy()
    executor.run(static.default_startup_program())
    strategy.enable_inplace, strategy.memory_optimize = inplace, shares
    program, rng = static.CompiledProgram(static.default_main_program(), strategy), np.random.default_rng(0)
    feed = {"images": rng.random(images.shape, np.float32), "labels": rng.integers(0, 1000, labels.shape)}
    before = resident("VmRSS")
    losses = [executor.run(program, feed, [loss])[0].item() for _ in range(2)]
    return {"planned": program.planned_peak_bytes(), "measured": resident("VmHWM") - before, "losses": losses}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--setting", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.setting:
        print(json.dumps(measure(args.batch, args.size, *args.setting)))
        return 0
    print("enable_inplace  memory_optimize  planned MiB  measured MiB")
    rows = []
    for setting in itertools.product((False, True), repeat=2):
        command = [sys.executable, __file__, *sys.argv[1:], "--setting", json.dumps(setting)]
        rows.append(row := json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))
        print(f"{setting[0]!s:14}  {setting[1]!s:15}  {row['planned'] / 2**20:11.0f}  {row['measured'] / 2**20:12.0f}")
    shares = [rows[-1][kind] / rows[0][kind] for kind in ("planned", "measured")]
    agree = all(row["losses"] == rows[0]["losses"] for row in rows)
    print(f"Both on against both off: {shares[0]:.0%} planned, {shares[1]:.0%} measured. Equal losses: {agree}.")
    return 0 if agree and max(shares) <= 0.5 else 1


if __name__ == "__main__":
    sys.exit(main())
