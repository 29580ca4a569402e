"""Generates kernels for depthwise convolutions, and for groups so small that one vector spans several.

A strip of pixels along a row stays in registers while the filter slides past it, so each input is loaded once for a
whole row of taps. Inputs are found through a table of addresses in which padding points at zeros: nothing is copied.

Lane c of the image only ever meets lane c of the weights. A group of s channels then takes s turns, of which turn r
belongs to output `c ^ r`. So the inner loops are all multiply-adds, and lanes are exchanged outside them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from oarlock.backends.cpu import elements, functions, launch, offsets
from oarlock.backends.cpu.builder import Function, Register
from oarlock.backends.cpu.epilogue import Epilogue, Finisher
from oarlock.backends.cpu.isa import Isa
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType

MOST_CHANNELS, MOST_SUMS, WIDEST_STRIP = 512, 512, 8
_TAPS_AT_ONCE = 5


class Sweep(NamedTuple):
    """How the filter moves along a row, which decides a kernel's code."""

    pixels: int
    taps: int
    stride: int
    dilation: int
    # For a transposed convolution, the padding modulo the stride. Otherwise None.
    phase: int | None

    def meetings(self) -> list[tuple[int, int, int]]:
        """Return each input column, tap and pixel of a strip that meet."""
        pairs = [(tap, pixel) for tap in range(self.taps) for pixel in range(self.pixels)]
        if self.phase is None:
            return sorted((pixel * self.stride + tap * self.dilation, tap, pixel) for tap, pixel in pairs)
        reaches = [(pixel + self.phase - tap * self.dilation, tap, pixel) for tap, pixel in pairs]
        return sorted((reach // self.stride, tap, pixel) for reach, tap, pixel in reaches if not reach % self.stride)

    @property
    def advance(self) -> int:
        """Input columns from one strip to the next."""
        return self.pixels * self.stride if self.phase is None else self.pixels // self.stride


class Axis(NamedTuple):
    """The batch, depth, height or width. `source` is the image that the filter reads, and `target` the other one."""

    source_size: Any
    source_stride: Any
    target_size: Any
    target_stride: Any
    taps: Any = 1
    stride: Any = 1
    dilation: Any = 1
    before: Any = 0


class Lanewise(NamedTuple):
    """The launch's first words. Four Axes follow."""

    strips: Any
    strip_block: Any
    strips_in_row: Any
    channels: Any
    channel_blocks: Any


class _Task:
    """A block of channels in a run of strips."""

    def __init__(self, isa: Isa, sweep: Sweep, source_type: DType, group: int) -> None:
        self.isa, self.sweep, self.source_type, self.code = isa, sweep, source_type, launch.new_kernel()
        self.is_staged = group > 1
        frame, words, task, scratch = self.code.parameters
        self.frame, self.last_words = frame, words.at(len(Lanewise._fields) + 4 * len(Axis._fields))
        self.operands = [launch.operand(frame, at) for at in range(3)]
        self.sizes = sizes = launch.read_words(words, Lanewise)
        self.axes = [launch.read_words(words.at(len(sizes) + at * len(Axis._fields)), Axis) for at in range(4)]
        self.taps = self.axes[1].taps * self.axes[2].taps * sweep.taps
        self.columns = sorted({column for column, _, _ in sweep.meetings()})
        most = MOST_SUMS * WIDEST_STRIP
        lengths = MOST_CHANNELS, MOST_CHANNELS, MOST_SUMS, MOST_SUMS, WIDEST_STRIP, most, most * isa.lanes // 2, 0
        self.zeros, self.sink, self.row_starts, self.row_taps, *tables = offsets.carve(scratch, lengths)
        self.targets, self.sources, self.staged, self.sums = tables
        self.part, block = task // sizes.channel_blocks, task % sizes.channel_blocks
        self.first_channel = block * MOST_CHANNELS
        self.channels = block.eq(sizes.channel_blocks - 1).select(sizes.channels - self.first_channel, MOST_CHANNELS)
        self.rows = self.code.variable(0)
        for channel, _ in self.vectors():
            self.zeros.at(channel, "float").store(self.code.constant(0, "float", isa.lanes))

    def vectors(self) -> Iterator[tuple[Register, Register]]:
        """Yield each vector's channel in the block, and what that would be if the last did not overlap."""
        with self.code.loop(0, self.channels, self.isa.lanes) as channel:
            yield channel.min(self.channels - self.isa.lanes), channel

    def strips(self, target: Register, target_type: DType, beyond: Register) -> Iterator[None]:
        """Fill in the tables for each strip. Target pixels past the row's end point at `beyond`."""
        code, sizes, sweep, across = self.code, self.sizes, self.sweep, self.axes[-1]
        source_element, target_element = elements.in_memory(self.source_type), elements.in_memory(target_type)
        begin = self.part * sizes.strip_block
        end = (begin + sizes.strip_block).min(sizes.strips)
        columns, pixels = code.integers(self.columns), code.lane_numbers(sweep.pixels)
        column_steps, pixel_steps = columns * across.source_stride, pixels * across.target_stride
        left = 0 - across.before if sweep.phase is None else across.before // sweep.stride
        with code.loop(begin // sizes.strips_in_row, (end - 1) // sizes.strips_in_row + 1) as row:
            row_start = target.at(self._list_rows(row) + self.first_channel, target_element)
            before = row * sizes.strips_in_row
            with code.loop((begin - before).max(0), (end - before).min(sizes.strips_in_row)) as strip:
                pixel, column = strip * sweep.pixels, strip * sweep.advance + left
                places = row_start.at(pixel_steps + pixel * across.target_stride, target_element)
                self.targets.store((pixels + pixel < across.target_size).select(places, beyond))
                inside = (columns + column).below(across.source_size)
                steps = column_steps + column * across.source_stride
                with code.loop(0, self.rows.get()) as at:
                    places = self.operands[0].at(steps + self.row_starts.at(at).load(), source_element)
                    self.sources.at(at * len(self.columns)).store(inside.select(places, self.zeros))
                yield

    def _list_rows(self, row: Register) -> Register:
        """List the source rows that a target row meets, each with its first tap. Return the target row's offset."""
        batch, deep, down, _ = self.axes
        y, rest = row % down.target_size, row // down.target_size
        z, image = rest % deep.target_size, rest // deep.target_size
        self.rows.set(0)
        for z_tap, z_offset in self._met(deep, z):
            for y_tap, y_offset in self._met(down, y):
                at = self.rows.get()
                self.row_starts.at(at).store(image * batch.source_stride + z_offset + y_offset + self.first_channel)
                self.row_taps.at(at).store((z_tap * down.taps + y_tap) * self.sweep.taps)
                self.rows.set(at + 1)
        return image * batch.target_stride + z * deep.target_stride + y * down.target_stride

    def _met(self, axis: Axis, position: Register) -> Iterator[tuple[Register, Register]]:
        """Yield each tap that falls inside the source along one axis, and its offset there."""
        with self.code.loop(0, axis.taps) as tap:
            if self.sweep.phase is None:
                found = position * axis.stride + tap * axis.dilation - axis.before
                inside = found.below(axis.source_size)
            else:
                reach = position + axis.before - tap * axis.dilation
                found = reach.max(0) // axis.stride
                inside = (found * axis.stride).eq(reach) & (found < axis.source_size)
            with self.code.when(inside):
                yield tap, found * axis.source_stride

    def read(self, entry: Register, channel: Register, dtype: DType) -> Register:
        stored = elements.in_memory(dtype)
        place = entry.load("ptr").at(channel, stored)
        return elements.decode(place.load(stored, self.isa.lanes), dtype, self.isa)

    def batches_of_taps(self) -> list[range]:
        taps = self.sweep.taps
        return [range(first, min(first + _TAPS_AT_ONCE, taps)) for first in range(0, taps, _TAPS_AT_ONCE)]

    def slide(self, row: Register, channel: Register, taps: range) -> Iterator[tuple[Register, int, int]]:
        """Yield each source vector of a listed row, with a tap and a pixel that it meets."""
        lanes, first, loaded = self.isa.lanes, row * len(self.columns), {}
        table, staged = self.sources.at(first), self.staged.at(first * lanes, "float")
        for column, tap, pixel in self.sweep.meetings():
            at = self.columns.index(column)
            if tap in taps and at not in loaded and self.is_staged:
                loaded[at] = staged.at(at * lanes, "float").load("float", lanes)
            elif tap in taps and at not in loaded:
                loaded[at] = self.read(table.at(at), channel, self.source_type)
            if tap in taps:
                yield loaded[at], tap, pixel

    def strip_vectors(self, target_type: DType) -> Iterator[tuple[Register, Register]]:
        """Yield what `vectors` does, with the strip's sources ready to slide over."""
        for channel, slot in self.vectors():
            with self.code.when((slot % 16).eq(0)):
                self._fetch_ahead(channel, target_type)
            if self.is_staged:
                # Every turn reads them, and pixels that lie a power of two apart would push each other out of cache.
                with self.code.loop(0, self.rows.get() * len(self.columns), len(self.columns)) as first:
                    for at in range(len(self.columns)):
                        value = self.read(self.sources.at(first + at), channel, self.source_type)
                        self.staged.at((first + at) * self.isa.lanes, "float").store(value)
            yield channel, slot

    def _fetch_ahead(self, channel: Register, target_type: DType) -> None:
        """Ask for the targets of the strip below, and for those of its sources that this one does not read."""
        down, sweep = self.axes[-2], self.sweep
        ahead = channel + down.target_stride
        for pixel in range(sweep.pixels):
            self.targets.at(pixel).load("ptr").at(ahead, elements.in_memory(target_type)).prefetch(2)
        fresh = down.stride if sweep.phase is None else self.code.index(1)
        ahead = channel + down.source_stride * fresh
        with self.code.loop((self.rows.get() - fresh).max(0), self.rows.get()) as row:
            for column in range(len(self.columns))[-sweep.advance :]:
                place = self.sources.at(row * len(self.columns) + column).load("ptr")
                place.at(ahead, elements.in_memory(self.source_type)).prefetch(2)

    def multiply_add(self, a: Register, b: Register, total: Register) -> Register:
        return functions.fma(a, b, total, self.isa).pinned(self.isa.vector_register)


def _exchange(x: Register, mask: int) -> Register:
    return x.shuffle([lane ^ mask for lane in range(x.lanes)]) if mask else x


@launch.compiled
def correlate_kernel(isa: Isa, source_type: DType, epilogue: Epilogue | None, group: int, *sweep: Any) -> Function:
    """The operands are the source, the weights and the target.

    Depthwise weights are [tap, channel], and those of groups are [vector, tap, turn, lane].
    """
    task = _Task(isa, Sweep(*sweep), source_type, group)
    code, (_, weights, target), lines = task.code, task.operands, task.taps * group
    line_step = task.sizes.channels if group == 1 else code.index(isa.lanes)
    for _ in task.strips(target, dtypes.float32, task.sink):
        for channel, slot in task.strip_vectors(dtypes.float32):
            start = weights.at(
                task.first_channel + channel if group == 1 else (task.first_channel + slot) * lines, "float"
            )
            results: list[Register] = []
            for turn in range(group):
                sums = [code.variable(code.constant(0, "float", isa.lanes)) for _ in range(task.sweep.pixels)]
                with code.loop(0, task.rows.get()) as row:
                    first = start.at((task.row_taps.at(row).load() * group + turn) * line_step, "float")
                    for taps in task.batches_of_taps():
                        held = {
                            tap: first.at(line_step * group * tap, "float").load("float", isa.lanes) for tap in taps
                        }
                        for value, tap, pixel in task.slide(row, channel, taps):
                            sums[pixel].set(task.multiply_add(value, held[tap], sums[pixel].get()))
                terms = [_exchange(total.get(), turn) for total in sums]
                results = [(a + b).pinned(isa.vector_register) for a, b in zip(results, terms)] if turn else terms
            if epilogue:
                finisher = Finisher(isa, epilogue, task.frame, task.last_words)
                results = [finisher.finish(result, task.first_channel + channel) for result in results]
            for pixel, result in enumerate(results):
                task.targets.at(pixel).load("ptr").at(channel, "float").store(result)
    return code


@launch.compiled
def gradient_kernel(isa: Isa, source_type: DType, slope_type: DType, group: int, *sweep: Any) -> Function:
    """The operands are the source, the target's slopes, and the sums as [part, tap, turn, channel]."""
    task = _Task(isa, Sweep(*sweep), source_type, group)
    code, (_, slopes, result), lines = task.code, task.operands, task.taps * group

    def sum_at(slot: Register, line: Register) -> Register:
        return task.sums.at(slot * lines + line * isa.lanes, "float")

    for _, slot in task.vectors():
        with code.loop(0, lines) as line:
            sum_at(slot, line).store(code.constant(0, "float", isa.lanes))
    for _ in task.strips(slopes, slope_type, task.zeros):
        for channel, slot in task.strip_vectors(slope_type):
            given = [task.read(task.targets.at(pixel), channel, slope_type) for pixel in range(task.sweep.pixels)]
            for turn in range(group):
                held = [_exchange(slope, turn) for slope in given]
                with code.loop(0, task.rows.get()) as row:
                    first = sum_at(slot, task.row_taps.at(row).load() * group + turn)
                    for taps in task.batches_of_taps():
                        places = {tap: first.at(tap * group * isa.lanes, "float") for tap in taps}
                        sums = {tap: place.load("float", isa.lanes) for tap, place in places.items()}
                        for value, tap, pixel in task.slide(row, channel, taps):
                            sums[tap] = task.multiply_add(value, held[pixel], sums[tap])
                        for tap, place in places.items():
                            place.store(sums[tap])
    with code.loop(0, lines) as line:
        start = result.at((task.part * lines + line) * task.sizes.channels + task.first_channel, "float")
        for channel, slot in task.vectors():
            start.at(channel, "float").store(sum_at(slot, line).load("float", isa.lanes))
    return code
