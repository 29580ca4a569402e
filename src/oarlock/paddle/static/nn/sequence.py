"""Functions on ragged batches: variables whose rows are sequences laid end to end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.capture import routine, sizes
from oarlock.capture.variable import Variable
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ir import dtypes
from oarlock.ops import sequence as ops
from oarlock.paddle import tensor as T
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.activation_names import _OPERATORS, activated

from ..inputs import add_offsets
from ..modes import current_builder
from .common import new_owner, parameter

Levels = tuple[Tensor, ...]


def offsets_of(x: Tensor, function: str = "sequence") -> Levels:
    """Return the offsets of a ragged variable, outermost first. An input that declared none must now be fed some."""
    program = current_builder(function).program
    if levels := program.offsets_of(x):
        return levels
    for source in program.inputs:
        if x.ndim and (0, sizes.bare_symbol(x._shape[0])) in source._measures:
            return add_offsets(program, source, 1)
    raise ValueError(f"{function}: {x.name} holds no sequences. Declare its source with lod_level=1, or use lod_reset.")


def with_offsets(x: Tensor, levels: Sequence[Tensor]) -> Tensor:
    """Return the rows of `x`, split into sequences by these levels of offsets."""
    tracer = current_builder("lod_reset")
    levels = [level if level.dtype is dtypes.int64 else level.astype(dtypes.int64) for level in levels]
    y = Variable((-1, *x._shape[1:]), x.dtype, x.stop_gradient)
    tracer.emit(routine.reset_offsets, [x, levels], {}, y)
    if levels:
        tracer.program.offsets[sizes.bare_symbol(y._shape[0])] = tuple(levels)
    return y


def _as_levels(function: str, given: Any) -> Levels:
    if isinstance(given, Tensor):
        return current_builder(function).program.offsets_of(given) or (given.reshape([-1]),)
    if given is None:
        raise ValueError(f"{function}: give the offsets as a variable or as a list.")
    # As in Paddle, a list that does not start at 0 holds lengths.
    return (from_numpy(np.array(given if given[0] == 0 else [0, *np.cumsum(given)], np.int64)),)


def lod_reset(x: Tensor, y: Tensor | None = None, target_lod: Sequence[int] | None = None) -> Tensor:
    """Return `x` with the offsets that `y` has, or else holds as its values, or else with `target_lod`."""
    return with_offsets(x, _as_levels("lod_reset", target_lod if y is None else y))


def lod_append(x: Tensor, level: Any) -> Tensor:
    """Return `x` with one more level of offsets, inside those that it has."""
    return with_offsets(x, [*current_builder("lod_append").program.offsets_of(x), _as_levels("lod_append", level)[-1]])


def _split(x: Tensor, function: str) -> tuple[Tensor, Tensor]:
    """Return the innermost offsets, and the sequence of each row."""
    offsets = offsets_of(x, function)[-1]
    return offsets, ops.sequence_of_row(offsets, rows=x._shape[0])


def _rearranged(x: Tensor, rows: Tensor, offsets: Tensor) -> Tensor:
    return with_offsets(ops.take_rows(x, rows), [offsets])


def sequence_pool(input: Tensor, pool_type: str, is_test: bool = False, pad_value: float = 0.0) -> Tensor:
    """Return one row for each sequence, or `pad_value` for an empty one. "sqrt" is the sum over the length's root."""
    if pool_type.lower() not in ops.POOLS:
        raise ValueError(f"sequence_pool: pool_type must be one of {', '.join(ops.POOLS)}, not {pool_type!r}.")
    pooled = ops.sequence_pool(input, *_split(input, "sequence_pool"), pad_value, kind=pool_type.lower())
    outer = offsets_of(input)[:-1]
    return with_offsets(pooled, outer) if outer else pooled


def sequence_first_step(input: Tensor) -> Tensor:
    """Return the first row of each sequence."""
    return sequence_pool(input, "first")


def sequence_last_step(input: Tensor) -> Tensor:
    """Return the last row of each sequence."""
    return sequence_pool(input, "last")


def sequence_softmax(input: Tensor, use_cudnn: bool = False, name: str | None = None) -> Tensor:
    """Return the softmax over the rows of each sequence."""
    return ops.sequence_softmax(input, *_split(input, "sequence_softmax"))


# The one choice of `act` that needs a Program.
_OPERATORS["sequence_softmax"] = sequence_softmax


def sequence_reverse(x: Tensor, name: str | None = None) -> Tensor:
    """Reverse the rows within each sequence."""
    return ops.sequence_reverse(x, *_split(x, "sequence_reverse"))


def windows(x: Tensor, start: int, length: int, fill: Any = 0, function: str = "sequence_conv") -> Tensor:
    """Return [rows, length, ...]: each row's neighbours from `start` on, with `fill` beyond its sequence."""
    return ops.sequence_windows(x, *_split(x, function), fill, start=start, length=length)


def sequence_enumerate(input: Tensor, win_size: int, pad_value: int = 0, name: str | None = None) -> Tensor:
    """Return for each id the `win_size` ids that start with it."""
    return windows(input, 0, win_size, pad_value, "sequence_enumerate").flatten(1)


def sequence_conv(
    input: Tensor,
    num_filters: int,
    filter_size: int = 3,
    filter_stride: int = 1,
    padding: bool = True,
    padding_start: int | None = None,
    bias_attr: Any = None,
    param_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Convolve along each sequence, with zeros beyond its ends."""
    if filter_stride != 1:
        raise ValueError(f"sequence_conv: filter_stride must be 1, not {filter_stride}.")
    owner = new_owner("sequence_conv", name)
    weight = parameter(owner, [filter_size * input.shape[1], num_filters], param_attr, input.dtype)
    bias = parameter(owner, [num_filters], bias_attr, input.dtype, is_bias=True)
    start = -(filter_size // 2) if padding_start is None else padding_start
    return activated(F.linear(windows(input, start, filter_size).flatten(1), weight, bias), act)


def row_conv(input: Tensor, future_context_size: int, param_attr: Any = None, act: str | None = None) -> Tensor:
    """Mix each row with the next few, feature by feature. The input is ragged, or [batch, time, features]."""
    length = future_context_size + 1
    weight = parameter(new_owner("row_conv"), [length, input.shape[-1]], param_attr, input.dtype)
    if input.ndim == 3:
        padded = F.pad(input, [0, 0, 0, future_context_size, 0, 0])
        ahead = T.stack([padded[:, at : (at - future_context_size) or None] for at in range(length)], 2)
    else:
        ahead = windows(input, 0, length, 0, "row_conv")
    return activated((ahead * weight).sum(-2), act)


def sequence_concat(input: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Join the first sequences of all inputs, then the second ones, and so on."""
    levels = [offsets_of(x, "sequence_concat")[-1] for x in input]
    return _rearranged(T.concat(list(input)), *ops.sequence_concat_rows(*levels))


def sequence_slice(input: Tensor, offset: Tensor, length: Tensor, name: str | None = None) -> Tensor:
    """Keep `length[i]` rows of sequence i, from `offset[i]`."""
    return _rearranged(input, *ops.sequence_slice_rows(offsets_of(input, "sequence_slice")[-1], offset, length))


def sequence_expand(x: Tensor, y: Tensor, ref_level: int = -1, name: str | None = None) -> Tensor:
    """Repeat sequence i of `x`, or its row i if it has none, as many times as sequence i of `y` is long."""
    own, levels = current_builder("sequence_expand").program.offsets_of(x), offsets_of(y, "sequence_expand")
    if not -1 <= ref_level < len(levels):
        raise ValueError(f"sequence_expand: ref_level is {ref_level}, but {y.name} has {len(levels)} levels.")
    rows, offsets = ops.sequence_expand_rows(own[-1] if own else None, levels[ref_level], rows=x._shape[0])
    return _rearranged(x, rows, offsets) if own else ops.take_rows(x, rows)


def sequence_expand_as(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Repeat row i of `x` to match sequence i of `y`."""
    offsets = offsets_of(y, "sequence_expand_as")[-1]
    return _rearranged(x, ops.sequence_expand_rows(None, offsets, rows=x._shape[0])[0], offsets)


def sequence_pad(x: Tensor, pad_value: Any, maxlen: int | None = None, name: str | None = None) -> tuple[Any, Any]:
    """Return the sequences as [batch, maxlen, ...], and their lengths."""
    length = None if maxlen in (None, -1) else maxlen
    rows, lengths = ops.sequence_pad_rows(offsets_of(x, "sequence_pad")[-1], length=length)
    return ops.take_rows(x, rows, pad_value), lengths


def sequence_unpad(x: Tensor, length: Tensor, name: str | None = None) -> Tensor:
    """Return the first `length[i]` steps of each `x[i]`, as a ragged batch."""
    rows = x.flatten(0, 1) if x.ndim > 2 else x.reshape([-1, 1])
    return _rearranged(rows, *ops.sequence_unpad_rows(length, count=x._shape[0], width=x._shape[1]))


def sequence_reshape(input: Tensor, new_dim: int) -> Tensor:
    """Cut the elements of each sequence into rows of `new_dim`."""
    offsets = ops.sequence_reshape_offsets(offsets_of(input, "sequence_reshape")[-1], old=input._shape[1], new=new_dim)
    return with_offsets(input.reshape([-1, new_dim]), [offsets])


def sequence_scatter(input: Tensor, index: Tensor, updates: Tensor, name: str | None = None) -> Tensor:
    """Add sequence i of `updates` to row i of `input`, at the columns in sequence i of `index`."""
    return ops.sequence_scatter(input, index, updates, _split(index, "sequence_scatter")[1])
