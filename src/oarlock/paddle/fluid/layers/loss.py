"""Losses. Most give one value for each sample, with a last axis of size 1."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.capture.evaluation import TRAINING
from oarlock.core.tensor import Tensor
from oarlock.ops import legacy
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.parameters import make_parameter
from oarlock.paddle.static import nn as static_nn
from oarlock.paddle.static.modes import labelled
from oarlock.paddle.utils import unique_name

from ._common import scalar, stored


def cross_entropy(input: Tensor, label: Tensor, soft_label: bool = False, ignore_index: int = -100) -> Tensor:
    """Return each sample's cross entropy. The input holds probabilities, not logits."""
    return F.cross_entropy(input, label, None, ignore_index, "none", soft_label, use_softmax=False)


def sigmoid_cross_entropy_with_logits(
    x: Tensor, label: Tensor, ignore_index: int = -100, name: Any = None, normalize: bool = False
) -> Tensor:
    """Return each element's logistic loss, with `normalize` divided by the number that are not ignored."""
    return legacy.sigmoid_cross_entropy_with_logits(x, label, ignored=ignore_index, normalize=bool(normalize))


def sigmoid_focal_loss(x: Tensor, label: Tensor, fg_num: Tensor, gamma: float = 2.0, alpha: float = 0.25) -> Tensor:
    """Return each class's focal loss over `fg_num`. Classes count from 1; 0 is the background and -1 is ignored."""
    targets = (label == paddle.arange(1, x.shape[1] + 1, dtype=label.dtype)).cast(x.dtype)
    losses = F.sigmoid_focal_loss(x, targets, paddle.clip(fg_num.cast(x.dtype), min=1), alpha, gamma, "none")
    return losses * (label != -1).cast(x.dtype)


def smooth_l1(x: Tensor, y: Tensor, inside_weight: Any = None, outside_weight: Any = None, sigma: Any = None) -> Tensor:
    """Return each sample's smooth L1 loss, which is quadratic within 1 / sigma² of 0."""
    return legacy.smooth_l1(x, y, inside_weight, outside_weight, sigma=1.0 if sigma is None else sigma)


def huber_loss(input: Tensor, label: Tensor, delta: float) -> Tensor:
    """Return each element's Huber loss."""
    return F.smooth_l1_loss(input, label, "none", delta)


def mse_loss(input: Tensor, label: Tensor) -> Tensor:
    """Return the mean squared error, with shape [1]."""
    return scalar(F.mse_loss(input, label))


def kldiv_loss(x: Tensor, target: Tensor, reduction: str = "mean", name: Any = None) -> Tensor:
    """Return the Kullback-Leibler divergence of `target` from log-probabilities."""
    return scalar(F.kl_div(x, target, reduction))


def dice_loss(input: Tensor, label: Tensor, epsilon: float = 1e-5, name: Any = None) -> Tensor:
    """Return the mean Dice loss, with shape [1]."""
    return scalar(F.dice_loss(input, label, epsilon))


def npair_loss(anchor: Tensor, positive: Tensor, labels: Tensor, l2_reg: float = 0.002) -> Tensor:
    """Return the N-pair loss, with shape [1]."""
    return scalar(F.npair_loss(anchor, positive, labels, l2_reg))


def bpr_loss(input: Tensor, label: Tensor, name: Any = None) -> Tensor:
    """Return the mean logistic loss of ranking each other class above the right one."""
    return legacy.bpr_loss(input, label)


def rank_loss(label: Tensor, left: Tensor, right: Tensor, name: Any = None) -> Tensor:
    """Return RankNet's loss, where `label` is the probability that `left` ranks higher."""
    return sigmoid_cross_entropy_with_logits(left - right, label)


def margin_rank_loss(label: Tensor, left: Tensor, right: Tensor, margin: float = 0.1, name: Any = None) -> Tensor:
    """Return `max(0, margin - label * (left - right))`."""
    return F.margin_ranking_loss(left, right, label, margin, "none")


def label_smooth(
    label: Tensor, prior_dist: Any = None, epsilon: float = 0.1, dtype: Any = "float32", name: Any = None
) -> Tensor:
    """Mix the share `epsilon` of a prior, by default an even one, into one-hot labels."""
    return F.label_smooth(label, prior_dist, epsilon)


def hsigmoid(
    input: Tensor,
    label: Tensor,
    num_classes: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
    path_table: Tensor | None = None,
    path_code: Tensor | None = None,
    is_custom: bool = False,
    is_sparse: bool = False,
) -> Tensor:
    """Return each sample's loss under a hierarchical softmax with new weights."""
    owner, nodes = name or unique_name.generate("hierarchical_sigmoid"), num_classes - (not is_custom)
    weight = make_parameter(owner, [nodes, input.shape[1]], param_attr, input.dtype)
    bias = make_parameter(owner, [nodes, 1], bias_attr, input.dtype, is_bias=True)
    return F.hsigmoid_loss(input, label, num_classes, weight, bias, path_table, path_code, is_sparse)


def sampled_softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    num_samples: int,
    num_true: int = 1,
    remove_accidental_hits: bool = True,
    use_customized_samples: bool = False,
    customized_samples: Any = None,
    customized_probabilities: Any = None,
    seed: int = 0,
) -> Tensor:
    """Return each sample's cross entropy among its true classes and some others, which are drawn or given."""
    samples, chances = customized_samples, customized_probabilities
    if not use_customized_samples:
        samples, chances = legacy.sample_candidates(label, classes=logits.shape[1], count=num_samples, seed=seed)
    scores = paddle.index_sample(logits, samples) - chances.cast(logits.dtype).log()
    if remove_accidental_hits:
        is_true = (samples.unsqueeze(2) == samples[:, :num_true].unsqueeze(1)).any(2)
        scores = paddle.where(is_true & (paddle.arange(num_true + num_samples) >= num_true), scores - 1e20, scores)
    return -F.log_softmax(scores)[:, :num_true].mean(1, keepdim=True)


def center_loss(
    input: Tensor, label: Tensor, num_classes: int, alpha: Any, param_attr: Any, update_center: bool = True
) -> Tensor:
    """Return half of each row's squared distance from its class's centre, and move the centres `alpha` of the way."""
    centres = make_parameter(
        unique_name.generate("center_loss"), [num_classes, input.shape[1]], param_attr, input.dtype
    )
    centres.stop_gradient = True
    gaps = input - paddle.gather(centres, label.flatten())
    if update_center:
        with paddle.no_grad(), labelled(TRAINING):
            members = F.one_hot(label.flatten(), num_classes).cast(input.dtype).t()
            stored(centres + alpha * (members @ gaps) / (1 + members.sum(1, keepdim=True)), centres)
    return gaps.square().sum(1, keepdim=True) / 2


def warpctc(
    input: Tensor,
    label: Tensor,
    blank: int = 0,
    norm_by_times: bool = False,
    input_length: Tensor | None = None,
    label_length: Tensor | None = None,
) -> Tensor:
    """Return each sequence's CTC loss from logits: sequences, or [steps, batch, classes] with their lengths."""
    if input_length is None or label_length is None:
        input, input_length = static_nn.sequence_pad(input, paddle.zeros([1], input.dtype))
        label, label_length = static_nn.sequence_pad(label, paddle.zeros([1], label.dtype))
        input, label = input.transpose([1, 0, 2]), label.flatten(1)
    lengths = input_length.flatten(), label_length.flatten()
    return F.ctc_loss(input, label, *lengths, blank, "none", norm_by_times).unsqueeze(-1)
