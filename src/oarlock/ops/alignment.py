"""Losses that sum over all alignments of labels with frames: CTC and the RNN transducer.

Each is a forward recursion in log space. The loop's derived gradient is the backward recursion.
"""

from __future__ import annotations

import functools
import math

from oarlock.core.operator import operator
from oarlock.ir import dtypes, prims
from oarlock.ir.prims import where
from oarlock.ir.value import Value
from oarlock.ops.checks import require_floats
from oarlock.ops.cross_entropy import reduce_loss
from oarlock.ops.looping import Tools, looped
from oarlock.ops.reduction import logsumexp

# The logarithm of 0. It is finite, so that neither differences nor gradients are NaN.
_NEVER = -1e30


def _log_sum(*terms: Value) -> Value:
    peak = functools.reduce(prims.maximum, terms).detach()
    return prims.log(functools.reduce(Value.__add__, [prims.exp(term - peak) for term in terms])) + peak


def _moved_on(alpha: Value, places: int) -> Value:
    return prims.pad(alpha, [(0, 0), (places, 0)], _NEVER).narrow(1, 0, alpha.shape[1])


def _ctc_step(tools: Tools, alpha: Value, row: Value, skip: Value) -> tuple[Value]:
    return (_log_sum(alpha, _moved_on(alpha, 1), _moved_on(alpha, 2) + skip) + row,)


def _transducer_step(tools: Tools, alpha: Value, row: Value) -> tuple[Value]:
    blank, label = tools.split(row, 2)
    return (_log_sum(alpha + blank, _moved_on(alpha + label, 1)),)


ctc_recursion = looped(_ctc_step, "ctc_recursion", states=1, weights=0)
transducer_recursion = looped(_transducer_step, "transducer_recursion", states=1, weights=0)


def _checked_lengths(lengths: Value, batch: int, most: int, what: str) -> Value:
    if lengths.size != batch or not lengths.dtype.is_integer:
        raise ValueError(f"the {what} lengths must be {batch} integers, not {lengths.dtype.name}{list(lengths.shape)}.")
    lengths = lengths.reshape((batch, 1)).astype(dtypes.int64)
    message = f"the {what} length {{value}} is not from 0 to {{0}}."
    return prims.require(lengths, (lengths >= 0) & (lengths <= most), ValueError, message, most)


def _checked_labels(labels: Value, lengths: Value, batch: int, classes: int, blank: int) -> tuple[Value, Value]:
    """Return the labels with a blank in place of all padding and one more at the end, and their lengths."""
    if labels.ndim != 2 or labels.shape[0] != batch or not 0 <= blank < classes:
        raise ValueError(f"labels of shape {list(labels.shape)} and the blank {blank} do not fit the input.")
    lengths = _checked_lengths(lengths, batch, labels.shape[1], "label")
    labels = where(prims.iota(labels.shape[1]) < lengths, labels, blank)
    labels = prims.checked_index(labels, classes, "label", negatives=False)
    return prims.pad(labels, [(0, 0), (0, 1)], blank), lengths


def _start(rows: Value, width: int) -> Value:
    return where(prims.iota(width).eq(0), 0.0, _NEVER).astype(rows.dtype).broadcast_to((rows.shape[1], width)).copy()


@operator(narrow=False)
def ctc_paths(logits: Value, labels: Value, frames: Value, lengths: Value, *, blank: int) -> tuple[Value, ...]:
    """Return the inputs of `ctc_recursion`, over labels with a blank before, between and after them."""
    require_floats(logits, "the input")
    if logits.ndim != 3:
        raise ValueError(f"the input must be [time, batch, classes], but its shape is {list(logits.shape)}.")
    time, batch, classes = logits.shape
    labels, _ = _checked_labels(labels, lengths, batch, classes, blank)
    sample, place = prims.iota(batch, 0, 2), prims.iota(2 * labels.shape[1] - 1)
    is_label, here, before = (place % 2).eq(1), *(prims.gather(labels, sample, place // 2 - back) for back in (0, 1))
    # Only the few classes on a path are normalised, since an alphabet may have thousands.
    rows = prims.gather(logits, prims.iota(time, 0, 3), sample, where(is_label, here, blank))
    rows = prims.maximum(rows - logsumexp(logits, axis=2, keepdim=True), _NEVER).copy()
    skip = where(is_label & here.ne(before), 0.0, _NEVER).astype(rows.dtype)
    return rows, _checked_lengths(frames, batch, time, "input"), _start(rows, place.size).detach(), skip.detach()


@operator(name="ctc_loss")
def finish_ctc(history: Value, frames: Value, lengths: Value, *, reduction: str, norm_by_times: bool) -> Value:
    alpha, lengths = history.select(0, history.shape[0] - 1), lengths.reshape((-1,))
    sample = prims.iota(alpha.shape[0])
    on_blank, on_label = (prims.gather(alpha, sample, 2 * lengths - back) for back in (0, 1))
    loss = -_log_sum(on_blank, where(lengths > 0, on_label, _NEVER))
    loss = where(loss > -_NEVER / 2, 0, loss)
    if norm_by_times:
        loss = _with_gradient_scaled(loss, 1 / prims.maximum(frames.reshape((-1,)), 1).astype(loss.dtype))
    return reduce_loss(loss / prims.maximum(lengths, 1) if reduction == "mean" else loss, reduction)


def _with_gradient_scaled(x: Value, factor: Value | float) -> Value:
    return x.detach() + where(abs(x) < math.inf, (x - x.detach()) * factor, 0)


@operator(narrow=False)
def transducer_paths(
    log_p: Value, labels: Value, frames: Value, lengths: Value, *, blank: int, fastemit: float
) -> tuple[Value, ...]:
    """Return the inputs of `transducer_recursion`, each step of which crosses a diagonal of frames and labels."""
    require_floats(log_p, "the input")
    if log_p.ndim != 4 or log_p.shape[2] != labels.shape[-1] + 1:
        raise ValueError(f"the input must be [batch, time, labels + 1, classes], but its shape is {list(log_p.shape)}.")
    batch, time, width, classes = log_p.shape
    labels, lengths = _checked_labels(labels, lengths, batch, classes, blank)
    frames = _checked_lengths(frames, batch, time, "input")
    sample, place = prims.iota(batch, 0, 2), prims.iota(width)
    frame = prims.iota(time + width - 1, 0, 3) - place
    stay, emit = (prims.gather(log_p, sample, frame, place, chosen) for chosen in (labels * 0 + blank, labels))
    moves = [stay, _with_gradient_scaled(emit, 1 + fastemit)]
    rows = prims.concat([where((frame >= 0) & (frame < frames), prims.maximum(x, _NEVER), _NEVER) for x in moves], 2)
    return rows, frames + lengths, _start(rows, width).detach()


@operator(name="rnnt_loss")
def finish_transducer(history: Value, lengths: Value, *, reduction: str) -> Value:
    alpha = history.select(0, history.shape[0] - 1)
    return reduce_loss(-prims.gather(alpha, prims.iota(alpha.shape[0]), lengths.reshape((-1,))), reduction)
