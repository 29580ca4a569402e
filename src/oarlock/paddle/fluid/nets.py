"""Small groups of layers that tutorials use."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle.nn import functional as F

from . import layers


def simple_img_conv_pool(
    input: Tensor,
    num_filters: int,
    filter_size: Any,
    pool_size: Any,
    pool_stride: Any,
    pool_padding: Any = 0,
    pool_type: str = "max",
    global_pooling: bool = False,
    conv_stride: Any = 1,
    conv_padding: Any = 0,
    conv_dilation: Any = 1,
    conv_groups: int = 1,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    use_cudnn: bool = True,
) -> Tensor:
    """Convolve, and then pool."""
    window = filter_size, conv_stride, conv_padding, conv_dilation, conv_groups
    features = layers.conv2d(input, num_filters, *window, param_attr, bias_attr, act=act)
    return layers.pool2d(features, pool_size, pool_type, pool_stride, pool_padding, global_pooling)


def img_conv_group(
    input: Tensor,
    conv_num_filter: Any,
    pool_size: Any,
    conv_padding: Any = 1,
    conv_filter_size: Any = 3,
    conv_act: str | None = None,
    param_attr: Any = None,
    conv_with_batchnorm: Any = False,
    conv_batchnorm_drop_rate: Any = 0.0,
    pool_stride: Any = 1,
    pool_type: str = "max",
    use_cudnn: bool = True,
) -> Tensor:
    """Apply a convolution for each of `conv_num_filter`, and then pool. A setting may be a list, with one for each."""
    settings = conv_filter_size, conv_padding, param_attr, conv_with_batchnorm, conv_batchnorm_drop_rate
    columns = [given if isinstance(given, list | tuple) else [given] * len(conv_num_filter) for given in settings]
    for filters, size, padding, attr, normalizes, rate in zip(conv_num_filter, *columns, strict=True):
        input = layers.conv2d(input, filters, size, 1, padding, param_attr=attr, act=None if normalizes else conv_act)
        if normalizes:
            input = layers.dropout(layers.batch_norm(input, conv_act), rate)
    return layers.pool2d(input, pool_size, pool_type, pool_stride)


def sequence_conv_pool(
    input: Tensor,
    num_filters: int,
    filter_size: int,
    param_attr: Any = None,
    act: str | None = "sigmoid",
    pool_type: str = "max",
    bias_attr: Any = None,
) -> Tensor:
    """Convolve sequences, and pool each to one row."""
    features = layers.sequence_conv(
        input, num_filters, filter_size, param_attr=param_attr, bias_attr=bias_attr, act=act
    )
    return layers.sequence_pool(features, pool_type)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """Gate the first half along `dim` by the sigmoid of the second."""
    return F.glu(input, dim)


def scaled_dot_product_attention(
    queries: Tensor, keys: Tensor, values: Tensor, num_heads: int = 1, dropout_rate: float = 0.0
) -> Tensor:
    """Attend over [batch, steps, width]. With several heads, each input first gets a linear map of its own."""
    inputs = [layers.fc(x, x.shape[-1], 2) if num_heads > 1 else x for x in (queries, keys, values)]
    q, k, v = (x.reshape([0, 0, num_heads, x.shape[-1] // num_heads]).transpose([0, 2, 1, 3]) for x in inputs)
    weights = layers.dropout(F.softmax(layers.matmul(q * k.shape[-1] ** -0.5, k, transpose_y=True)), dropout_rate)
    return (weights @ v).transpose([0, 2, 1, 3]).flatten(2)
