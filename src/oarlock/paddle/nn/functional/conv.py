"""Convolutions and their transposes."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ops import convolution as ops
from oarlock.paddle.tensor._api import attribute, flexible


def geometry(stride: Any, padding: Any, dilation: Any, groups: int, data_format: str) -> ops.Geometry:
    """Return a convolution's options as one attribute."""
    return attribute(stride), attribute(padding), attribute(dilation), groups, data_format


@flexible
def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCL",
) -> Tensor:
    """Correlate sequences with filters of shape [outputs, channels / groups, *taps]."""
    return ops.conv1d(x, weight, bias, geometry=geometry(stride, padding, dilation, groups, data_format))


@flexible
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    """Correlate images with filters of shape [outputs, channels / groups, *taps]."""
    return ops.conv2d(x, weight, bias, geometry=geometry(stride, padding, dilation, groups, data_format))


@flexible
def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCDHW",
) -> Tensor:
    """Correlate volumes with filters of shape [outputs, channels / groups, *taps]."""
    return ops.conv3d(x, weight, bias, geometry=geometry(stride, padding, dilation, groups, data_format))


@flexible
def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    output_size: Any = None,
    data_format: str = "NCL",
) -> Tensor:
    """Apply the transpose of `conv1d`, with filters of shape [channels, outputs / groups, *taps]."""
    window = geometry(stride, padding, dilation, groups, data_format)
    return ops.conv1d_transpose(
        x, weight, bias, geometry=window, output_padding=output_padding, output_size=output_size
    )


@flexible
def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_size: Any = None,
    data_format: str = "NCHW",
) -> Tensor:
    """Apply the transpose of `conv2d`, with filters of shape [channels, outputs / groups, *taps]."""
    window = geometry(stride, padding, dilation, groups, data_format)
    return ops.conv2d_transpose(
        x, weight, bias, geometry=window, output_padding=output_padding, output_size=output_size
    )


@flexible
def conv3d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    output_size: Any = None,
    data_format: str = "NCDHW",
) -> Tensor:
    """Apply the transpose of `conv3d`, with filters of shape [channels, outputs / groups, *taps]."""
    window = geometry(stride, padding, dilation, groups, data_format)
    return ops.conv3d_transpose(
        x, weight, bias, geometry=window, output_padding=output_padding, output_size=output_size
    )
