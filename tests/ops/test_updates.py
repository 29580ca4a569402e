"""The operators under optimizers, loss scaling and metrics. Whole optimizers are tested in tests/training."""

import numpy as np
from op_table import Row, fixed, floats, ints, positives, table

from oarlock import paddle
from oarlock.ops import metrics, optimizers

W, P = fixed(floats(2, 5)), fixed(positives(2, 5))


def rule(name, reference, *state, **attrs):
    def update(weight, grad, *rest):
        return getattr(optimizers, name)(weight, None, grad, None, None, *rest, **attrs)[0]

    return Row(update, reference, W, W, *state).but(name=name, gradient=False)


def mix(old, new, keep):
    return keep * old + (1 - keep) * new


def adaptive(g, m, v):
    """The direction that the Adam family takes, for the betas and epsilon in `MOMENTS`."""
    return mix(m, g, 0.9) / (np.sqrt(mix(v, g * g, 0.8)) + 0.01)


def lamb(w, g, m, v, *_):
    move = adaptive(g, m, v) + 0.5 * w
    return w - 0.1 * move * np.linalg.norm(w) / np.linalg.norm(move)


MOMENTS = (W, P, 0.1, 0.9, 0.8, 0.01)

test_rules = table(
    rule("sgd", lambda w, g, rate: w - rate * g, 0.1),
    rule("momentum", lambda w, g, v, rate, keep: w - rate * (keep * v + g), W, 0.1, 0.9),
    rule("adam", lambda w, g, m, v, *_: w - 0.1 * adaptive(g, m, v), *MOMENTS),
    rule("radam", lambda w, g, m, v, *_: w - 0.1 * adaptive(g, m, v), *MOMENTS, rectified=True),
    rule("nadam", lambda w, g, m, v, *_: w - 0.1 * adaptive(g, m, v), W, P, 0.1, 0.0, 0.9, 0.8, 0.01),
    rule("lamb", lamb, *MOMENTS, 1.0, 0.5, adapt=True),
    rule("adamax", lambda w, g, m, u, *_: w - 0.1 * mix(m, g, 0.9) / np.maximum(abs(g), 0.8 * u + 0.01), *MOMENTS),
    rule("adagrad", lambda w, g, s, rate, e: w - rate * g / (np.sqrt(s + g * g) + e), P, 0.1, 0.01),
    rule(
        "adadelta",
        lambda w, g, s, d, r, k, e: w - r * g * np.sqrt((d + e) / (mix(s, g * g, k) + e)),
        P,
        P,
        1.0,
        0.9,
        0.1,
    ),
    rule(
        "rmsprop",
        lambda w, g, v, s, m, r, k, e, mu: w - r * g / np.sqrt(mix(s, g * g, k) + e),
        W,
        P,
        W,
        0.1,
        0.9,
        0.1,
        0.0,
    ),
    rule("asgd", lambda w, g, d, y, rate, row: w - rate * (d - y[row] + g), W, fixed(floats(3, 2, 5)), 0.1, 2),
    rule("rprop", lambda w, g, old, r, *_: w - np.sign(g) * (g * old > 0) * 1.2 * r, W, P, 0.5, 1.2, 0.0, 9.0),
)

test_gradient_helpers = table(
    Row(optimizers.weight_decay, lambda w, l1, l2: l1 * np.sign(w), W, 0.5, None),
    Row(optimizers.squared_l2_norm, lambda x: (x * x).sum(), floats(2, 5)),
    Row(optimizers.scale_gradient, np.multiply, floats(2, 5), 0.5),
    Row(optimizers.clip_gradient, np.clip, floats(2, 5), -0.5, 1.0),
    Row(lambda a, b: optimizers.clip_factor(0.5, a, b), lambda a, b: 0.5 / np.sqrt(a + b), positives(), positives()),
    Row(optimizers.scale_loss, np.multiply, floats(3), fixed([8.0])),
    Row(optimizers.check_finite_and_unscale, lambda g, factor: (g * factor, np.True_), fixed([1.0, np.inf]), 0.5),
    Row(optimizers.any_of, np.logical_or, fixed(False), fixed(True)),
)

test_metrics = table(
    Row(metrics.correct_at_rank, lambda x, y, k: 1.0 * (np.argsort(-x)[:, :k] == y), W, ints(2, 1, high=5), k=4),
    Row(paddle.metric.accuracy, lambda x, y: (x.argmax(1) == y).mean(), fixed(floats(9, 2)), ints(9, high=2)),
)
