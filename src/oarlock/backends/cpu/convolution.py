"""Lowers convolutions and their gradients to sums of products over strided views of a padded image."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock.backends.cpu.contraction import contract, strided, sum_by_loops
from oarlock.ir import layout, prims
from oarlock.ir.dims import ceil_div
from oarlock.ir.layout import Shape
from oarlock.ir.prims import Window
from oarlock.ir.value import Value

Widths = tuple[tuple[Any, Any], ...]
# A depthwise filter with more taps than this is a reduction, not straight-line code.
_MOST_UNROLLED = 49


class Padder:
    """Makes each padded image once, so that a forward pass and its weight gradient share it."""

    def __init__(self) -> None:
        self.images: dict[tuple[Value, Widths], Value] = {}

    def pad(self, x: Value, widths: Widths) -> Value:
        """Return `x` channels-last, with zeros around it."""
        if x.prim == "widen":
            return self.pad(x.inputs[0], widths).astype(x.dtype)
        if (x, widths) not in self.images:
            order = layout.channels_last(x.ndim)
            image = prims.pad(x, ((0, 0), (0, 0), *widths), 0, order)
            self.images[x, widths] = image if image.strides[1] == 1 or x.shape[1] == 1 else image.copy(order)
        return self.images[x, widths]


def _windows(
    image: Value, groups: int, outputs: Shape, taps: Shape, stride: Any, dilation: Any, start: Any = None
) -> Value:
    """View an image as [batch, *outputs, group, *taps, channel]."""
    batch, channel, *space = image.strides
    channels = image.shape[1] // groups
    shape = image.shape[0], *outputs, groups, *taps, channels
    moves = [[step * distance for step, distance in zip(steps, space)] for steps in (stride, dilation, start or ())]
    return strided(image, shape, (batch, *moves[0], channels * channel, *moves[1], channel), sum(moves[2]))


def _correlate(windows: Value, filters: Value) -> Value:
    """Return the image that `filters` [group, *taps, channel, output] make of `windows`."""
    rank, groups, outputs = filters.ndim - 3, filters.shape[0], filters.shape[-1]
    a, b = windows.unsqueeze(-1), filters.unsqueeze(*range(rank + 1))
    summed, order = range(rank + 2, 2 * rank + 3), tuple(range(a.ndim))
    taps = filters.shape[1:-2]
    if filters.shape[-2:] != (1, 1) or groups == 1:
        result = contract(a, b, summed, order)
    elif filters.size > groups * _MOST_UNROLLED:
        result = sum_by_loops(a, b, summed, (*[axis for axis in order if axis != rank + 1], rank + 1))
    else:
        first, *others = [(_at(a, summed, tap), _at(b, summed, tap)) for tap in itertools.product(*map(range, taps))]
        result = first[0] * first[1]
        for pixels, weights in others:
            result = prims.fma(pixels, weights, result)
        result = result.copy()
    shape = (windows.shape[0], groups * outputs, *windows.shape[1 : rank + 1])
    return strided(result, shape, layout.dense_strides(shape, layout.channels_last(rank + 2)))


def _at(x: Value, axes: Sequence[int], position: Sequence[int]) -> Value:
    for axis, index in zip(axes, position):
        x = x.narrow(axis, index, 1)
    return x


def _by_group(weight: Value, groups: int) -> Value:
    """View a weight as [group, *taps, channel, output]."""
    output, channel, *taps = weight.strides
    count = weight.shape[0] // groups
    return strided(
        weight, (groups, *weight.shape[2:], weight.shape[1], count), (count * output, *taps, channel, output)
    )


def conv(node: Value, padder: Padder) -> Value:
    (x, weight), (window,) = node.inputs, node.attrs
    image = padder.pad(x, window.padding)
    windows = _windows(image, window.groups, node.shape[2:], weight.shape[2:], window.stride, window.dilation)
    return _correlate(windows, _by_group(weight, window.groups))


def conv_weight_grad(node: Value, padder: Padder) -> Value:
    (x, dy), (window,), rank = node.inputs, node.attrs, node.ndim - 2
    image, groups = padder.pad(x, window.padding), window.groups
    a = _windows(image, groups, dy.shape[2:], node.shape[2:], window.stride, window.dilation).unsqueeze(-1)
    dy = padder.pad(dy, ((0, 0),) * rank)
    b = _windows(dy, groups, dy.shape[2:], (1,) * rank, (1,) * rank, (1,) * rank).unsqueeze(-2)
    summed, taps = range(rank + 1), range(rank + 2, 2 * rank + 2)
    order = (*summed, *taps, 2 * rank + 2, rank + 1, 2 * rank + 3)
    depthwise = groups > 1 and node.shape[:2] == (groups, 1)
    result = sum_by_loops(a, b, summed, order) if depthwise else contract(a, b, summed, order)
    return strided(result, node.shape, node.strides)


class _Phase(NamedTuple):
    """Along one axis, the input positions `first`, `first + stride`, ..., which the same taps reach."""

    first: int
    count: Any
    # In the order in which they meet the output, which is backwards.
    taps: range
    # The output position that the first of them meets at the first input position, and the distance to the next.
    start: Any
    step: int


def _phases(size: Any, taps: int, stride: int, before: Any, dilation: int) -> list[_Phase]:
    phases = []
    for first in range(min(stride, size)):
        reaching = [tap for tap in range(taps) if not (first + before - tap * dilation) % stride]
        last, gap = (reaching or [0])[-1], reaching[1] - reaching[0] if len(reaching) > 1 else 1
        start = (first + before - last * dilation) // stride
        order = range(last, last - gap * len(reaching), -gap)
        phases.append(_Phase(first, ceil_div(size - first, stride), order, start, gap * dilation // stride))
    return phases


def _margins(phases: list[_Phase], outputs: Any) -> tuple[Any, Any]:
    live = [phase for phase in phases if phase.taps]
    ends = [phase.start + phase.count + (len(phase.taps) - 1) * phase.step for phase in live]
    return max([0, *[-phase.start for phase in live]]), max([0, *[end - outputs for end in ends]])


def conv_input_grad(node: Value, padder: Padder) -> Value:
    """Each phase of the stride is a plain convolution of the padded cotangent with some of the taps, reversed."""
    (dy, weight), rank = node.inputs, node.ndim - 2
    window: Window = node.attrs[0]
    befores = [before for before, _ in window.padding]
    axes = list(map(_phases, node.shape[2:], weight.shape[2:], window.stride, befores, window.dilation))
    widths = tuple(map(_margins, axes, dy.shape[2:]))
    image, pieces = padder.pad(dy, widths), []
    for phases in itertools.product(*axes):
        firsts, counts, taps, starts, steps = zip(*phases)
        piece = prims.full((*node.shape[:2], *counts), 0, node.dtype)
        if all(taps):
            filters = _by_group(weight, window.groups).moveaxis(-1, -2)
            for axis, chosen in enumerate(taps, 1):
                filters = filters.narrow(axis, chosen.start, len(chosen), chosen.step)
            corner = [start + before for start, (before, _) in zip(starts, widths)]
            piece = _correlate(
                _windows(image, window.groups, counts, filters.shape[1:-2], (1,) * rank, steps, corner), filters
            )
        pieces.append((piece, ((0, 1), (0, 1), *zip(firsts, window.stride))))
    if len(pieces) == 1 and pieces[0][0].strides == node.strides:
        return pieces[0][0]
    return prims.assemble(node.shape, pieces, layout.channels_last(node.ndim))
