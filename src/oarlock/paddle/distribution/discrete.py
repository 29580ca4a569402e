"""Distributions over counts and classes."""

from __future__ import annotations

import math
from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor

from .base import Distribution, ExponentialFamily, Shape, broadcast, floats, on_support, register_kl, require, x_log_y


def _log_odds_of(successes: Any, failures: Any, probs: Tensor) -> Tensor:
    """Return the log probability of one sequence with these counts."""
    return x_log_y(successes, probs) + x_log_y(failures, 1 - probs)


def _coin_divergence(p: Tensor, q: Tensor) -> Tensor:
    return _log_odds_of(p, 1 - p, p) - _log_odds_of(p, 1 - p, q)


def _log_factorial(x: Tensor) -> Tensor:
    return (x + 1).lgamma()


def _counts(most: Tensor) -> Tensor:
    """Return 0, 1, ... up to the largest of `most`, along a new first axis."""
    return paddle.arange(int(most.max()) + 1, dtype=most.dtype).reshape([-1, *[1] * most.ndim])


def _expectation(log_mass: Tensor, values: Tensor) -> Tensor:
    return (log_mass.exp() * paddle.where(log_mass > -math.inf, values, 0.0)).sum(0)


def _draw_classes(weights: Tensor, count: int) -> Tensor:
    """Return [count, *batch] draws from the weights on the last axis."""
    drawn = paddle.multinomial(weights.detach().reshape([-1, weights._shape[-1]]), count, True)
    return drawn.T.reshape([count, *weights._shape[:-1]])


class Bernoulli(ExponentialFamily):
    """1 with probability `probs`, and otherwise 0."""

    def __init__(self, probs: Any, name: str | None = None) -> None:
        (probs,) = floats(probs)
        margin = paddle.finfo(probs.dtype).eps
        self.probs, self.name, self.dtype = probs.clip(margin, 1 - margin), name or "Bernoulli", probs.dtype
        self.logits = self.probs.logit()
        super().__init__(probs._shape)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, shape: Shape = ()) -> Tensor:
        return (self._uniform(shape, self.probs) < self.probs).astype(self.dtype)

    def rsample(self, shape: Shape = (), temperature: float = 1.0) -> Tensor:
        """Return the logit of a relaxed draw: its sigmoid nears 0 or 1 as `temperature` falls."""
        return (self.logits + self._uniform(shape, self.probs).logit()) / temperature

    def log_prob(self, value: Any) -> Tensor:
        x = floats(value, self.probs)[0]
        return _log_odds_of(x, 1 - x, self.probs)

    def entropy(self) -> Tensor:
        return -self.log_prob(self.probs)

    def cdf(self, value: Any) -> Tensor:
        """Return the probability of a draw at or below `value`."""
        x = floats(value, self.probs)[0]
        return paddle.where(x < 0, 0.0, paddle.where(x < 1, 1 - self.probs, 1.0))


class Geometric(Distribution):
    """The number of failures before the first success."""

    def __init__(self, probs: Any) -> None:
        (self.probs,) = floats(probs)
        require(self, (self.probs > 0) & (self.probs <= 1), "probs must be above 0 and at most 1")
        super().__init__(self.probs._shape)

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def rsample(self, shape: Shape = ()) -> Tensor:
        return (self._uniform(shape, self.probs).log() / (-self.probs).log1p()).floor()

    def log_prob(self, value: Any) -> Tensor:
        k = floats(value, self.probs)[0]
        return on_support(k >= 0, x_log_y(k, 1 - self.probs) + self.probs.log())

    def log_pmf(self, k: Any) -> Tensor:
        """Return the log probability of exactly `k` failures."""
        return self.log_prob(k)

    def pmf(self, k: Any) -> Tensor:
        """Return the probability of exactly `k` failures."""
        return self.prob(k)

    def entropy(self) -> Tensor:
        return -_log_odds_of(self.probs, 1 - self.probs, self.probs) / self.probs

    def cdf(self, k: Any) -> Tensor:
        """Return the probability of at most `k` failures."""
        return 1 - (1 - self.probs) ** (floats(k, self.probs)[0].floor() + 1).clip(min=0)


class Binomial(Distribution):
    """The number of successes in `total_count` trials."""

    def __init__(self, total_count: Any, probs: Any) -> None:
        self.total_count, self.probs = broadcast(total_count, probs)
        super().__init__(self.probs._shape)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, shape: Shape = ()) -> Tensor:
        count, probs = (x.detach().expand(self._extend_shape(shape)) for x in (self.total_count, self.probs))
        return paddle.binomial(count, probs).astype(probs.dtype)

    def log_prob(self, value: Any) -> Tensor:
        n, k = self.total_count, floats(value, self.probs)[0]
        inside = (k >= 0) & (k <= n)
        k = paddle.where(inside, k, 0.0)
        ways = _log_factorial(n) - _log_factorial(k) - _log_factorial(n - k)
        return on_support(inside, ways + _log_odds_of(k, n - k, self.probs))

    def entropy(self) -> Tensor:
        log_mass = self.log_prob(_counts(self.total_count))
        return _expectation(log_mass, -log_mass)


class Poisson(Distribution):
    """The number of events in unit time. A plain number counts as a batch of one, as in Paddle."""

    def __init__(self, rate: Any) -> None:
        (self.rate,) = floats([rate] if isinstance(rate, int | float) else rate)
        super().__init__(self.rate._shape)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, shape: Shape = ()) -> Tensor:
        return paddle.poisson(self.rate.detach().expand(self._extend_shape(shape)))

    def log_prob(self, value: Any) -> Tensor:
        k = floats(value, self.rate)[0]
        return on_support(k >= 0, x_log_y(k, self.rate) - self.rate - _log_factorial(k))

    def entropy(self) -> Tensor:
        wide = Poisson(self.rate.astype("float64"))
        log_mass = wide.log_prob(_counts(wide.rate + 12 * wide.stddev + 12))
        return _expectation(log_mass, -log_mass).astype(self.rate.dtype)


class Categorical(Distribution):
    """A class on the last axis of `logits`.

    As in Paddle, `probs` and `log_prob` divide `logits` by their sum, and the other methods take their softmax.
    """

    def __init__(self, logits: Any, name: str | None = None) -> None:
        (self.logits,) = floats(logits)
        if not self.logits.ndim:
            raise ValueError("Categorical: logits need an axis of classes.")
        self.name, self.dtype = name or "Categorical", self.logits.dtype
        super().__init__(self.logits._shape[:-1])

    def _log_mass(self) -> Tensor:
        return paddle.nn.functional.log_softmax(self.logits).moveaxis(-1, 0)

    def sample(self, shape: Shape = ()) -> Tensor:
        extended = self._extend_shape(shape)
        return _draw_classes(paddle.nn.functional.softmax(self.logits), math.prod(shape)).reshape(extended)

    def prob(self, value: Any) -> Tensor:
        """Look classes up along the last axis. A vector of classes is looked up in every row."""
        shares, classes = self.logits / self.logits.sum(-1, keepdim=True), paddle.to_tensor(value)
        if shares.ndim == 1 or classes.ndim <= 1:
            return shares[..., classes]
        return paddle.take_along_axis(shares, classes, -1)

    def log_prob(self, value: Any) -> Tensor:
        return self.prob(value).log()

    def entropy(self) -> Tensor:
        return _expectation(log_mass := self._log_mass(), -log_mass)


class Multinomial(Distribution):
    """How often each class comes up in `total_count` draws. `probs` are divided by their sum."""

    def __init__(self, total_count: int, probs: Any) -> None:
        (probs,) = floats(probs)
        if not isinstance(total_count, int) or total_count < 1 or not probs.ndim:
            raise ValueError("Multinomial: total_count must be a positive integer, and probs need an axis of classes.")
        self.total_count, self.probs = total_count, probs / probs.sum(-1, keepdim=True)
        super().__init__(probs._shape[:-1], probs._shape[-1:])

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, shape: Shape = ()) -> Tensor:
        extended = self._extend_shape(shape)
        drawn = _draw_classes(self.probs, self.total_count * math.prod(shape))
        drawn = drawn.reshape([self.total_count, *extended[:-1]]).moveaxis(0, -1)
        return paddle.zeros(extended, self.probs.dtype).put_along_axis(drawn, 1.0, -1, "add", broadcast=False)

    def log_prob(self, value: Any) -> Tensor:
        k = floats(value, self.probs)[0]
        return _log_factorial(k.sum(-1)) + (x_log_y(k, self.probs) - _log_factorial(k)).sum(-1)

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs)
        k = _counts(each.total_count)
        orders = _expectation(each.log_prob(k), _log_factorial(k))
        return (orders - x_log_y(self.mean, self.probs)).sum(-1) - math.lgamma(self.total_count + 1)


@register_kl(Bernoulli, Bernoulli)
def _bernoullis(p: Bernoulli, q: Bernoulli) -> Tensor:
    return _coin_divergence(p.probs, q.probs)


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return _coin_divergence(p.probs, q.probs) / p.probs


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    k = _counts(paddle.broadcast_tensors([p.total_count, q.total_count])[0])
    return _expectation(log_mass := p.log_prob(k), log_mass - q.log_prob(k))


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return x_log_y(p.rate, p.rate) - x_log_y(p.rate, q.rate) + q.rate - p.rate


@register_kl(Categorical, Categorical)
def _categoricals(p: Categorical, q: Categorical) -> Tensor:
    own, other = (Categorical(logits)._log_mass() for logits in broadcast(p.logits, q.logits))
    return _expectation(own, own - other).unsqueeze(-1)  # Paddle keeps the axis of classes.
