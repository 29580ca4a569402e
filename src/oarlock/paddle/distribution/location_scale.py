"""Distributions over the whole line: a standard one, stretched by `scale` and moved to `loc`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle.io.seeding import borrowed_generators

from .base import Distribution, Shape, broadcast, floats, register_kl, require
from .gamma_sampling import standard_gamma


class _LocationScale(Distribution):
    """Subclasses describe the standard distribution. A moment of None does not exist."""

    _mean: float | None = 0.0
    _variance: float | None
    _entropy: Any
    _log_density: Any
    _cdf: Any
    _quantile: Any

    def __init__(self, loc: Any, scale: Any, name: str | None = None) -> None:
        self.loc, self.scale = broadcast(loc, scale)
        if self.loc.dtype.name.startswith("complex"):
            raise NotImplementedError(f"{type(self).__name__}: complex parameters are not supported.")
        self.name, self.dtype = name or type(self).__name__, self.loc.dtype
        super().__init__(self.loc._shape)

    def _moment(self, name: str, value: float | None) -> float:
        if value is None:
            raise ValueError(f"A {type(self).__name__} distribution has no {name}.")
        return value

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * self._mean if self._moment("mean", self._mean) else self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * self._moment("variance", self._variance)

    def _standard_sample(self, shape: Shape) -> Tensor:
        return self._quantile(self._uniform(shape, self.loc))

    def _standardized(self, value: Any) -> Tensor:
        return (floats(value, self.loc)[0] - self.loc) / self.scale

    def rsample(self, shape: Shape = ()) -> Tensor:
        return self.loc + self.scale * self._standard_sample(shape)

    def log_prob(self, value: Any) -> Tensor:
        return self._log_density(self._standardized(value)) - self.scale.log()

    def entropy(self) -> Tensor:
        return self.scale.log() + self._entropy


class _WithQuantiles(_LocationScale):
    def cdf(self, value: Any) -> Tensor:
        """Return the probability of a draw at or below `value`."""
        return self._cdf(self._standardized(value))

    def icdf(self, value: Any) -> Tensor:
        """Return the inverse of `cdf`."""
        return self.loc + self.scale * self._quantile(floats(value, self.loc)[0])


def seeded_sample(distribution: Distribution, shape: Shape = (), seed: int = 0) -> Tensor:
    """Draw with no gradient. A `seed` other than 0 gives the same draw each time."""
    if not seed:
        return Distribution.sample(distribution, shape)
    with borrowed_generators():
        paddle.seed(seed)
        return Distribution.sample(distribution, shape)


class Normal(_WithQuantiles):
    """The Gaussian with mean `loc` and standard deviation `scale`."""

    _variance, _entropy = 1.0, math.log(math.tau * math.e) / 2
    _log_density = staticmethod(lambda z: -(z.square() + math.log(math.tau)) / 2)
    _cdf = staticmethod(lambda z: (1 + (z / math.sqrt(2)).erf()) / 2)
    _quantile = staticmethod(lambda p: (2 * p - 1).erfinv() * math.sqrt(2))
    sample = seeded_sample

    def _standard_sample(self, shape: Shape) -> Tensor:
        return paddle.randn(self._extend_shape(shape), self.dtype)


class Laplace(_WithQuantiles):
    """The double exponential."""

    _variance, _entropy = 2.0, 1 + math.log(2)
    _log_density = staticmethod(lambda z: -z.abs() - math.log(2))

    # Each side has a formula of its own, since `sign` and `abs` would give the middle no gradient.
    @staticmethod
    def _cdf(z: Tensor) -> Tensor:
        tail = paddle.where(z < 0, z, -z).exp() / 2
        return paddle.where(z < 0, tail, 1 - tail)

    @staticmethod
    def _quantile(p: Tensor) -> Tensor:
        distance = (2 * paddle.where(p < 0.5, p, 1 - p)).log()
        return paddle.where(p < 0.5, distance, -distance)


class Cauchy(_WithQuantiles):
    """The ratio of two normals, whose tails are too heavy for a mean."""

    _mean, _variance, _entropy = None, None, math.log(4 * math.pi)
    _log_density = staticmethod(lambda z: -z.square().log1p() - math.log(math.pi))
    _cdf = staticmethod(lambda z: z.atan() / math.pi + 0.5)
    _quantile = staticmethod(lambda p: (math.pi * (p - 0.5)).tan())

    def sample(self, shape: Shape = (), name: str | None = None) -> Tensor:
        return super().sample(shape)

    def rsample(self, shape: Shape = (), name: str | None = None) -> Tensor:
        return super().rsample(shape)


class Gumbel(_WithQuantiles):
    """The limit of the largest of many draws."""

    _mean, _variance, _entropy = np.euler_gamma, math.pi**2 / 6, 1 + np.euler_gamma
    _log_density = staticmethod(lambda z: -z - (-z).exp())
    _cdf = staticmethod(lambda z: (-(-z).exp()).exp())
    _quantile = staticmethod(lambda p: -(-p.log()).log())


class StudentT(_LocationScale):
    """Student's t with `df` degrees of freedom. Three plain numbers are a batch of one that adds no axis to draws."""

    def __init__(self, df: Any, loc: Any, scale: Any, name: str | None = None) -> None:
        self._are_numbers = all(map(np.isscalar, (df, loc, scale)))
        self.df, loc, scale = broadcast([df] if self._are_numbers else df, loc, scale)
        require(self, (self.df > 0) & (scale > 0), "df and scale must be positive")
        super().__init__(loc, scale, name)

    @property
    def mean(self) -> Tensor:
        return paddle.where(self.df > 1, self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / (self.df - 2)
        return paddle.where(self.df > 1, paddle.where(self.df > 2, finite, math.inf), math.nan)

    def rsample(self, shape: Shape = ()) -> Tensor:
        drawn = super().rsample(shape)
        return drawn.squeeze(-1) if self._are_numbers else drawn

    def _standard_sample(self, shape: Shape) -> Tensor:
        half = (self.df / 2).expand(self._extend_shape(shape))
        return paddle.randn(half._shape, self.dtype) * (half / standard_gamma(half)).sqrt()

    def _log_normalizer(self) -> Tensor:
        return (math.pi * self.df).log() / 2 + (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()

    def _log_density(self, z: Tensor) -> Tensor:
        return -(self.df + 1) / 2 * (z.square() / self.df).log1p() - self._log_normalizer()

    @property
    def _entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        return half * (half.digamma() - (self.df / 2).digamma()) + self._log_normalizer()


def _relative(p: _LocationScale, q: _LocationScale) -> tuple[Tensor, Tensor]:
    """Return the location and scale that `p` has where `q` is standard."""
    return (p.loc - q.loc) / q.scale, p.scale / q.scale


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    shift, ratio = _relative(p, q)
    return (shift.square() + ratio.square() - 1) / 2 - ratio.log()


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    shift, ratio = _relative(p, q)
    return shift.abs() + ratio * (-shift.abs() / ratio).exp() - 1 - ratio.log()


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    shift, ratio = _relative(p, q)
    return ((shift.square() + (1 + ratio).square()) / (4 * ratio)).log()
