"""Maps between random variables, with their inverses and the log determinants of their Jacobians."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor

from .base import Distribution, Shape, sum_last


class Type(enum.Enum):
    """How a map pairs its inputs with its outputs."""

    BIJECTION = "bijection"
    INJECTION = "injection"
    SURJECTION = "surjection"
    OTHER = "other"


class Transform:
    """Subclasses define `_forward`, `_inverse`, and `_forward_log_det_jacobian` or `_inverse_log_det_jacobian`."""

    _type = Type.INJECTION
    # How many of the last axes the map mixes, in its input and in its output.
    _ranks = (0, 0)
    _forward: Any
    _inverse: Any
    _forward_log_det_jacobian: Any = None
    _inverse_log_det_jacobian: Any = None

    def __call__(self, input: Any) -> Any:
        """Apply the map to a tensor or a distribution, or chain it before another map."""
        if isinstance(input, Distribution):
            return paddle.distribution.TransformedDistribution(input, [self])
        return ChainTransform([self, input]) if isinstance(input, Transform) else self.forward(input)

    def _is_injective(self) -> bool:
        return self._type in (Type.BIJECTION, Type.INJECTION)

    def _checked(self, x: Any, rank: int) -> Tensor:
        if not isinstance(x, Tensor):
            raise TypeError(f"{type(self).__name__} takes a tensor, not {type(x).__name__}.")
        if x.ndim < rank:
            raise ValueError(f"{type(self).__name__} takes a tensor with at least {rank} axes, not shape {x.shape}.")
        return x

    def forward(self, x: Tensor) -> Tensor:
        """Return the image of `x`."""
        return self._forward(self._checked(x, self._ranks[0]))

    def inverse(self, y: Tensor) -> Any:
        """Return what maps to `y`."""
        return self._inverse(self._checked(y, self._ranks[1]))

    def forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        """Return the logarithm of the factor by which volumes grow at `x`."""
        if not self._is_injective() or not (self._forward_log_det_jacobian or self._inverse_log_det_jacobian):
            raise NotImplementedError(f"{type(self).__name__} has no Jacobian determinant.")
        if self._forward_log_det_jacobian:
            return self._forward_log_det_jacobian(self._checked(x, self._ranks[0]))
        return -self._inverse_log_det_jacobian(self.forward(x))

    def inverse_log_det_jacobian(self, y: Tensor) -> Any:
        """Return the same for the inverse, at `y`."""
        if self._inverse_log_det_jacobian:
            return self._inverse_log_det_jacobian(self._checked(y, self._ranks[1]))
        return -self.forward_log_det_jacobian(self.inverse(y))

    def forward_shape(self, shape: Shape) -> Shape:
        """Return the shape of the output for an input of `shape`."""
        return self._forward_shape(tuple(shape))

    def inverse_shape(self, shape: Shape) -> Shape:
        """Return the shape of the input for an output of `shape`."""
        return self._inverse_shape(tuple(shape))

    def _forward_shape(self, shape: Shape) -> Shape:
        return shape

    def _inverse_shape(self, shape: Shape) -> Shape:
        return shape


def checked_transforms(owner: str, transforms: Any) -> list[Transform]:
    """Return a sequence of Transforms as a list, or raise TypeError."""
    if not isinstance(transforms, Sequence) or not all(isinstance(each, Transform) for each in transforms):
        raise TypeError(f"{owner}: transforms must be a list of Transforms.")
    return list(transforms)


def _softplus(x: Tensor) -> Tensor:
    return paddle.nn.functional.softplus(x)


class AbsTransform(Transform):
    """The absolute value. The inverse and its Jacobian are pairs, one for each sign."""

    _type = Type.SURJECTION
    _forward = staticmethod(lambda x: x.abs())
    _inverse = staticmethod(lambda y: (-y, y))
    _inverse_log_det_jacobian = staticmethod(lambda y: (paddle.zeros([], y.dtype),) * 2)


class ExpTransform(Transform):
    """The exponential."""

    _forward = staticmethod(lambda x: x.exp())
    _inverse = staticmethod(lambda y: y.log())
    _forward_log_det_jacobian = staticmethod(lambda x: x)


class SigmoidTransform(Transform):
    """The logistic function."""

    _forward = staticmethod(lambda x: x.sigmoid())
    _inverse = staticmethod(lambda y: y.logit())
    _forward_log_det_jacobian = staticmethod(lambda x: -_softplus(x) - _softplus(-x))


class TanhTransform(Transform):
    """The hyperbolic tangent."""

    _forward = staticmethod(lambda x: x.tanh())
    _inverse = staticmethod(lambda y: y.atanh())
    _forward_log_det_jacobian = staticmethod(lambda x: 2 * (math.log(2) - x - _softplus(-2 * x)))


class SoftmaxTransform(Transform):
    """The softmax of the last axis. Its inverse is one of many."""

    _type, _ranks = Type.OTHER, (1, 1)
    _forward = staticmethod(lambda x: paddle.nn.functional.softmax(x))
    _inverse = staticmethod(lambda y: y.log())


class _Broadcasting(Transform):
    _parameters: Sequence[Tensor]

    def _forward_shape(self, shape: Shape) -> Shape:
        for parameter in self._parameters:
            shape = paddle.broadcast_shape(list(shape), parameter.shape)
        return tuple(shape)

    _inverse_shape = _forward_shape


class AffineTransform(_Broadcasting):
    """`loc + scale * x`."""

    def __init__(self, loc: Tensor, scale: Tensor) -> None:
        self.loc, self.scale = self._parameters = self._checked(loc, 0), self._checked(scale, 0)

    def _forward(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self.scale.abs().log()


class PowerTransform(_Broadcasting):
    """`x ** power`, for positive `x`."""

    def __init__(self, power: Tensor) -> None:
        (self.power,) = self._parameters = (self._checked(power, 0),)

    def _forward(self, x: Tensor) -> Tensor:
        return x**self.power

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.power)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return (self.power * x ** (self.power - 1)).abs().log()


class ReshapeTransform(Transform):
    """Gives the last axes another shape."""

    def __init__(self, in_event_shape: Shape, out_event_shape: Shape) -> None:
        self.in_event_shape, self.out_event_shape = tuple(in_event_shape), tuple(out_event_shape)
        if math.prod(in_event_shape) != math.prod(out_event_shape):
            raise ValueError(f"ReshapeTransform: {list(in_event_shape)} and {list(out_event_shape)} differ in size.")
        self._ranks = len(in_event_shape), len(out_event_shape)

    @staticmethod
    def _batch(shape: Shape, event: Shape) -> Shape:
        batch = tuple(shape[: len(shape) - len(event)])
        if (*batch, *event) != tuple(shape):
            raise ValueError(f"ReshapeTransform: the shape {list(shape)} does not end in {list(event)}.")
        return batch

    def _forward_shape(self, shape: Shape) -> Shape:
        return (*self._batch(shape, self.in_event_shape), *self.out_event_shape)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return (*self._batch(shape, self.out_event_shape), *self.in_event_shape)

    def _forward(self, x: Tensor) -> Tensor:
        return x.reshape(self._forward_shape(x._shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self._inverse_shape(y._shape))

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return paddle.zeros(self._batch(x._shape, self.in_event_shape), x.dtype)


class StickBreakingTransform(Transform):
    """From K numbers to K + 1 shares that sum to 1. Zeros give equal shares."""

    _ranks = (1, 1)

    @staticmethod
    def _offset(like: Tensor) -> Tensor:
        return paddle.arange(like._shape[-1], 0, -1, dtype=like.dtype).log()

    def _log_shares(self, x: Tensor) -> Tensor:
        z, zero = x - self._offset(x), paddle.zeros_like(x[..., :1])
        return -paddle.concat([_softplus(-z), zero], -1) - paddle.concat([zero, _softplus(z).cumsum(-1)], -1)

    def _forward(self, x: Tensor) -> Tensor:
        return self._log_shares(x).exp()

    def _inverse(self, y: Tensor) -> Tensor:
        taken = y[..., :-1]
        return taken.log() - (1 - taken.cumsum(-1)).log() + self._offset(taken)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self._log_shares(x).sum(-1)

    def _forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] + 1)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)


class ChainTransform(Transform):
    """Applies `transforms` from first to last."""

    def __init__(self, transforms: Sequence[Transform]) -> None:
        self.transforms = checked_transforms(type(self).__name__, transforms)
        first = last = 0
        for each in self.transforms:
            lacking = max(each._ranks[0] - last, 0)
            first, last = first + lacking, last + lacking + each._ranks[1] - each._ranks[0]
        self._ranks = first, last

    def _is_injective(self) -> bool:
        return all(each._is_injective() for each in self.transforms)

    def _through(self, method: str, value: Any) -> Any:
        for each in self.transforms if method.startswith("forward") else self.transforms[::-1]:
            value = getattr(each, method)(value)
        return value

    def _forward(self, x: Tensor) -> Tensor:
        return self._through("forward", x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._through("inverse", y)

    def _forward_shape(self, shape: Shape) -> Shape:
        return self._through("forward_shape", shape)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return self._through("inverse_shape", shape)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        total, rank = paddle.zeros([], x.dtype), self._ranks[0]
        for each in self.transforms:
            growth = each.forward_log_det_jacobian(x) + paddle.zeros(x._shape[: x.ndim - each._ranks[0]], x.dtype)
            total = total + sum_last(growth, rank - each._ranks[0])
            x, rank = each.forward(x), rank + each._ranks[1] - each._ranks[0]
        return total


class IndependentTransform(ChainTransform):
    """`base`, with its Jacobian taken over `reinterpreted_batch_rank` more axes."""

    def __init__(self, base: Transform, reinterpreted_batch_rank: int) -> None:
        if reinterpreted_batch_rank < 1:
            raise ValueError(f"IndependentTransform: the rank must be positive, not {reinterpreted_batch_rank}.")
        super().__init__([base])
        self._ranks = base._ranks[0] + reinterpreted_batch_rank, base._ranks[1] + reinterpreted_batch_rank


class StackTransform(Transform):
    """Applies one transform to each slice along `axis`."""

    def __init__(self, transforms: Sequence[Transform], axis: int = 0) -> None:
        self.transforms, self.axis = checked_transforms("StackTransform", transforms), axis

    def _each(self, method: str, x: Tensor) -> Tensor:
        parts = x.unbind(self.axis)
        if len(parts) != len(self.transforms):
            raise ValueError(f"StackTransform has {len(self.transforms)} transforms for {len(parts)} slices.")
        results = [getattr(each, method)(part) for each, part in zip(self.transforms, parts)]
        return paddle.stack([y.expand(part._shape) for y, part in zip(results, parts)], self.axis)

    def _forward(self, x: Tensor) -> Tensor:
        return self._each("forward", x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._each("inverse", y)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self._each("forward_log_det_jacobian", x)
