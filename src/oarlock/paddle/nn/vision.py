"""Layers that pad, resize and rearrange images."""

from __future__ import annotations

import numbers
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.base import Layer
from oarlock.paddle.nn.function_layer import FunctionLayer
from oarlock.paddle.nn.synonyms import with_synonyms

_RESIZING = "size scale_factor mode align_corners align_mode data_format recompute_scale_factor"


class Upsample(FunctionLayer, function=F.interpolate, options=_RESIZING):
    """`interpolate` as a layer."""


class UpsamplingNearest2D(
    FunctionLayer, function=F.interpolate, options="size scale_factor data_format", defaults={"data_format": "NCHW"}
):
    """Resizes images by repeating pixels."""


class UpsamplingBilinear2D(
    FunctionLayer, function=F.interpolate, options="size scale_factor data_format", defaults={"data_format": "NCHW"}
):
    """Resizes images bilinearly, with their corner pixels aligned."""

    @with_synonyms
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x, mode="bilinear", align_corners=True)


class PixelShuffle(FunctionLayer, function=F.pixel_shuffle, prefix="_"):
    """`pixel_shuffle` as a layer."""


class PixelUnshuffle(FunctionLayer, function=F.pixel_unshuffle, prefix="_"):
    """`pixel_unshuffle` as a layer."""


class ChannelShuffle(FunctionLayer, function=F.channel_shuffle, prefix="_"):
    """`channel_shuffle` as a layer."""


class Unfold(FunctionLayer, function=F.unfold, options="kernel_sizes dilations paddings strides"):
    """`unfold` as a layer. Here the dilations come before the strides."""


class Fold(
    FunctionLayer,
    function=F.fold,
    options="output_sizes kernel_sizes dilations paddings strides",
    exposed="output_size kernel_size dilation padding stride",
):
    """`fold` as a layer. Here the dilations come before the strides."""


class _Pad(Layer):
    _rank: int

    def __init__(
        self,
        padding: Any,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.padding = [padding] * (2 * self._rank) if isinstance(padding, numbers.Integral) else padding
        self._mode, self.value, self._name = mode, value, name
        self._data_format = data_format or ("NCL", "NCHW", "NCDHW")[self._rank - 1]

    @with_synonyms
    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x, self.padding, self._mode, self.value, self._data_format)

    def extra_repr(self) -> str:
        return f"padding={self.padding}, mode={self._mode}, value={self.value}, data_format={self._data_format}"


class Pad1D(_Pad):
    """Pads sequences on the left and right."""

    _rank = 1


class Pad2D(_Pad):
    """Pads images on the left, right, top and bottom."""

    _rank = 2


class Pad3D(_Pad):
    """Pads volumes on the left, right, top, bottom, front and back."""

    _rank = 3


class _ConstantPad(_Pad):
    def __init__(self, padding: Any, value: float, data_format: str | None = None, name: str | None = None) -> None:
        super().__init__(padding, "constant", value, data_format, name)


class _PadInMode(_Pad):
    _mode: str

    def __init__(self, padding: Any, data_format: str | None = None, name: str | None = None) -> None:
        super().__init__(padding, self._mode, 0.0, data_format, name)


def _in_each_rank(prefix: str, base: type, mode: str, filling: str) -> list[Any]:
    body = {"_mode": mode, "__doc__": f"Pads with {filling}.", "__module__": __name__}
    return [type(prefix + ranked.__name__, (base, ranked), body) for ranked in (Pad1D, Pad2D, Pad3D)]


ConstantPad1D, ConstantPad2D, ConstantPad3D = _in_each_rank("Constant", _ConstantPad, "constant", "`value`")
ZeroPad1D, ZeroPad2D, ZeroPad3D = _in_each_rank("Zero", _PadInMode, "constant", "zeros")
ReflectionPad1D, ReflectionPad2D, ReflectionPad3D = _in_each_rank("Reflection", _PadInMode, "reflect", "a mirror image")
ReplicationPad1D, ReplicationPad2D, ReplicationPad3D = _in_each_rank("Replication", _PadInMode, "replicate", "the edge")
CircularPad1D, CircularPad2D, CircularPad3D = _in_each_rank("Circular", _PadInMode, "circular", "the opposite side")
