"""Batch normalisation by the statistics of every rank's batch together."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.capture.routine import Routine
from oarlock.capture.variable import Variable
from oarlock.core import mutation
from oarlock.core.state import state, using
from oarlock.core.tape import FunctionNode, attach, edge_of
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ops import normalization
from oarlock.paddle.nn import SyncBatchNorm

from .groups import init_parallel_env


def _summed(x: Tensor) -> Tensor:
    """Return the sum over the ranks. Each rank's loss depends on it, so its gradient is such a sum too."""
    values = x.numpy()
    init_parallel_env().combine(values.reshape(-1), np.add, purpose="SyncBatchNorm")
    total = from_numpy(values)
    if not state.grad_enabled or edge_of(x) is None:
        return total
    return attach(total, FunctionNode("sync_batch_norm", lambda _, dys: [_summed(dys[0])], [x], 1, ()), 0)  # type: ignore[arg-type]


def _normalized(x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, momentum: Any, **attrs: Any) -> Any:
    with using(amp=None):
        sums = _summed(normalization.batch_sums(x, data_format=attrs["data_format"]))
        y, new_mean, new_variance = normalization.batch_norm_from_sums(
            x, weight, bias, mean, variance, momentum, sums, **attrs
        )
    mutation.set_data(mean, new_mean)
    mutation.set_data(variance, new_variance)
    return y


_IN_PROGRAM = Routine(_normalized, "sync_batch_norm", writes=(3, 4))


def sync_batch_norm(x: Tensor, *others: Any, **attrs: Any) -> Tensor:
    """Take the arguments of the `batch_norm` operator, and update the running statistics in place."""
    if state.tracer is None:
        return _normalized(x, *others, **attrs)
    return state.tracer.emit(_IN_PROGRAM, [x, *others], attrs, Variable(x._shape, x.dtype, stop_gradient=False))


SyncBatchNorm._across_ranks = sync_batch_norm
