"""Losses for very many classes, and for learning embeddings."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core.host import host_operator
from oarlock.core.operator import operator
from oarlock.ir import dtypes, prims
from oarlock.ir.prims import where
from oarlock.ir.value import Value
from oarlock.ops.activation import log_softmax, logistic_loss
from oarlock.ops.checks import require_floats
from oarlock.ops.losses import Maybe


def _row_labels(x: Value, label: Value, classes: int) -> Value:
    require_floats(x, "the input")
    if x.ndim != 2 or label.size != x.shape[0]:
        raise ValueError(f"expected a matrix and a label for each row, not {list(x.shape)} and {list(label.shape)}.")
    return prims.checked_index(label.reshape((-1, 1)), classes, "label", negatives=False)


@operator
def hsigmoid_loss(
    x: Value, label: Value, weight: Value, bias: Maybe, nodes: Maybe, turns: Maybe, *, classes: int
) -> Value:
    if (nodes is None) != (turns is None) or weight.shape[1:] != x.shape[1:]:
        raise ValueError("give both path_table and path_code or neither, and a weight with the input's features.")
    if nodes is None or turns is None:
        if classes < 2:
            raise ValueError(f"the default tree needs at least 2 classes, not {classes}.")
        # Classes are the leaves of a complete binary tree, numbered level by level from 1.
        above = prims.shift_right(_row_labels(x, label, classes) + classes, prims.iota((classes - 1).bit_length()))
        nodes, turns = above // 2 - 1, above % 2
    on_path = nodes >= 0
    nodes = prims.checked_index(where(on_path, nodes, 0), weight.shape[0], "node", negatives=False)
    logits = (prims.gather(weight, nodes.unsqueeze(2)) * x.unsqueeze(1)).sum(2)
    logits = logits if bias is None else logits + prims.gather(bias.reshape((-1,)), nodes)
    # As in Paddle, each level that a short path lacks adds the constant log 2.
    logits = where(on_path, prims.clip(logits, -40, 40), 0)
    return logistic_loss(logits, turns.ne(0)).sum(1, keepdim=True)


@operator
def margin_logits(cosines: Value, label: Value, *, margins: tuple[float, float, float], scale: float) -> Value:
    """Replace the true class's cosine by `cos(m1 * angle + m2) - m3`, and scale all of them."""
    label = _row_labels(cosines, label, cosines.shape[-1] if cosines.ndim else 0)
    true = prims.gather(cosines, prims.iota(cosines.shape[0], 0, 2), label)
    if margins[:2] != (1, 0):
        true = prims.cos(prims.acos(prims.clip(true, -1, 1)) * margins[0] + margins[1])
    return where(prims.iota(cosines.shape[1]).eq(label), true - margins[2], cosines) * scale


@operator
def npair_loss(anchor: Value, positive: Value, label: Value, *, penalty: float) -> Value:
    if anchor.ndim != 2 or anchor.shape != positive.shape or label.size != anchor.shape[0]:
        shapes = ", ".join(str(list(each.shape)) for each in (anchor, positive, label))
        raise ValueError(f"expected two matrices of one shape and a label for each row, but got {shapes}.")
    same = label.reshape((-1, 1)).eq(label.reshape((1, -1))).astype(dtypes.compute_type(anchor.dtype))
    log_p = log_softmax(prims.matmul(anchor, positive.permute((1, 0))), axis=1)
    entropy = -((log_p * same).sum(1) / same.sum(1)).mean()
    return entropy + ((anchor * anchor).sum(1).mean() + (positive * positive).sum(1).mean()) * (0.25 * penalty)


def _infer_sampled(label: Any, **_: Any) -> Any:
    return (label.shape, label.dtype), ((-1,), label.dtype)


@host_operator(infer=_infer_sampled, random=True)
def class_center_sample(rng: np.random.Generator, label: np.ndarray, *, classes: int, samples: int) -> Any:
    if label.ndim != 1 or not label.size or label.dtype.kind != "i" or not 0 < samples <= classes:
        raise ValueError(f"expected a list of integer labels, and from 1 to {classes} samples.")
    present, remapped = np.unique(label, return_inverse=True)
    if present[0] < 0 or present[-1] >= classes:
        raise ValueError(f"the labels must be from 0 to {classes - 1}.")
    others = rng.choice(np.setdiff1d(np.arange(classes), present), max(samples - present.size, 0), replace=False)
    return remapped.astype(label.dtype), np.concatenate([present, others]).astype(label.dtype)
