"""Metrics whose sums are variables of the Program, so that every run adds to them."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core.tensor import Tensor
from oarlock.paddle import static
from oarlock.paddle.utils import unique_name

from . import layers


class EditDistance:
    """The mean edit distance and the share of sequences with a mistake. `metrics` has those of one batch."""

    def __init__(self, input: Tensor, label: Tensor, ignored_tokens: Any = None) -> None:
        distances, count = layers.edit_distance(input, label, ignored_tokens=ignored_tokens)
        self.metrics = [layers.reduce_sum(distances), layers.reduce_sum((distances != 0).cast("int64"))]
        self.states = []
        for batch in (*self.metrics, count):
            total = static.create_global_var([1], 0, batch.dtype, True, name=unique_name.generate("edit_distance"))
            self.states.append(layers.sums([total, batch], out=total))

    def _totals(self) -> list[Any]:
        return [static.global_scope().var(total.name).get_tensor() for total in self.states]

    def reset(self, executor: Any, reset_program: Any = None) -> None:
        """Zero the sums."""
        for held, total in zip(self._totals(), self.states):
            held.set(np.zeros(1, total.dtype.numpy))

    def eval(self, executor: Any, eval_program: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Return both means since the last `reset`."""
        distance, errors, count = (np.array(held, np.float32) for held in self._totals())
        return distance / count, errors / count
