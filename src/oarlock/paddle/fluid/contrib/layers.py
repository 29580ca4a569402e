"""Recurrent stacks and other layers from `fluid.contrib`."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle.fluid.layers.cells import BasicGRUUnit, BasicLSTMUnit, basic_gru, basic_lstm
from oarlock.paddle.static import ctr_metric_bundle

__all__ = ["BasicGRUUnit", "BasicLSTMUnit", "basic_gru", "basic_lstm", "ctr_metric_bundle", "shuffle_batch"]


def shuffle_batch(x: Tensor, seed: Any = None) -> Tensor:
    """Shuffle the vectors on the last axis over all the other axes. A `seed` gives the same order on every call."""
    rows = x.flatten(0, -2)
    return paddle.gather(rows, paddle.uniform([rows._shape[0]], seed=seed or 0).argsort()).reshape(x._shape)
