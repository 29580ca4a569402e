"""Turns a `tiles` primitive into a launch: picks the register tile, the blocks and what to pack.

Only `depth_block` and the number of parts can change a result, and both follow from the shape alone.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock.backends.cpu import lookahead, packing, tile_driver
from oarlock.backends.cpu.isa import Isa, level2_bytes
from oarlock.backends.cpu.launch import Launch, Operand
from oarlock.backends.cpu.offsets import Dimension, Group, as_words, extent
from oarlock.backends.cpu.tile_driver import Product
from oarlock.backends.cpu.tile_kernel import MOST_UNROLLED, Tile, tile_kernel
from oarlock.ir import dims, dtypes
from oarlock.ir.dims import ceil_div
from oarlock.ir.dtypes import DType
from oarlock.passes.schedule import Invocation

# A task should do this many vector multiply-adds, which take a few microseconds.
_LEAST_WORK = 1 << 14
_DEPTH_BLOCK, _STREAMED_BLOCK, _LONGEST_WHOLE_DEPTH = 320, 96, 640
# A is fetched ahead by strips of about this size.
_STRIP_BYTES = 1 << 13
_MOST_ROWS, _WORTH_SHARING = 1056, 384


class Contraction(NamedTuple):
    """C[part, batch, rows, columns] is the sum over a part of the depth of A B."""

    batch: Group
    rows: Group
    columns: Dimension
    depth: Group
    parts: Any = 1
    # Whether B has been packed already.
    in_panels: bool = False
    # Whether the operands are known to be in cache, however large they are.
    is_cached: bool = False


class _Problem(NamedTuple):
    """All that the choices depend on."""

    isa: Isa
    threads: int
    a: DType
    b: DType
    c: DType
    batch: int
    parts: int
    rows: int
    columns: int
    depth: int
    depth_rank: int
    # The size of the depth's innermost dimension.
    run: int
    in_panels: bool
    is_cached: bool
    # Strides along the innermost dimension of each group.
    a_batch: int
    a_row: int
    a_depth: int
    b_column: int
    b_depth: int


def plan_tiles(step: Invocation, isa: Isa, threads: int) -> Launch:
    return launch_tiles(step.node.attrs[0], (*map(Operand.of, step.operands), Operand(step.results[0])), isa, threads)


def launch_tiles(work: Contraction, operands: Sequence[Operand], isa: Isa, threads: int) -> Launch:
    types = [operand.storage.dtype for operand in operands]
    batch, rows, columns, depth = extent(work.batch), extent(work.rows), work.columns.size, extent(work.depth)
    strides = work.batch[0].a, work.rows[0].a, work.depth[0].a, work.columns.b, work.depth[0].b
    problem = (
        isa,
        threads,
        *types,
        batch,
        work.parts,
        rows,
        columns,
        depth,
        len(work.depth),
        work.depth[0].size,
        work.in_panels,
        work.is_cached,
        *strides,
    )
    *chosen, row_block, column_block, depth_block, side_by_side = dims.lift(_choose, *problem)
    row_blocks, column_blocks = ceil_div(rows, row_block), (columns - chosen[-1]) // column_block + 1
    product = (
        *chosen,
        *[dtype.itemsize for dtype in types],
        *(rows, row_block, row_blocks, columns, column_block, column_blocks, work.columns.b),
        *(depth, depth_block, _part_depth(depth, work.parts), work.parts, batch * rows * columns),
        side_by_side * (work.batch[0].size - 1) + 1,
    )
    words = [*Product._make(product), *as_words(work.batch, work.rows, work.depth)]
    tasks = row_blocks * column_blocks * batch * work.parts
    return Launch(tile_driver.tile_driver(isa), tasks, operands, words, ("product", (batch, rows, columns, depth)))


@functools.lru_cache(maxsize=1024)
def _choose(*fields: Any) -> tuple[int, ...]:
    problem = _Problem(*fields)
    budget = min(level2_bytes(), tile_driver.PACKED_B_BYTES) // 2 // problem.c.itemsize
    tile = _choose_tile(problem, budget)
    depth = _part_depth(problem.depth, problem.parts)
    depth_block = _depth_block(problem, depth)
    columns = _even_block(
        problem.columns, min(budget // depth_block, tile_driver.MOST_COLUMNS), tile.vectors * tile.width
    )
    side_by_side = 0 < abs(problem.a_batch) < max(abs(problem.a_row), abs(problem.a_depth))
    task = _task_size(problem, tile, columns, depth <= depth_block and not side_by_side)
    packers, pushers = _packers(problem, tile), _pushers(problem, tile, depth_block * task[1])
    tile = tile._replace(a_step=_a_step(problem, tile, bool(packers[0]), bool(packers[2])))
    tiles = tile_driver.PACKED_TILES if packers[0] else max(_STRIP_BYTES // (4 * tile.rows * depth_block), 1)
    kernels = (
        tile_kernel(problem.isa, tile),
        *packers,
        *pushers,
        tiles * tile.rows if packers[0] or pushers[0] else task[0],
    )
    return *kernels, tile.rows, tile.vectors, tile.width, *task, depth_block, int(side_by_side)


def _depth_block(problem: _Problem, depth: int) -> int:
    if problem.a_row == 1 and problem.rows * problem.columns <= 1 << 16 and depth > _DEPTH_BLOCK:
        # A weight gradient streams both operands past a small result. Short blocks stay in cache until they are packed.
        return _even_block(depth, _STREAMED_BLOCK, MOST_UNROLLED)
    return depth if depth <= _LONGEST_WHOLE_DEPTH else _even_block(depth, _DEPTH_BLOCK, MOST_UNROLLED)


def _part_depth(depth: Any, parts: Any) -> Any:
    return ceil_div(depth, MOST_UNROLLED * parts) * MOST_UNROLLED


def choose_columns(isa: Isa, dtype: DType, columns: int) -> tuple[int, int]:
    """Return the vectors in a tile, and the columns in each."""
    lanes = isa.vector_bytes // dtype.itemsize
    if columns <= lanes:
        return 1, columns
    return min(range(2, len(isa.tile_rows) + 1), key=lambda vectors: _row_cost(isa, columns, vectors, lanes)), lanes


def _row_cost(isa: Isa, columns: int, vectors: int, lanes: int) -> float:
    # Smaller tiles load more for each multiply, which matters less than idle columns do.
    loads = 0.62 / isa.tile_rows[vectors - 1] + 0.3 / vectors
    return ceil_div(columns, vectors * lanes) * vectors * (1 + loads)


def row_cost(isa: Isa, columns: int) -> float:
    """Estimate the work, in vector multiply-adds, for one row and one depth of a float32 product."""
    return _row_cost(isa, columns, choose_columns(isa, dtypes.float32, columns)[0], isa.lanes)


def _choose_tile(problem: _Problem, budget: int) -> Tile:
    isa, rows, columns = problem.isa, problem.rows, problem.columns
    lanes = isa.vector_bytes // problem.c.itemsize
    vectors, width = choose_columns(isa, problem.c, columns)
    most = isa.tile_rows[vectors - 1]
    options = range(most, most - (1 if rows > 16 * most else 3), -1)
    height = min(rows, min(options, key=lambda height: ceil_div(rows, height) * (height + 0.4)))
    # A few rows do not repay packing a B that stays in cache anyway.
    readable = (
        problem.b is problem.c and problem.b_column == problem.depth_rank == 1 and not columns % (vectors * lanes)
    )
    in_place = readable and rows <= 32 and columns * problem.depth <= budget and not problem.in_panels
    # Pairs must lie side by side in A, or be cheap to put so.
    pairs = (
        bool(isa.bfloat16_dot)
        and problem.a is problem.b is dtypes.bfloat16
        and (_has_pairs(problem) or problem.a_row == 1)
    )
    return Tile(problem.c, height, vectors, width, not in_place, pairs)


def _has_pairs(problem: _Problem) -> bool:
    return problem.a_depth == 1 and problem.run % 2 == 0


def _even_block(size: int, most: int, multiple: int) -> int:
    """Return the smallest multiple that covers `size` in as few blocks as `most` does."""
    units = ceil_div(size, multiple)
    return ceil_div(units, ceil_div(units, max(most // multiple, 1))) * multiple


def _packers(problem: _Problem, tile: Tile) -> tuple[int, ...]:
    """Return the routines that pack A and B, or 0; whether A goes into panels; and the depths in a packed word."""
    isa, pack_a, pack_b, in_panels = problem.isa, 0, 0, problem.a_row == 1 and abs(problem.a_depth) != 1
    # Reading A across its lines is fine until their distance makes them fight for the same cache sets.
    scattered = abs(problem.a_depth) * problem.a.itemsize >= 512 and problem.depth >= 32
    if tile.pairs:
        in_panels = not _has_pairs(problem)
        pack_a = packing.pack_panels(isa, problem.a, tile.rows, 1, False, True) if in_panels else 0
    elif in_panels and (problem.a is not problem.c or (scattered and problem.columns >= 4 * tile.width)):
        pack_a = packing.pack_panels(isa, problem.a, tile.rows, 1, False)
    elif problem.a is not problem.c:
        pack_a = packing.pack_rows(isa, problem.a)
    if tile.packed and not problem.in_panels:
        transposes = problem.b_depth == 1 != problem.b_column
        pack_b = packing.pack_panels(isa, problem.b, tile.width, tile.vectors, transposes, tile.pairs)
    return pack_a, pack_b, int(in_panels), 2 if tile.pairs else 1


def _a_step(problem: _Problem, tile: Tile, is_packed: bool, in_panels: bool) -> int:
    if is_packed:
        return tile.rows if in_panels else 1
    return int(problem.a_depth == 1 and (problem.depth_rank == 1 or not problem.run % tile.unrolled))


def _pushers(problem: _Problem, tile: Tile, b_block: int) -> tuple[int, int]:
    """Return the routines that list the cache lines of a block of A and of B, or 0 where that would not pay."""
    if problem.is_cached:
        return 0, 0
    isa, push_a, push_b, small = problem.isa, 0, 0, level2_bytes() * problem.threads // 2 // problem.batch
    if problem.rows * problem.depth * problem.a.itemsize > small and 1 in (problem.a_row, problem.a_depth):
        size = problem.a.itemsize
        push_a = lookahead.line_pusher(isa, size, problem.a_depth == 1, lookahead.LINE_BYTES // size)
    if problem.columns * problem.depth * problem.b.itemsize > small:
        size = problem.b.itemsize
        if problem.in_panels:
            push_b = lookahead.line_pusher(isa, size, False, tile.vectors * tile.width)
        elif 1 in (problem.b_column, problem.b_depth):
            push_b = lookahead.line_pusher(isa, size, problem.b_column != 1, lookahead.LINE_BYTES // size)
    return push_a, push_b


def _task_size(problem: _Problem, tile: Tile, columns: int, keeps_b: bool) -> tuple[int, int]:
    """Return the rows and columns in a task: as many as keeps every thread busy.

    If a thread `keeps_b` packed from one task to the next, short tasks cost nothing.
    """
    wide, threads, sums = tile.vectors * tile.width, problem.threads, problem.batch * problem.parts
    least = _LEAST_WORK * tile.width * problem.parts // (problem.depth * columns) + 1
    most = min(max(4 * least, 8 * tile.rows), tile_driver.MOST_ROWS) if keeps_b else _MOST_ROWS
    rows = _even_block(problem.rows, _MOST_ROWS if sums >= 4 * threads else most, tile.rows)
    total = problem.batch * problem.rows * problem.columns * problem.depth // tile.width
    wanted = min(total // _LEAST_WORK, threads * (2 if keeps_b else 3)) if threads > 1 else 1
    if (
        (problem.in_panels or not tile.packed)
        and 8 * threads <= problem.rows <= 64 * threads
        and sums == 1
        and problem.columns * problem.depth * problem.b.itemsize <= level2_bytes()
        and wanted >= threads
    ):
        # With nothing to pack, each thread takes the rows that it has in the loops before and after.
        return ceil_div(problem.rows, threads), columns
    while True:
        tasks = ceil_div(problem.rows, rows) * ceil_div(problem.columns, columns) * sums
        if tasks >= wanted and (tasks % threads == 0 or tasks >= 2 * wanted or wanted < threads):
            break
        # Halving the columns reads A again, which costs less than packing B again.
        if columns > wide and (2 * columns >= rows or rows == tile.rows):
            columns = ceil_div(columns, 2 * wide) * wide
        elif rows > tile.rows:
            rows = ceil_div(rows, 2 * tile.rows) * tile.rows
        else:
            break
    # Cores that share a machine run at unequal speeds, which only short tasks can even out.
    while threads > 1 and rows >= _WORTH_SHARING and tasks < 12 * threads:
        rows, tasks = ceil_div(rows, 2 * tile.rows) * tile.rows, 2 * tasks
    return rows, columns
