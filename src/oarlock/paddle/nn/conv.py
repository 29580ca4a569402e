"""Convolution layers."""

from __future__ import annotations

import math
from typing import Any

from oarlock.core.operator import freeze
from oarlock.core.state import Defaults
from oarlock.core.tensor import Tensor
from oarlock.ir import layout
from oarlock.ops import convolution as ops
from oarlock.ops import padding as padding_ops
from oarlock.ops.spatial import is_channels_last, per_axis, resolve_padding
from oarlock.paddle.device.moving import device_guard
from oarlock.paddle.nn.base import Held, Layer
from oarlock.paddle.nn.functional.conv import geometry
from oarlock.paddle.nn.initializer import Normal
from oarlock.paddle.nn.parameters import make_parameter
from oarlock.paddle.nn.synonyms import with_synonyms

_FORMATS = {1: "NCL", 2: "NCHW", 3: "NCDHW"}


class _ConvNd(Layer):
    weight, bias = Held(), Held()
    _rank: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        transposed: bool,
        dims: int,
        stride: Any = 1,
        padding: Any = 0,
        padding_mode: str = "zeros",
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype=dtype or Defaults.dtype.name)
        name, data_format = type(self).__name__, data_format or _FORMATS[dims]
        if weight_attr is False:
            raise ValueError(f"{name}: a convolution needs a weight, so weight_attr cannot be False.")
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{name}: {in_channels} and {out_channels} channels do not divide into {groups} groups.")
        if padding_mode not in ("zeros", "reflect", "replicate", "circular"):
            raise ValueError(f"{name}: {padding_mode!r} is not 'zeros', 'reflect', 'replicate' or 'circular'.")
        if padding_mode != "zeros" and isinstance(padding, str):
            raise ValueError(f"{name}: the padding mode {padding_mode!r} needs numbers for padding, not {padding!r}.")
        self._in_channels, self._out_channels, self._groups = in_channels, out_channels, groups
        self._kernel_size = list(per_axis(freeze(kernel_size), dims, "kernel size"))
        self._stride = list(per_axis(freeze(stride), dims, "stride"))
        self._dilation = list(per_axis(freeze(dilation), dims, "dilation"))
        self._padding, self._padding_mode, self.output_padding = padding, padding_mode, output_padding
        self._data_format, self._channel_dim = data_format, dims + 1 if is_channels_last(data_format) else 1
        self._param_attr, self._bias_attr = weight_attr, bias_attr

        channels = [in_channels, out_channels // groups] if transposed else [out_channels, in_channels // groups]
        fill = None if transposed else Normal(0.0, math.sqrt(2 / max(math.prod(self._kernel_size) * in_channels, 1)))
        shape, order = channels + self._kernel_size, layout.filter_order(dims + 2)
        self.weight = make_parameter(self._full_name, shape, weight_attr, dtype, False, fill, order)
        self.bias = self.create_parameter([out_channels], bias_attr, dtype, is_bias=True)

    def extra_repr(self) -> str:
        ones = [1] * len(self._stride)
        usual = {"_stride": ones, "_padding": 0, "_padding_mode": "zeros", "output_padding": 0, "_dilation": ones}
        unusual = [name for name, value in (usual | {"_groups": 1}).items() if getattr(self, name) != value]
        options = [f"{name.lstrip('_')}={getattr(self, name)}" for name in ("_kernel_size", *unusual, "_data_format")]
        return ", ".join([str(self._in_channels), str(self._out_channels), *options])


class _Conv(_ConvNd):
    _operator: Any

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        padding_mode: Any = "zeros",
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
        *,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if isinstance(padding_mode, bool):  # PyTorch's order is the bias, then the padding mode.
            bias, padding_mode, weight_attr = padding_mode, weight_attr or "zeros", None
        window = stride, padding, padding_mode, 0, dilation, groups
        rest = weight_attr, bias_attr if bias else False, data_format, dtype
        with device_guard(device):
            super().__init__(in_channels, out_channels, kernel_size, False, self._rank, *window, *rest)

    @with_synonyms
    def forward(self, x: Tensor) -> Tensor:
        padding = self._padding
        if self._padding_mode != "zeros":
            ones = (1,) * self._rank
            widths = resolve_padding(freeze(padding), ones, ones, ones, self._data_format)
            widths = ((0, 0), *widths, (0, 0)) if self._channel_dim > 1 else ((0, 0), (0, 0), *widths)
            x, padding = padding_ops.pad(x, 0.0, widths=widths, mode=self._padding_mode), 0
        window = geometry(self._stride, padding, self._dilation, self._groups, self._data_format)
        return self._operator(x, self.weight, self.bias, geometry=window)


class Conv1D(_Conv):
    """`conv1d` with learnt filters."""

    _rank, _operator = 1, ops.conv1d


class Conv2D(_Conv):
    """`conv2d` with learnt filters."""

    _rank, _operator = 2, ops.conv2d


class Conv3D(_Conv):
    """`conv3d` with learnt filters."""

    _rank, _operator = 3, ops.conv3d


class _ConvTranspose(_ConvNd):
    _operator: Any

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
    ) -> None:
        options = stride, padding, "zeros", output_padding, dilation, groups, weight_attr, bias_attr, data_format
        super().__init__(in_channels, out_channels, kernel_size, True, self._rank, *options)

    def forward(self, x: Tensor, output_size: Any = None) -> Tensor:
        """Return the enlarged input. `output_size` takes the place of `output_padding`."""
        window = geometry(self._stride, self._padding, self._dilation, self._groups, self._data_format)
        extra = self.output_padding if output_size is None else 0
        return self._operator(x, self.weight, self.bias, geometry=window, output_padding=extra, output_size=output_size)


class Conv1DTranspose(_ConvTranspose):
    """`conv1d_transpose` with learnt filters. Here `groups` comes before `dilation`."""

    _rank, _operator = 1, ops.conv1d_transpose

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCL",
    ) -> None:
        options = stride, padding, output_padding, dilation, groups, weight_attr, bias_attr, data_format
        super().__init__(in_channels, out_channels, kernel_size, *options)


class Conv2DTranspose(_ConvTranspose):
    """`conv2d_transpose` with learnt filters."""

    _rank, _operator = 2, ops.conv2d_transpose


class Conv3DTranspose(_ConvTranspose):
    """`conv3d_transpose` with learnt filters."""

    _rank, _operator = 3, ops.conv3d_transpose
