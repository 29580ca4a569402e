"""Generates the kernel behind every product. A task fills tables of offsets, packs, and calls the microkernel."""

from __future__ import annotations

from typing import Any, NamedTuple

from oarlock.backends.cpu import launch, offsets
from oarlock.backends.cpu.builder import Function, Register
from oarlock.backends.cpu.isa import Isa
from oarlock.backends.cpu.packing import ROW_GAP
from oarlock.backends.cpu.tile_kernel import Strip

# What a task's scratch has room for.
MOST_ROWS, MOST_DEPTH, MOST_COLUMNS, PACKED_B_BYTES, PACKED_TILES = 2048, 768, 2048, 1 << 20, 16


class Product(NamedTuple):
    """The launch's first words. Three groups of dimensions follow: the batch, the rows and the depth."""

    microkernel: Any
    # Zero where an operand is read as it lies.
    pack_a: Any
    pack_b: Any
    a_in_panels: Any
    # 2 if elements are packed in pairs along the depth, and otherwise 1.
    grain: Any
    tile_rows: Any
    tile_vectors: Any
    width: Any
    a_itemsize: Any
    b_itemsize: Any
    c_itemsize: Any
    rows: Any
    row_block: Any
    row_blocks: Any
    columns: Any
    column_block: Any
    column_blocks: Any
    column_stride: Any
    depth: Any
    depth_block: Any
    # A long sum is cut into parts, whose results lie `part_stride` apart.
    part_depth: Any
    parts: Any
    part_stride: Any
    # How many of the batch lie side by side in memory, as groups of channels do. Their tasks run one after another.
    neighbours: Any


class _Scratch(NamedTuple):
    a_rows: Any
    c_rows: Any
    a_depth: Any
    b_depth: Any
    packed_rows: Any
    packed_depth: Any
    b_columns: Any
    c_columns: Any
    unused: Any
    packed_b: Any
    packed_a: Any


_SCRATCH_WORDS = _Scratch(
    a_rows=MOST_ROWS,
    c_rows=MOST_ROWS,
    a_depth=MOST_DEPTH,
    b_depth=MOST_DEPTH,
    packed_rows=8 * PACKED_TILES,
    packed_depth=MOST_DEPTH,
    b_columns=MOST_COLUMNS,
    c_columns=MOST_COLUMNS,
    unused=MOST_ROWS,
    packed_b=PACKED_B_BYTES // 8,
    packed_a=0,  # It has the rest.
)


def _fill_columns(product: Product, scratch: _Scratch, block: Register) -> Register:
    """Fill in where each vector of a block starts, and return how many there are.

    A last tile narrower than a vector takes columns from the tile before, so that no two tiles overlap.
    """
    code, width, wide = block.code, product.width, product.width * product.tile_vectors
    begin = block * product.column_block
    end = block.eq(product.column_blocks - 1).select(product.columns, begin + product.column_block)
    vector = code.variable(0)
    with code.loop(begin, end, wide) as start:
        last = (start + wide >= end).select(end, (start + wide).min(end - width)) - width
        with code.loop(0, product.tile_vectors) as at:
            column = (start + at * width).min(last)
            scratch.c_columns.at(vector.get()).store(column)
            with code.loop(0, width) as lane:
                scratch.b_columns.at(vector.get() * width + lane).store((column + lane) * product.column_stride)
            vector.set(vector.get() + 1)
    return vector.get()


def _fill_packed(product: Product, scratch: _Scratch, depth: Register) -> None:
    code, rows, in_panels = depth.code, product.tile_rows, product.a_in_panels.ne(0)
    with code.loop(0, depth) as k:
        scratch.packed_depth.at(k).store(in_panels.select(k * rows, k))
    with code.loop(0, PACKED_TILES) as tile, code.loop(0, rows) as within:
        row = tile * rows + within
        scratch.packed_rows.at(row).store(
            in_panels.select(tile * rows * depth + within * product.grain, row * (depth + ROW_GAP))
        )


@launch.compiled
def tile_driver(isa: Isa) -> Function:
    code = launch.new_kernel()
    frame, words, task, memory = code.parameters
    product = launch.read_words(words, Product, ("microkernel", "pack_a", "pack_b"))
    groups = offsets.find_groups(words.at(len(Product._fields)), 3)
    scratch = _Scratch(*offsets.carve(memory, _SCRATCH_WORDS))
    packs_a, packs_b = (words.at(Product._fields.index(name)).load().ne(0) for name in ("pack_a", "pack_b"))

    neighbour, task = task % product.neighbours, task // product.neighbours
    top, block = task % product.row_blocks * product.row_block, task // product.row_blocks
    sum_number, tag = block // product.column_blocks, block * product.neighbours + neighbour
    part, bases = sum_number % product.parts, [code.stack("i64", 32) for _ in range(3)]
    offsets.fill(groups[0], sum_number // product.parts * product.neighbours + neighbour, 1, *bases)
    sizes = product.a_itemsize, product.b_itemsize, product.c_itemsize
    a, b, c = (launch.operand(frame, at).at(bases[at].load() * sizes[at], "i8") for at in range(3))
    c = c.at(part * product.part_stride * product.c_itemsize, "i8")
    rows = (product.rows - top).min(product.row_block)
    offsets.fill(groups[1], top, rows, scratch.a_rows, scratch.unused, scratch.c_rows)

    first = part * product.part_depth
    last = (first + product.part_depth).min(product.depth)
    # If this thread's last task was in the same block, it left B packed.
    is_new = memory.load().ne(tag) | (last - first > product.depth_block)
    memory.store(tag)
    with code.when(is_new):
        memory.at(1).store(_fill_columns(product, scratch, block % product.column_blocks))
    vectors, arguments = memory.at(1).load(), code.stack("i64", len(Strip._fields))
    with code.loop(first, last, product.depth_block) as start:
        depth, wide = (last - start).min(product.depth_block), product.width * product.tile_vectors
        padded = depth + depth % product.grain
        with code.when(is_new):
            offsets.fill(groups[2], start, depth, scratch.a_depth, scratch.b_depth, scratch.unused)
            with code.when(packs_b):
                lines = scratch.b_columns, vectors * product.width
                code.call(product.pack_b, [scratch.packed_b, b, *lines, scratch.b_depth, depth])
            with code.when(packs_a):
                _fill_packed(product, scratch, padded)
        in_place = b.at((scratch.b_depth.load() + scratch.b_columns.load()) * product.b_itemsize, "i8")
        step = packs_a.select(product.tile_rows * PACKED_TILES, rows)
        with code.loop(0, rows, step) as row:
            count = (rows - row).min(step)
            with code.when(packs_a):
                whole = (count + product.tile_rows - 1) // product.tile_rows * product.tile_rows
                code.call(product.pack_a, [scratch.packed_a, a, scratch.a_rows.at(row), whole, scratch.a_depth, depth])
            strip = Strip(
                packs_a.select(scratch.packed_a, a),
                packs_a.select(scratch.packed_rows, scratch.a_rows),
                packs_a.select(scratch.packed_depth, scratch.a_depth),
                packs_b.select(scratch.packed_b, in_place),
                packs_b.select(wide * padded, wide * product.column_stride),
                groups[2].at(3).load(),
                c,
                scratch.c_rows.at(row),
                scratch.c_columns,
                count,
                vectors,
                padded,
                start - first,
            )
            for at, value in enumerate(strip):
                arguments.at(at).store(value)
            code.call(product.microkernel, [arguments])
    return code
