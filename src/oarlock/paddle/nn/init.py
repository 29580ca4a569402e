"""Initializers as functions that fill a tensor in place and return it, under PyTorch's names."""

from __future__ import annotations

import numpy as np

from oarlock.core.tensor import Tensor
from oarlock.paddle.nn import initializer as rules
from oarlock.paddle.nn.initializer import calculate_gain as calculate_gain


def _filled(tensor: Tensor, rule: rules.Initializer) -> Tensor:
    rule(tensor)
    return tensor


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    return rules.Initializer()._compute_fans(tensor)


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with one value."""
    return _filled(tensor, rules.Constant(val))


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    return constant_(tensor, 0.0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    return constant_(tensor, 1.0)


def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with ones on its diagonal and zeros elsewhere."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_: expected a matrix, but the shape is {tensor.shape}.")
    return _filled(tensor, rules.Assign(np.eye(tensor.shape[0], tensor.shape[1])))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill as `Dirac` does."""
    return _filled(tensor, rules.Dirac(groups))


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Draw evenly from [a, b)."""
    return _filled(tensor, rules.Uniform(a, b))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Draw from a normal distribution."""
    return _filled(tensor, rules.Normal(mean, std))


def trunc_normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0) -> Tensor:
    """Draw from the part of a normal distribution that lies between `a` and `b`."""
    return _filled(tensor, rules.TruncatedNormal(mean, std, a, b))


def orthogonal_(tensor: Tensor, gain: float = 1) -> Tensor:
    """Fill as `Orthogonal` does."""
    return _filled(tensor, rules.Orthogonal(gain))


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> Tensor:
    """Fill as `XavierUniform` does."""
    return _filled(tensor, rules.XavierUniform(fan_in, fan_out, gain))


def xavier_normal_(
    tensor: Tensor, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> Tensor:
    """Fill as `XavierNormal` does."""
    return _filled(tensor, rules.XavierNormal(fan_in, fan_out, gain))


def kaiming_uniform_(tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Tensor:
    """Fill as `KaimingUniform` does, for the negative slope `a`."""
    return _filled(tensor, rules.KaimingUniform(None, a, nonlinearity, mode))


def kaiming_normal_(tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Tensor:
    """Fill as `KaimingNormal` does, for the negative slope `a`."""
    return _filled(tensor, rules.KaimingNormal(None, a, nonlinearity, mode))
