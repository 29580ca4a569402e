"""Activations, with their old defaults."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle.nn import functional as F


def softmax(input: Tensor, use_cudnn: bool = False, name: Any = None, axis: int = -1) -> Tensor:
    """Return exponentials that add up to 1 along `axis`."""
    return F.softmax(input, axis)


def log_softmax(input: Tensor, axis: int | None = None, dtype: Any = None, name: Any = None) -> Tensor:
    """Return the logarithm of `softmax`."""
    return F.log_softmax(input, -1 if axis is None else axis, dtype)


def leaky_relu(x: Tensor, alpha: float = 0.02, name: Any = None) -> Tensor:
    """Return `x` where it is positive, and `alpha * x` elsewhere."""
    return F.leaky_relu(x, alpha)


def brelu(x: Tensor, t_min: float = 0.0, t_max: float = 24.0, name: Any = None) -> Tensor:
    """Return `x` limited to [t_min, t_max]."""
    return F.hardtanh(x, t_min, t_max)


def relu6(x: Tensor, threshold: float = 6.0, name: Any = None) -> Tensor:
    """Return `x` limited to [0, threshold]."""
    return brelu(x, 0.0, threshold)


def soft_relu(x: Tensor, threshold: float = 40.0, name: Any = None) -> Tensor:
    """Return `softplus` of `x` limited to ±threshold."""
    return F.softplus(brelu(x, -threshold, threshold))


def selu(x: Tensor, scale: float | None = None, alpha: float | None = None, name: Any = None) -> Tensor:
    """Return the self-normalising ELU."""
    return F.selu(x, **{key: value for key, value in (("scale", scale), ("alpha", alpha)) if value is not None})


def stanh(x: Tensor, scale_a: float = 0.67, scale_b: float = 1.7159, name: Any = None) -> Tensor:
    """Return `scale_b * tanh(scale_a * x)`."""
    return paddle.tanh(x * scale_a) * scale_b


def hard_sigmoid(x: Tensor, slope: float = 0.2, offset: float = 0.5, name: Any = None) -> Tensor:
    """Return `slope * x + offset` limited to [0, 1]."""
    return F.hardsigmoid(x, slope, offset)


def swish(x: Tensor, beta: float = 1.0, name: Any = None) -> Tensor:
    """Return `x * sigmoid(beta * x)`."""
    return F.silu(x) if beta == 1 else x * F.sigmoid(x * beta)


def hard_swish(x: Tensor, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0, name: Any = None) -> Tensor:
    """Return `x * relu6(x + offset, threshold) / scale`."""
    return F.hardswish(x) if (threshold, scale, offset) == (6, 6, 3) else x * relu6(x + offset, threshold) / scale


def mish(x: Tensor, threshold: float = 20, name: Any = None) -> Tensor:
    """Return `x * tanh(softplus(x))`."""
    return x * paddle.tanh(F.softplus(x, threshold=threshold))


def softshrink(x: Tensor, alpha: float | None = None) -> Tensor:
    """Move each element towards 0 by `alpha`, by default 0.5."""
    return F.softshrink(x, 0.5 if alpha is None else alpha)


def hard_shrink(x: Tensor, threshold: float | None = None) -> Tensor:
    """Zero the elements within `threshold` of 0, by default 0.5."""
    return F.hardshrink(x, 0.5 if threshold is None else threshold)


def thresholded_relu(x: Tensor, threshold: float | None = None) -> Tensor:
    """Zero the elements that are not above `threshold`, by default 1."""
    return F.thresholded_relu(x, 1.0 if threshold is None else threshold)


def maxout(x: Tensor, groups: int, name: Any = None, axis: int = 1) -> Tensor:
    """Return the largest of each `groups` neighbouring channels."""
    return F.maxout(x, groups, axis)


def relu(x: Tensor, name: Any = None) -> Tensor:
    """Zero the negative elements."""
    return F.relu(x)


def softplus(x: Tensor, name: Any = None) -> Tensor:
    """Return `log(1 + exp(x))`."""
    return F.softplus(x)


logsigmoid, tanh_shrink = F.log_sigmoid, F.tanhshrink
elu, gelu, sigmoid, softsign = F.elu, F.gelu, F.sigmoid, F.softsign
