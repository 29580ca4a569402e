import numpy as np
from op_table import Row, fixed, floats, given, ints, positives, table

from oarlock import paddle

X = fixed(floats(2, 3))
CHANCES = fixed(floats(2, 3, low=0, high=1))

test_filled = table(
    Row(paddle.full, np.full, [2, given(3)], 1.5),
    Row(paddle.zeros, np.zeros, given([2, 3]), "int32"),
    Row(paddle.ones_like, np.ones_like, X),
    Row(paddle.eye, np.eye, 2, 3),
    Row(paddle.arange, np.arange, 7, given(-2), -2),
    Row(paddle.arange, np.arange, 0, 1, 0.3),
    Row(paddle.range, lambda *_: np.arange(1.0, 8.0, 2), 1, 7, 2),
    Row(paddle.range, lambda *_: np.array([0, 0.1, 0.2, 0.3]), 0, 0.3, 0.1),
    Row(paddle.linspace, np.linspace, -1, 2, 5),
    Row(paddle.logspace, np.logspace, 0, 2, 3, base=3),
    Row(paddle.shape, lambda x: np.array(x.shape), X),
    Row(paddle.numel, np.size, X),
)

test_random = table(
    Row(paddle.uniform, None, [2, 3], "float32", -1, 2),
    Row(paddle.uniform, None, [2, 3], seed=5).but(name="seeded_uniform"),
    Row(paddle.normal, None, floats(2, 3), positives(3)),
    Row(paddle.randint, None, -3, 4, [2, 3]),
    Row(paddle.randperm, None, 5),
    Row(paddle.bernoulli, None, CHANCES),
    Row(paddle.poisson, None, CHANCES),
    Row(paddle.standard_gamma, None, CHANCES),
    Row(paddle.binomial, None, ints(3), CHANCES),
    Row(paddle.multinomial, None, CHANCES, 2),
    Row(paddle.top_p_sampling, None, CHANCES, fixed([0.5, 0.9])),
)
