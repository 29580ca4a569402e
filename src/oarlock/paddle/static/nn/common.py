"""Layers as functions. Each call makes its own parameters, under the names that Paddle gives them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.core import mutation
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ir import layout
from oarlock.ops.spatial import is_channels_last, per_axis
from oarlock.paddle import tensor as T
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.activation_names import activated
from oarlock.paddle.nn.initializer import Constant, Normal
from oarlock.paddle.nn.parameters import ParamAttr, make_parameter
from oarlock.paddle.utils import unique_name

from ..arguments import listed
from ..modes import current_builder


class WeightNormParamAttr(ParamAttr):
    """Makes a weight as `g * v / norm(v)`. The norm is over every axis but `dim`."""

    def __init__(
        self,
        dim: int | None = None,
        name: str | None = None,
        initializer: Any = None,
        learning_rate: float = 1.0,
        regularizer: Any = None,
        trainable: bool = True,
        do_model_average: bool = False,
        need_clip: bool = True,
    ) -> None:
        super().__init__(name, initializer, learning_rate, regularizer, trainable, do_model_average, need_clip)
        self.dim = dim

    def _make(self, owner: str, shape: Sequence[int], dtype: Any, default_initializer: Any) -> Tensor:
        name = self.name or unique_name.generate(f"{owner}.w")
        axes = [axis for axis in range(len(shape)) if self.dim is None or axis != self.dim % len(shape)]

        def norm(x: Tensor) -> Tensor:
            return x.square().sum(axes, keepdim=True).sqrt() if axes else x.abs()

        def part(suffix: str, sizes: Sequence[int], fill: Any) -> Tensor:
            training = self.learning_rate, self.regularizer, self.trainable, self.do_model_average, self.need_clip
            return make_parameter(owner, sizes, ParamAttr(name + suffix, fill, *training), dtype)

        direction = part("_v", shape, self.initializer or default_initializer)
        sizes = [1 if axis in axes else size for axis, size in enumerate(shape)]
        return direction * (part("_g", sizes, lambda g: mutation.set_data(g, norm(direction))) / norm(direction))


def new_owner(kind: str, name: str | None = None) -> str:
    """Return the stem of a layer's parameter names: its own name, or such as `fc_0`."""
    return name or unique_name.generate(kind)


def parameter(
    owner: str, shape: Sequence[int], attr: Any, dtype: Any, fill: Any = None, is_bias: bool = False, order: Any = None
) -> Any:
    """Return a new parameter that `fill` initializes unless `attr` says otherwise, or None if `attr` is False."""
    if -1 in shape:
        raise ValueError(f"{owner}: a parameter would have shape {list(shape)}. The input's other sizes must be known.")
    return make_parameter(owner, shape, attr, dtype, is_bias, fill, order)


def channels_of(x: Tensor, data_format: str) -> int:
    """Return the size of the axis of channels."""
    return x.shape[-1 if is_channels_last(data_format) else 1]


def fc(
    x: Any,
    size: int,
    num_flatten_dims: int = 1,
    weight_attr: Any = None,
    bias_attr: Any = None,
    activation: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Map all axes after the first `num_flatten_dims` to `size` features. Several inputs each get a weight."""
    owner, inputs = new_owner("fc", name), listed(x)
    if not inputs:
        raise ValueError("fc: there is no input.")
    attrs = weight_attr if isinstance(weight_attr, list | tuple) else [weight_attr] * len(inputs)
    if len(attrs) != len(inputs):
        raise ValueError(f"fc: there are {len(inputs)} inputs, but {len(attrs)} weight attributes.")
    pairs = []
    for given, attr in zip(inputs, attrs):
        if not isinstance(given, Tensor) or not given.dtype.is_floating:
            raise TypeError(f"fc: the input must be a variable of floats, not {given!r}.")
        if given.ndim <= num_flatten_dims:
            raise ValueError(f"fc: an input of shape {given.shape} has no axes after the first {num_flatten_dims}.")
        flat = given if num_flatten_dims in (-1, given.ndim - 1) else given.flatten(num_flatten_dims)
        pairs.append((flat, parameter(owner, [flat.shape[-1], size], attr, given.dtype)))
    bias = parameter(owner, [size], bias_attr, inputs[0].dtype, is_bias=True)
    products = [F.linear(*pair) for pair in pairs[:-1]] + [F.linear(*pairs[-1], bias)]
    return activated(functools.reduce(operator.add, products), activation)


def embedding(
    input: Tensor,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Tensor:
    """Look up each id in a new table of shape `size`."""
    table = parameter(new_owner("embedding"), size, param_attr, dtype)
    return F.embedding(input, table, padding_idx=padding_idx, sparse=is_sparse)


def sparse_embedding(
    input: Tensor,
    size: Sequence[int],
    padding_idx: int | None = None,
    is_test: bool = False,
    entry: Any = None,
    table_class: str = "MemorySparseTable",
    param_attr: Any = None,
    dtype: Any = "float32",
    slot: int | None = None,
) -> Tensor:
    """`embedding` for ids with a last axis of size 1. The whole table is in this process's memory."""
    if entry is not None:
        raise NotImplementedError("sparse_embedding: entry rules need a parameter server, and Oarlock has none.")
    table = parameter(new_owner("sparse_embedding"), size, param_attr, dtype)
    return F.embedding(input.squeeze(-1) if input.shape[-1] == 1 else input, table, padding_idx=padding_idx)


def _check_groups(owner: str, channels: int, outputs: int, groups: int) -> None:
    if channels < 0 or groups < 1 or channels % groups or outputs % groups:
        raise ValueError(f"{owner}: {channels} and {outputs} channels do not divide into {groups} groups.")


def _filters(owner: str, x: Tensor, sizes: Sequence[int], taps: Any, attr: Any, bias_attr: Any) -> tuple[Any, Any]:
    channels, outputs, groups = sizes
    _check_groups(owner, channels, outputs, groups)
    taps = per_axis(tuple(taps) if isinstance(taps, list) else taps, x.ndim - 2, "filter size")
    order = layout.filter_order(x.ndim)
    fill = Normal(0.0, math.sqrt(2 / (math.prod(taps) * channels)))
    weight = parameter(owner, [outputs, channels // groups, *taps], attr, x.dtype, fill, order=order)
    return weight, parameter(owner, [outputs], bias_attr, x.dtype, is_bias=True)


def _convolution(function: Callable[..., Tensor], usual_format: str) -> Callable[..., Tensor]:
    def convolve(
        input: Tensor,
        num_filters: int,
        filter_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        name: str | None = None,
        data_format: str = usual_format,
    ) -> Tensor:
        """Convolve with `num_filters` new filters."""
        groups = 1 if groups is None else groups
        sizes = channels_of(input, data_format), num_filters, groups
        # Paddle names the parameters after the kernel that it would pick, and checkpoints hold those names.
        is_depthwise = function is F.conv2d and not use_cudnn and sizes[0] == groups and not num_filters % groups
        owner = new_owner("depthwise_" * is_depthwise + function.__name__, name)
        weight, bias = _filters(owner, input, sizes, filter_size, param_attr, bias_attr)
        return activated(function(input, weight, bias, stride, padding, dilation, groups, data_format=data_format), act)

    convolve.__name__ = convolve.__qualname__ = function.__name__
    return convolve


def _transposed_convolution(function: Callable[..., Tensor], usual_format: str) -> Callable[..., Tensor]:
    rank = len(usual_format) - 2

    def convolve(
        input: Tensor,
        num_filters: int,
        output_size: Any = None,
        filter_size: Any = None,
        padding: Any = 0,
        stride: Any = 1,
        dilation: Any = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        name: str | None = None,
        data_format: str = usual_format,
    ) -> Tensor:
        """Apply a transposed convolution. Without `filter_size`, the filter is as large as `output_size` needs."""
        groups = groups or 1
        is_depthwise = rank == 2 and not use_cudnn and channels_of(input, data_format) == num_filters == groups
        owner = new_owner("depthwise_" * is_depthwise + function.__name__, name)
        _check_groups(owner, channels_of(input, data_format), num_filters, groups)
        window = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        if filter_size is None:
            if output_size is None:
                raise ValueError(f"{function.__name__}: give filter_size or output_size.")
            spatial = slice(1, -1) if is_channels_last(data_format) else slice(2, None)
            sizes, pads = np.array(input.shape[spatial]), np.array([0] if isinstance(padding, str) else padding)
            pads = pads[spatial] if pads.shape == (rank + 2, 2) else pads
            pads = pads.reshape(rank, 2).sum(1) if pads.size == 2 * rank else 2 * pads
            filter_size = (np.array(output_size) - (sizes - 1) * stride + pads - 1) // np.array(dilation) + 1
        taps = np.broadcast_to(filter_size, rank).tolist()
        shape = [channels_of(input, data_format), num_filters // groups, *taps]
        weight = parameter(owner, shape, param_attr, input.dtype, order=layout.filter_order(rank + 2))
        bias = parameter(owner, [num_filters], bias_attr, input.dtype, is_bias=True)
        return activated(function(input, weight, bias, output_size=output_size, data_format=data_format, **window), act)

    convolve.__name__ = convolve.__qualname__ = function.__name__
    return convolve


conv2d, conv3d = _convolution(F.conv2d, "NCHW"), _convolution(F.conv3d, "NCDHW")
conv2d_transpose = _transposed_convolution(F.conv2d_transpose, "NCHW")
conv3d_transpose = _transposed_convolution(F.conv3d_transpose, "NCDHW")


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    num_filters: int,
    filter_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    deformable_groups: int = 1,
    im2col_step: int = 1,
    weight_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
) -> Tensor:
    """Convolve with taps that `offset` moves and `mask` weighs."""
    from oarlock.paddle.vision import ops  # The vision package is slow to import.

    sizes = x.shape[1], num_filters, groups or 1
    weight, bias = _filters(new_owner("deformable_conv", name), x, sizes, filter_size, weight_attr, bias_attr)
    return ops.deform_conv2d(x, offset, weight, bias, stride, padding, dilation, deformable_groups or 1, sizes[2], mask)


def prelu(x: Tensor, mode: str, param_attr: Any = None, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """Scale what is negative by a learned slope: one for "all", or one for each "channel" or "element"."""
    if mode not in ("all", "channel", "element"):
        raise ValueError(f"prelu: mode must be 'all', 'channel' or 'element', not {mode!r}.")
    is_last, channels = is_channels_last(data_format), channels_of(x, data_format) if mode == "channel" else 1
    # As in Paddle's checkpoints, the channels' slopes have four axes whatever the input has.
    shapes = {"all": [1], "channel": [1, 1, 1, channels] if is_last else [1, channels, 1, 1]}
    shape = shapes.get(mode, [1, *x.shape[1:]])
    slope = parameter(new_owner("prelu", name), shape, param_attr, x.dtype, Constant(0.25))
    if mode == "channel":
        slope = slope.reshape([channels] if is_last else [channels, *[1] * (x.ndim - 2)])
    return T.where(x > 0, x, x * slope)


def bilinear_tensor_product(
    x: Tensor,
    y: Tensor,
    size: int,
    act: str | None = None,
    name: str | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
) -> Tensor:
    """Return `x W[k] y` for each of `size` new matrices."""
    owner = new_owner("bilinear_tensor_product", name)
    weight = parameter(owner, [size, x.shape[1], y.shape[1]], param_attr, x.dtype)
    return activated(F.bilinear(x, y, weight, parameter(owner, [1, size], bias_attr, x.dtype, is_bias=True)), act)


def continuous_value_model(input: Tensor, cvm: Tensor, use_cvm: bool = True) -> Tensor:
    """Turn the first two columns, shows and clicks, into logarithms, or drop them."""
    if not use_cvm:
        return input[:, 2:]
    shows, clicks = (input[:, at : at + 1].detach().log1p() for at in (0, 1))
    return T.concat([shows, clicks - shows, input[:, 2:]], 1)


def nce(
    input: Tensor,
    label: Tensor,
    num_total_classes: int,
    sample_weight: Tensor | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    num_neg_samples: int | None = None,
    name: str | None = None,
    sampler: str = "uniform",
    custom_dist: Any = None,
    seed: int = 0,
    is_sparse: bool = False,
) -> Tensor:
    """Return each sample's noise-contrastive loss against classes drawn from the Program's random stream."""
    current_builder("nce")
    chances = noise_chances(sampler, num_total_classes, custom_dist)
    owner = new_owner("nce", name)
    weight = parameter(owner, [num_total_classes, input.shape[1]], param_attr, input.dtype)
    bias = parameter(owner, [num_total_classes, 1], bias_attr, input.dtype, is_bias=True)
    return nce_cost(input, label, weight, bias, sample_weight, chances, num_neg_samples or 10)


def noise_chances(sampler: str, classes: int, custom_dist: Any) -> np.ndarray:
    """Return the chance that `nce` draws each class."""
    ranks = np.arange(classes)
    odds = {"uniform": np.ones(len(ranks)), "log_uniform": np.log1p(1 / (ranks + 1)), "custom_dist": custom_dist}
    if odds.get(sampler) is None or len(odds[sampler]) != classes:
        raise ValueError(
            "nce: sampler must be 'uniform', 'log_uniform', or 'custom_dist' with a chance for each class."
        )
    return np.asarray(odds[sampler], np.float64) / np.sum(odds[sampler])


def nce_cost(
    input: Tensor, label: Tensor, weight: Tensor, bias: Any, sample_weight: Any, chances: np.ndarray, count: int
) -> Tensor:
    """Return each sample's loss against `count` classes that are drawn with these chances."""
    drawn = T.searchsorted(from_numpy(np.cumsum(chances)[:-1]), T.rand([input._shape[0], count], "float64"), right=True)
    expected = from_numpy(count * chances[:, None], input.dtype)

    def terms(classes: Tensor) -> tuple[Tensor, Tensor]:
        logits = (F.embedding(classes, weight) * input.unsqueeze(1)).sum(-1, keepdim=True)
        logits = logits if bias is None else logits + F.embedding(classes, bias)
        return F.sigmoid(logits), F.embedding(classes, expected)

    (true, true_noise), (false, noise) = terms(label if label.ndim > 1 else label.unsqueeze(1)), terms(drawn)
    cost = (true_noise / true).log1p().sum(1) + (false / noise).log1p().sum(1)
    return (cost if sample_weight is None else cost * sample_weight.reshape([-1, 1])) / (count + 1)
