"""Generates the routines that copy a block of a matrix into the order and type that the microkernel reads fastest.

Each is `void pack(ptr target, ptr source, ptr lines, i64 count, ptr depths, i64 depth)`. The element at line i and
depth k is `source[lines[i] + depths[k]]`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

from oarlock.backends.cpu import elements, launch
from oarlock.backends.cpu.builder import Function, Register
from oarlock.backends.cpu.isa import Isa
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType

# Packed rows lie this many elements further apart than their length, so that they fall in different cache sets.
ROW_GAP = 16
PARAMETERS = "ptr", "ptr", "ptr", "i64", "ptr", "i64"


def reader(isa: Isa, dtype: DType) -> Callable[[Register, int], Register]:
    return lambda place, lanes: elements.decode(place.load(elements.in_memory(dtype), lanes), dtype, isa)


def is_run(table: Register, length: int) -> Register:
    """Tell whether the next `length` offsets are consecutive."""
    code = table.code
    if length == 1:
        return code.constant(1, "i1")
    matches = table.load("i64", length).eq(code.lane_numbers(length) + table.load())
    return matches.convert("bitcast", f"i{length}", 1).eq(-1)


@launch.compiled
def pack_panels(isa: Isa, dtype: DType, width: int, vectors: int, transposes: bool, pairs: bool = False) -> Function:
    """Write panels of `vectors * width` lines, each with its lines side by side at every depth.

    `transposes` says that the source is likely to be contiguous in depth, and not across lines. With `pairs`, each word
    written holds the bfloat16 at two depths, and an odd depth ends with a zero.
    """
    code, read = Function("kernel", PARAMETERS), reader(isa, dtype)
    target, source, lines, count, depths, depth = code.parameters
    stored, element, grain = elements.in_memory(dtype), elements.in_register(dtype), 2 if pairs else 1
    lanes, row = isa.vector_bytes // dtypes.compute_type(dtype).itemsize, vectors * width
    words = (depth + grain - 1) // grain

    def start_of(line: Register) -> Register:
        return target.at(line // row * (words * row) + line % row, element)

    def across(place: Register, word: Register, count: int) -> Register:
        if not pairs:
            return read(place.at(depths.at(word).load(), stored), count)
        low, high = (
            place.at(depths.at(word * 2 + k).load(), stored).load(stored, count).convert("zext", "i32") for k in (0, 1)
        )
        return elements.float_from(low | (word * 2 + 1 < depth).select(high << 16, 0))

    def one_by_one(line: Register, first: Register, last: Register) -> None:
        with code.loop(0, width) as at:
            start, place = start_of(line).at(at, element), source.at(lines.at(line + at).load(), stored)
            with code.loop(first, last) as word:
                start.at(word * row, element).store(across(place, word, 1))

    if transposes:
        with code.loop(0, count, width) as line:
            start, places = start_of(line), [source.at(lines.at(line + at).load(), stored) for at in range(width)]
            with code.loop(0, words, lanes) as word:
                k, span = word * grain, lanes * grain
                for whole in code.either((k + span <= depth) & is_run(depths.at(k), span)):
                    if not whole:
                        one_by_one(line, word, (word + lanes).min(words))
                        continue
                    runs = [place.at(depths.at(k).load(), stored) for place in places]
                    square = [run.load("float", lanes) if pairs else read(run, lanes) for run in runs]
                    for at, column in enumerate(elements.transpose(square + square[-1:] * (lanes - width))):
                        start.at((word + at) * row, element).store(column.shuffle(range(width)))
        return code

    def vector_by_vector(line: Register, first: Register, last: Register) -> None:
        with code.loop(line, line + row, width) as part:
            for whole in code.either(is_run(lines.at(part), width)):
                if not whole:
                    one_by_one(part, first, last)
                    continue
                start, place = start_of(part), source.at(lines.at(part).load(), stored)
                with code.loop(first, last) as word:
                    start.at(word * row, element).store(across(place, word, width))

    # Taking a few depths at a time reads the source along its lines, and writes whole cache lines. A panel narrower
    # than a vector still copies whole ones, and later depths overwrite the excess, so there must be enough of them.
    band, span = 8, -(-row // lanes) * lanes
    with code.loop(0, words, band) as first:
        bases = [source.at(depths.at(first + more).load(), stored) for more in range(band)]
        panel, is_full = code.variable(target.at(first * row, element)), first + band + (span - 1) // row <= words
        with code.loop(0, count, row) as line:
            for whole in code.either(is_run(lines.at(line), span) & is_full):
                if not whole:
                    vector_by_vector(line, first, (first + band).min(words))
                    continue
                offset = lines.at(line).load()
                for more, at in itertools.product(range(band), range(0, span, lanes)):
                    place = (source if pairs else bases[more]).at(offset, stored).at(at, stored)
                    copied = across(place, first + more, lanes) if pairs else read(place, lanes)
                    panel.get().at(more * row + at, element).store(copied)
            panel.set(panel.get().at(words * row, element))
    return code


@launch.compiled
def pack_rows(isa: Isa, dtype: DType) -> Function:
    """Write each line's elements one after another."""
    code, read = Function("kernel", PARAMETERS), reader(isa, dtype)
    target, source, lines, count, depths, depth = code.parameters
    stored, element, band = elements.in_memory(dtype), elements.in_register(dtype), 2 * isa.lanes
    with code.loop(0, depth, band) as first:
        offset = depths.at(first).load()
        for whole in code.either((first + band <= depth) & is_run(depths.at(first), band)):
            with code.loop(0, count) as line:
                start, place = target.at(line * (depth + ROW_GAP), element), source.at(lines.at(line).load(), stored)
                if whole:
                    start.at(first, element).store(read(place.at(offset, stored), band))
                    continue
                with code.loop(first, (first + band).min(depth)) as k:
                    start.at(k, element).store(read(place.at(depths.at(k).load(), stored), 1))
    return code
