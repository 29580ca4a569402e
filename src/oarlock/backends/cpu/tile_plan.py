"""Turns a `tiles` primitive into a launch: picks the register tile, the blocks and what to pack.

Only `depth_block` and the number of parts can change a result, and both follow from the shape alone.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from oarlock.backends.cpu import packing, tile_driver
from oarlock.backends.cpu.isa import Isa, level2_bytes
from oarlock.backends.cpu.launch import Launch, Operand
from oarlock.backends.cpu.tile_driver import Product
from oarlock.backends.cpu.tile_kernel import Tile, tile_kernel
from oarlock.ir import dims
from oarlock.ir.dims import ceil_div
from oarlock.ir.dtypes import DType
from oarlock.passes.schedule import Invocation

# A task should do this many vector multiply-adds, which take a few microseconds.
_LEAST_WORK = 1 << 14
_DEPTH_BLOCK, _LONGEST_WHOLE_DEPTH = 320, 640


class Dimension(NamedTuple):
    size: Any
    a: Any
    b: Any
    c: Any


class Contraction(NamedTuple):
    """C[part, batch, rows, columns] is the sum over a part of the depth of A B. Groups list their innermost first."""

    batch: tuple[Dimension, ...]
    rows: tuple[Dimension, ...]
    columns: Dimension
    depth: tuple[Dimension, ...]
    parts: Any = 1


def extent(group: tuple[Dimension, ...]) -> Any:
    return math.prod([dimension.size for dimension in group])


def _choose_tile(isa: Isa, dtype: DType, rows: Any, columns: Any) -> tuple[int, int, int]:
    lanes = isa.vector_bytes // dtype.itemsize
    if columns <= lanes:
        vectors, width = 1, int(columns)
    else:
        # Narrower tiles load more for each multiply, which matters less than idle columns do.
        needed, options = ceil_div(dims.example(columns), lanes), range(2, len(isa.tile_rows) + 1)
        vectors, width = min(options, key=lambda count: ceil_div(needed, count) * (count + 0.3)), lanes
    most, count = isa.tile_rows[vectors - 1], dims.example(rows)
    options = range(most, most - (1 if count > 16 * most else 3), -1)
    return min(count, min(options, key=lambda height: ceil_div(count, height) * (height + 0.4))), vectors, width


def _even_block(size: Any, most: Any, multiple: Any) -> Any:
    """Return the smallest multiple that covers `size` in as few blocks as `most` does."""
    units = ceil_div(size, multiple)
    return ceil_div(units, ceil_div(units, dims.larger(most // multiple, 1))) * multiple


def _packers(isa: Isa, work: Contraction, tile: Tile, a: DType, b: DType) -> tuple[int, int, bool]:
    """Return the routines that pack A and B, or 0, and whether A goes into panels."""
    step, pack_a, in_panels = work.depth[0], 0, work.rows[0].a == 1 and abs(work.depth[0].a) != 1
    # Reading A across its lines is fine until their distance makes them fight for the same cache sets.
    scattered = abs(step.a) * a.itemsize >= 512 and extent(work.depth) >= 32 and work.columns.size >= 4 * tile.width
    if in_panels and (scattered or a is not tile.dtype):
        pack_a = packing.pack_panels(isa, a, tile.rows, 1, False)
    elif a is not tile.dtype:
        pack_a = packing.pack_rows(isa, a)
    transposes = step.b == 1 and work.columns.b != 1
    return pack_a, packing.pack_panels(isa, b, tile.width, tile.vectors, transposes) if tile.packed else 0, in_panels


def plan_tiles(step: Invocation, isa: Isa, threads: int) -> Launch:
    work: Contraction = step.node.attrs[0]
    a, b, c = (*map(Operand.of, step.operands), Operand(step.results[0]))
    a_type, b_type, dtype = a.storage.dtype, b.storage.dtype, c.storage.dtype
    rows, columns, depth = extent(work.rows), work.columns.size, extent(work.depth)
    height, vectors, width = _choose_tile(isa, dtype, rows, columns)
    wide, budget = vectors * width, min(level2_bytes() // 2, tile_driver.PACKED_B_BYTES // 2) // dtype.itemsize
    # A few rows do not repay packing a B that stays in cache anyway.
    in_place = b_type is dtype and work.columns.b == 1 and len(work.depth) == 1 and rows <= 32
    in_place = (
        in_place and width * dtype.itemsize == isa.vector_bytes and columns * depth <= budget and not columns % wide
    )
    tile = Tile(dtype, height, vectors, width, not in_place)

    part_depth = ceil_div(depth, work.parts)
    depth_block = part_depth if part_depth <= _LONGEST_WHOLE_DEPTH else _even_block(part_depth, _DEPTH_BLOCK, 16)
    column_block = _even_block(columns, dims.smaller(budget // depth_block, tile_driver.MOST_COLUMNS), wide)
    sums = extent(work.batch) * work.parts
    row_block, column_block = _blocks(tile, rows, columns, part_depth, depth_block, column_block, sums, threads)
    row_blocks, column_blocks = ceil_div(rows, row_block), (columns - width) // column_block + 1

    product = Product(
        tile_kernel(isa, tile),
        *_packers(isa, work, tile, a_type, b_type),
        *(height, vectors, width, a_type.itemsize, b_type.itemsize, dtype.itemsize),
        *(rows, row_block, row_blocks, columns, column_block, column_blocks, work.columns.b),
        *(depth, depth_block, part_depth, work.parts, c.storage.size // work.parts),
    )
    words = list(product)
    for group in (work.batch, work.rows, work.depth):
        words += [len(group), *[word for dimension in group for word in dimension]]
    subject = "product", (extent(work.batch), rows, columns, depth)
    return Launch(tile_driver.tile_driver(isa), row_blocks * column_blocks * sums, (a, b, c), words, subject)


def _blocks(
    tile: Tile, rows: Any, columns: Any, depth: Any, depth_block: Any, column_block: Any, sums: Any, threads: int
) -> tuple[Any, Any]:
    """Return the rows and columns in a task: as large as keeps every thread busy."""
    wide = tile.vectors * tile.width
    # A thread keeps B packed from task to task if the depth is one block. Then short tasks cost nothing.
    keeps_b = depth <= depth_block
    least = _LEAST_WORK * tile.width // (depth * column_block) + 1
    most = dims.smaller(dims.larger(4 * least, 8 * tile.rows), tile_driver.MOST_ROWS) if keeps_b else 768
    row_block = _even_block(rows, most, tile.rows)
    total = dims.example(rows * columns * depth * sums // tile.width)
    wanted = min(total // _LEAST_WORK, threads * (2 if keeps_b else 3)) if threads > 1 else 1
    while True:
        height, length = dims.example(row_block), dims.example(column_block)
        tasks = ceil_div(dims.example(rows), height) * ceil_div(dims.example(columns), length) * dims.example(sums)
        if tasks >= wanted and (tasks % threads == 0 or tasks >= 2 * wanted or wanted < threads):
            return row_block, column_block
        # Halving the columns reads A again, which costs less than packing B again.
        if length > wide and not (keeps_b and height > 2 * tile.rows) and (2 * length >= height or height == tile.rows):
            column_block = ceil_div(column_block, 2 * wide) * wide
        elif height > tile.rows:
            row_block = ceil_div(row_block, 2 * tile.rows) * tile.rows
        else:
            return row_block, column_block
