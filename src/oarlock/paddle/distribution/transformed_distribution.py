"""A distribution pushed through invertible maps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.core.tensor import Tensor

from .base import Distribution, Shape, floats, sum_last
from .transform import ChainTransform, Transform, checked_transforms


class TransformedDistribution(Distribution):
    """The distribution of a draw from `base` after `transforms`."""

    def __init__(self, base: Distribution, transforms: Sequence[Transform]) -> None:
        if not isinstance(base, Distribution):
            raise TypeError(f"TransformedDistribution: base must be a Distribution, not {type(base).__name__}.")
        self._base, self._chain = base, ChainTransform(checked_transforms("TransformedDistribution", transforms))
        before, after = self._chain._ranks
        shape = (*base.batch_shape, *base.event_shape)
        if len(shape) < before:
            raise ValueError(f"TransformedDistribution: the transforms need {before} axes, but base has {len(shape)}.")
        shape = tuple(self._chain.forward_shape(shape))
        batch_rank = len(shape) - after - max(len(base.event_shape) - before, 0)
        super().__init__(shape[:batch_rank], shape[batch_rank:])

    def sample(self, shape: Shape = ()) -> Tensor:
        return self._chain.forward(self._base.sample(shape)).detach()

    def rsample(self, shape: Shape = ()) -> Tensor:
        return self._chain.forward(self._base.rsample(shape))

    def log_prob(self, value: Any) -> Tensor:
        x = self._chain.inverse(*floats(value))
        extra = len(self._base.event_shape) - self._chain._ranks[0]
        return sum_last(self._base.log_prob(x), -extra) - sum_last(self._chain.forward_log_det_jacobian(x), extra)
