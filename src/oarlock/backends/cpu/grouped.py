"""Lowers depthwise and narrowly grouped convolutions to the `lanewise` primitive, and plans its launches."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from oarlock.backends.cpu import grouped_kernels as kernels
from oarlock.backends.cpu.contraction import strided, sum_parts
from oarlock.backends.cpu.epilogue import ending_of
from oarlock.backends.cpu.grouped_kernels import Axis
from oarlock.backends.cpu.isa import Isa
from oarlock.backends.cpu.launch import Launch, even_tasks, operands_of
from oarlock.ir import dims, dtypes, layout, prims
from oarlock.ir.dims import ceil_div
from oarlock.ir.layout import Shape, Spec
from oarlock.ir.prims import Window
from oarlock.ir.value import Value
from oarlock.passes.schedule import Invocation

# A task should do this many vector multiply-adds. A row of more taps and turns would make a kernel's code too long.
_LEAST_WORK, _LONGEST_ROW = 1 << 13, 64
_MOST_PARTS = 32


class _Work(NamedTuple):
    axes: tuple[Axis, ...]
    channels: Any
    group: int
    transposed: bool
    # The pixels in a strip.
    pixels: Any
    # For a weight gradient, the strips in each partial sum.
    part: Any = None

    @property
    def strips_in_row(self) -> Any:
        return ceil_div(self.axes[-1].target_size, self.pixels)

    @property
    def strips(self) -> Any:
        return math.prod([axis.target_size for axis in self.axes[:-1]]) * self.strips_in_row

    @property
    def taps(self) -> int:
        return math.prod([int(axis.taps) for axis in self.axes])


def fits(isa: Isa, x: Value, weight: Shape, window: Window) -> bool:
    """Tell whether these kernels can run a convolution with a weight of this shape."""
    outputs, group, *taps = weight
    if x.dtype is not dtypes.float32 or window.groups == 1 or outputs != window.groups * group or isa.lanes % group:
        return False
    is_small = math.prod(taps) * group <= kernels.MOST_SUMS and taps[-1] * group <= _LONGEST_ROW
    return outputs >= isa.lanes and is_small and window.stride[-1] <= kernels.WIDEST_STRIP


def _strip_pixels(width: int, multiple: int) -> int:
    widest = kernels.WIDEST_STRIP // multiple * multiple
    options = [widest] if multiple > 1 else [widest, widest - 1, widest - 3]
    return min(options, key=lambda pixels: ceil_div(width, pixels) * (pixels + 2))


def _describe(source: Value, target: Spec, weight: Shape, window: Window, transposed: bool) -> _Work:
    befores = [before for before, _ in window.padding]
    images = source.shape[2:], source.strides[2:], target.shape[2:], target.strides[2:]
    space = list(map(Axis, *images, weight[2:], window.stride, window.dilation, befores))
    batch = Axis(source.shape[0], source.strides[0], target.shape[0], target.strides[0])
    pixels = dims.lift(_strip_pixels, target.shape[-1], window.stride[-1] if transposed else 1)
    return _Work((batch, *[Axis(1, 0, 1, 0)] * (3 - len(space)), *space), weight[0], int(weight[1]), transposed, pixels)


def _by_turns(filters: Value, lanes: int) -> Value:
    """Lay `filters` out for the kernel. A channel's weight in each turn is the one for output `channel ^ turn`."""
    groups, *taps, size, _ = filters.shape
    if size == 1:
        weights = filters.moveaxis(0, -1)
    else:
        channels = groups * size
        firsts = prims.minimum(prims.iota(ceil_div(channels, lanes), 0, len(taps) + 3) * lanes, channels - lanes)
        channel = firsts + prims.iota(lanes)
        source = filters.moveaxis(-2, 1).moveaxis(-1, 2).unsqueeze(-2, -1)
        weights = prims.gather(source, channel // size, channel % size, channel % size ^ prims.iota(size, -2, 2))
    return prims.concrete(weights.laid_out_like(prims.full(weights.shape, 0, weights.dtype)))


def correlate(isa: Isa, x: Value, filters: Value, window: Window, shape: Shape, transposed: bool = False) -> Value:
    """Return the image of `shape` that `filters` [group, *taps, channel, output] make of the channels-last `x`."""
    groups, *taps, size, _ = filters.shape
    spec = layout.dense_spec(shape, x.dtype, layout.channels_last(len(shape)))
    work = _describe(x, spec, (groups * size, size, *taps), window, transposed)
    return Value("lanewise", (x, _by_turns(filters, isa.lanes)), (work,), *spec)


def weight_gradient(x: Value, dy: Value, window: Window, weight: Shape) -> Value:
    """Return [*taps, channel, group, output], given channels-last images."""
    work, groups = _describe(x, dy.spec, weight, window, False), window.groups
    work, size = work._replace(part=dims.larger(24, ceil_div(work.strips, _MOST_PARTS))), work.group
    shape = (ceil_div(work.strips, work.part), work.taps, size, groups, size)
    total = sum_parts(Value("lanewise", (x, dy), (work,), shape, x.dtype, layout.dense_strides(shape)), "add")
    if size == 1:
        return total
    source = strided(total, (size, shape[1], size, groups, 1), (groups * size, size * groups * size, 1, size, 0))
    return prims.gather(source, prims.iota(size, -3, 3) ^ prims.iota(size)).copy()


def plan_lanewise(step: Invocation, isa: Isa, threads: int) -> Launch:
    work: _Work = step.node.attrs[0]
    (a, b, c), ending = operands_of(step), ending_of(step, work.channels)
    across, strips, block = work.axes[-1], work.strips, work.part
    sweep = work.pixels, across.taps, across.stride, across.dilation
    if block is None:
        phase = across.before % across.stride if work.transposed else None
        kernel = dims.lift(kernels.correlate_kernel, isa, a.storage.dtype, ending.epilogue, work.group, *sweep, phase)
        each = work.pixels * work.taps * work.group * ceil_div(work.channels, isa.lanes)
        block = dims.lift(_strips_in_task, strips, each, threads)
    else:
        kernel = dims.lift(kernels.gradient_kernel, isa, a.storage.dtype, b.storage.dtype, work.group, *sweep, None)
    blocks = (work.channels - isa.lanes) // kernels.MOST_CHANNELS + 1
    words = [*kernels.Lanewise(strips, block, work.strips_in_row, work.channels, blocks)]
    words += [word for axis in work.axes for word in axis]
    pixels = math.prod([axis.source_size if work.transposed else axis.target_size for axis in work.axes])
    subject = "lanewise product", (pixels, work.channels, work.group, work.taps)
    return Launch(
        kernel, ceil_div(strips, block) * blocks, (a, b, c, *ending.operands), [*words, *ending.words], subject
    )


def _strips_in_task(strips: int, work_in_each: int, threads: int) -> int:
    return ceil_div(strips, even_tasks(strips * work_in_each // _LEAST_WORK, threads))
