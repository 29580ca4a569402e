"""Generates the routine that copies a strip of A for the sparse microkernel, and marks which elements are not zero."""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

from oarlock.backends.cpu import elements, launch, packing
from oarlock.backends.cpu.builder import Function, Register
from oarlock.backends.cpu.isa import Isa
from oarlock.ir.dtypes import DType

MOST_ROWS = 128
# An A that is read across its lines keeps this many rows side by side, which fill a cache line.
ABREAST = 16
_SUMS_BYTES, _MARKS_BYTES = 1 << 17, 1 << 16


def slice_depth(isa: Isa) -> int:
    """Return the depths that are multiplied at a time: a word of marks, or half if that much of B crowds the cache."""
    return 64 if 64 * 12 * isa.vector_bytes <= isa.level1_bytes else 32


class Marked(NamedTuple):
    """The layout of a packed strip: room for its sums, a bit for each element, and the elements slice by slice."""

    isa: Isa
    start: Register
    rows: Register
    across: bool

    def marks(self, row: Register, first: Register) -> Register:
        """Return the word that has a bit for each depth of the slice that starts at `first`."""
        return self.start.at(_SUMS_BYTES, "i8").at(first // slice_depth(self.isa) * MOST_ROWS + row)

    def values(self, row: Register, first: Register) -> Register:
        """Return where a row's elements begin in that slice."""
        span, padded = slice_depth(self.isa), (self.rows + ABREAST - 1) & -ABREAST
        within = (row & -ABREAST) * span + (row & ABREAST - 1) if self.across else row * span
        return self.start.at(_SUMS_BYTES + _MARKS_BYTES, "i8").at(first * padded + within, "float")

    @property
    def step(self) -> int:
        return ABREAST if self.across else 1


@launch.compiled
def pack_marked(isa: Isa, dtype: DType, across: bool) -> Function:
    """Write a packer. `across` says that A is likely to be contiguous across its lines, and not in depth."""
    code = Function("kernel", packing.PARAMETERS)
    target, source, lines, count, depths, depth = code.parameters
    marked, span = Marked(isa, target, count, across), slice_depth(isa)
    with code.loop(0, depth, span) as first:
        copy = _copy_across if across else _copy_along
        copy(marked, dtype, source, lines, depths.at(first), first, (depth - first).min(span))
    return code


def _copy_along(
    marked: Marked, dtype: DType, source: Register, lines: Register, depths: Register, first: Register, count: Register
) -> None:
    code, isa, stored = source.code, marked.isa, elements.in_memory(dtype)
    read, span, lanes = packing.reader(isa, dtype), slice_depth(isa), isa.lanes
    marks = marked.marks(code.index(0), first)

    def copy(row: Register, k: Any, width: int, is_run: bool) -> Register:
        offsets = depths.at(k).load("i64", 1 if is_run else width)
        values = read(source.at(lines.at(row).load(), stored).at(offsets, stored), width)
        marked.values(row, first).at(k, "float").store(values)
        return values.ne(0).convert("bitcast", f"i{width}", 1).convert("zext", "i64") << k

    for is_plain in code.either(count.eq(span) & packing.is_run(depths, span)):
        if is_plain:
            with code.loop(0, marked.rows) as row:
                bits = [copy(row, k, lanes, True) for k in range(0, span, lanes)]
                marks.at(row).store(functools.reduce(operator.or_, bits, code.index(0)))
            continue
        with code.loop(0, marked.rows) as row:
            marks.at(row).store(0)
        for width, start, end in (lanes, 0, count & -lanes), (1, count & -lanes, count):
            with code.loop(start, end, width) as k:
                for is_run in code.either(packing.is_run(depths.at(k), width)):
                    with code.loop(0, marked.rows) as row:
                        marks.at(row).store(marks.at(row).load() | copy(row, k, width, is_run))


def _copy_across(
    marked: Marked, dtype: DType, source: Register, lines: Register, depths: Register, first: Register, count: Register
) -> None:
    code, stored, read = source.code, elements.in_memory(dtype), packing.reader(marked.isa, dtype)
    with code.loop(0, marked.rows, ABREAST) as row:
        target, marks = marked.values(row, first), marked.marks(row, first)
        marks.store(code.constant(0, "i64", ABREAST))
        for is_run in code.either(packing.is_run(lines.at(row), ABREAST)):
            places = source.at(lines.at(row).load("i64", 1 if is_run else ABREAST), stored)
            # Half a word at a time, so that marks take no more lanes than values do.
            with code.loop(0, count, 32) as half:
                bits, bit = (code.variable(code.constant(value, "i32", ABREAST)) for value in (0, 1))
                with code.loop(half, count.min(half + 32)) as k:
                    values = read(places.at(depths.at(k).load(), stored), ABREAST)
                    target.at(k * ABREAST, "float").store(values)
                    bits.set(bits.get() | values.ne(0).select(bit.get(), 0))
                    bit.set(bit.get() << 1)
                marks.store(marks.load("i64", ABREAST) | bits.get().convert("zext", "i64") << half)
