import itertools

import numpy as np
import pytest
import scipy.special as special
from op_table import Row, fixed, floats, given, positives, table

from oarlock import paddle
from oarlock.paddle.nn import functional as F

X, P = floats(4, 3), floats(4, 3, low=0.1, high=0.9)
LABELS, SIGNS = given([2, 0, 1, 2]), fixed([1.0, -1, -1, 1])


def picked(x, labels):
    return x[np.arange(len(x)), labels]


def cross_entropy(x, labels, weight, ignored):
    shares = weight[labels] * (labels != ignored)
    return -(picked(special.log_softmax(x, 1), labels) * shares).sum() / shares.sum()


def binary(p, label):
    return -(label * np.log(p) + (1 - label) * np.log1p(-p))


def ctc(logits, labels, frames, lengths, reduction):
    """Sum over every path, one by one."""
    p, totals = special.softmax(logits, 2), np.zeros(len(labels))
    for at, (label, time, length) in enumerate(zip(labels, frames, lengths)):
        for path in itertools.product(range(p.shape[2]), repeat=time):
            if [token for token, _ in itertools.groupby(path) if token] == list(label[:length]):
                totals[at] += picked(p[:time, at], list(path)).prod()
    return -np.log(totals)


def transducer(log_p, labels, frames, lengths, **_):
    def finish(at, t, u):
        if t == frames[at]:
            return 0.0 if u == lengths[at] else -np.inf
        emit = log_p[at, t, u, labels[at, u]] + finish(at, t, u + 1) if u < lengths[at] else -np.inf
        return np.logaddexp(log_p[at, t, u, 0] + finish(at, t + 1, u), emit)

    return -np.mean([finish(at, 0, 0) for at in range(len(labels))])


def margin_cross_entropy(cosines, labels, scale):
    logits = np.where(np.eye(3)[labels], np.cos(np.arccos(cosines) + 0.5), cosines) * scale
    return -picked(special.log_softmax(logits, 1), labels).mean()


test_classes = table(
    Row(F.cross_entropy, cross_entropy, X, LABELS, fixed(positives(3)), 0),
    Row(F.cross_entropy, cross_entropy, X, LABELS, positives(3), 0).but(name="learned_class_weights"),
    Row(
        F.cross_entropy, lambda x, p, **_: -(special.log_softmax(x, 1) * p).sum(1).mean(), X, fixed(P), soft_label=True
    ),
    Row(F.cross_entropy, lambda p, labels, **_: -np.log(picked(p, labels)).mean(), P, LABELS, use_softmax=False),
    Row(F.nll_loss, lambda x, labels, **_: -picked(x, labels), X, LABELS, reduction="none"),
    Row(F.multi_margin_loss, None, X, LABELS),
    Row(F.multi_label_margin_loss, None, floats(2, 3), given([[2, 0, -1], [1, -1, 2]])),
    Row(F.dice_loss, None, P, given([[2], [0], [1], [2]])),
    Row(F.hsigmoid_loss, None, X, LABELS, 3, floats(2, 3), floats(2, 1)),
    Row(F.margin_cross_entropy, margin_cross_entropy, P, LABELS, scale=4.0),
    Row(F.npair_loss, None, X, X, LABELS),
)

test_elements = table(
    Row(F.mse_loss, lambda x, y: ((x - y) ** 2).mean(), X, X),
    Row(F.l1_loss, lambda x, y, _: abs(x - y).sum(), X, X, "sum"),
    Row(F.smooth_l1_loss, lambda x, y, _, delta: special.huber(delta, x - y), X, X, "none", 0.8),
    Row(F.log_loss, lambda p, label, _: binary(p, label), P, fixed(P), 0.0),
    Row(F.binary_cross_entropy, lambda p, label, w: (binary(p, label) * w).mean(), P, fixed(P), positives(3)),
    Row(F.binary_cross_entropy_with_logits, lambda x, label: binary(special.expit(x), label).mean(), X, fixed(P)),
    Row(
        F.binary_cross_entropy_with_logits, lambda x, _: -special.log_expit(x).mean(), given([9.0, 12]), fixed([1.0, 1])
    ),
    Row(F.sigmoid_focal_loss, None, X, fixed(P)),
    Row(F.kl_div, lambda x, p, _: (p * (np.log(p) - x)).sum() / len(x), X, fixed(P), "batchmean"),
    Row(F.margin_ranking_loss, lambda x, y, sign: np.maximum(sign * (y - x), 0).mean(), floats(4), floats(4), SIGNS),
    Row(F.hinge_embedding_loss, lambda x, sign: np.where(sign > 0, x, np.maximum(1 - x, 0)).mean(), floats(4), SIGNS),
    Row(F.cosine_embedding_loss, None, X, X, SIGNS),
    Row(F.soft_margin_loss, lambda x, sign: np.logaddexp(0, -x * sign).mean(), floats(4), SIGNS),
    Row(F.multi_label_soft_margin_loss, lambda x, label: binary(special.expit(x), label).mean(), X, P),
    Row(F.triplet_margin_loss, None, X, X, X),
    Row(F.poisson_nll_loss, lambda x, count: (np.exp(x) - x * count).mean(), X, P),
    Row(F.gaussian_nll_loss, lambda x, y, variance: (np.log(variance) + (x - y) ** 2 / variance).mean() / 2, X, X, P),
)

test_alignments = table(
    Row(
        F.ctc_loss,
        ctc,
        floats(4, 3, 3),
        given([[1, 1], [2, 9], [9, 9]]),
        given([4, 3, 2]),
        given([2, 1, 0]),
        reduction="none",
    ).but(derived=False),
    Row(
        F.rnnt_loss,
        transducer,
        floats(2, 3, 3, 4),
        given([[1, 3], [2, 9]]),
        given([3, 2]),
        given([2, 1]),
        fastemit_lambda=0.0,
    ).but(derived=False),
)


def test_a_samples_cross_entropy_stops_at_64_but_its_gradient_does_not():
    logits, labels = (
        paddle.to_tensor([[0.0, 63], [0, 200], [-np.inf, 0]], stop_gradient=False),
        paddle.zeros([3], "int64"),
    )
    losses = F.cross_entropy(logits, labels, reduction="none")
    assert losses.tolist() == [63, 64, 64]
    np.testing.assert_allclose(paddle.grad(losses, logits)[0].numpy(), [[-1, 1]] * 3)
    assert F.nll_loss(F.log_softmax(logits[:2]), labels[:2], reduction="none").tolist() == [63, 200]


@pytest.mark.parametrize("name", ["binary_cross_entropy", "binary_cross_entropy_with_logits", "log_loss", "kl_div"])
def test_a_label_that_the_model_made_is_a_constant(name):
    prediction, label = (paddle.to_tensor([[p]], stop_gradient=False) for p in (0.3, 0.6))
    getattr(F, name)(prediction, label).backward()
    assert prediction.grad.item() < 0 and label.grad is None


def test_losses_with_no_axis_and_with_one_element_add_up():
    assert paddle.add_n([paddle.ones([]), paddle.ones([1]), paddle.ones([])]).tolist() == [3]
