"""Activations and softmax."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from oarlock.core import basic, mutation
from oarlock.core.tensor import Tensor
from oarlock.ir.dtypes import as_dtype
from oarlock.ops import activation as ops
from oarlock.ops.spatial import is_channels_last
from oarlock.paddle import tensor
from oarlock.paddle.nn.synonyms import with_synonyms
from oarlock.paddle.tensor._api import flexible

sigmoid, tanh, tanh_ = tensor.sigmoid, tensor.tanh, tensor.tanh_


@flexible
def relu(x: Tensor, *, inplace: bool = False) -> Tensor:
    """Return max(x, 0)."""
    return mutation.update(x, ops.relu) if inplace else ops.relu(x)


@flexible
def relu6(x: Tensor) -> Tensor:
    """Return `x` clipped to [0, 6]."""
    return ops.relu6(x)


@flexible
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    """Return `x`, scaled by `negative_slope` where it is negative."""
    return ops.leaky_relu(x, negative_slope)


@flexible
def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW") -> Tensor:
    """Return `x`, scaled where it is negative by one learnt slope, or by one for each channel."""
    return ops.prelu(x, weight, channels_last=is_channels_last(data_format))


@flexible
def rrelu(x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = True) -> Tensor:
    """Return a leaky ReLU whose slopes are random in training, and their mean otherwise."""
    if not 0 <= lower <= upper <= 1:
        raise ValueError(f"rrelu: expected 0 <= lower <= upper <= 1, but they are {lower} and {upper}.")
    return ops.rrelu(x, lower, upper) if training else ops.leaky_relu(x, (lower + upper) / 2)


@flexible
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """Return `x` where it is positive, and alpha (exp(x) - 1) elsewhere."""
    return ops.elu(x, alpha)


@flexible
def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """Return `x` where it is positive, and alpha (exp(x / alpha) - 1) elsewhere."""
    if alpha == 0:
        raise ZeroDivisionError("celu: alpha cannot be 0.")
    return ops.celu(x, alpha)


@flexible
def selu(x: Tensor, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Tensor:
    """Return `scale * elu(x, alpha)`."""
    if scale <= 1 or alpha < 0:
        raise ValueError(f"selu: the scale must be above 1 and alpha at least 0, but they are {scale} and {alpha}.")
    return ops.selu(x, scale, alpha)


@flexible
def gelu(x: Tensor, approximate: bool | str = False) -> Tensor:
    """Return `x` times the normal distribution function of `x`, or with `approximate` its tanh form."""
    if isinstance(approximate, str) and approximate not in ("tanh", "none"):
        raise ValueError(f"gelu: approximate must be a bool, 'tanh' or 'none', not {approximate!r}.")
    return ops.gelu(x, approximate=bool(approximate) and approximate != "none")


@flexible
def silu(x: Tensor, inplace: bool = False) -> Tensor:
    """Return x * sigmoid(x)."""
    return mutation.update(x, ops.silu) if inplace and not isinstance(inplace, str) else ops.silu(x)


@flexible
def swish(x: Tensor) -> Tensor:
    """Return x * sigmoid(x)."""
    return ops.silu(x)


@flexible
def swiglu(x: Tensor, y: Tensor | None = None) -> Tensor:
    """Return silu(x) * y. Without `y`, the two are the halves of the last axis of `x`."""
    return ops.swiglu(x, y)


@flexible
def glu(x: Tensor, axis: int = -1) -> Tensor:
    """Return the first half of `axis` times the sigmoid of the second."""
    return ops.glu(x, axis=axis)


@flexible
def mish(x: Tensor) -> Tensor:
    """Return x * tanh(softplus(x))."""
    return ops.mish(x)


@flexible
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    """Return log(1 + exp(beta x)) / beta, or `x` itself where beta x is above `threshold`."""
    return ops.softplus(x, beta, threshold)


@flexible
def log_sigmoid(x: Tensor) -> Tensor:
    """Return log(sigmoid(x)) without overflow."""
    return ops.log_sigmoid(x)


@flexible
def softsign(x: Tensor) -> Tensor:
    """Return x / (1 + |x|)."""
    return ops.softsign(x)


@flexible
def tanhshrink(x: Tensor) -> Tensor:
    """Return x - tanh(x)."""
    return ops.tanhshrink(x)


@flexible
def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0) -> Tensor:
    """Return `x` clipped to [min, max]."""
    return ops.hardtanh(x, min, max)


@flexible
def hardsigmoid(x: Tensor, slope: float = 0.1666667, offset: float = 0.5) -> Tensor:
    """Return `slope * x + offset` clipped to [0, 1]."""
    return ops.hardsigmoid(x, slope, offset)


@flexible
def hardswish(x: Tensor) -> Tensor:
    """Return x * relu6(x + 3) / 6."""
    return ops.hardswish(x)


@with_synonyms
@flexible
def hardshrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    """Return `x` with 0 where it is within `threshold` of 0."""
    return ops.hardshrink(x, threshold)


@with_synonyms
@flexible
def softshrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    """Return `x` moved towards 0 by `threshold`, and no further."""
    if threshold < 0:
        raise ValueError(f"softshrink: the threshold cannot be negative, but it is {threshold}.")
    return ops.softshrink(x, threshold)


@flexible
def thresholded_relu(x: Tensor, threshold: float = 1.0, value: float = 0.0) -> Tensor:
    """Return `x` where it is above `threshold`, and `value` elsewhere."""
    return ops.thresholded_relu(x, threshold, value)


@flexible
def maxout(x: Tensor, groups: int, axis: int = 1) -> Tensor:
    """Return the largest of each run of `groups` channels."""
    return ops.maxout(x, groups=groups, axis=axis)


@flexible
def softmax(x: Tensor, axis: int = -1, dtype: Any = None) -> Tensor:
    """Return exp(x), scaled to sum to 1 along `axis`."""
    return ops.softmax(x if dtype is None else basic.cast(x, dtype=as_dtype(dtype)), axis=-1 if axis is None else axis)


@flexible
def log_softmax(x: Tensor, axis: int = -1, dtype: Any = None) -> Tensor:
    """Return the logarithm of the softmax along `axis`, without overflow."""
    return ops.log_softmax(x if dtype is None else basic.cast(x, dtype=as_dtype(dtype)), axis=axis)


@flexible
def gumbel_softmax(x: Tensor, temperature: float = 1.0, hard: bool = False, axis: int = -1) -> Tensor:
    """Draw a relaxed sample from the logits `x`. A `hard` one is one-hot, but has the relaxed one's gradient."""
    if temperature <= 0:
        raise ValueError(f"gumbel_softmax: the temperature must be positive, not {temperature}.")
    return ops.gumbel_softmax(x, temperature, axis=axis, hard=hard)


def _in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(function)
    def in_place(x: Tensor, *args: Any, **options: Any) -> Tensor:
        return mutation.update(x, function, *args, **options)

    in_place.__name__ = in_place.__qualname__ = f"{function.__name__}_"
    in_place.__doc__ = f"Apply `{function.__name__}` in place."
    return in_place


relu_, elu_, leaky_relu_, hardtanh_, thresholded_relu_, softmax_ = map(
    _in_place, (relu, elu, leaky_relu, hardtanh, thresholded_relu, softmax)
)
logsigmoid = log_sigmoid
