"""Metrics that are part of the computation."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ops import legacy, metrics
from oarlock.paddle import static

from ._common import scalar, stored


def accuracy(
    input: Tensor, label: Tensor, k: int = 1, correct: Tensor | None = None, total: Tensor | None = None
) -> Tensor:
    """Return the share of rows whose label is in the top `k`. Their number and the batch size go to the last two."""
    share, *counts = metrics.accuracy(input, label, k=k)
    for count, out in zip(counts, (correct, total)):
        if out is not None:
            stored(scalar(count), out)
    return scalar(share)


def auc(input: Tensor, label: Tensor, *args: Any, **keywords: Any) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Return the area under the curve over all runs and over the latest, and the variables that keep the counts."""
    overall, recent, counts = static.auc(input, label, *args, **keywords)
    return scalar(overall), scalar(recent), counts


def mean_iou(input: Tensor, label: Tensor, num_classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean intersection over union of the classes that occur, and each class's wrong and right counts."""
    return legacy.mean_iou(input, label, classes=num_classes)
