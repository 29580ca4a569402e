"""`oarlock demo`: LeNet through `Model.fit`, `evaluate` and `predict`."""

from __future__ import annotations

import argparse
import math
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.cli import demo_data
from oarlock.paddle.vision import transforms
from oarlock.paddle.vision.datasets.arrays import ImageArrays

BATCH = 64
PEAK_RATE = 4e-3
# By default a small set gets more epochs, so that training has seen at least this many images.
LEAST_IMAGES, LEAST_EPOCHS = 48_000, 5


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, metavar="DIR", help="a folder with MNIST's four IDX files (default: 5,000 shipped digits)")
    add(
        "--epochs",
        type=_positive,
        metavar="N",
        help="passes over the data (default: 12 on the digits, 5 on a full set)",
    )
    add("--seed", type=int, default=0, help="fixes the first weights and the order of the images (default: 0)")
    add("--static", action="store_true", help="run in static mode")
    add("--bf16", action="store_true", help="run convolutions and matrix products in bfloat16")


def run(args: argparse.Namespace) -> int:
    try:
        train, held_out = demo_data.load(args.data)
    except (OSError, ValueError) as error:
        print(f"oarlock demo: {error}", file=sys.stderr)
        return 1
    count = len(train.labels)
    epochs = args.epochs or min(max(math.ceil(LEAST_IMAGES / count), LEAST_EPOCHS), 100)
    print(f"Training LeNet on {count:,} images, with {len(held_out.labels):,} held out.")
    paddle.seed(args.seed)
    if args.static:
        paddle.enable_static()
    model = _prepared_model(epochs * math.ceil(count / BATCH), args.bf16)
    to_unit_range = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.25], [0.5])])
    train_set, test_set = (ImageArrays(*split, to_unit_range, "cv2") for split in (train, held_out))

    clock = _Clock()
    model.fit(train_set, batch_size=BATCH, epochs=epochs, log_freq=50, verbose=1, callbacks=[clock])
    accuracy = model.evaluate(test_set, batch_size=BATCH, verbose=0)["acc"]
    (scores,) = model.predict(test_set, batch_size=BATCH, stack_outputs=True, verbose=0)

    shown = np.random.default_rng(0).permutation(len(scores))[:20]
    print("\nPredicted:", *scores[shown].argmax(1))
    print("Labels:   ", *held_out.labels[shown])
    print(f"Accuracy on held-out images: {accuracy:.2%}")
    # The first epoch also compiles the kernels, unless they are cached.
    steady = clock.seconds[1:] or clock.seconds
    speed = count * len(steady) / sum(steady)
    print(f"Training: {sum(clock.seconds):.1f} s, {speed:,.0f} images/s" + (" after the first epoch" * (epochs > 1)))
    return 0


def _prepared_model(steps: int, bf16: bool) -> Any:
    network = paddle.vision.models.LeNet()
    rate = paddle.optimizer.lr.CosineAnnealingDecay(PEAK_RATE, steps)
    model = paddle.Model(network)
    model.prepare(
        paddle.optimizer.Adam(rate, parameters=network.parameters()),
        paddle.nn.CrossEntropyLoss(),
        paddle.metric.Accuracy(),
        {"level": "O1", "dtype": "bfloat16"} if bf16 else None,
    )
    return model


class _Clock(paddle.callbacks.Callback):  # type: ignore[name-defined]
    """Times each epoch."""

    def on_train_begin(self, logs: Any = None) -> None:
        self.seconds: list[float] = []

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.began = time.perf_counter()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.seconds.append(time.perf_counter() - self.began)
