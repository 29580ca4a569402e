"""Cross entropy with hard and soft labels, and the reduction that every loss ends in."""

from __future__ import annotations

from typing import Any

from oarlock.core.operator import operator
from oarlock.ir import dtypes, layout, prims
from oarlock.ir.prims import where
from oarlock.ir.value import Value
from oarlock.ops.checks import require_floats

# As on Paddle's CPU, a true class counts as at most this far below the best. So a masked one gives a finite loss.
_WIDEST_GAP = 64


def reduce_loss(loss: Value, reduction: str) -> Value:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"the reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")
    return loss if reduction == "none" else loss.sum() if reduction == "sum" else loss.mean()


def class_axis(x: Value, axis: int) -> int:
    require_floats(x, "the input")
    if not x.ndim:
        raise ValueError("the input needs an axis of classes, but it is 0-D.")
    return layout.normalize_axis(axis, x.ndim)


def _class_weights(weight: Value, x: Value, axis: int) -> Value:
    if weight.size != x.shape[axis]:
        raise ValueError(f"the weight has shape {list(weight.shape)}, but there are {x.shape[axis]} classes.")
    return weight.reshape((-1,))


def _targets(x: Value, label: Value, weight: Value | None, axis: int, ignored: int) -> tuple[Value, Value, Value]:
    """Return where the true classes are in `x`, which samples count, and the weight of each."""
    per_sample = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    if label.shape != per_sample and label.shape != x.shape[:axis] + x.shape[axis + 1 :]:
        raise ValueError(
            f"an input of shape {list(x.shape)} with classes along axis {axis} cannot take labels of shape "
            f"{list(label.shape)}. For a distribution over the classes, pass soft_label=True."
        )
    if label.dtype.is_floating:
        message = "labels must be whole numbers. For probabilities, pass soft_label=True."
        label = prims.require(label.astype(dtypes.int64), label.eq(prims.floor(label)), ValueError, message)
    label, classes = label.reshape(per_sample).astype(dtypes.int64), x.shape[axis]
    counts = label.ne(ignored)
    holds = ~counts | ((label >= 0) & (label < classes))
    label = prims.require(label, holds, ValueError, "the label {value} is out of range for {0} classes.", classes)
    is_true = prims.iota(classes, axis, x.ndim).astype(dtypes.int32).eq(label.astype(dtypes.int32))
    share = 1.0 if weight is None else prims.gather(_class_weights(weight, x, axis), label)
    return is_true, counts, where(counts, share, 0).astype(dtypes.compute_type(x.dtype))


def _total_weight(shares: Value) -> Value:
    total = shares.sum()
    return where(total.eq(0), 1, total)


def _finish(losses: Value, shares: Value, shape: layout.Shape, reduction: str) -> Value:
    if reduction == "mean":
        return losses.sum() / _total_weight(shares)
    return reduce_loss(losses.reshape(shape), reduction)


@operator(auxiliary=2)
def cross_entropy(
    x: Value, label: Value, weight: Value | None, *, axis: int, ignored: int, reduction: str
) -> tuple[Value, Value, Value]:
    """Return the loss of logits against class numbers, with each sample's largest logit and sum of powers."""
    axis = class_axis(x, axis)
    is_true, counts, shares = _targets(x, label, None if weight is None else weight.detach(), axis, ignored)
    peak = x.detach().max(axis, keepdim=True).detach()
    shifted = x - peak
    total = prims.exp(shifted).sum(axis, keepdim=True)
    picked = prims.maximum(where(is_true, shifted, 0).sum(axis, keepdim=True), -_WIDEST_GAP)
    losses = where(counts, (prims.log(total) - picked) * shares, 0)
    return _finish(losses, shares, label.shape, reduction), peak, total


@cross_entropy.gradient
def _(dys: tuple[Value], ys: tuple[Value, ...], x: Value, label: Value, weight: Value | None, **attrs: Any) -> Value:
    (dy,), (_, peak, total), reduction = dys, ys, attrs["reduction"]
    is_true, counts, shares = _targets(x, label, weight, class_axis(x, attrs["axis"]), attrs["ignored"])
    if reduction != "sum":
        dy = dy / _total_weight(shares) if reduction == "mean" else dy.reshape(shares.shape)
    scale = dy * shares
    dx = prims.exp(x - peak) * (scale / total)
    return where(counts, where(is_true, dx - scale, dx), 0)


@operator
def nll_loss(
    log_p: Value, label: Value, weight: Value | None, *, axis: int, ignored: int, reduction: str, smoothing: float = 0.0
) -> Value:
    axis = class_axis(log_p, axis)
    is_true, counts, shares = _targets(log_p, label, weight, axis, ignored)
    picked = where(is_true, log_p, 0).sum(axis, keepdim=True)
    if smoothing:
        picked = picked * (1 - smoothing) + log_p.mean(axis, keepdim=True) * smoothing
        if weight is not None:
            shares = where(counts, shares * (1 - smoothing) + weight.mean() * smoothing, 0)
    return _finish(where(counts, -picked * shares, 0), shares, label.shape, reduction)


@operator
def soft_cross_entropy(
    log_p: Value, label: Value, weight: Value | None, *, axis: int, reduction: str, smoothing: float = 0.0
) -> Value:
    axis = class_axis(log_p, axis)
    if label.shape != log_p.shape:
        raise ValueError(f"soft labels need the input's shape, {list(log_p.shape)}, not {list(label.shape)}.")
    label = label.detach().astype(dtypes.compute_type(log_p.dtype))
    if smoothing:
        label = label * (1 - smoothing) + smoothing / log_p.shape[axis]
    losses = -where(label.eq(0), 0, log_p * label).sum(axis, keepdim=True)
    if weight is None:
        return reduce_loss(losses, reduction)
    weights = _class_weights(weight, log_p, axis).reshape((-1,) + (1,) * (log_p.ndim - axis - 1))
    shares = (label * weights).sum(axis, keepdim=True)
    return _finish(losses * shares, shares, losses.shape, reduction)


@operator
def log_probability(p: Value) -> Value:
    """Return log(p), kept finite so that a class with no probability spoils no gradient."""
    require_floats(p, "the input")
    return where(p.eq(0), -1e20, prims.log(where(p.eq(0), 1, p)))
