"""Metrics that accumulate over batches."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.core import mutation
from oarlock.core.tensor import Tensor
from oarlock.ops import metrics, ranking
from oarlock.paddle import _release

__all__ = ["Accuracy", "Auc", "Metric", "Precision", "Recall", "accuracy"]


def accuracy(
    input: Tensor,
    label: Tensor,
    k: int = 1,
    correct: Tensor | None = None,
    total: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Return the share of rows of `input` whose label is among the `k` best. `correct` and `total` get the counts."""
    share, *counts = metrics.accuracy(input, label, k=k)
    for target, count in zip((correct, total), counts):
        if target is not None:
            mutation.rebind(target, count)
    return share.reshape([1]) if _release.current().scalars_are_1d else share


class Metric(abc.ABC):
    """`compute` works on tensors as part of the step; `update` takes its results as arrays."""

    @abc.abstractmethod
    def reset(self) -> None:
        """Forget all batches."""

    @abc.abstractmethod
    def update(self, *args: Any) -> Any:
        """Add a batch."""

    @abc.abstractmethod
    def accumulate(self) -> Any:
        """Return the value over all batches so far."""

    @abc.abstractmethod
    def name(self) -> Any:
        """Return the name of the value, or a list of names."""

    def compute(self, *args: Any) -> Any:
        """Turn the outputs and labels into the arguments of `update`."""
        return args


class Accuracy(Metric):
    """The share of samples whose label is among the best k classes, for each k in `topk`."""

    def __init__(self, topk: Sequence[int] = (1,), name: str | None = None, *args: Any, **kwargs: Any) -> None:
        self.topk = (topk,) if isinstance(topk, int) else tuple(topk)
        if not self.topk or min(self.topk) < 1:
            raise ValueError(f"Accuracy: topk must hold numbers from 1 up, not {topk!r}.")
        self.maxk = max(self.topk)
        stem = name or "acc"
        self._name = [stem] if self.maxk == 1 else [f"{stem}_top{k}" for k in self.topk]
        self.reset()

    def compute(self, pred: Tensor, label: Tensor, *args: Any) -> Tensor:  # type: ignore[override]
        return metrics.correct_at_rank(pred, label, k=self.maxk)

    def update(self, correct: Any, *args: Any) -> Any:  # type: ignore[override]
        correct = np.asarray(correct)
        rows, shares = correct.size // correct.shape[-1], []
        for position, k in enumerate(self.topk):
            hits = np.count_nonzero(correct[..., :k])
            self.total[position] += hits
            self.count[position] += rows
            shares.append(hits / max(rows, 1))
        return shares[0] if len(shares) == 1 else shares

    def reset(self) -> None:
        self.total, self.count = [0.0] * len(self.topk), [0] * len(self.topk)

    def accumulate(self) -> Any:
        shares = [float(total) / max(count, 1) for total, count in zip(self.total, self.count)]
        return shares[0] if len(shares) == 1 else shares

    def name(self) -> list[str]:
        return self._name


def _scores_and_labels(owner: Metric, preds: Any, labels: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's score for the positive class, and its label."""
    title = f"{type(owner).__name__}.update"
    if not all(isinstance(x, Tensor | np.ndarray) for x in (preds, labels)):
        raise ValueError(f"{title}: preds and labels must be tensors or arrays.")
    scores, labels = np.asarray(preds).astype(np.float64), np.asarray(labels).ravel()
    if scores.shape == (len(labels), 2):
        scores = scores[:, 1]
    if scores.size != len(labels):
        raise ValueError(f"{title}: preds of shape {list(scores.shape)} do not go with {len(labels)} binary labels.")
    return scores.ravel(), labels


class _Binary(Metric):
    _name: str

    def name(self) -> str:
        return self._name


class Precision(_Binary):
    """Of the samples scored 0.5 or more, the share that are positive."""

    def __init__(self, name: str = "precision", *args: Any, **kwargs: Any) -> None:
        self._name = name
        self.reset()

    def update(self, preds: Any, labels: Any) -> None:  # type: ignore[override]
        scores, labels = _scores_and_labels(self, preds, labels)
        chosen = labels[scores >= 0.5]
        self.tp += int(np.sum(chosen == 1))
        self.fp += int(np.sum(chosen != 1))

    def reset(self) -> None:
        self.tp = self.fp = 0

    def accumulate(self) -> float:
        return self.tp / max(self.tp + self.fp, 1)


class Recall(_Binary):
    """Of the positive samples, the share scored above 0.5."""

    def __init__(self, name: str = "recall", *args: Any, **kwargs: Any) -> None:
        self._name = name
        self.reset()

    def update(self, preds: Any, labels: Any) -> None:  # type: ignore[override]
        scores, labels = _scores_and_labels(self, preds, labels)
        found = scores[labels == 1] > 0.5
        self.tp += int(np.sum(found))
        self.fn += int(np.sum(~found))

    def reset(self) -> None:
        self.tp = self.fn = 0

    def accumulate(self) -> float:
        return self.tp / max(self.tp + self.fn, 1)


class Auc(_Binary):
    """The area under the ROC or precision-recall ("PR") curve, from a histogram of the scores."""

    def __init__(
        self, curve: str = "ROC", num_thresholds: int = 4095, name: str = "auc", *args: Any, **kwargs: Any
    ) -> None:
        if curve not in ("ROC", "PR"):
            raise ValueError(f"Auc: curve must be 'ROC' or 'PR', not {curve!r}.")
        self._curve, self._num_thresholds, self._name = curve, num_thresholds, name
        self.reset()

    def update(self, preds: Any, labels: Any) -> None:  # type: ignore[override]
        scores, labels = _scores_and_labels(self, preds, labels)
        if (outside := scores[~((scores >= 0) & (scores <= 1))]).size:
            raise ValueError(f"Auc.update: preds must be probabilities from 0 to 1, but one is {outside[0]}.")
        bins = (scores * self._num_thresholds).astype(np.int64)
        self._stat_pos += np.bincount(bins[labels != 0], minlength=len(self._stat_pos))
        self._stat_neg += np.bincount(bins[labels == 0], minlength=len(self._stat_neg))

    def reset(self) -> None:
        self._stat_pos, self._stat_neg = np.zeros(self._num_thresholds + 1), np.zeros(self._num_thresholds + 1)

    def accumulate(self) -> float:
        return ranking.area_under_curve(self._stat_pos, self._stat_neg, self._curve)
