"""Distributions over the positive numbers."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor

from .base import ExponentialFamily, Shape, broadcast, floats, kl_divergence, on_support, register_kl, require, x_log_y
from .gamma_sampling import standard_gamma
from .location_scale import Normal
from .transform import ExpTransform
from .transformed_distribution import TransformedDistribution


class Gamma(ExponentialFamily):
    """The density is proportional to `x ** (concentration - 1) * exp(-rate * x)`."""

    def __init__(self, concentration: Any, rate: Any) -> None:
        self.concentration, self.rate = broadcast(concentration, rate)
        super().__init__(self.rate._shape)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, shape: Shape = ()) -> Tensor:
        return standard_gamma(self.concentration.expand(self._extend_shape(shape))) / self.rate

    def log_prob(self, value: Any) -> Tensor:
        a, x = self.concentration, floats(value, self.rate)[0]
        return on_support(x >= 0, a * self.rate.log() + x_log_y(a - 1, x) - self.rate * x - a.lgamma())

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()


class Chi2(Gamma):
    """The sum of `df` squared standard normals."""

    def __init__(self, df: Any) -> None:
        (self.df,) = floats(df)
        require(self, self.df > 0, "df must be positive")
        super().__init__(self.df / 2, 0.5)


class Exponential(Gamma):
    """The wait between events that come at `rate`."""

    def __init__(self, rate: Any) -> None:
        super().__init__(1.0, rate)

    def rsample(self, shape: Shape = ()) -> Tensor:
        return self.icdf(self._uniform(shape, self.rate))

    def log_prob(self, value: Any) -> Tensor:
        x = floats(value, self.rate)[0]
        return on_support(x >= 0, self.rate.log() - self.rate * x)

    def cdf(self, value: Any) -> Tensor:
        """Return the probability of a draw at or below `value`."""
        return -(-self.rate * floats(value, self.rate)[0].clip(min=0)).expm1()

    def icdf(self, value: Any) -> Tensor:
        """Return the inverse of `cdf`."""
        return -paddle.log1p(-floats(value, self.rate)[0]) / self.rate


class LogNormal(TransformedDistribution):
    """The exponential of `Normal(loc, scale)`."""

    def __init__(self, loc: Any, scale: Any) -> None:
        normal = Normal(loc, scale)
        self.loc, self.scale = normal.loc, normal.scale
        super().__init__(normal, [ExpTransform()])

    @property
    def mean(self) -> Tensor:
        return (self.loc + self._base.variance / 2).exp()

    @property
    def variance(self) -> Tensor:
        return self._base.variance.expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self._base.entropy() + self.loc


@register_kl(Gamma, Gamma)
def _gammas(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() - a.lgamma() + b.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(LogNormal, LogNormal)
def _log_normals(p: LogNormal, q: LogNormal) -> Tensor:
    return kl_divergence(p._base, q._base)
