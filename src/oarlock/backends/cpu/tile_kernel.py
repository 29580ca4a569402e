"""Generates the register-tile microkernel, which does the arithmetic of every matrix product and convolution.

A is read through two tables of offsets, one for its rows and one for its depth. So filter taps, strides, dilation and
transposition all look alike here, and nothing is unfolded in memory. A ragged edge repeats the last row or overlaps the
last vector of columns, which only stores some results twice.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

from oarlock.backends.cpu import elements, functions, launch, lookahead
from oarlock.backends.cpu.builder import Function, Register, Variable
from oarlock.backends.cpu.epilogue import Epilogue, Finisher, streams
from oarlock.backends.cpu.isa import Isa
from oarlock.ir.dtypes import DType

# Depths in one turn of the innermost loop. Every block of the depth starts at a multiple of this.
MOST_UNROLLED = 16


class Tile(NamedTuple):
    dtype: DType
    rows: int
    vectors: int
    # Columns in each vector. It is fewer than the CPU's lanes only when the result has no more.
    width: int
    # Whether B is packed in panels, or read where it lies.
    packed: bool
    # Whether A and B hold pairs of bfloat16, which the CPU's dot instruction multiplies at once.
    pairs: bool = False
    # The distance between A's elements within each turn of the loop, or 0 if the table must be read for each.
    a_step: int = 0
    epilogue: Epilogue | None = None

    @property
    def unrolled(self) -> int:
        return (4 if self.rows * self.vectors > 12 else 8) * (2 if self.pairs else 1)


class Strip(NamedTuple):
    """The microkernel's argument: C[rows, columns] (+)= A[rows, depth] B[depth, columns]. Offsets count elements."""

    a: Any
    a_rows: Any
    a_depth: Any
    b: Any
    # From one panel of B to the next, and from one of its rows to the next.
    panel_step: Any
    b_step: Any
    c: Any
    c_rows: Any
    c_columns: Any
    rows: Any
    vectors: Any
    depth: Any
    accumulates: Any
    # The stack of lines to prefetch. The microkernel returns its new top.
    top: Any
    floor: Any
    # For an epilogue: whether this is the last block of the depth, where `c` is in the result, and its arguments.
    finishes: Any
    c_start: Any
    frame: Any
    words: Any


def read_strip(code: Function) -> Strip:
    addresses = "a", "a_rows", "a_depth", "b", "c", "c_rows", "c_columns", "top", "floor", "frame", "words"
    return launch.read_words(code.parameters[0], Strip, addresses)


def _dot(a: Register, b: Register, total: Register, isa: Isa) -> Register:
    """Add to each lane of `total` the products of the two bfloat16 that it holds in `a` and `b`."""
    if isa.bfloat16_dot == "native":
        pairs = [x.convert("bitcast", "bfloat", 2 * x.lanes) for x in (a, b)]
        return total.code.call("llvm.x86.avx512bf16.dpbf16ps.512", [total, *pairs], "float", total.lanes)
    a, b = elements.bits_of(a), elements.bits_of(b)
    for halves in ((a & 0xFFFF0000, b & 0xFFFF0000), (a << 16, b << 16)):
        total = functions.fma(elements.float_from(halves[0]), elements.float_from(halves[1]), total, isa)
    return total


class Corner(NamedTuple):
    """A tile of C, by its first row and the column at which each of its vectors starts."""

    isa: Isa
    tile: Tile
    strip: Strip
    top: Register
    columns: list[Register]

    def _rows(self) -> list[Register]:
        return [self.strip.c_rows.at(self.top + row).load() for row in range(self.tile.rows)]

    def _places(self, start: Register, dtype: DType) -> list[Register]:
        element = elements.in_memory(dtype)
        starts = [start.at(row, element) for row in self._rows()]
        return [start.at(column, element) for start in starts for column in self.columns]

    def prefetch(self) -> None:
        tile, strip = self.tile, self.strip
        arrays = [(strip.c, tile.dtype)]
        if tile.epilogue:
            found = streams(tile.epilogue, strip.frame)
            arrays = [(start.at(strip.c_start, elements.in_memory(dtype)), dtype) for start, dtype in found]
        for start, dtype in arrays:
            for place in self._places(start, dtype)[:: 64 // self.isa.vector_bytes if tile.vectors > 1 else 1]:
                place.prefetch()

    def store(self, sums: list[Variable]) -> None:
        tile, strip, code = self.tile, self.strip, self.top.code
        for total in sums:
            total.set(total.get() + 0)  # A sum that underflows to -0 would otherwise show whether zeros were skipped.
        with code.when(strip.accumulates.ne(0)):
            # Every load comes before any store, since at an edge two sums share a place.
            for total, place in zip(sums, self._places(strip.c, tile.dtype)):
                total.set(total.get() + place.load(total.element, tile.width))
        for finishes in code.either(strip.finishes.ne(0)) if tile.epilogue else [False]:
            if finishes and tile.epilogue:
                self._finish(sums, tile.epilogue)
                continue
            for total, place in zip(sums, self._places(strip.c, tile.dtype)):
                place.store(total.get())

    def _finish(self, sums: list[Variable], epilogue: Epilogue) -> None:
        strip = self.strip
        finisher, target = (
            Finisher(self.isa, epilogue, strip.frame, strip.words),
            launch.operand(strip.frame, epilogue.target),
        )
        for total, (row, column) in zip(sums, itertools.product(self._rows(), self.columns)):
            value = finisher.finish(total.get(), column, offset := strip.c_start + row + column)
            target.at(offset, value.element).store(value)


@launch.compiled
def tile_kernel(isa: Isa, tile: Tile) -> Function:
    code = Function("kernel", ("ptr",), "ptr")
    strip = read_strip(code)
    element, lanes = elements.in_memory(tile.dtype), isa.vector_bytes // tile.dtype.itemsize
    b_step = tile.vectors * tile.width if tile.packed else strip.b_step
    stored, grain = ("i16", 2) if tile.pairs else (element, 1)
    multiply_add = _dot if tile.pairs else functions.fma
    wanted = code.variable(strip.top)
    with code.loop(0, strip.rows, tile.rows) as top:
        rows = [strip.a.at(strip.a_rows.at(top + row).load(), stored) for row in range(tile.rows)]
        panel = code.variable(strip.b)
        with code.loop(0, strip.vectors, tile.vectors) as left:
            starts = [strip.c_columns.at(left + vector).load() for vector in range(tile.vectors)]
            corner = Corner(isa, tile, strip, top, starts)
            with code.when(strip.depth >= 32):
                corner.prefetch()
            sums = [code.variable(code.constant(0, element, lanes)) for _ in range(tile.rows * tile.vectors)]
            b = code.variable(panel.get())

            def multiply(offset: Register, further: int = 0) -> None:
                columns = [b.get().at(vector * lanes, element).load(element, lanes) for vector in range(tile.vectors)]
                for row, start in enumerate(rows):
                    factor = start.at(offset, stored).at(further, stored).load(element).splat(lanes)
                    for total, column in zip(sums[row * tile.vectors :], columns):
                        total.set(multiply_add(factor, column, total.get(), isa).pinned(isa.vector_register))
                for line in range(0, 0 if tile.packed else tile.vectors * isa.vector_bytes, 64):
                    b.get().at(b_step * 8, element).at(line, "i8").prefetch()
                b.set(b.get().at(b_step, element))

            whole = strip.depth - strip.depth % tile.unrolled
            with code.loop(0, whole, tile.unrolled) as depth:
                for _ in range(0, isa.vector_bytes, 32):
                    lookahead.fetch_one(wanted, strip.floor)
                first = strip.a_depth.at(depth).load()
                for more in range(0, tile.unrolled, grain):
                    multiply(first if tile.a_step else strip.a_depth.at(depth + more).load(), more * tile.a_step)
            with code.loop(whole, strip.depth, grain) as depth:
                multiply(strip.a_depth.at(depth).load())
            results = [total.get() if tile.width == lanes else total.get().shuffle(range(tile.width)) for total in sums]
            corner.store(list(map(code.variable, results)))
            panel.set(panel.get().at(strip.panel_step, stored))
    code.leave(wanted.get())
    return code
