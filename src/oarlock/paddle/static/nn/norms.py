"""Normalizations as functions that make their own parameters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from oarlock.capture.evaluation import TRAINING
from oarlock.core import basic, mutation
from oarlock.core.state import using
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.activation_names import activated
from oarlock.paddle.nn.initializer import Constant, Normal
from oarlock.paddle.nn.parameters import ParamAttr

from ..modes import labelled
from .common import channels_of, new_owner, parameter


def _affine(owner: str, x: Tensor, size: int, weight_attr: Any, bias_attr: Any) -> tuple[Any, Any]:
    dtype = dtypes.compute_type(x.dtype)
    weight = parameter(owner, [size], weight_attr, dtype, Constant(1.0))
    return weight, parameter(owner, [size], bias_attr, dtype, is_bias=True)


def _statistic(
    owner: str, x: Tensor, shape: Sequence[int], name: str | None, fill: Any, averaged: bool = True
) -> Tensor:
    attr = ParamAttr(name, fill, trainable=False, do_model_average=averaged)
    return parameter(owner, shape, attr, dtypes.compute_type(x.dtype))


def batch_norm(
    input: Tensor,
    act: str | None = None,
    is_test: bool = False,
    momentum: Any = 0.9,
    epsilon: float = 1e-5,
    param_attr: Any = None,
    bias_attr: Any = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Tensor:
    """Normalize each channel by the batch's statistics, or by the running ones in a test."""
    owner, channels = new_owner("batch_norm", name), channels_of(input, data_layout)
    weight, bias = _affine(owner, input, channels, param_attr, bias_attr)
    averaged = do_model_average_for_mean_and_var
    mean = _statistic(owner, input, [channels], moving_mean_name, Constant(0.0), averaged)
    variance = _statistic(owner, input, [channels], moving_variance_name, Constant(1.0), averaged)
    training = not (is_test or use_global_stats)
    return activated(F.batch_norm(input, mean, variance, weight, bias, training, momentum, epsilon, data_layout), act)


def layer_norm(
    input: Tensor,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Normalize over the axes from `begin_norm_axis` on."""
    shape = input.shape[begin_norm_axis:]
    size = -1 if -1 in shape else math.prod(shape)
    attrs = param_attr if scale else False, bias_attr if shift else False
    weight, bias = _affine(new_owner("layer_norm", name), input, size, *attrs)
    return activated(F.layer_norm(input, input._shape[begin_norm_axis:], weight, bias, epsilon), act)


def group_norm(
    input: Tensor,
    groups: int,
    epsilon: float = 1e-5,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Normalize each group of channels of each sample. There is a scale or a bias only if its attribute is given."""
    attrs = param_attr or False, bias_attr or False
    weight, bias = _affine(new_owner("group_norm", name), input, channels_of(input, data_layout), *attrs)
    return activated(F.group_norm(input, groups, epsilon, weight, bias, data_layout), act)


def instance_norm(
    input: Tensor, epsilon: float = 1e-5, param_attr: Any = None, bias_attr: Any = None, name: str | None = None
) -> Tensor:
    """Normalize each channel of each sample. There is a scale or a bias only if its attribute is given."""
    attrs = param_attr or False, bias_attr or False
    weight, bias = _affine(new_owner("instance_norm", name), input, input.shape[1], *attrs)
    return F.instance_norm(input, weight=weight, bias=bias, eps=epsilon)


def data_norm(
    input: Tensor,
    act: str | None = None,
    epsilon: float = 1e-5,
    param_attr: Any = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    slot_dim: int = -1,
    sync_stats: bool = False,
    summary_decay_rate: float = 0.9999999,
    enable_scale_and_shift: bool = False,
) -> Tensor:
    """Normalize each column by the statistics of all earlier batches. `param_attr` is a dict of their first values."""
    if input.ndim != 2 or slot_dim > 0:
        raise NotImplementedError("data_norm: the input must be [batch, features], and slot_dim is not supported.")
    owner, shape = name or "dn", input.shape[1:]
    first = {"batch_size": 1e4, "batch_sum": 0.0, "batch_square": 1e4, "scale_w": 1.0, "bias": 0.0} | (param_attr or {})
    names = {"batch_size": "batch_size", "batch_sum": "batch_sum", "batch_square": "batch_square_sum"}
    count, total, squares = (
        _statistic(owner, input, shape, f"{owner}.{suffix}", Constant(first[key]), do_model_average_for_mean_and_var)
        for key, suffix in names.items()
    )
    centered = input - total / count
    y = centered * (count / squares).sqrt()
    with labelled(TRAINING), using(grad_enabled=False):
        news = basic.full_like(input, 1).sum(0), input.sum(0), (centered.square() + epsilon).sum(0)
        for statistic, new in zip((count, total, squares), news):
            mutation.set_data(statistic, statistic * summary_decay_rate + new)
    if enable_scale_and_shift:
        attrs = (ParamAttr(f"{owner}.{key}", Constant(first[key])) for key in ("scale_w", "bias"))
        weight, bias = _affine(owner, input, shape[0], *attrs)
        y = y * weight + bias
    return activated(y, act)


def spectral_norm(
    weight: Tensor, dim: int = 0, power_iters: int = 1, eps: float = 1e-12, name: str | None = None
) -> Any:
    """Divide a weight by an estimate of its largest singular value."""
    owner, matrix = new_owner("spectral_norm", name), weight.moveaxis(dim, 0).flatten(1)
    left, right = (_statistic(owner, weight, [size], None, Normal(0.0, 1.0)) for size in matrix.shape)
    with using(grad_enabled=False):
        for _ in range(power_iters):
            right = F.normalize(left @ matrix, axis=0, epsilon=eps)
            left = F.normalize(matrix @ right, axis=0, epsilon=eps)
    return weight / (left * (matrix @ right)).sum()
