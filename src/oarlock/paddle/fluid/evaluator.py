"""Metrics whose sums are variables of the Program, so that every run adds to them."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core.tensor import Tensor
from oarlock.paddle import static
from oarlock.paddle.utils import unique_name

from . import layers, metrics
from .metrics import DetectionMAP

__all__ = ["ChunkEvaluator", "DetectionMAP", "EditDistance"]


class _Sums:
    def __init__(self, stem: str, terms: list[Tensor]) -> None:
        totals = [static.create_global_var([1], 0, x.dtype, True, name=unique_name.generate(stem)) for x in terms]
        self.states = [layers.sums([total, term], out=total) for total, term in zip(totals, terms)]

    def _totals(self) -> list[Any]:
        return [static.global_scope().var(total.name).get_tensor() for total in self.states]

    def reset(self, executor: Any, reset_program: Any = None) -> None:
        """Zero the sums."""
        for held, total in zip(self._totals(), self.states):
            held.set(np.zeros(1, total.dtype.numpy))


class EditDistance(_Sums):
    """The mean edit distance and the share of sequences with a mistake. `metrics` has those of one batch."""

    def __init__(self, input: Tensor, label: Tensor, ignored_tokens: Any = None) -> None:
        distances, count = layers.edit_distance(input, label, ignored_tokens=ignored_tokens)
        self.metrics = [layers.reduce_sum(distances), layers.reduce_sum((distances != 0).cast("int64"))]
        super().__init__("edit_distance", [*self.metrics, count])

    def eval(self, executor: Any, eval_program: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Return both means since the last `reset`."""
        distance, errors, count = (np.array(held, np.float32) for held in self._totals())
        return distance / count, errors / count


class ChunkEvaluator(_Sums):
    """Precision, recall and F1 of `layers.chunk_eval`, whose arguments it takes. `metrics` has those of one batch."""

    def __init__(self, *args: Any, **keywords: Any) -> None:
        *self.metrics, found, wanted, right = layers.chunk_eval(*args, **keywords)
        super().__init__("chunk_eval", [found, wanted, right])

    def eval(self, executor: Any, eval_program: Any = None) -> tuple[np.ndarray, ...]:
        """Return all three since the last `reset`."""
        counts = metrics.ChunkEvaluator()
        counts.update(*map(np.array, self._totals()))
        return tuple(np.full(1, share, np.float32) for share in counts.eval())
