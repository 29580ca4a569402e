"""What distributions share, and the table of divergences between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.core.state import using
from oarlock.core.tensor import Tensor

Shape = Sequence[int]
_DIVERGENCES: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def floats(*values: Any) -> list[Tensor]:
    """Return numbers, lists, arrays and tensors as tensors of one floating-point type."""
    given = [paddle.to_tensor(x) if isinstance(x, np.ndarray) else x for x in values]
    types = [x.dtype for x in given if isinstance(x, Tensor) and x.dtype.is_inexact]
    dtype = max(types, key=lambda dtype: dtype.itemsize, default=paddle.get_default_dtype())
    return [x.astype(dtype) if isinstance(x, Tensor) else paddle.to_tensor(x, dtype) for x in given]


def broadcast(*values: Any) -> list[Tensor]:
    """Return the values as `floats` does, and in one shape."""
    return paddle.broadcast_tensors(floats(*values))


def require(owner: Any, holds: Tensor, what: str) -> None:
    """Check a parameter's range. In a Program it has no value to check."""
    if paddle.in_dynamic_mode() and not holds.all():
        raise ValueError(f"{type(owner).__name__}: {what}.")


def x_log_y(x: Tensor, y: Tensor) -> Tensor:
    """Return `x * log(y)`, taking 0 * log(0) as 0."""
    return x * paddle.where((x == 0) & (y == 0), paddle.ones_like(y), y).log()


def on_support(inside: Tensor, log_density: Tensor) -> Tensor:
    """Return `log_density` where `inside` holds, and minus infinity elsewhere."""
    return paddle.where(inside, log_density, -float("inf"))


def sum_last(x: Tensor, axes: int) -> Tensor:
    """Sum over the last `axes` axes, which may be none."""
    return x.sum(list(range(-axes, 0))) if axes > 0 else x


class Distribution:
    """A batch of independent distributions, each over tensors of `event_shape`."""

    def __init__(self, batch_shape: Shape = (), event_shape: Shape = ()) -> None:
        self._batch_shape, self._event_shape = tuple(batch_shape), tuple(event_shape)

    @property
    def batch_shape(self) -> Shape:
        """The shape of the batch of distributions."""
        return self._batch_shape

    @property
    def event_shape(self) -> Shape:
        """The shape of one draw from one of them."""
        return self._event_shape

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {what}.")

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The root of the variance."""
        return self.variance.sqrt()

    def sample(self, shape: Shape = ()) -> Tensor:
        """Draw a tensor of shape `[*shape, *batch_shape, *event_shape]`, with no gradient."""
        with using(grad_enabled=False):
            return self.rsample(shape)

    def rsample(self, shape: Shape = ()) -> Tensor:
        """Draw as `sample` does, with gradients for the parameters."""
        raise self._lacks("differentiable sample")

    def log_prob(self, value: Any) -> Tensor:
        """Return the logarithm of the density or mass at `value`."""
        raise self._lacks("log_prob")

    def prob(self, value: Any) -> Tensor:
        """Return the density or mass at `value`."""
        return self.log_prob(value).exp()

    def entropy(self) -> Tensor:
        """Return the entropy, in nats."""
        raise self._lacks("entropy")

    def kl_divergence(self, other: Distribution) -> Tensor:
        """Return the Kullback-Leibler divergence from `other`."""
        return kl_divergence(self, other)

    def _extend_shape(self, sample_shape: Shape) -> list[int]:
        if not isinstance(sample_shape, Sequence):
            raise TypeError(f"{type(self).__name__}: the shape of a sample is a list of sizes, not {sample_shape!r}.")
        return [*sample_shape, *self._batch_shape, *self._event_shape]

    def _uniform(self, shape: Shape, like: Tensor) -> Tensor:
        """Draw from the open interval (0, 1), whose logarithms and quantiles are finite."""
        margin = paddle.finfo(like.dtype).eps / 2
        return paddle.rand(self._extend_shape(shape), like.dtype).clip(margin, 1 - margin)


def _probs(self: Distribution, value: Any) -> Tensor:
    """Another name for `prob`."""
    return self.prob(value)


# Some subclasses keep a parameter under this name, so it is not part of the class's type.
setattr(Distribution, "probs", _probs)  # noqa: B010


class ExponentialFamily(Distribution):
    """A subclass that gives `_natural_parameters`, `_log_normalizer` and `_mean_carrier_measure` gets its entropy,
    and its divergence from others of its class, by differentiation."""

    _natural_parameters: Any
    _log_normalizer: Any
    _mean_carrier_measure: Any

    def _tangent(self) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """Return the log normalizer, and each natural parameter with the normalizer's slope in it."""
        with using(grad_enabled=True):
            naturals = [x.detach() if x.stop_gradient else x.clone() for x in self._natural_parameters]
            for natural in naturals:
                natural.stop_gradient = False
            normalizer = self._log_normalizer(*naturals)
            return normalizer, list(zip(naturals, paddle.grad(normalizer, naturals, create_graph=True)))

    def entropy(self) -> Tensor:
        normalizer, pairs = self._tangent()
        products = [sum_last(natural * slope, natural.ndim - normalizer.ndim) for natural, slope in pairs]
        return normalizer - sum(products) - self._mean_carrier_measure


class Independent(Distribution):
    """`base`, with its last `reinterpreted_batch_rank` batch axes counted as part of the event."""

    def __init__(self, base: Distribution, reinterpreted_batch_rank: int) -> None:
        if not isinstance(base, Distribution):
            raise TypeError(f"Independent: base must be a Distribution, not {type(base).__name__}.")
        batch, rank = base.batch_shape, reinterpreted_batch_rank
        if not 0 < rank <= len(batch):
            raise ValueError(f"Independent: a batch of shape {list(batch)} has no last {rank} axes.")
        self._base, self._rank = base, rank
        super().__init__(batch[:-rank], (*batch[-rank:], *base.event_shape))

    @property
    def mean(self) -> Tensor:
        return self._base.mean

    @property
    def variance(self) -> Tensor:
        return self._base.variance

    def sample(self, shape: Shape = ()) -> Tensor:
        return self._base.sample(shape)

    def rsample(self, shape: Shape = ()) -> Tensor:
        return self._base.rsample(shape)

    def log_prob(self, value: Any) -> Tensor:
        return sum_last(self._base.log_prob(value), self._rank)

    def entropy(self) -> Tensor:
        return sum_last(self._base.entropy(), self._rank)


def register_kl(cls_p: type, cls_q: type) -> Callable[[Any], Any]:
    """Make the decorated function of `(p, q)` the divergence for these classes and their subclasses."""
    if not all(isinstance(kind, type) and issubclass(kind, Distribution) for kind in (cls_p, cls_q)):
        raise TypeError("register_kl takes two subclasses of Distribution.")

    def register(function: Any) -> Any:
        _DIVERGENCES[cls_p, cls_q] = function
        return function

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """Return the expectation under `p` of `log p - log q`."""
    for first in type(p).__mro__:
        for second in type(q).__mro__:
            if (first, second) in _DIVERGENCES:
                return _DIVERGENCES[first, second](p, q)
    raise _unknown_divergence(p, q)


def _unknown_divergence(p: Any, q: Any) -> NotImplementedError:
    return NotImplementedError(
        f"kl_divergence: there is no rule for this {type(p).__name__} and {type(q).__name__}. Add one with register_kl."
    )


@register_kl(ExponentialFamily, ExponentialFamily)
def _bregman(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        raise _unknown_divergence(p, q)
    (normalizer, pairs), others = p._tangent(), q._natural_parameters
    rises = [sum_last((other - own) * slope, own.ndim - normalizer.ndim) for (own, slope), other in zip(pairs, others)]
    return q._log_normalizer(*others) - normalizer - sum(rises)


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p._rank != q._rank:
        raise _unknown_divergence(p, q)
    return sum_last(kl_divergence(p._base, q._base), p._rank)
