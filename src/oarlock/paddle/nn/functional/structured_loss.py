"""Losses over alignments, trees of classes and pairs of embeddings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ops import activation, alignment, dense, many_classes
from oarlock.paddle import tensor
from oarlock.paddle.nn.functional.loss import Maybe, cross_entropy, reducing
from oarlock.paddle.tensor._api import flexible


@reducing
def ctc_loss(
    log_probs: Tensor,
    labels: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Tensor:
    """Return the connectionist temporal classification loss of logits [time, batch, classes].

    The mean is of each loss over its number of labels. `norm_by_times` divides only the gradients by the frames.
    Labels that their frames cannot spell have no loss and no gradient, with or without `zero_infinity`.
    """
    paths = alignment.ctc_paths(log_probs, labels, input_lengths, label_lengths, blank=blank)
    options = {"reduction": reduction, "norm_by_times": norm_by_times}
    return alignment.finish_ctc(alignment.ctc_recursion(*paths)[0], input_lengths, label_lengths, **options)


@reducing
def rnnt_loss(
    input: Tensor,
    label: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    fastemit_lambda: float = 0.001,
    reduction: str = "mean",
) -> Tensor:
    """Return the transducer loss of log-probabilities [batch, time, labels + 1, classes]."""
    paths = alignment.transducer_paths(
        input, label, input_lengths, label_lengths, blank=blank, fastemit=fastemit_lambda
    )
    return alignment.finish_transducer(alignment.transducer_recursion(*paths)[0], label_lengths, reduction=reduction)


@flexible
def hsigmoid_loss(
    input: Tensor,
    label: Tensor,
    num_classes: int,
    weight: Tensor,
    bias: Maybe = None,
    path_table: Maybe = None,
    path_code: Maybe = None,
    is_sparse: bool = False,
) -> Tensor:
    """Return each sample's loss over the choices on its path down a tree: a complete binary one, or the given one."""
    return many_classes.hsigmoid_loss(input, label, weight, bias, path_table, path_code, classes=num_classes)


def _require_one_process(function: str, group: Any) -> None:
    if getattr(group, "nranks", 1) > 1:
        raise NotImplementedError(f"{function}: classes cannot be split among processes. Pass group=False.")


@reducing
def margin_cross_entropy(
    logits: Tensor,
    label: Tensor,
    margin1: float = 1.0,
    margin2: float = 0.5,
    margin3: float = 0.0,
    scale: float = 64.0,
    group: Any = None,
    return_softmax: bool = False,
    reduction: str | None = "mean",
) -> Any:
    """Return the cross entropy of scaled cosines. The true one becomes `cos(margin1 * angle + margin2) - margin3`."""
    _require_one_process("margin_cross_entropy", group)
    logits = many_classes.margin_logits(logits, label, margins=(margin1, margin2, margin3), scale=scale)
    loss = cross_entropy(logits, label.reshape([-1, 1]), reduction=reduction or "none")
    return (loss, activation.softmax(logits, axis=1)) if return_softmax else loss


def class_center_sample(label: Tensor, num_classes: int, num_samples: int, group: Any = None) -> Any:
    """Choose the classes in `label`, and random others up to `num_samples`. Return the labels among them, and them."""
    _require_one_process("class_center_sample", group)
    return many_classes.class_center_sample(label, classes=num_classes, samples=num_samples)


@reducing
def npair_loss(anchor: Tensor, positive: Tensor, labels: Tensor, l2_reg: float = 0.002) -> Tensor:
    """Return the cross entropy with which anchors pick out the positives that share their label, plus an L2 penalty."""
    return many_classes.npair_loss(anchor, positive, labels, penalty=l2_reg)


def adaptive_log_probabilities(
    input: Tensor, head_weight: Tensor, head_bias: Maybe, tail_weights: Sequence[Sequence[Tensor]]
) -> Tensor:
    """Return the log-probability of every class. The head's last columns are those of the clusters."""
    head = activation.log_softmax(dense.linear(input, head_weight, head_bias), axis=-1)
    shortlist = head._shape[-1] - len(tail_weights)
    tails = [_within_cluster(input, tail) + head[..., at : at + 1] for at, tail in enumerate(tail_weights, shortlist)]
    return tensor.concat([head[..., :shortlist], *tails], -1)


def _within_cluster(input: Tensor, weights: Sequence[Tensor]) -> Tensor:
    return activation.log_softmax(dense.linear(dense.linear(input, weights[0], None), weights[1], None), axis=-1)


@flexible
def adaptive_log_softmax_with_loss(
    input: Tensor,
    label: Tensor,
    head_weight: Tensor,
    tail_weights: Sequence[Sequence[Tensor]],
    cutoffs: Sequence[int],
    head_bias: Maybe = None,
) -> tuple[Tensor, Tensor]:
    """Return each label's log-probability and the mean loss. A cluster is computed only for the samples in it."""
    if input.ndim != label.ndim + 1 or input.ndim > 2 or input._shape[:-1] != label._shape:
        raise ValueError(f"adaptive_log_softmax_with_loss: labels {label.shape} do not fit the input {input.shape}.")
    x, labels = input.reshape([-1, input._shape[-1]]), label.reshape([-1])
    in_head, losses = labels, tensor.zeros_like(labels, input.dtype)
    for cluster, (start, weights) in enumerate(zip(cutoffs, tail_weights)):
        is_member = labels >= start
        if cluster + 1 < len(tail_weights):
            is_member = is_member & (labels < cutoffs[cluster + 1])
        rows = tensor.nonzero(is_member).flatten()
        logits = dense.linear(dense.linear(tensor.gather(x, rows), weights[0], None), weights[1], None)
        within = cross_entropy(logits, tensor.gather(labels, rows) - start, reduction="none")
        losses = tensor.scatter(losses, rows, within)
        in_head = tensor.where(is_member, cutoffs[0] + cluster, in_head)
    losses = losses + cross_entropy(dense.linear(x, head_weight, head_bias), in_head, reduction="none")
    return -losses.reshape(label._shape), losses.mean()
