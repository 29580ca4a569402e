"""Boston house prices as readers of (13 scaled features, [price])."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np

from ..reader import Reader
from . import common

URL = "http://paddlemodels.bj.bcebos.com/uci_housing/housing.data"
MD5 = "d4accdce7a25600298819f8e28e8d593"
feature_names = ["CRIM", "ZN", "INDUS", "CHAS", "NOX", "RM", "AGE", "DIS", "RAD", "TAX", "PTRATIO", "B", "LSTAT"]
COLUMNS = len(feature_names) + 1


def read(mode: str, data_file: common.File | None = None, download: bool = True) -> np.ndarray:
    """Return the first 80% of the rows for 'train' or the rest, with features centred and divided by their range."""
    (path,) = common.locate("uci_housing", download, (data_file, URL, MD5))
    table = _parse(path)
    features = table[:, :-1]
    spans = np.ptp(features, axis=0)
    table[:, :-1] = (features - features.mean(0)) / np.where(spans > 0, spans, 1)
    split = int(len(table) * 0.8)
    return table[:split] if mode == "train" else table[split:]


def _parse(path: str) -> np.ndarray:
    rows: list[list[float]] = []
    for number, line in enumerate(common.decode_text(Path(path).read_bytes()).splitlines(), 1):
        try:
            values = [float(field) for field in line.split()]
        except ValueError:
            values = [math.nan]
        if values and (not rows or len(rows[-1]) == COLUMNS):
            rows.append([])
        if values:  # The original file wraps each row over two lines.
            rows[-1] += values
        if rows and (len(rows[-1]) > COLUMNS or not all(map(math.isfinite, values))):
            raise ValueError(f"{path}, line {number}: expected rows of {COLUMNS} numbers between spaces: {line[:60]!r}")
    if not rows or len(rows[-1]) != COLUMNS:
        raise ValueError(f"{path} is empty or ends in the middle of a row of {COLUMNS} numbers.")
    return np.array(rows)


def _reader(mode: str) -> Reader:
    table = read(mode)
    return lambda: ((row[:-1], row[-1:]) for row in table)


def train() -> Reader:
    """Return a reader of the training rows."""
    return _reader("train")


def test() -> Reader:
    """Return a reader of the test rows."""
    return _reader("test")
