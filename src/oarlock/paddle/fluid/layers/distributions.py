"""The four distributions of fluid, whose results keep a last axis where today's drop it."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle import distribution as modern
from oarlock.paddle.distribution.base import floats
from oarlock.paddle.nn import functional as F


class _OfNumbers(modern.Distribution):
    """Plain numbers as parameters have shape [1], but add no axis to a sample."""

    def _parameters(self, *given: Any) -> list[Tensor]:
        self._are_numbers = all(isinstance(x, int | float) for x in given)
        return floats(*[[x] if isinstance(x, int | float) else x for x in given])

    def sample(self, shape: Any = (), seed: int = 0) -> Tensor:
        drawn = super().sample(shape, seed)  # type: ignore[call-arg]
        return drawn.reshape(shape) if self._are_numbers and shape else drawn


class Uniform(_OfNumbers, modern.Uniform):  # type: ignore[misc]
    """Flat from `low` up to, but not including, `high`."""

    def __init__(self, low: Any, high: Any) -> None:
        low, high = self._parameters(low, high)
        super().__init__(low, high)


class Normal(_OfNumbers, modern.Normal):  # type: ignore[misc]
    """The Gaussian with mean `loc` and standard deviation `scale`."""

    def __init__(self, loc: Any, scale: Any) -> None:
        loc, scale = self._parameters(loc, scale)
        super().__init__(loc, scale)


class Categorical:
    """The softmax of `logits` over their last axis."""

    def __init__(self, logits: Any) -> None:
        [self.logits] = floats(logits)

    def _mean_of(self, values: Tensor) -> Tensor:
        return (F.softmax(self.logits) * values).sum(-1, keepdim=True)

    def entropy(self) -> Tensor:
        """Return the entropy in nats, with a last axis of size 1."""
        return -self._mean_of(F.log_softmax(self.logits))

    def kl_divergence(self, other: Categorical) -> Tensor:
        """Return the Kullback-Leibler divergence from `other`, with a last axis of size 1."""
        return self._mean_of(F.log_softmax(self.logits) - F.log_softmax(other.logits))


class MultivariateNormalDiag:
    """Independent Gaussians. Despite its name, the diagonal matrix `scale` holds their variances."""

    def __init__(self, loc: Any, scale: Any) -> None:
        self.loc, self.scale = floats(loc, scale)
        self._marginals = modern.Normal(self.loc, paddle.diagonal(self.scale).sqrt())

    def entropy(self) -> Tensor:
        """Return the entropy in nats, with shape [1]."""
        return self._marginals.entropy().sum(keepdim=True)

    def kl_divergence(self, other: MultivariateNormalDiag) -> Tensor:
        """Return the Kullback-Leibler divergence from `other`, with shape [1]."""
        return self._marginals.kl_divergence(other._marginals).sum(keepdim=True)
