import numpy as np
import pytest

from oarlock import paddle

COUNT = 20_000
WEIGHTS = [0.5, 0.0, 0.3, 0.2]


def filled(value):
    return paddle.full([COUNT], value)


# Each sampler, with the mean and variance of its distribution.
SAMPLERS = {
    "uniform": (lambda: paddle.uniform([COUNT], min=-1, max=3), 1, 4 / 3),
    "normal": (lambda: paddle.normal(2.0, 3.0, [COUNT]), 2, 9),
    "randint": (lambda: paddle.randint(-2, 3, [COUNT]), 0, 2),
    "bernoulli": (lambda: paddle.bernoulli(filled(0.2)), 0.2, 0.16),
    "poisson": (lambda: paddle.poisson(filled(3)), 3, 3),
    "standard_gamma": (lambda: paddle.standard_gamma(filled(2)), 2, 2),
    "binomial": (lambda: paddle.binomial(filled(10), filled(0.3)), 3, 2.1),
    "multinomial": (lambda: paddle.multinomial(paddle.to_tensor(WEIGHTS), COUNT, True), 1.2, 1.56),
    "first without replacement": (lambda: paddle.to_tensor([WEIGHTS] * COUNT).multinomial(2)[:, 0], 1.2, 1.56),
    "log_normal": (lambda: filled(0).log_normal_(1, 0.5).log(), 1, 0.25),
    "exponential": (lambda: filled(0).exponential_(2), 0.5, 0.25),
    "geometric": (lambda: filled(0).geometric_(0.25), 4, 12),
    "cauchy": (lambda: ((filled(0).cauchy_(1, 2) - 1) / 2).atan(), 0, np.pi**2 / 12),
    "random": (lambda: filled(0).random_(5), 2, 2),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_sampler_has_its_moments_and_repeats_with_the_seed(name):
    sample, mean, variance = SAMPLERS[name]
    paddle.seed(3)
    first, second = sample().numpy(), sample().numpy()
    assert first.mean() == pytest.approx(mean, abs=4 * (variance / COUNT) ** 0.5)
    assert first.var() == pytest.approx(variance, rel=0.08)
    paddle.Generator().manual_seed(3)
    assert np.array_equal(sample().numpy(), first) and not np.array_equal(first, second)


def test_draws_without_replacement_are_distinct_and_possible():
    assert sorted(paddle.randperm(50).tolist()) == list(range(50))
    assert sorted(paddle.multinomial(paddle.to_tensor(WEIGHTS), 3).tolist()) == [0, 2, 3]
    with pytest.raises(ValueError, match="at least 4 weights above zero"):
        paddle.multinomial(paddle.to_tensor(WEIGHTS), 4)


def test_top_p_sampling_keeps_to_the_nucleus():
    _, positions = paddle.top_p_sampling(paddle.to_tensor([WEIGHTS] * 200), paddle.full([200], 0.7))
    assert positions.unique().tolist() == [0, 2]
