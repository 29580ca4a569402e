"""Losses."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ops import activation, dense, losses
from oarlock.ops import cross_entropy as entropy
from oarlock.paddle.nn.synonyms import with_synonyms
from oarlock.paddle.tensor._api import flexible

Maybe = Tensor | None
reducing = functools.partial(flexible, scalar=True)


@with_synonyms
@reducing
def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Maybe = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return the cross entropy of logits, or of probabilities without `use_softmax`, against classes or soft labels."""
    if use_softmax and not soft_label and not label_smoothing and getattr(weight, "stop_gradient", True):
        return entropy.cross_entropy(input, label, weight, axis=axis, ignored=ignore_index, reduction=reduction)[0]
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"cross_entropy: label_smoothing must be between 0 and 1, not {label_smoothing}.")
    log_p = activation.log_softmax(input, axis=axis) if use_softmax else entropy.log_probability(input)
    options = {"axis": axis, "reduction": reduction, "smoothing": label_smoothing}
    is_distribution = label.ndim == input.ndim and label._shape[axis] != 1
    if (soft_label and not label_smoothing) or (label_smoothing and is_distribution):
        return entropy.soft_cross_entropy(log_p, label, weight, **options)
    if label_smoothing and label.ndim < input.ndim:
        label = label.unsqueeze(axis)  # Smoothed labels count as soft ones, whose losses keep the axis.
    return entropy.nll_loss(log_p, label, weight, ignored=ignore_index, **options)


@flexible
def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    """Return each sample's cross entropy with `axis` kept, and with `return_softmax` the probabilities too."""
    label = label if label.ndim == logits.ndim else label.unsqueeze(axis)
    loss = cross_entropy(logits, label, None, ignore_index, "none", soft_label, axis)
    return (loss, activation.softmax(logits, axis=axis)) if return_softmax else loss


@reducing
def nll_loss(
    input: Tensor, label: Tensor, weight: Maybe = None, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """Return minus the log-probability of each label. Classes lie along axis 1."""
    label = label.squeeze(1) if label.ndim == input.ndim == 2 else label
    weight = weight.detach() if isinstance(weight, Tensor) else weight
    return entropy.nll_loss(input, label, weight, axis=1, ignored=ignore_index, reduction=reduction)


@reducing
def mse_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    """Return the squared error."""
    return losses.mse_loss(input, label, reduction=reduction)


@flexible
def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    """Return the squared error of each element."""
    return losses.mse_loss(input, label)


@reducing
def l1_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    """Return the absolute error."""
    return losses.l1_loss(input, label, reduction=reduction)


@with_synonyms
@reducing
def smooth_l1_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", delta: float = 1.0, is_huber: bool = True
) -> Tensor:
    """Return Huber's loss, which is quadratic within `delta` and linear beyond. Without `is_huber`, over `delta`."""
    return losses.smooth_l1_loss(input, label, float(delta), is_huber=is_huber, reduction=reduction)


@flexible
def log_loss(input: Tensor, label: Tensor, epsilon: float = 1e-4) -> Tensor:
    """Return each element's binary cross entropy, with `epsilon` added inside the logarithms."""
    return losses.log_loss(input, label, epsilon)


@reducing
def binary_cross_entropy(input: Tensor, label: Tensor, weight: Maybe = None, reduction: str = "mean") -> Tensor:
    """Return the cross entropy of probabilities against labels between 0 and 1."""
    return losses.binary_cross_entropy(input, label, weight, reduction=reduction)


@reducing
def binary_cross_entropy_with_logits(
    logit: Tensor, label: Tensor, weight: Maybe = None, reduction: str = "mean", pos_weight: Maybe = None
) -> Tensor:
    """Return the binary cross entropy of `sigmoid(logit)`, without overflow."""
    return losses.binary_cross_entropy_with_logits(logit, label, weight, pos_weight, reduction=reduction)


@reducing
def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Maybe = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
) -> Tensor:
    """Return the binary cross entropy of logits, scaled down where the prediction is already good."""
    return losses.sigmoid_focal_loss(logit, label, normalizer, alpha=alpha, gamma=gamma, reduction=reduction)


@reducing
def kl_div(input: Tensor, label: Tensor, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """Return `label * (log(label) - input)`. The reduction "batchmean" divides the sum by the batch size."""
    if reduction == "batchmean":
        return losses.kl_div(input, label, log_target=log_target).mean(0).sum()
    return losses.kl_div(input, label, log_target=log_target, reduction=reduction)


@reducing
def margin_ranking_loss(
    input: Tensor, other: Tensor, label: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """Return `max(0, margin - label * (input - other))`."""
    return losses.margin_ranking_loss(input, other, label, margin, reduction=reduction)


@reducing
def hinge_embedding_loss(input: Tensor, label: Tensor, margin: float = 1.0, reduction: str = "mean") -> Tensor:
    """Return `input` where the label is 1, and `max(0, margin - input)` where it is -1."""
    return losses.hinge_embedding_loss(input, label, margin, reduction=reduction)


@reducing
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, label: Tensor, margin: float = 0, reduction: str = "mean"
) -> Tensor:
    """Return `1 - cosine` where the label is 1, and `max(0, cosine - margin)` where it is -1."""
    return losses.cosine_embedding_loss(input1, input2, label, margin, reduction=reduction)


@reducing
def soft_margin_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    """Return the logistic loss for labels of 1 and -1."""
    return losses.soft_margin_loss(input, label, reduction=reduction)


@reducing
def multi_label_soft_margin_loss(input: Tensor, label: Tensor, weight: Maybe = None, reduction: str = "mean") -> Tensor:
    """Return each sample's binary cross entropy of logits, averaged over its classes."""
    return losses.multi_label_soft_margin_loss(input, label, weight, reduction=reduction)


@reducing
def multi_margin_loss(
    input: Tensor, label: Tensor, p: int = 1, margin: float = 1.0, weight: Maybe = None, reduction: str = "mean"
) -> Tensor:
    """Return the hinge loss of the true class against each other class."""
    return losses.multi_margin_loss(input, label, weight, margin, power=p, reduction=reduction)


@reducing
def multi_label_margin_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    """Return the hinge loss of each true class against each false one. A row of labels ends at its first -1."""
    return losses.multi_label_margin_loss(input, label, reduction=reduction)


@reducing
def triplet_margin_with_distance_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """Return by how much the negative fails to be `margin` further from the input than the positive is."""
    if margin < 0:
        raise ValueError(f"triplet_margin_loss: the margin cannot be negative, but it is {margin}.")
    distance = distance_function or _p_distance(2.0, 1e-6)
    swapped = distance(positive, negative) if swap else None
    near, far = distance(input, positive), distance(input, negative)
    return losses.triplet_margin_loss(near, far, swapped, margin, reduction=reduction)


def _p_distance(power: float, epsilon: float) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda x, y: dense.pairwise_distance(x, y, epsilon, power=power, keepdim=False)


@reducing
def triplet_margin_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """Return `triplet_margin_with_distance_loss` under the p-norm."""
    distance = _p_distance(p, epsilon)
    return triplet_margin_with_distance_loss(input, positive, negative, distance, margin, swap, reduction)


@reducing
def poisson_nll_loss(
    input: Tensor,
    label: Tensor,
    log_input: bool = True,
    full: bool = False,
    epsilon: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    """Return minus the Poisson log-likelihood of counts. `full` adds Stirling's term for the factorial."""
    if epsilon <= 0:
        raise ValueError(f"poisson_nll_loss: epsilon must be positive, not {epsilon}.")
    return losses.poisson_nll_loss(input, label, epsilon, log_input=log_input, full=full, reduction=reduction)


@reducing
def gaussian_nll_loss(
    input: Tensor, label: Tensor, variance: Tensor, full: bool = False, epsilon: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """Return minus the normal log-likelihood of the labels. `full` adds the constant term."""
    return losses.gaussian_nll_loss(input, label, variance, epsilon, full=full, reduction=reduction)


@reducing
def dice_loss(input: Tensor, label: Tensor, epsilon: float = 1e-5) -> Tensor:
    """Return one minus the mean Dice overlap of probabilities with class labels."""
    return losses.dice_loss(input, label, epsilon, reduction="mean")
