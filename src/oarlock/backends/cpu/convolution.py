"""Lowers convolutions and their gradients, choosing an algorithm for each from its shape and the CPU."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any, NamedTuple

from oarlock.backends.cpu import grouped, winograd
from oarlock.backends.cpu.contraction import contract, strided, sum_by_loops
from oarlock.backends.cpu.images import Padder, as_image, windows_of
from oarlock.backends.cpu.isa import Isa
from oarlock.backends.cpu.tiling import row_cost
from oarlock.ir import dims, layout, prims
from oarlock.ir.dims import Symbolic, ceil_div
from oarlock.ir.layout import Shape
from oarlock.ir.prims import Window
from oarlock.ir.value import Value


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


def _margins(phases: list[_Phase], outputs: Any, most_after: Any) -> tuple[Any, Any]:
    live = [phase for phase in phases if phase.taps]
    afters = [phase.start + phase.count + (len(phase.taps) - 1) * phase.step - outputs for phase in live]
    # A plan for many sizes takes the most that any of them needs, so that it serves odd and even ones alike.
    varies = any(isinstance(after, Symbolic) for after in afters)
    return max([0, *[-phase.start for phase in live]]), max([0, *([most_after] if varies else afters)])


def _by_group(weight: Value, groups: int) -> Value:
    """View a weight as [group, *taps, channel, output]."""
    output, channel, *taps = weight.strides
    count = weight.shape[0] // groups
    return strided(
        weight, (groups, *weight.shape[2:], weight.shape[1], count), (count * output, *taps, channel, output)
    )


def _rows_cost_less(isa: Isa, inputs: int, positions: int, taps: int, depth: int, outputs: int) -> int:
    """Compare the ways to make one row of `positions` from one of `inputs`."""
    adding_up = taps * (inputs * outputs + 6 * positions * ceil_div(outputs, isa.lanes))
    by_rows = inputs * depth * row_cost(isa, taps * outputs) + adding_up
    return int(by_rows < 0.8 * positions * taps * depth * row_cost(isa, outputs))


class Convolutions:
    """Lowers the convolutions of one graph. Each method of that name takes a node of that primitive."""

    def __init__(self, isa: Isa) -> None:
        self.isa, self.padder = isa, Padder()

    def conv(self, node: Value) -> Value:
        (x, weight), (window,) = node.inputs, node.attrs
        filters = _by_group(weight, window.groups)
        if grouped.fits(self.isa, x, weight.shape, window):
            return grouped.correlate(self.isa, self.padder.channels_last(x), filters, window, node.shape)
        return self._correlate(x, filters, window, node.shape[2:])

    def conv_input_grad(self, node: Value) -> Value:
        """Each phase of the stride is a plain convolution of the padded cotangent with some of the taps, reversed."""
        (dy, weight), (window,), rank = node.inputs, node.attrs, node.ndim - 2
        backwards = _by_group(weight, window.groups).moveaxis(-1, -2)
        if grouped.fits(self.isa, dy, weight.shape, window):
            dy = self.padder.channels_last(dy)
            return grouped.correlate(self.isa, dy, backwards, window, node.shape, transposed=True)
        befores = [before for before, _ in window.padding]
        axes = list(map(_phases, node.shape[2:], weight.shape[2:], window.stride, befores, window.dilation))
        # One padding serves every phase, so that they share the padded copy.
        overhangs = [
            ceil_div((count - 1) * dilation - after, stride)
            for count, dilation, (_, after), stride in zip(
                weight.shape[2:], window.dilation, window.padding, window.stride
            )
        ]
        widths, pieces = tuple(map(_margins, axes, dy.shape[2:], overhangs)), []
        # Under a very long stride most phases meet no tap, and a piece of zeros for each would take minutes to plan.
        if is_sparse := math.prod(map(len, axes)) > 64 + math.prod(weight.shape[2:]):
            axes = [[phase for phase in phases if phase.taps] for phases in axes]
        for phases in itertools.product(*axes):
            firsts, counts, taps, starts, steps = zip(*phases)
            piece = prims.full((*node.shape[:2], *counts), 0, node.dtype)
            if all(taps):
                filters = backwards
                for axis, chosen in enumerate(taps, 1):
                    filters = filters.narrow(axis, chosen.start, len(chosen), chosen.step)
                corner = [start + before for start, (before, _) in zip(starts, widths)]
                piece = self._correlate(dy, filters, Window((1,) * rank, widths, steps, window.groups), counts, corner)
            pieces.append((piece, ((0, 1), (0, 1), *zip(firsts, window.stride))))
        if is_sparse:
            result = prims.full(node.shape, 0, node.dtype)
            for piece, region in pieces:
                result = prims.place(result, piece, region, layout.channels_last(node.ndim))
            return result if pieces else result.copy(layout.channels_last(node.ndim))
        if len(pieces) == 1 and pieces[0][0].strides == node.strides:
            return pieces[0][0]
        return prims.assemble(node.shape, pieces, layout.channels_last(node.ndim))

    def conv_weight_grad(self, node: Value) -> Value:
        (x, dy), (window,), rank = node.inputs, node.attrs, node.ndim - 2
        groups, outputs, taps, ones = window.groups, dy.shape[2:], node.shape[2:], (1,) * rank
        dy = self.padder.channels_last(dy)
        if size := winograd.tile_size(self.isa, x, window, taps, dy.shape[1], outputs):
            result = winograd.weight_gradient(self.padder.channels_last(x), dy, [w[0] for w in window.padding], size)
            return strided(result, node.shape, node.strides)
        if grouped.fits(self.isa, x, node.shape, window):
            result = grouped.weight_gradient(self.padder.channels_last(x), dy, window, node.shape)
            return strided(result, node.shape, node.strides)
        a = windows_of(self.padder.pad(x, window.padding), groups, outputs, taps, window.stride, window.dilation)
        b = windows_of(dy, groups, outputs, ones, ones, ones)
        summed = range(rank + 1)
        order = (*summed, *range(rank + 2, 2 * rank + 3), rank + 1, 2 * rank + 3)
        depthwise = groups > 1 and node.shape[:2] == (groups, 1)
        result = (sum_by_loops if depthwise else contract)(a.unsqueeze(-1), b.unsqueeze(-2), summed, order)
        return strided(result, node.shape, node.strides)

    def _correlate(self, x: Value, filters: Value, window: Window, sizes: Shape, corner: Any = None) -> Value:
        """Slide `filters` [group, *taps, channel, output] over the padded `x` from `corner`, to an image of `sizes`."""
        groups, *taps, channels, outputs = filters.shape
        rank, shape = len(taps), (x.shape[0], groups * outputs, *sizes)
        corner = corner or [0] * rank
        befores = [before - skipped for (before, _), skipped in zip(window.padding, corner)]
        if size := winograd.tile_size(self.isa, x, window, tuple(taps), outputs, sizes):
            return winograd.correlate(self.isa, self.padder.channels_last(x), filters.squeeze(0), befores, shape, size)
        by_rows = groups == 1 and 1 < taps[-1] <= 11 and window.stride[-1] == 1 and x.dtype.is_floating
        row_depth = math.prod(taps[:-1]) * channels
        if by_rows and dims.lift(_rows_cost_less, self.isa, x.shape[-1], sizes[-1], taps[-1], row_depth, outputs):
            return self._by_whole_rows(x, filters, window, shape, corner)
        image = self.padder.pad(x, window.padding)
        windows = windows_of(image, groups, sizes, tuple(taps), window.stride, window.dilation, corner)
        a, b = windows.unsqueeze(-1), filters.unsqueeze(*range(rank + 1))
        summed, order = range(rank + 2, 2 * rank + 3), tuple(range(a.ndim))
        if groups > 1 and channels == outputs == 1:
            return as_image(sum_by_loops(a, b, summed, (*order[: rank + 1], *order[rank + 2 :], rank + 1)), shape)
        return as_image(contract(a, b, summed, order), shape)

    def _by_whole_rows(self, x: Value, filters: Value, window: Window, shape: Shape, corner: list[Any]) -> Value:
        """Apply a whole row of taps at each input column, and add them up after.

        That fills vectors where there are few outputs, and spends nothing on padding at the sides.
        """
        rank, (*taps, row, channels, outputs) = x.ndim - 2, filters.shape[1:]
        image, columns = self.padder.pad(x, (*window.padding[:-1], (0, 0))), x.shape[-1]
        windows = windows_of(
            image, 1, (*shape[2:-1], columns), (*taps, 1), window.stride, window.dilation, [*corner[:-1], 0]
        )
        wide = filters.moveaxis(-3, -2).copy().reshape((1,) * (rank + 2) + (*taps, 1, channels, row * outputs))
        spread = contract(windows.unsqueeze(-1), wide, range(rank + 2, 2 * rank + 3), tuple(range(wide.ndim)))
        spread = spread.reshape((shape[0], *shape[2:-1], columns, row, outputs))
        first, terms = prims.iota(shape[-1], -2, rank + 2) + (corner[-1] - window.padding[-1][0]), []
        for tap in range(row):
            column = first + tap * window.dilation[-1]
            values = prims.gather(spread.select(-2, tap).moveaxis(-2, 0).unsqueeze(-2), column)
            terms.append(prims.where((column >= 0) & (column < columns), values, 0))
        return as_image(functools.reduce(Value.__add__, terms).copy(), shape)
