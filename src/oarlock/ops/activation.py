"""Activations and softmax."""

from __future__ import annotations

import math

from oarlock.core.operator import operator
from oarlock.ir import prims
from oarlock.ir.prims import where
from oarlock.ir.value import Value
from oarlock.ops.checks import require_floats


@operator
def relu(x: Value) -> Value:
    return prims.maximum(x, 0)


@relu.gradient
def _(dy: Value, y: Value, x: Value) -> Value:
    return where(y > 0, dy, 0)


@operator
def relu6(x: Value) -> Value:
    return prims.clip(x, 0, 6)


@relu6.gradient
def _(dy: Value, y: Value, x: Value) -> Value:
    return where((y > 0) & (y < 6), dy, 0)


@operator
def leaky_relu(x: Value, slope: Value) -> Value:
    return where(x >= 0, x, x * slope)  # As on Paddle's CPU, the gradient at 0 is 1.


@operator
def prelu(x: Value, weight: Value, *, channels_last: bool) -> Value:
    if weight.size == 1:
        weight = weight.reshape(())
    elif weight.ndim == 1:
        if x.ndim < 2 or weight.shape[0] != x.shape[-1 if channels_last else 1]:
            raise ValueError(f"{weight.size} slopes do not match the channels of x, whose shape is {list(x.shape)}.")
        weight = weight if channels_last else weight.reshape((-1,) + (1,) * (x.ndim - 2))
    return where(x > 0, x, x * weight)


@operator(random=True)
def rrelu(key: Value, x: Value, lower: Value, upper: Value) -> Value:
    return where(x >= 0, x, x * (prims.random_uniform(key, x.shape, x.dtype, x.order) * (upper - lower) + lower))


@operator
def elu(x: Value, alpha: Value) -> Value:
    return where(x > 0, x, alpha * prims.expm1(where(x > 0, 0, x)))


@operator
def celu(x: Value, alpha: Value) -> Value:
    return where(x > 0, x, alpha * prims.expm1(where(x > 0, 0, x) / alpha))


@operator
def selu(x: Value, scale: Value, alpha: Value) -> Value:
    return elu(x, alpha) * scale


@operator
def gelu(x: Value, *, approximate: bool) -> Value:
    require_floats(x)
    if approximate:
        return 0.5 * x * (1 + prims.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))
    return 0.5 * x * (1 + prims.erf(x * math.sqrt(0.5)))


@operator
def silu(x: Value) -> Value:
    return x / (1 + prims.exp(-x))


@silu.gradient
def _(dy: Value, y: Value, x: Value) -> Value:
    gate = prims.sigmoid(x)
    return dy * gate * (1 + x * (1 - gate))


@operator
def swiglu(x: Value, y: Value | None) -> Value:
    x, y = _halves(x, -1) if y is None else (x, y)
    return x * smooth_sigmoid(x) * y


@operator
def glu(x: Value, *, axis: int) -> Value:
    value, gate = _halves(x, axis)
    return value * smooth_sigmoid(gate)


def _halves(x: Value, axis: int) -> tuple[Value, Value]:
    if not -x.ndim <= axis < x.ndim or x.shape[axis] % 2:
        raise ValueError(f"a tensor of shape {list(x.shape)} cannot be halved along axis {axis}.")
    half = x.shape[axis] // 2
    return x.narrow(axis, 0, half), x.narrow(axis, half, half)


def _minus_magnitude(x: Value) -> Value:
    # Unlike abs, this has a slope at 0, which keeps the functions below differentiable there.
    return where(x > 0, -x, x)


def smooth_sigmoid(x: Value) -> Value:
    """Return the sigmoid in a form whose derived gradient never overflows."""
    small = prims.exp(_minus_magnitude(x))
    return where(x > 0, 1, small) / (1 + small)


def smooth_relu(x: Value) -> Value:
    """Return log(1 + exp(x)) without overflow."""
    return where(x > 0, x, 0) + prims.log1p(prims.exp(_minus_magnitude(x)))


def logistic_loss(logit: Value, target: Value | float) -> Value:
    """Return the binary cross entropy of `sigmoid(logit)`. The large terms cancel first, so a small loss is exact."""
    return where(logit > 0, logit, 0) - logit * target + prims.log1p(prims.exp(_minus_magnitude(logit)))


@operator
def softplus(x: Value, beta: Value, threshold: Value) -> Value:
    return where(x * beta > threshold, x, smooth_relu(x * beta) / beta)


@operator
def log_sigmoid(x: Value) -> Value:
    return -smooth_relu(-x)


@operator
def mish(x: Value) -> Value:
    # tanh(log(1 + e)) is a ratio of polynomials in e, and is 1 to any precision beyond 20.
    e = prims.exp(prims.minimum(x, 20))
    grown = e * (e + 2)
    return x * (grown / (grown + 2))


@operator
def softsign(x: Value) -> Value:
    return x / (1 + abs(x))


@operator
def tanhshrink(x: Value) -> Value:
    return x - prims.tanh(x)


@operator
def hardtanh(x: Value, low: Value, high: Value) -> Value:
    return prims.clip(x, low, high)


@operator
def hardsigmoid(x: Value, slope: Value, offset: Value) -> Value:
    return prims.clip(x * slope + offset, 0, 1)


@operator
def hardswish(x: Value) -> Value:
    return x * prims.clip(x + 3, 0, 6) * (1 / 6)


@operator
def hardshrink(x: Value, threshold: Value) -> Value:
    return where(abs(x) <= threshold, 0, x)


@operator
def softshrink(x: Value, threshold: Value) -> Value:
    return where(abs(x) <= threshold, 0, where(x > 0, x - threshold, x + threshold))


@operator
def thresholded_relu(x: Value, threshold: Value, value: Value) -> Value:
    return where(x <= threshold, value, x)


@operator
def maxout(x: Value, *, groups: int, axis: int) -> Value:
    if x.ndim != 4 or axis not in (1, 3, -1) or groups < 1 or x.shape[axis] % groups:
        raise ValueError(f"axis {axis} of an image of shape {list(x.shape)} cannot be cut into runs of {groups}.")
    count = x.shape[axis] // groups
    best = x.narrow(axis, 0, count, groups)
    for start in range(1, groups):
        best = prims.maximum(x.narrow(axis, start, count, groups), best)
    return best


def below_peak(x: Value, axis: int) -> Value:
    """Return `x` less its largest element along `axis`, so that exp cannot overflow."""
    require_floats(x)
    return x - x.detach().max(axis, keepdim=True)


@operator
def softmax(x: Value, *, axis: int) -> Value:
    powers = prims.exp(below_peak(x, axis))
    return powers * (1 / powers.sum(axis, keepdim=True))


@softmax.gradient
def _(dy: Value, y: Value, x: Value, *, axis: int) -> Value:
    return y * (dy - (y * dy).sum(axis, keepdim=True))


@operator
def log_softmax(x: Value, *, axis: int) -> Value:
    shifted = below_peak(x, axis)
    return shifted - prims.log(prims.exp(shifted).sum(axis, keepdim=True))


@log_softmax.gradient
def _(dy: Value, y: Value, x: Value, *, axis: int) -> Value:
    return -(prims.exp(y) * dy.sum(axis, keepdim=True)) + dy


@operator(random=True)
def gumbel_softmax(key: Value, x: Value, temperature: Value, *, axis: int, hard: bool) -> Value:
    uniform = prims.maximum(prims.random_uniform(key, x.shape, x.dtype), 1e-20)
    soft = softmax((x - prims.log(-prims.log(uniform))) / temperature, axis=axis)
    if not hard:
        return soft
    position = prims.iota(x.shape[axis], axis, x.ndim)
    first = where(soft.eq(soft.max(axis, keepdim=True)), position, x.shape[axis]).min(axis, keepdim=True)
    return (soft - soft.detach()) + position.eq(first).astype(soft.dtype)
