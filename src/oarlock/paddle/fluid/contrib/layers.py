"""Recurrent stacks and other layers from `fluid.contrib`."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle.fluid import layers
from oarlock.paddle.fluid.layers._common import listed
from oarlock.paddle.fluid.layers.cells import BasicGRUUnit, BasicLSTMUnit, basic_gru, basic_lstm
from oarlock.paddle.incubate.operators import shuffle_batch
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.parameters import make_parameter
from oarlock.paddle.static import ctr_metric_bundle
from oarlock.paddle.utils import unique_name

# fmt: off
__all__ = [
    "BasicGRUUnit", "BasicLSTMUnit", "basic_gru", "basic_lstm", "ctr_metric_bundle", "fused_embedding_seq_pool",
    "partial_concat", "partial_sum", "shuffle_batch",
]
# fmt: on


def fused_embedding_seq_pool(
    input: Tensor,
    size: Any,
    is_sparse: bool = False,
    padding_idx: int | None = None,
    combiner: str = "sum",
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Tensor:
    """Look up each sequence's ids in a new table, and pool the vectors."""
    table = make_parameter(unique_name.generate("fused_embedding_seq_pool"), size, param_attr, dtype)
    return layers.sequence_pool(F.embedding(input, table, padding_idx, sparse=is_sparse).flatten(1), combiner)


def _columns(input: Any, start: int, length: int) -> list[Tensor]:
    return [x[:, start:] if length < 0 else x[:, start:][:, :length] for x in listed(input)]


def partial_concat(input: Any, start_index: int = 0, length: int = -1) -> Tensor:
    """Join the same columns of several matrices."""
    return paddle.concat(_columns(input, start_index, length), 1)


def partial_sum(input: Any, start_index: int = 0, length: int = -1) -> Tensor:
    """Add up the same columns of several matrices."""
    return paddle.add_n(_columns(input, start_index, length))
