"""Rules for tensor arrays, and for the operators that fluid's DynamicRNN and beam search are made of."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.capture import arrays, control
from oarlock.core import basic
from oarlock.core.state import state
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes

from ..nn import sequence
from .sequences import fluid_layers
from .table import Dtype, Number, Shaped, Tensors, rule


@rule("create_array")
def create_array(dtype: Dtype) -> Any:
    return arrays.create_array(dtype or dtypes.float32)


@rule("write_to_array array_write")
def array_write(array: Tensor, x: Tensor, i: Number) -> Any:
    return (fluid_layers() if state.tracer.program.offsets_of(x) else arrays).array_write(x, i, array)


@rule("array_pop")
def array_pop(x: Tensor, index: int = -1) -> tuple[Any, Tensor]:
    return x, arrays.array_pop(x, index)


@rule("read_from_array array_read slice_array_dense")
def array_read(x: Tensor, i: Number) -> Tensor:
    if not isinstance(x, arrays.TensorArray):
        return x[i]
    return (fluid_layers() if hasattr(x, "_levels") else arrays).array_read(x, i)


@rule("lod_array_length array_length")
def array_length(x: Tensor) -> Tensor:
    return arrays.array_length(x)


@rule("tensor_array_to_tensor array_to_tensor", "Out OutIndex")
def array_to_tensor(x: Tensor, axis: int = 0, use_stack: bool = False) -> tuple[Tensor, ...]:
    return tuple(arrays.tensor_array_to_tensor(x, axis, use_stack))


@rule("select_input")
def select_input(mask: Tensor, x: Tensors) -> Tensor:
    dtype = x[-1].dtype
    branches = [lambda y=y: y if y.dtype is dtype else basic.cast(y, dtype=dtype) for y in x]
    return control.switch_case(mask, branches)


class _Ranking:
    """The sequences of a ragged batch, longest first.

    Paddle drops each from the batch when it ends. Here all go on to the last step, and what comes of that is not read.
    """

    def __init__(self, offsets: Tensor) -> None:
        self.offsets, self.lengths = offsets, offsets[1:] - offsets[:-1]
        self.order = paddle.argsort(self.lengths, descending=True, stable=True)


def _padded(x: Tensor) -> tuple[Tensor, Tensor]:
    if len(sequence.offsets_of(x)) > 1:
        raise NotImplementedError("its steps are sequences themselves.")
    return sequence.sequence_pad(x, paddle.zeros([1], x.dtype))


@rule("lod_rank_table")
def rank_table(x: Tensor, level: int = 0) -> _Ranking:
    return _Ranking(sequence.offsets_of(x)[level])


@rule("max_sequence_len")
def longest(rank_table: Shaped) -> Tensor:
    return rank_table.lengths.max().reshape([1])


@rule("lod_tensor_to_array")
def steps_of(x: Tensor, rank_table: Shaped) -> Tensor:
    """The array is only ever read, so a tensor of its steps stands in for it."""
    return paddle.gather(_padded(x)[0], rank_table.order).moveaxis(0, 1)


@rule("array_to_lod_tensor")
def joined_steps(x: Tensor, rank_table: Shaped) -> Tensor:
    padded = paddle.gather(arrays.tensor_array_to_tensor(x, 1, True)[0], paddle.argsort(rank_table.order))
    return sequence.sequence_unpad(padded, rank_table.lengths)


@rule("reorder_lod_tensor_by_rank")
def reordered(x: Tensor, rank_table: Shaped) -> Tensor:
    if not state.tracer.program.offsets_of(x):
        return paddle.gather(x, rank_table.order)
    return sequence.sequence_unpad(*[paddle.gather(part, rank_table.order) for part in _padded(x)])


@rule("beam_search", "selected_ids selected_scores parent_idx")
def beam_search(
    pre_ids: Tensor,
    pre_scores: Tensor,
    scores: Tensor,
    ids: Tensor | None = None,
    *,
    beam_size: int,
    end_id: int,
    level: int = 0,
    is_accumulated: bool = True,
) -> tuple[Tensor, ...]:
    options = beam_size, end_id, level, is_accumulated
    return fluid_layers().beam_search(pre_ids, pre_scores, ids, scores, *options, return_parent_idx=True)


@rule("beam_search_decode", "SentenceIds SentenceScores")
def beam_search_decode(ids: Tensor, scores: Tensor, beam_size: int, end_id: int) -> tuple[Tensor, Tensor]:
    return fluid_layers().beam_search_decode(ids, scores, beam_size, end_id)
