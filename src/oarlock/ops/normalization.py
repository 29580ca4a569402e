"""Batch, group, layer and RMS normalisation. Results keep the type of `x`, whatever that of the scale and bias."""

from __future__ import annotations

import math
from typing import Any

from oarlock.core.operator import operator
from oarlock.ir import dims, dtypes, prims
from oarlock.ir.layout import Shape
from oarlock.ir.prims import fma
from oarlock.ir.value import Value
from oarlock.ops.checks import require_floats
from oarlock.ops.spatial import per_channel, to_channels_first, to_format

Maybe = Value | None


def _image(x: Value, data_format: str) -> Value:
    require_floats(x)
    return to_channels_first(x, data_format)


def _scaled(inverse: Value, weight: Maybe, x: Value) -> Value:
    return inverse if weight is None else inverse * per_channel(weight, x, "weight")


def _apply(x: Value, mean: Value, inverse: Value, weight: Maybe, bias: Maybe, data_format: str) -> Value:
    """Normalise with one multiply-add for each element, after doing the algebra for each channel."""
    scale = _scaled(inverse, weight, x)
    shift = -(mean * scale) if bias is None else per_channel(bias, x) - mean * scale
    return to_format(fma(x, scale, shift).astype(x.dtype), data_format)


def _like(gradient: Value, parameter: Maybe) -> Maybe:
    return None if parameter is None else gradient.reshape(parameter.shape)


def _across_batch(x: Value) -> tuple[tuple[int, ...], Any]:
    return (0, *range(2, x.ndim)), x.shape[0] * math.prod(x.shape[2:])


def _batch_moments(x: Value) -> tuple[Value, Value]:
    """Return the mean and variance from one pass. A rough mean is taken off first, so that no digits cancel."""
    axes, count = _across_batch(x)
    few = x.narrow(0, 0, dims.smaller(x.shape[0], 8) if x.ndim == 2 else 1)
    few = few.narrow(2, x.shape[2] // 2, 1) if x.ndim > 3 else few
    rough = few.detach().mean(axes, keepdim=True)
    centred = x - rough
    offset = centred.sum(axes, keepdim=True) / count
    variance = (centred * centred).sum(axes, keepdim=True) / count - offset * offset
    return rough + offset, prims.maximum(variance, 0)


def _followed(running: Value, new: Value, momentum: Value) -> Value:
    return (running * momentum + new.reshape(running.shape) * (1 - momentum)).astype(running.dtype).detach()


@operator(narrow=False, auxiliary=4)
def batch_norm(
    x: Value,
    weight: Maybe,
    bias: Maybe,
    running_mean: Value,
    running_variance: Value,
    momentum: Value,
    *,
    epsilon: float,
    data_format: str,
) -> tuple[Value, ...]:
    """Return the result, the next running statistics, and the batch's mean and inverse deviation."""
    image = _image(x, data_format)
    running = [per_channel(old, image, "running statistic") for old in (running_mean, running_variance)]
    if _across_batch(image)[1] <= 1:
        # One value has no spread. Paddle passes it through, and models with a global pool count on that.
        unused = [old.astype(dtypes.compute_type(x.dtype)).copy().detach() for old in running]
        return x.copy(x.order), running_mean.detach(), running_variance.detach(), *unused
    mean, variance = _batch_moments(image)
    inverse = 1 / prims.sqrt(variance + epsilon)
    updated = _followed(running_mean, mean, momentum), _followed(running_variance, variance, momentum)
    return _apply(image, mean, inverse, weight, bias, data_format), *updated, mean, inverse


@batch_norm.gradient
def _(
    dys: tuple[Value], ys: tuple[Value, ...], x: Value, weight: Maybe, bias: Maybe, *_: Value, **attrs: Any
) -> tuple[Maybe, ...]:
    data_format, (mean, inverse) = attrs["data_format"], ys[-2:]
    x, dy = to_channels_first(x, data_format), to_channels_first(dys[0], data_format)
    axes, count = _across_batch(x)
    if count <= 1:
        zeros = prims.full(mean.shape, 0, mean.dtype)
        return dys[0], _like(zeros, weight), _like(zeros, bias)
    centred = x - mean
    d_bias = dy.sum(axes, keepdim=True)
    d_weight = (centred * dy).sum(axes, keepdim=True) * inverse
    scale = _scaled(inverse, weight, x)
    share = -scale / count
    dx = fma(centred, share * inverse * d_weight, fma(dy, scale, share * d_bias))
    return to_format(dx, data_format), _like(d_weight, weight), _like(d_bias, bias)


@operator(narrow=False)
def frozen_batch_norm(
    x: Value, weight: Maybe, bias: Maybe, mean: Value, variance: Value, *, epsilon: float, data_format: str
) -> Value:
    """Normalise with given statistics."""
    x = _image(x, data_format)
    mean, variance = (per_channel(given.detach(), x, "running statistic") for given in (mean, variance))
    return _apply(x, mean, 1 / prims.sqrt(variance + epsilon), weight, bias, data_format)


@operator(narrow=False)
def batch_sums(x: Value, *, data_format: str) -> Value:
    """Return each channel's count, sum and sum of squares. They are float64, so that no digits cancel later."""
    image = _image(x, data_format)
    count, channels = _across_batch(image)[1], image.shape[1]
    if not count:
        return prims.full((3, channels), image.sum(), dtypes.float64).copy()
    mean, variance = (moment.astype(dtypes.float64).reshape((1, channels)) for moment in _batch_moments(image))
    return prims.concat([prims.full((1, channels), 1, dtypes.float64), mean, variance + mean * mean], 0) * count


@operator(narrow=False)
def batch_norm_from_sums(
    x: Value,
    weight: Maybe,
    bias: Maybe,
    running_mean: Value,
    running_variance: Value,
    momentum: Value,
    sums: Value,
    *,
    epsilon: float,
    data_format: str,
) -> tuple[Value, ...]:
    """Do as `batch_norm` does, given the `batch_sums` of all ranks added up."""
    image, dtype = _image(x, data_format), dtypes.compute_type(x.dtype)
    count, total, squares = (sums.select(0, row) for row in range(3))
    mean = total / count
    mean, variance = mean.astype(dtype), prims.maximum(squares / count - mean * mean, 0).astype(dtype)
    updated = _followed(running_mean, mean, momentum), _followed(running_variance, variance, momentum)
    inverse = 1 / prims.sqrt(variance + epsilon)
    return _apply(image, per_channel(mean, image), per_channel(inverse, image), weight, bias, data_format), *updated


def _group_mean(sums: Value, x: Value, groups: int) -> Value:
    """Turn sums over each channel into the mean over its group, for each channel."""
    grouped = sums.reshape((x.shape[0], groups, x.shape[1] // groups))
    mean = grouped.sum(2, keepdim=True) / (grouped.shape[2] * math.prod(x.shape[2:]))
    return mean.broadcast_to(grouped.shape).reshape(sums.shape)


@operator(narrow=False, auxiliary=2)
def group_norm(
    x: Value, weight: Maybe, bias: Maybe, *, groups: int | None, epsilon: float, data_format: str
) -> tuple[Value, Value, Value]:
    """Normalise each image's groups of channels, or each channel if `groups` is None."""
    x = _image(x, data_format)
    groups = x.shape[1] if groups is None else groups
    if groups < 1 or x.shape[1] % groups:
        raise ValueError(f"{x.shape[1]} channels cannot be divided into {groups} groups.")
    space = range(2, x.ndim)
    mean = _group_mean(x.sum(space, keepdim=True), x, groups)
    inverse = 1 / prims.sqrt(_group_mean(((x - mean) ** 2).sum(space, keepdim=True), x, groups) + epsilon)
    return _apply(x, mean, inverse, weight, bias, data_format), mean, inverse


@group_norm.gradient
def _(
    dys: tuple[Value], ys: tuple[Value, ...], x: Value, weight: Maybe, bias: Maybe, **attrs: Any
) -> tuple[Maybe, ...]:
    data_format, (_, mean, inverse) = attrs["data_format"], ys
    x, dy = to_channels_first(x, data_format), to_channels_first(dys[0], data_format)
    groups, space = attrs["groups"] or x.shape[1], range(2, x.ndim)
    centred = x - mean
    d_bias = dy.sum(space, keepdim=True)
    d_weight = (centred * dy).sum(space, keepdim=True) * inverse
    scale = _scaled(inverse, weight, x)
    slope, shift = (-_group_mean(scale * sums, x, groups) for sums in (d_weight, d_bias))
    dx = fma(centred, slope * inverse, fma(dy, scale, shift))
    return to_format(dx, data_format), _like(d_weight.sum(0), weight), _like(d_bias.sum(0), bias)


def _trailing_axes(x: Value, shape: Shape, *parameters: Maybe) -> tuple[int, ...]:
    require_floats(x)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"the shape of x is {list(x.shape)}, which does not end in {list(shape)}.")
    for parameter in parameters:
        if parameter is not None and parameter.size != math.prod(shape):
            raise ValueError(f"a weight or bias of shape {list(parameter.shape)} does not fit {list(shape)}.")
    return tuple(range(x.ndim - len(shape), x.ndim))


@operator(narrow=False, auxiliary=2)
def layer_norm(x: Value, weight: Maybe, bias: Maybe, *, shape: Shape, epsilon: float) -> tuple[Value, Value, Value]:
    axes = _trailing_axes(x, shape, weight, bias)
    mean = x.mean(axes, keepdim=True)
    centred = x - mean
    inverse = 1 / prims.sqrt((centred * centred).mean(axes, keepdim=True) + epsilon)
    y = centred * inverse
    if weight is not None:
        y = y * weight.reshape(shape) if bias is None else fma(y, weight.reshape(shape), bias.reshape(shape))
    elif bias is not None:
        y = y + bias.reshape(shape)
    return y.astype(x.dtype), mean, inverse


@layer_norm.gradient
def _(
    dys: tuple[Value], ys: tuple[Value, ...], x: Value, weight: Maybe, bias: Maybe, *, shape: Shape, epsilon: float
) -> tuple[Maybe, ...]:
    (dy,), (_, mean, inverse) = dys, ys
    axes, rows = _trailing_axes(x, shape), range(x.ndim - len(shape))
    unit = (x - mean) * inverse
    d_unit = dy if weight is None else dy * weight.reshape(shape)
    slope, shift = (-(term.mean(axes, keepdim=True) * inverse) for term in (unit * d_unit, d_unit))
    dx = fma(unit, slope, fma(d_unit, inverse, shift))
    return dx, _like((unit * dy).sum(rows), weight), _like(dy.sum(rows), bias)


@operator(narrow=False)
def rms_norm(x: Value, weight: Maybe, *, shape: Shape, epsilon: float) -> tuple[Value, Value]:
    """Return the result and the inverse of each row's root mean square."""
    axes = _trailing_axes(x, shape, weight)
    inverse = 1 / prims.sqrt((x * x).mean(axes, keepdim=True) + epsilon)
    y = x * inverse if weight is None else x * inverse * weight.reshape(shape)
    return y.astype(x.dtype), inverse.squeeze(*axes)


@operator
def local_response_norm(x: Value, *, size: int, alpha: float, beta: float, k: float, data_format: str) -> Value:
    x = _image(x, data_format)
    if x.ndim < 3 or size < 1:
        raise ValueError(f"x needs 3 dimensions or more and the size 1 or more, not {list(x.shape)} and {size}.")
    before, after = (min(reach, x.shape[1]) for reach in (size // 2, (size - 1) // 2))
    squares = prims.pad(x * x, [(0, 0), (before, after)] + [(0, 0)] * (x.ndim - 2))
    total: Any = sum(squares.narrow(1, start, x.shape[1]) for start in range(before + 1 + after))
    return to_format(x * prims.exp(prims.log(total * (alpha / size) + k) * -beta), data_format)
