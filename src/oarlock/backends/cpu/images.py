"""Channels-last images, padded and seen as windows."""

from __future__ import annotations

from typing import Any

from oarlock.backends.cpu.contraction import strided
from oarlock.ir import layout, prims
from oarlock.ir.layout import Shape
from oarlock.ir.value import Value

Widths = tuple[tuple[Any, Any], ...]


class Padder:
    """Makes each padded image once, so that a forward pass and its weight gradient share it."""

    def __init__(self) -> None:
        self.images: dict[tuple[Value, Widths], Value] = {}

    def pad(self, x: Value, widths: Widths) -> Value:
        """Return `x` channels-last, with zeros around it."""
        # 16-bit floats stay so, unless the channels are too few for a product to convert them by the vector.
        if x.prim == "widen" and (x.shape[1] >= 8 or not any(map(any, widths))):
            return self.pad(x.inputs[0], widths).astype(x.dtype)
        if (x, widths) not in self.images:
            order = layout.channels_last(x.ndim)
            image = prims.pad(x, ((0, 0), (0, 0), *widths), 0, order)
            self.images[x, widths] = image if image.strides[1] == 1 or x.shape[1] == 1 else image.copy(order)
        return self.images[x, widths]

    def channels_last(self, x: Value) -> Value:
        return self.pad(x, ((0, 0),) * (x.ndim - 2))


def windows_of(
    image: Value, groups: int, outputs: Shape, taps: Shape, stride: Any, dilation: Any, start: Any = None
) -> Value:
    """View an image as [batch, *outputs, group, *taps, channel]."""
    batch, channel, *space = image.strides
    channels = image.shape[1] // groups
    shape = image.shape[0], *outputs, groups, *taps, channels
    moves = [[step * distance for step, distance in zip(steps, space)] for steps in (stride, dilation, start or ())]
    return strided(image, shape, (batch, *moves[0], channels * channel, *moves[1], channel), sum(moves[2]))


def as_image(result: Value, shape: Shape) -> Value:
    """View a result whose memory is [batch, *sizes, channels] as an image of `shape`."""
    return strided(result, shape, layout.dense_strides(shape, layout.channels_last(len(shape))))
