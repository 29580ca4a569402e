"""Generates the microkernel that skips the zeros in A, of which a ReLU leaves half or more.

It gives the bits of the dense microkernel: the other terms are added in the same order, and nothing is skipped where B
holds an infinity or a NaN. So the driver is free to choose between the two by looking at the data.

Rows have their zeros in different places and cannot share loads of B. One row therefore meets many columns, in a slice
of B that is shallow enough to stay in the first-level cache.
"""

from __future__ import annotations

import functools
import operator

from oarlock.backends.cpu import elements, functions, launch, lookahead
from oarlock.backends.cpu.builder import Function, Register, Variable
from oarlock.backends.cpu.isa import Isa
from oarlock.backends.cpu.sparse_packing import Marked, slice_depth
from oarlock.backends.cpu.tile_kernel import Corner, Tile, read_strip
from oarlock.ir.dims import ceil_div

# The sums that a row keeps in registers. Fewer would wait for each other, and more would crowd the cache.
_VECTORS = 8
_LINES_FOR_EACH_ROW = 4


def panels_at_once(tile: Tile) -> int:
    return ceil_div(_VECTORS, tile.vectors)


class _Sparse:
    def __init__(self, isa: Isa, tile: Tile, across: bool) -> None:
        self.code = code = Function("kernel", ("ptr",), "ptr")
        self.isa, self.tile, self.strip = isa, tile, read_strip(code)
        self.marked = Marked(isa, self.strip.a, self.strip.rows, across)
        self.wanted, self.wide = code.variable(self.strip.top), tile.vectors * isa.lanes

    def generate(self) -> Function:
        code, strip, vectors, group = self.code, self.strip, self.tile.vectors, panels_at_once(self.tile)
        count = strip.vectors // vectors
        with code.loop(0, count, group) as start:
            # A ragged edge repeats the last panel.
            numbers = [(start + at).min(count - 1) for at in range(group)]
            columns = [strip.c_columns.at(number * vectors + at).load() for number in numbers for at in range(vectors)]
            with code.loop(0, strip.depth, slice_depth(self.isa)) as first:
                panels = [strip.b.at(number * strip.panel_step + first * self.wide, "float") for number in numbers]
                b = [panel.at(at * self.isa.lanes, "float") for panel in panels for at in range(vectors)]
                self._multiply_slice(b, first, columns)
        code.leave(self.wanted.get())
        return code

    def _load(self, column: Register, k: Register) -> Register:
        return column.at(k * self.wide, "float").load("float", self.isa.lanes)

    def _unskippable(self, b: list[Register], depth: Register) -> Register:
        """Return a bit for each depth unless the slice is finite, since zero times anything else is NaN."""
        code, lanes = self.code, self.isa.lanes
        found = code.variable(code.constant(0, "i32", lanes))
        with code.loop(0, depth) as k:
            row = [self._load(column, k) for column in b]
            found.set(functools.reduce(operator.or_, [elements.bits_of(x - x) for x in row]) | found.get())
        is_finite = found.get().ne(0).convert("bitcast", f"i{lanes}", 1).eq(0)
        return is_finite.select(0, code.index(-1) >> 64 - depth)

    def _multiply_slice(self, b: list[Register], first: Register, columns: list[Register]) -> None:
        code, strip, lanes, span = self.code, self.strip, self.isa.lanes, slice_depth(self.isa)
        forced = self._unskippable(b, (strip.depth - first).min(span))
        for is_last in code.either(first + span >= strip.depth):
            with code.loop(0, strip.rows) as row:
                kept = [strip.a.at((row * len(b) + at) * lanes, "float") for at in range(len(b))]
                sums = [code.variable(code.constant(0, "float", lanes)) for _ in b]
                with code.when(first.ne(0)):
                    for total, place in zip(sums, kept):
                        total.set(place.load("float", lanes))
                lookahead.fetch_several(self.wanted, strip.floor, _LINES_FOR_EACH_ROW)
                if is_last:
                    Corner(self.isa, self.tile, strip, row + 1, columns).prefetch()
                self._add_terms(sums, b, self.marked.values(row, first), self.marked.marks(row, first).load() | forced)
                if is_last:
                    Corner(self.isa, self.tile, strip, row, columns).store(sums)
                    continue
                for total, place in zip(sums, kept):
                    place.store(total.get())

    def _add_terms(self, sums: list[Variable], b: list[Register], factors: Register, marks: Register) -> None:
        code, isa, bits = self.code, self.isa, self.code.variable(marks)
        with code.forever() as exhausted:
            with code.when(bits.get().eq(0)):
                code.jump(exhausted)
            k = code.call("llvm.cttz.i64", [bits.get(), code.constant(1, "i1")], "i64")
            bits.set(bits.get() & bits.get() - 1)
            factor = factors.at(k * self.marked.step, "float").load("float").splat(isa.lanes)
            for total, column in zip(sums, b):
                term = self._load(column, k)
                total.set(functions.fma(factor, term, total.get(), isa).pinned(isa.vector_register))


@launch.compiled
def sparse_kernel(isa: Isa, tile: Tile, across: bool) -> Function:
    """The tile has one row, and the strip's A comes from `pack_marked`."""
    return _Sparse(isa, tile, across).generate()
