"""The sparse functions as layers."""

from __future__ import annotations

import math
from typing import Any

from oarlock.core.operator import freeze
from oarlock.ops.spatial import is_channels_last, per_axis
from oarlock.paddle import nn
from oarlock.paddle.sparse.creation import SparseTensor
from oarlock.paddle.sparse.nn import functional
from oarlock.paddle.sparse.operations import coalesce


class _OnValues(nn.Layer):
    """Put before a dense layer among a class's bases, it runs that layer on the stored values."""

    def forward(self, x: Any) -> Any:
        x = coalesce(x)
        return x._with(super().forward(x.values()))


class ReLU(_OnValues, nn.ReLU):
    """`nn.ReLU` of the stored values."""


class ReLU6(_OnValues, nn.ReLU6):
    """`nn.ReLU6` of the stored values."""


class LeakyReLU(_OnValues, nn.LeakyReLU):
    """`nn.LeakyReLU` of the stored values."""


class BatchNorm(_OnValues, nn.BatchNorm1D):
    """Normalises each channel of a channels-last image over its occupied sites."""

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NDHWC",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        if not is_channels_last(data_format):
            raise ValueError(f"BatchNorm: a sparse image has its channels last, so it is not {data_format}.")
        super().__init__(num_features, momentum, epsilon, weight_attr, bias_attr, "NC", use_global_stats, name)


class SyncBatchNorm(_OnValues, nn.SyncBatchNorm):
    """`BatchNorm` over the occupied sites of all ranks together. The channels are last, whatever `data_format`."""

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, weight_attr, bias_attr, "NC", name)

    @classmethod
    def convert_sync_batchnorm(cls, layer: nn.Layer) -> nn.Layer:
        """Make each sparse `BatchNorm` in `layer` one of these, and return `layer`."""
        for part in layer.sublayers(include_self=True):
            if type(part) is BatchNorm:
                part.__class__ = cls  # type: ignore[assignment]
        return layer


class Softmax(nn.Layer):
    """`functional.softmax` as a layer."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__()
        self._axis = axis

    def forward(self, x: SparseTensor) -> SparseTensor:
        return functional.softmax(x, self._axis)


class MaxPool3D(nn.Layer):
    """`functional.max_pool3d` as a layer."""

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NDHWC",
        name: str | None = None,
    ) -> None:
        super().__init__()
        if return_mask:
            raise NotImplementedError("a sparse MaxPool3D cannot return its mask.")
        self._options = kernel_size, stride, padding, ceil_mode, data_format

    def forward(self, x: SparseTensor) -> SparseTensor:
        return functional.max_pool3d(x, *self._options)


class _Conv(nn.Layer):
    _function: str
    _rank: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NDHWC",
    ) -> None:
        super().__init__()
        if groups != 1 or padding_mode != "zeros":
            raise ValueError(f"a sparse convolution has one group and zero padding, not {groups} and {padding_mode!r}.")
        shape = [*per_axis(freeze(kernel_size), self._rank, "kernel size"), in_channels, out_channels]
        fill = nn.initializer.Normal(0.0, math.sqrt(2 / math.prod(shape[:-1])))
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=fill)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)
        self._options = stride, padding, dilation, groups, data_format

    def forward(self, x: SparseTensor) -> SparseTensor:
        return getattr(functional, self._function)(x, self.weight, self.bias, *self._options)


class _SubmConv(_Conv):
    def __init__(self, *args: Any, key: Any = None, backend: Any = None, **options: Any) -> None:
        super().__init__(*args[:8], *args[9:12], **options)  # The ninth is the key.


class Conv2D(_Conv):
    """`functional.conv2d` with learnt filters."""

    _function, _rank = "conv2d", 2


class Conv3D(_Conv):
    """`functional.conv3d` with learnt filters."""

    _function, _rank = "conv3d", 3


class SubmConv2D(_SubmConv):
    """`functional.subm_conv2d` with learnt filters."""

    _function, _rank = "subm_conv2d", 2


class SubmConv3D(_SubmConv):
    """`functional.subm_conv3d` with learnt filters."""

    _function, _rank = "subm_conv3d", 3
