"""Losses that are a formula for each element or sample, followed by a reduction.

As in Paddle, the label of a cross entropy or a divergence is a constant. Models depend on that: YOLOX scales its labels
by the predicted overlap, and a teacher's output is often not detached.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from oarlock.core.operator import Operator
from oarlock.ir import prims
from oarlock.ir.prims import maximum, where
from oarlock.ir.value import Value
from oarlock.ops.activation import logistic_loss, smooth_relu, smooth_sigmoid
from oarlock.ops.checks import checked, require_floats
from oarlock.ops.cross_entropy import reduce_loss

Maybe = Value | None


def loss(formula: Callable[..., Value]) -> Operator:
    """Make an operator that takes the attribute `reduction` besides the formula's own."""

    def body(*inputs: Value, reduction: str = "none", **attrs: Any) -> Value:
        if formula.__name__ not in ("l1_loss", "mse_loss"):
            require_floats(inputs[0], "the input")
        return reduce_loss(formula(*inputs, **attrs), reduction)

    return Operator(body, name=formula.__name__)


def _weighted(losses: Value, weight: Maybe) -> Value:
    return losses if weight is None else losses * weight


def _require_same_shape(x: Value, label: Value) -> None:
    if x.shape != label.shape:
        raise ValueError(f"the input has shape {list(x.shape)}, but the label has shape {list(label.shape)}.")


@loss
def mse_loss(x: Value, label: Value) -> Value:
    return (x - label) ** 2


@loss
def l1_loss(x: Value, label: Value) -> Value:
    return abs(x - label)


@loss
def smooth_l1_loss(x: Value, label: Value, delta: Value, *, is_huber: bool) -> Value:
    gap = abs(x - label)
    huber = where(gap <= delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta))
    if is_huber:
        return huber
    divisor = where(delta > 0, delta.astype(gap.dtype), 1)
    return where(delta > 0, huber / divisor, gap)


@loss
def log_loss(x: Value, label: Value, epsilon: Value) -> Value:
    label = label.detach()
    return -(prims.log(x + epsilon) * label) - prims.log(1 - x + epsilon) * (1 - label)


@loss
def binary_cross_entropy(x: Value, label: Value, weight: Maybe) -> Value:
    _require_same_shape(x, label)
    x = checked(x, ~((x < 0) | (x > 1)), "the input must hold probabilities between 0 and 1. Apply a sigmoid first.")
    label = label.detach()
    return _weighted(maximum(prims.log1p(-x), -100) * (label - 1) - maximum(prims.log(x), -100) * label, weight)


@binary_cross_entropy.gradient
def _(dy: Value, y: Value, x: Value, label: Value, weight: Maybe, *, reduction: str) -> tuple[Maybe, ...]:
    dy = dy / x.size if reduction == "mean" else dy
    log_p, log_q = maximum(prims.log(x), -100), maximum(prims.log1p(-x), -100)
    label = label.detach()
    d_weight = None if weight is None else dy * (log_q * (label - 1) - log_p * label)
    return _weighted(dy, weight) * (x - label) / maximum(x * (1 - x), 1e-12), None, d_weight


@loss
def binary_cross_entropy_with_logits(x: Value, label: Value, weight: Maybe, pos_weight: Maybe) -> Value:
    _require_same_shape(x, label)
    label = label.detach()
    if pos_weight is None:
        return _weighted(logistic_loss(x, label), weight)
    return _weighted(smooth_relu(x) * (1 - label) + smooth_relu(-x) * label * pos_weight.detach(), weight)


@loss
def sigmoid_focal_loss(x: Value, label: Value, normalizer: Maybe, *, alpha: float, gamma: float) -> Value:
    _require_same_shape(x, label)
    if normalizer is not None and normalizer.size != 1:
        raise ValueError(f"the normalizer must be one number, but its shape is {list(normalizer.shape)}.")
    p = smooth_sigmoid(x)
    miss = p * (1 - label) + (1 - p) * label
    losses = logistic_loss(x, label.detach()) * (label * alpha + (1 - label) * (1 - alpha)) * miss**gamma
    return losses if normalizer is None else losses / normalizer.reshape(())


@loss
def kl_div(log_p: Value, target: Value, *, log_target: bool) -> Value:
    target = target.detach()
    if log_target:
        return prims.exp(target) * (target - log_p)
    return where(target <= 0, 0, (prims.log(where(target <= 0, 1, target)) - log_p) * target)


@loss
def margin_ranking_loss(x: Value, other: Value, label: Value, margin: Value) -> Value:
    return maximum((other - x) * label + margin, 0)


@loss
def hinge_embedding_loss(x: Value, label: Value, margin: Value) -> Value:
    return where(label.eq(1), x, 0) + where(label.eq(-1), maximum(margin - x, 0), 0)


@loss
def cosine_embedding_loss(x1: Value, x2: Value, label: Value, margin: Value) -> Value:
    if label.ndim != 1 or x1.ndim != x2.ndim or x1.ndim not in (1, 2):
        shapes = ", ".join(str(list(each.shape)) for each in (x1, x2, label))
        raise ValueError(f"expected two inputs with 1 or 2 dimensions and a label with 1, but got {shapes}.")
    cosine = (x1 * x2).sum(-1) / prims.sqrt(((x1 * x1).sum(-1) + 1e-11) * ((x2 * x2).sum(-1) + 1e-11))
    return where(label.eq(1), 1 - cosine, 0) + where(label.eq(-1), maximum(cosine - margin, 0), 0)


@loss
def soft_margin_loss(x: Value, label: Value) -> Value:
    _require_same_shape(x, label)
    return smooth_relu(-(x * label.astype(x.dtype)))


@loss
def multi_label_soft_margin_loss(x: Value, label: Value, weight: Maybe) -> Value:
    _require_same_shape(x, label)
    return _weighted(logistic_loss(x, label), weight).mean(-1)


@loss
def multi_margin_loss(x: Value, label: Value, weight: Maybe, margin: Value, *, power: int) -> Value:
    if x.ndim != 2 or label.size != x.shape[0] or (weight is not None and weight.size != x.shape[1]):
        raise ValueError(f"an input of shape {list(x.shape)} needs one label a row, and one weight a column.")
    label = prims.checked_index(label.reshape((-1, 1)), x.shape[1], "label", negatives=False)
    is_true = prims.iota(x.shape[1]).eq(label)
    hinges = maximum(x - where(is_true, x, 0).sum(1, keepdim=True) + margin, 0) ** power
    weight = None if weight is None else prims.gather(weight.reshape((-1,)), label)
    return _weighted(where(is_true, 0, hinges), weight).mean(1)


@loss
def multi_label_margin_loss(x: Value, label: Value) -> Value:
    _require_same_shape(x, label)
    if x.ndim != 2:
        raise ValueError(f"the input must have 2 dimensions, but its shape is {list(x.shape)}.")
    rows, classes = prims.iota(x.shape[0], 0, 2), prims.iota(x.shape[1])
    listed = classes < where(label < 0, classes, x.shape[1]).min(1, keepdim=True)
    label = prims.checked_index(where(listed, label, 0), x.shape[1], "label", negatives=False)
    is_true = (label.unsqueeze(2).eq(classes) & listed.unsqueeze(2)).max(1, keepdim=True)
    hinges = maximum(1 - prims.gather(x, rows, label).unsqueeze(2) + x.unsqueeze(1), 0)
    return where(listed.unsqueeze(2) & ~is_true, hinges, 0).sum((1, 2)) / x.shape[1]


@loss
def triplet_margin_loss(near: Value, far: Value, swapped: Maybe, margin: Value) -> Value:
    """Take the distances from the anchor to the positive and the negative, and between those two."""
    far = far if swapped is None else prims.minimum(far, swapped)
    return maximum(checked(near, ~((near < 0) | (far < 0)), "distances cannot be negative.") - far + margin, 0)


@loss
def poisson_nll_loss(x: Value, label: Value, epsilon: Value, *, log_input: bool, full: bool) -> Value:
    _require_same_shape(x, label)
    losses = prims.exp(x) - x * label if log_input else x - prims.log(x + epsilon) * label
    if not full:
        return losses
    count = maximum(label, 1)
    return losses + where(label > 1, count * prims.log(count) - count + 0.5 * prims.log(2 * math.pi * count), 0)


@loss
def gaussian_nll_loss(x: Value, label: Value, variance: Value, epsilon: Value, *, full: bool) -> Value:
    variance = variance.unsqueeze(-1) if variance.shape == x.shape[:-1] else variance
    if variance.ndim != x.ndim:
        raise ValueError(f"a variance of shape {list(variance.shape)} does not fit an input of shape {list(x.shape)}.")
    variance = checked(variance, ~(variance < 0), "the variance cannot be negative.")
    # The floor guards the value, but the gradient still reaches a variance below it.
    variance = maximum(variance, epsilon).detach() + (variance - variance.detach())
    return 0.5 * (prims.log(variance) + (x - label) ** 2 / variance + (math.log(2 * math.pi) if full else 0))


@loss
def dice_loss(x: Value, label: Value, epsilon: Value) -> Value:
    if x.ndim < 2 or label.shape != (*x.shape[:-1], 1):
        raise ValueError(f"an input of shape {list(x.shape)} needs labels of shape {[*x.shape[:-1], 1]}.")
    is_true = prims.checked_index(label, x.shape[-1], "label", negatives=False).eq(prims.iota(x.shape[-1]))
    axes = range(1, x.ndim)
    return 1 - 2 * where(is_true, x, 0).sum(axes) / (x.sum(axes) + math.prod(label.shape[1:]) + epsilon)
