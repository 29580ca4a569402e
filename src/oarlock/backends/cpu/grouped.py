"""Lowers depthwise and narrowly grouped convolutions to the `lanewise` primitive, and plans its launches."""

from __future__ import annotations

import math
from typing import Any

from oarlock.backends.cpu import grouped_kernels as kernels
from oarlock.backends.cpu.contraction import strided, sum_parts
from oarlock.backends.cpu.isa import Isa
from oarlock.backends.cpu.launch import Launch, Operand
from oarlock.backends.cpu.offsets import as_words, extent, group_of
from oarlock.ir import dims, dtypes, layout, prims
from oarlock.ir.dims import ceil_div
from oarlock.ir.value import Value
from oarlock.passes.schedule import Invocation

# The weight gradient's running sums must fit in a thread's scratch.
_MOST_SUMS = 1024


def fits(isa: Isa, x: Value, filters: layout.Shape) -> bool:
    """Tell whether these kernels can run filters of the shape [group, *taps, channel, output]."""
    groups, *taps, channels, outputs = filters
    if x.dtype is not dtypes.float32 or groups == 1 or channels != outputs or isa.lanes % channels:
        return False
    return groups * channels >= isa.lanes and math.prod(taps) <= min(kernels.MOST_TAPS, _MOST_SUMS // channels)


def _walks(windows: Value, b: layout.Strides, c: layout.Strides) -> tuple[Any, ...]:
    """Return the pixels, taps, channels and group size of `windows` [batch, *sizes, group, *taps, channel]."""
    middle = windows.ndim // 2
    pixels, taps = (
        group_of(windows.shape, axes, windows.strides, b, c)
        for axes in (range(middle), range(middle + 1, windows.ndim - 1))
    )
    return pixels, taps, windows.shape[middle] * windows.shape[-1], int(windows.shape[-1])


def correlate(windows: Value, filters: Value) -> Value:
    """Return [batch, *sizes, channels], given `filters` [group, *taps, channel, output]."""
    groups, *taps, size, _ = filters.shape
    # As [*taps, turn, group, channel], where a channel's weight in each turn is the one for output `channel ^ turn`.
    weights = filters.moveaxis(0, -2).moveaxis(-3, -1).moveaxis(-2, 0).unsqueeze(-3)
    if size > 1:
        weights = prims.gather(weights, prims.iota(size, -3, 3) ^ prims.iota(size))
    weights = weights.laid_out_like(prims.full(weights.shape, 0, weights.dtype))
    shape = (*windows.shape[: len(taps) + 1], groups * size)
    strides, still = layout.dense_strides(shape), (0,) * windows.ndim
    walks = _walks(windows, still, strides[:-1] + still[len(taps) + 1 :])
    return Value("lanewise", (windows, prims.concrete(weights)), (*walks, None), shape, windows.dtype, strides)


def weight_gradient(windows: Value, slopes: Value) -> Value:
    """Return [*taps, channel, group, output], given `slopes` laid out like `windows` with one tap."""
    middle = windows.ndim // 2
    groups, *taps, size = windows.shape[middle:]
    walks = _walks(windows, slopes.strides, (0,) * windows.ndim)
    pixels = extent(walks[0])
    block = dims.larger(256, ceil_div(pixels, 64))
    shape = (ceil_div(pixels, block), math.prod(taps), size, groups, size)
    parts = Value("lanewise", (windows, slopes), (*walks, block), shape, windows.dtype, layout.dense_strides(shape))
    total = sum_parts(parts, "add")
    if size == 1:
        return total
    source = strided(total, (size, shape[1], size, groups, 1), (groups * size, size * groups * size, 1, size, 0))
    return prims.gather(source, prims.iota(size, -3, 3) ^ prims.iota(size)).copy()


def plan_lanewise(step: Invocation, isa: Isa, threads: int) -> Launch:
    pixel_group, tap_group, channels, size, block = step.node.attrs
    a, b, c = (*map(Operand.of, step.operands), Operand(step.results[0]))
    pixels, taps = extent(pixel_group), int(extent(tap_group))
    if block is None:
        kernel, block = kernels.correlate_kernel(isa, a.storage.dtype, size), 48 * ceil_div(4, size)
    else:
        heights = range(min(isa.accumulators // min(size, 4), 9), 0, -1)
        rows = min(heights, key=lambda height: ceil_div(taps, height) * (height + 1))
        kernel = kernels.gradient_kernel(isa, a.storage.dtype, b.storage.dtype, size, rows)
    blocks = (channels - isa.lanes) // kernels.MOST_CHANNELS + 1
    words = [*kernels.Lanewise(pixels, block, taps, channels, blocks), *as_words(pixel_group, tap_group)]
    return Launch(
        kernel, ceil_div(pixels, block) * blocks, (a, b, c), words, ("lanewise product", (pixels, channels, size, taps))
    )
