"""Generates kernels for depthwise convolutions, and for groups so small that one vector spans several.

Lane c of the image only ever meets lane c of the weights. A group of s channels then takes s sums, of which sum r
belongs to output `c ^ r`. So the inner loops are all multiply-adds, and lanes are exchanged once, outside them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from oarlock.backends.cpu import elements, functions, launch, offsets
from oarlock.backends.cpu.builder import Function, Register
from oarlock.backends.cpu.isa import Isa
from oarlock.ir.dtypes import DType

MOST_PIXELS, MOST_TAPS, MOST_CHANNELS = 512, 256, 256
# The weight gradient takes this many pixels past its sums at a time, so that they stay in the first-level cache.
_PIXELS_AT_ONCE = 32


class Lanewise(NamedTuple):
    """The launch's first words. Two groups of dimensions follow: the pixels and the taps."""

    pixels: Any
    pixel_block: Any
    taps: Any
    channels: Any
    channel_blocks: Any


class _Task:
    def __init__(self, isa: Isa) -> None:
        self.isa, self.code = isa, launch.new_kernel()
        frame, words, task, scratch = self.code.parameters
        self.a, self.b, self.c = (launch.operand(frame, at) for at in range(3))
        self.sizes = sizes = launch.read_words(words, Lanewise)
        self.pixel_group, tap_group = offsets.find_groups(words.at(len(Lanewise._fields)), 2)
        self.a_pixels, self.b_pixels, self.unused, self.taps, self.sums = offsets.carve(scratch, [MOST_PIXELS] * 5)
        offsets.fill(tap_group, 0, sizes.taps, self.taps, self.unused, self.unused)
        self.part, block = task // sizes.channel_blocks, task % sizes.channel_blocks
        self.first_pixel, self.first_channel = self.part * sizes.pixel_block, block * MOST_CHANNELS
        self.end_pixel = (self.first_pixel + sizes.pixel_block).min(sizes.pixels)
        self.end_channel = block.eq(sizes.channel_blocks - 1).select(sizes.channels, self.first_channel + MOST_CHANNELS)

    def vectors(self) -> Iterator[tuple[Register, Register]]:
        """Yield each vector's channel, and its distance from the block's first if the last did not overlap."""
        with self.code.loop(self.first_channel, self.end_channel, self.isa.lanes) as channel:
            yield channel.min(self.end_channel - self.isa.lanes), channel - self.first_channel

    def read(self, start: Register, offset: Register, dtype: DType) -> Register:
        stored = elements.in_memory(dtype)
        return elements.decode(start.at(offset, stored).load(stored, self.isa.lanes), dtype, self.isa)


def _exchange(x: Register, mask: int) -> Register:
    return x.shuffle([lane ^ mask for lane in range(x.lanes)]) if mask else x


@launch.compiled
def correlate_kernel(isa: Isa, dtype: DType, group: int) -> Function:
    """C[pixel, c] is the sum over r of lane `c ^ r` of the sum over taps of A[pixel + tap] B[tap, r]."""
    task, at_once = _Task(isa), min(group, 4)
    code, sizes, rows = task.code, task.sizes, min(isa.accumulators // at_once, 8)
    count = task.end_pixel - task.first_pixel
    offsets.fill(task.pixel_group, task.first_pixel, count, task.a_pixels, task.unused, task.b_pixels)
    with code.loop(0, count, rows) as top:
        starts = [task.a.at(task.a_pixels.at(top + row).load(), elements.in_memory(dtype)) for row in range(rows)]
        for channel, _ in task.vectors():
            for first in range(0, group, at_once):
                sums = [[code.variable(code.constant(0, "float", isa.lanes)) for _ in range(at_once)] for _ in starts]
                with code.loop(0, sizes.taps) as tap:
                    offset = task.taps.at(tap).load() + channel
                    weights = task.b.at((tap * group + first) * sizes.channels + channel, "float")
                    # Whichever side has fewer vectors is held in registers.
                    held = [task.read(start, offset, dtype) for start in starts] if rows < at_once else None
                    for turn in range(at_once):
                        weight = weights.at(sizes.channels * turn, "float").load("float", isa.lanes)
                        for row, start in enumerate(starts):
                            pixel = held[row] if held else task.read(start, offset, dtype)
                            sums[row][turn].set(functions.fma(pixel, weight, sums[row][turn].get(), isa))
                places = [task.c.at(task.b_pixels.at(top + row).load() + channel, "float") for row in range(rows)]
                results = []
                for place, turns in zip(places, sums):
                    terms = [_exchange(total.get(), first + turn) for turn, total in enumerate(turns)]
                    results.append(sum(terms[1:], terms[0] + place.load("float", isa.lanes) if first else terms[0]))
                for place, result in zip(places, results):
                    place.store(result)
    return code


@launch.compiled
def gradient_kernel(isa: Isa, a_type: DType, b_type: DType, group: int, rows: int) -> Function:
    """C[part, tap, r, c] sums A[pixel + tap, c] B[pixel, c ^ r] over a part of the pixels, `rows` taps at a time."""
    task, at_once = _Task(isa), min(group, 4)
    code, sizes, width = task.code, task.sizes, MOST_CHANNELS + isa.lanes
    with code.loop(task.first_pixel, task.end_pixel, _PIXELS_AT_ONCE) as begin:
        count = (task.end_pixel - begin).min(_PIXELS_AT_ONCE)
        offsets.fill(task.pixel_group, begin, count, task.a_pixels, task.b_pixels, task.unused)
        for channel, slot in task.vectors():
            b = task.b.at(channel, elements.in_memory(b_type))
            with code.loop(0, sizes.taps, rows) as top:
                starts = [
                    task.a.at(task.taps.at(top + row).load() + channel, elements.in_memory(a_type))
                    for row in range(rows)
                ]
                for first in range(0, group, at_once):
                    sums = [
                        [code.variable(code.constant(0, "float", isa.lanes)) for _ in range(at_once)] for _ in starts
                    ]
                    with code.loop(0, count) as pixel:
                        offset, slope = (
                            task.a_pixels.at(pixel).load(),
                            task.read(b, task.b_pixels.at(pixel).load(), b_type),
                        )
                        values = [task.read(start, offset, a_type) for start in starts] if at_once > 1 else None
                        for turn in range(at_once):
                            turned = _exchange(slope, first + turn)
                            for row, start in enumerate(starts):
                                value = values[row] if values else task.read(start, offset, a_type)
                                sums[row][turn].set(functions.fma(value, turned, sums[row][turn].get(), isa))
                    for row, turns in enumerate(sums):
                        for turn, total in enumerate(turns):
                            place = task.sums.at(((top + row) * group + first + turn) * width + slot, "float")
                            old = place.load("float", isa.lanes)
                            place.store(begin.eq(task.first_pixel).select(total.get(), total.get() + old))
    with code.loop(0, sizes.taps * group) as line:
        target = task.c.at((task.part * sizes.taps * group + line) * sizes.channels, "float")
        for channel, slot in task.vectors():
            target.at(channel, "float").store(task.sums.at(line * width + slot, "float").load("float", isa.lanes))
    return code
