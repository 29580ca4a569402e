"""Accuracy, found by counting the classes that outrank the right one, so that nothing is sorted."""

from __future__ import annotations

from oarlock.core.operator import operator
from oarlock.ir import dtypes, prims
from oarlock.ir.value import Value


def _class_of(label: Value, scores: Value, classes: Value) -> Value:
    """Return the labels as class numbers with a last axis of size 1."""
    rows = scores.shape[:-1]
    if label.shape in (rows, (*rows, 1)):
        return label.reshape((*rows, 1))
    if label.shape != scores.shape:
        raise ValueError(f"labels of shape {list(label.shape)} do not go with scores of shape {list(scores.shape)}.")
    return prims.where(label.eq(label.max(-1, keepdim=True)), classes, scores.shape[-1]).min(-1, keepdim=True)


@operator(narrow=False)
def correct_at_rank(scores: Value, label: Value, *, k: int) -> Value:
    """Return [..., k], with a 1 at the rank of the right class. Of equal scores the first wins."""
    if not scores.ndim or not k >= 1:
        raise ValueError(
            f"the scores need a class axis and k must be at least 1, but got {list(scores.shape)} and {k}."
        )
    classes = prims.iota(scores.shape[-1], -1, scores.ndim)
    label = _class_of(label, scores, classes)
    is_right = classes.eq(label)
    own = prims.where(is_right, scores, float("-inf")).max(-1, keepdim=True)
    is_ahead = ~(scores <= own) | (scores.eq(own) & (classes < label))
    rank = is_ahead.astype(dtypes.int32).sum(-1, keepdim=True)
    counts = (label >= 0) & (label < scores.shape[-1]) & own.eq(own)
    return (rank.eq(prims.iota(k, -1, scores.ndim)) & counts).astype(dtypes.float32).detach()


@operator(narrow=False)
def accuracy(scores: Value, label: Value, *, k: int) -> tuple[Value, Value, Value]:
    """Return the share of rows whose label is in the top `k`, their number, and the number of rows."""
    hits = correct_at_rank(scores, label, k=k).sum(-1)
    correct, total = hits.astype(dtypes.int32).sum(), prims.full((), hits.size, dtypes.int32)
    return (correct / prims.maximum(total, 1)).detach(), correct, total
