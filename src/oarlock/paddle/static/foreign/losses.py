"""Rules for losses, which some exported models return beside their predictions."""

from __future__ import annotations

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.ops import legacy
from oarlock.paddle.nn import functional as F

from .table import rule


@rule("softmax_with_cross_entropy cross_entropy_with_softmax", "Softmax Loss")
def cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    use_softmax: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Tensor, Tensor]:
    options = {"ignore_index": ignore_index, "soft_label": soft_label, "axis": axis, "use_softmax": use_softmax}
    loss = F.cross_entropy(logits, label, reduction="none", **options)
    loss = loss if loss.ndim == logits.ndim else loss.unsqueeze(axis)
    return F.softmax(logits, axis) if use_softmax else logits, loss


@rule("sigmoid_cross_entropy_with_logits")
def logistic_loss(
    x: Tensor, label: Tensor, pos_weight: Tensor | None = None, *, ignore_index: int = -100, normalize: bool = False
) -> Tensor:
    if pos_weight is not None:  # It comes mixed with the labels already.
        return (1 - label) * x - pos_weight * F.log_sigmoid(x)
    return legacy.sigmoid_cross_entropy_with_logits(x, label, ignored=ignore_index, normalize=normalize)


@rule("cross_entropy cross_entropy2")
def of_probabilities(x: Tensor, label: Tensor, soft_label: bool = False, ignore_index: int = -100) -> Tensor:
    return cross_entropy(x, label, soft_label, False, ignore_index)[1]


@rule("bce_loss")
def binary_cross_entropy(x: Tensor, label: Tensor) -> Tensor:
    return F.binary_cross_entropy(x, label, reduction="none")


@rule("huber_loss")
def huber_loss(x: Tensor, y: Tensor, *, delta: float) -> Tensor:
    gap = (y - x).abs()
    return paddle.where(gap <= delta, gap * gap / 2, (gap - delta / 2) * delta)


@rule("kldiv_loss", "Loss")
def kl_div(x: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    return F.kl_div(x, target, reduction, log_target)


@rule("nll_loss")
def nll_loss(
    x: Tensor, label: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    return F.nll_loss(x, label, weight, ignore_index, reduction)


@rule("log_loss", "Loss", x="Predicted")
def log_loss(x: Tensor, labels: Tensor, *, epsilon: float) -> Tensor:
    return F.log_loss(x, labels, epsilon)


@rule("label_smooth")
def label_smooth(x: Tensor, prior_dist: Tensor | None = None, *, epsilon: float = 0.0) -> Tensor:
    return F.label_smooth(x, prior_dist, epsilon)
