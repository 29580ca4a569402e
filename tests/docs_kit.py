"""Runs the Python blocks of the manual's pages: `oarlock run docs_kit.py PAGE...`, in an empty folder.

A page's blocks run in order and share their names. They may leave out what `given` sets up.
"""

import functools
import multiprocessing
import os
import re
import struct
import sys
import urllib.request
from pathlib import Path

import numpy as np
import paddle
from paddle import nn, static

import oarlock

ROOT = Path(__file__).parents[1]


@functools.cache
def tree():
    return "\n".join(path.read_text() for folder in ("src", "tests") for path in (ROOT / folder).rglob("*.py"))


def blocks(page):
    """Yield each block, moved down to its line on the page. One that quotes the project's own files is not run."""
    text = page.read_text()
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if block[1].strip() not in tree():
            yield "\n" * text.count("\n", 0, block.start(1)) + block[1]


def given():
    net = nn.Sequential(nn.Conv2D(3, 4, 3), nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(4, 2))
    optimizer, loss = paddle.optimizer.Adam(parameters=net.parameters()), nn.CrossEntropyLoss()
    data = paddle.io.TensorDataset([np.ones((8, 3, 8, 8), "float32"), np.zeros((8, 1), "int64")])
    (model := paddle.Model(net)).prepare(optimizer, loss)

    def train(batch):
        model.train_batch(*batch)

    return {
        **{"np": np, "oarlock": oarlock, "paddle": paddle, "F": nn.functional, "base": paddle.base},
        **{"net": net, "model": model, "optimizer": optimizer, "opt": optimizer, "loss": loss},
        **{"train_set": data, "test_set": data, "loader": paddle.io.DataLoader(data), "train": train, "step": train},
        **{"vocabulary": 9, "samples": [([1, 2, 3], [0.5])], "images": np.zeros((2, 1, 28, 28), "float32")},
    }


def stand_in_for_files():
    """Make what the pages download, or find left by an earlier command."""
    Path("images").write_bytes(struct.pack(">4i", 2051, 2, 28, 28) + bytes(2 * 28 * 28))
    Path("labels").write_bytes(struct.pack(">2i", 2049, 2) + bytes(2))
    paddle.dataset.common.locate = lambda *_: ["images", "labels"]
    paddle.vision.models.parts.with_weights = lambda network, *_: network
    paddle.jit.save(nn.Flatten(), "fashion/export", [static.InputSpec([None, 1, 28, 28])])
    urllib.request.urlopen = None


def run(page):
    os.mkdir(page.stem)
    os.chdir(page.stem)
    stand_in_for_files()
    names = given()
    for block in blocks(page):
        exec(compile(block, page, "exec"), names)


if __name__ == "__main__":
    failed = []
    given()  # Loads what every page needs, once.
    for page in map(Path, sys.argv[1:]):
        if any(blocks(page)):
            (child := multiprocessing.get_context("fork").Process(target=run, args=[page])).start()
            child.join()
            failed += [page.name] if child.exitcode else []
    sys.exit(f"The code fails in {', '.join(failed)}." if failed else 0)
