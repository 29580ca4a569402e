"""Distributions over an interval or a simplex."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor

from .base import (
    Distribution,
    ExponentialFamily,
    Shape,
    broadcast,
    floats,
    kl_divergence,
    on_support,
    register_kl,
    x_log_y,
)
from .gamma_sampling import standard_gamma
from .location_scale import seeded_sample


class Uniform(Distribution):
    """Flat from `low` up to, but not including, `high`."""

    sample = seeded_sample

    def __init__(self, low: Any, high: Any, name: str | None = None) -> None:
        self.low, self.high = broadcast(low, high)
        self.name, self.dtype = name or "Uniform", self.low.dtype
        super().__init__(self.low._shape)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, shape: Shape = ()) -> Tensor:
        return self.low + (self.high - self.low) * self._uniform(shape, self.low)

    def log_prob(self, value: Any) -> Tensor:
        x = floats(value, self.low)[0]
        return on_support((self.low <= x) & (x < self.high), -self.entropy())

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


def _log_beta(concentration: Tensor) -> Tensor:
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


class Dirichlet(ExponentialFamily):
    """Over vectors that sum to 1, along the last axis of `concentration`."""

    def __init__(self, concentration: Any) -> None:
        (self.concentration,) = floats(concentration)
        shape = self.concentration._shape
        if not shape:
            raise ValueError("Dirichlet: concentration needs at least one axis.")
        super().__init__(shape[:-1], shape[-1:])

    def _total(self) -> Tensor:
        return self.concentration.sum(-1, keepdim=True)

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self._total().digamma()

    @property
    def mean(self) -> Tensor:
        return self.concentration / self._total()

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self._total() + 1)

    def rsample(self, shape: Shape = ()) -> Tensor:
        # Gamma(a) is Gamma(a + 1) * U ** (1 / a). In logarithms that cannot underflow for a small concentration.
        a = self.concentration.expand(self._extend_shape(shape))
        return paddle.nn.functional.softmax(standard_gamma(a + 1).log() + self._uniform(shape, a).log() / a)

    def log_prob(self, value: Any) -> Tensor:
        a = self.concentration
        return x_log_y(a - 1, floats(value, a)[0]).sum(-1) - _log_beta(a)

    def entropy(self) -> Tensor:
        return _log_beta(self.concentration) - ((self.concentration - 1) * self._mean_log()).sum(-1)


class Beta(ExponentialFamily):
    """The density is proportional to `x ** (alpha - 1) * (1 - x) ** (beta - 1)`."""

    def __init__(self, alpha: Any, beta: Any) -> None:
        self.alpha, self.beta = broadcast(alpha, beta)
        self._dirichlet = Dirichlet(paddle.stack([self.alpha, self.beta], -1))
        super().__init__(self.alpha._shape)

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, shape: Shape = ()) -> Tensor:
        return self._dirichlet.rsample(shape)[..., 0]

    def log_prob(self, value: Any) -> Tensor:
        x = floats(value, self.alpha)[0]
        return self._dirichlet.log_prob(paddle.stack([x, 1 - x], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()


class ContinuousBernoulli(Distribution):
    """On [0, 1], with a density proportional to `probs ** x * (1 - probs) ** (1 - x)`.

    For `probs` within `lims`, where the formulas divide 0 by 0, their series are used.
    """

    def __init__(self, probs: Any, lims: tuple[float, float] = (0.499, 0.501)) -> None:
        (probs,) = floats([probs] if isinstance(probs, int | float) else probs)
        margin = paddle.finfo(probs.dtype).eps
        self.probs, self.lims = probs.clip(margin, 1 - margin), lims
        super().__init__(probs._shape)

    def _of_logit(self, exact: Callable[[Tensor], Tensor], series: Callable[[Tensor], Tensor]) -> Tensor:
        is_near = (self.probs > self.lims[0]) & (self.probs <= self.lims[1])
        t = self._logit()
        return paddle.where(is_near, series(t), exact(paddle.where(is_near, 1.0, t))).astype(self.probs.dtype)

    def _logit(self) -> Tensor:
        # The differences below cancel most digits of float32.
        return self.probs.astype("float64").logit()

    def _log_normalizer(self) -> Tensor:
        return self._of_logit(lambda t: (t.expm1() / t).log(), lambda t: t / 2 + t.square() / 24)

    @property
    def mean(self) -> Tensor:
        return self._of_logit(lambda t: -1 / (-t).expm1() - 1 / t, lambda t: 0.5 + t / 12)

    @property
    def variance(self) -> Tensor:
        return self._of_logit(lambda t: t**-2 - (2 * (t / 2).sinh()) ** -2, lambda t: 1 / 12 - t.square() / 240)

    def rsample(self, shape: Shape = ()) -> Tensor:
        return self.icdf(self._uniform(shape, self.probs))

    def log_prob(self, value: Any) -> Tensor:
        return floats(value, self.probs)[0] * self.probs.logit() - self._log_normalizer()

    def entropy(self) -> Tensor:
        return -self.log_prob(self.mean)

    def cdf(self, value: Any) -> Tensor:
        """Return the probability of a draw at or below `value`."""
        x = floats(value, self._logit())[0].clip(0, 1)
        return self._of_logit(lambda t: (t * x).expm1() / t.expm1(), lambda t: x + t * x * (x - 1) / 2)

    def icdf(self, value: Any) -> Tensor:
        """Return the inverse of `cdf`."""
        p = floats(value, self._logit())[0]
        return self._of_logit(lambda t: (p * t.expm1()).log1p() / t, lambda t: p - t * p * (p - 1) / 2)


@register_kl(Uniform, Uniform)
def _uniforms(p: Uniform, q: Uniform) -> Tensor:
    return paddle.where((q.low <= p.low) & (p.high <= q.high), q.entropy() - p.entropy(), math.inf)


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return _log_beta(b) - _log_beta(a) + ((a - b) * p._mean_log()).sum(-1)


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return kl_divergence(p._dirichlet, q._dirichlet)


@register_kl(ContinuousBernoulli, ContinuousBernoulli)
def _continuous_bernoullis(p: ContinuousBernoulli, q: ContinuousBernoulli) -> Tensor:
    return p.log_prob(p.mean) - q.log_prob(p.mean)
