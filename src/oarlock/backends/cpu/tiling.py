"""Chooses how a product runs: its register tile, its blocks, and what is packed or fetched ahead.

Only `depth_block` and the number of parts can change a result, and both follow from the shape alone.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from oarlock.backends.cpu import lookahead, packing, sparse_kernel, sparse_packing, tile_driver
from oarlock.backends.cpu.epilogue import Epilogue
from oarlock.backends.cpu.isa import Isa, level2_bytes
from oarlock.backends.cpu.tile_driver import Choice
from oarlock.backends.cpu.tile_kernel import MOST_UNROLLED, Tile, tile_kernel
from oarlock.ir import dtypes
from oarlock.ir.dims import ceil_div
from oarlock.ir.dtypes import DType

# A task should do this many vector multiply-adds, which take a few microseconds.
_LEAST_WORK = 1 << 14
_DEPTH_BLOCK, _STREAMED_BLOCK = 320, 96
# A sum in one piece stores its result once, and lets a thread keep B packed, but needs narrower blocks of columns.
# That costs more where A too is packed, once for each block.
_LONGEST_WHOLE, _LONGEST_WHOLE_ACROSS = 1536, 640
# A is fetched ahead by strips of about this size.
_STRIP_BYTES = 1 << 13
# Lines whose starts are at most this many elements apart are fetched well enough by the CPU itself.
_NEAR = 64
# Rows in a task that packs B for itself: at most, and when half as many would still repay the packing.
_MOST_ROWS, _WORTH_SHARING = 1056, 384
# With more of its columns idle than this leaves, the sparse microkernel would need too many zeros.
_LEAST_FILL = 0.7


class Problem(NamedTuple):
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
    epilogue: Epilogue | None


@functools.lru_cache(maxsize=1024)
def choose(*fields: Any) -> Choice:
    """Take a Problem's fields one by one, so that `dims.lift` can put off the choice until its sizes are known."""
    problem = Problem(*fields)
    budget = min(level2_bytes(), tile_driver.PACKED_B_BYTES) // 2 // problem.c.itemsize
    tile = _choose_tile(problem, budget)
    depth = part_depth(problem.depth, problem.parts)
    depth_block = _depth_block(problem, depth)
    most_columns = min(budget // depth_block, tile_driver.MOST_COLUMNS)
    unit = _sparse_unit(problem, tile, most_columns)
    columns = _even_block(problem.columns, most_columns, unit or tile.vectors * tile.width)
    side_by_side = 0 < abs(problem.a_batch) < max(abs(problem.a_row), abs(problem.a_depth))
    row_block, column_block = _task_size(problem, tile, columns, unit, depth <= depth_block and not side_by_side)
    (pack_a, a_in_panels), (push_a, push_b) = _packer_of_a(problem, tile), _pushers(problem, tile)
    tile = tile._replace(a_step=_a_step(problem, tile, bool(pack_a), a_in_panels))
    strip = tile_driver.PACKED_TILES if pack_a else max(_STRIP_BYTES // (4 * tile.rows * depth_block), 1)
    fill = _fill(problem, tile, column_block, unit) if unit and row_block >= 32 else 0
    skipper, pack_sparse, dense_zeros = _skipping(problem, tile, fill)
    return Choice(
        microkernel=tile_kernel(problem.isa, tile),
        pack_a=pack_a,
        pack_b=_packer_of_b(problem, tile),
        push_a=push_a,
        push_b=push_b,
        sparse_kernel=skipper,
        pack_sparse=pack_sparse,
        dense_zeros=dense_zeros,
        a_in_panels=int(a_in_panels),
        grain=2 if tile.pairs else 1,
        tile_rows=tile.rows,
        tile_vectors=tile.vectors,
        width=tile.width,
        strip_rows=strip * tile.rows if pack_a or push_a else row_block,
        row_block=row_block,
        column_block=column_block,
        depth_block=depth_block,
        side_by_side=int(side_by_side),
    )


def _depth_block(problem: Problem, depth: int) -> int:
    if problem.a_row == 1 and problem.rows * problem.columns <= 1 << 16 and depth > _DEPTH_BLOCK:
        # A weight gradient streams both operands past a small result. Short blocks stay in cache until they are packed.
        return _even_block(depth, _STREAMED_BLOCK, MOST_UNROLLED)
    is_plain = problem.a_depth == 1 and problem.a is problem.c
    return (
        depth
        if depth <= (_LONGEST_WHOLE if is_plain else _LONGEST_WHOLE_ACROSS)
        else _even_block(depth, _DEPTH_BLOCK, MOST_UNROLLED)
    )


def part_depth(depth: Any, parts: Any) -> Any:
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


def _choose_tile(problem: Problem, budget: int) -> Tile:
    isa, rows, columns = problem.isa, problem.rows, problem.columns
    lanes = isa.vector_bytes // problem.c.itemsize
    vectors, width = choose_columns(isa, problem.c, columns)
    most = isa.tile_rows[vectors - 1]
    if vectors == 1 and rows <= 16 * most:
        most = tile_driver.MOST_TILE_ROWS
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
    return Tile(problem.c, height, vectors, width, not in_place, pairs, epilogue=problem.epilogue)


def _has_pairs(problem: Problem) -> bool:
    return problem.a_depth == 1 and problem.run % 2 == 0


def _even_block(size: int, most: int, multiple: int) -> int:
    """Return the smallest multiple that covers `size` in as few blocks as `most` does."""
    units = ceil_div(size, multiple)
    return ceil_div(units, ceil_div(units, max(most // multiple, 1))) * multiple


def _packer_of_a(problem: Problem, tile: Tile) -> tuple[int, bool]:
    """Return the routine that packs A, or 0, and whether it writes panels and not rows."""
    if tile.pairs:
        needed = not _has_pairs(problem)
        return (packing.pack_panels(problem.isa, problem.a, tile.rows, 1, False, True) if needed else 0), needed
    converts, across = problem.a is not problem.c, problem.a_row == 1 and abs(problem.a_depth) != 1
    # Reading A across its lines is fine until their distance makes them fight for the same cache sets.
    scattered = abs(problem.a_depth) * problem.a.itemsize >= 256 and problem.depth >= 32
    if across and (converts or (scattered and problem.columns >= 4 * tile.width)):
        return packing.pack_panels(problem.isa, problem.a, tile.rows, 1, False), True
    return (packing.pack_rows(problem.isa, problem.a) if converts else 0), False


def _runs_along(problem: Problem) -> bool:
    """Tell whether most vectors of A's depths are contiguous."""
    return problem.a_depth == 1 and problem.run >= 2 * problem.isa.lanes


def _sparse_unit(problem: Problem, tile: Tile, most_columns: int) -> int:
    """Return the columns that the sparse microkernel takes at a time, or 0 if it cannot serve."""
    fits = problem.isa.sparse_from and problem.c is dtypes.float32 and tile.packed and not tile.pairs
    if not fits or not (_runs_along(problem) or problem.a_row == 1) or min(problem.rows, problem.depth) < 32:
        return 0
    unit = sparse_kernel.panels_at_once(tile) * tile.vectors * problem.isa.lanes
    return unit if unit <= 1.25 * most_columns and _fill(problem, tile, problem.columns, unit) >= _LEAST_FILL else 0


def _fill(problem: Problem, tile: Tile, block: int, unit: int) -> float:
    """Return the columns that the dense microkernel works on, over those that the sparse one does."""
    whole, rest = divmod(problem.columns, block)
    dense, sparse = [(whole * ceil_div(block, n) + ceil_div(rest, n)) * n for n in (tile.vectors * tile.width, unit)]
    return dense / sparse


def _skipping(problem: Problem, tile: Tile, fill: float) -> tuple[int, int, int]:
    """Return the sparse microkernel, its packer, and the zeros in a sample beyond which they pay."""
    isa, across = problem.isa, not _runs_along(problem)
    if fill < _LEAST_FILL or not isa.sparse_from:
        return 0, 0, 0
    # Half slices pay twice as often for starting a row.
    even = isa.sparse_from + (0.15 if sparse_packing.slice_depth(isa) < 64 else 0)
    # The time falls from the dense one's at that share to 0.3 of it, and idle columns must be made up for.
    share = even + (1 - even) * (1 - fill) / 0.7
    kernel = sparse_kernel.sparse_kernel(isa, tile._replace(rows=1, a_step=0), across)
    return kernel, sparse_packing.pack_marked(isa, problem.a, across), int(share * tile_driver.SAMPLES)


def _packer_of_b(problem: Problem, tile: Tile) -> int:
    if problem.in_panels or not tile.packed:
        return 0
    transposes = problem.b_depth == 1 != problem.b_column
    return packing.pack_panels(problem.isa, problem.b, tile.width, tile.vectors, transposes, tile.pairs)


def _a_step(problem: Problem, tile: Tile, is_packed: bool, in_panels: bool) -> int:
    if is_packed:
        return tile.rows if in_panels else 1
    return int(problem.a_depth == 1 and (problem.depth_rank == 1 or not problem.run % tile.unrolled))


def _pushers(problem: Problem, tile: Tile) -> tuple[int, int]:
    """Return the routines that list the cache lines of a block of A and of B, or 0 where that would not pay."""
    if problem.is_cached:
        return 0, 0
    isa, push_a, push_b, small = problem.isa, 0, 0, level2_bytes() * problem.threads // 2 // problem.batch
    if problem.rows * problem.depth * problem.a.itemsize > small and _is_spread(problem.a_row, problem.a_depth):
        size = problem.a.itemsize
        push_a = lookahead.line_pusher(isa, size, problem.a_depth == 1, lookahead.LINE_BYTES // size)
    if problem.columns * problem.depth * problem.b.itemsize > small:
        size = problem.b.itemsize
        if problem.in_panels:
            push_b = lookahead.line_pusher(isa, size, False, tile.vectors * tile.width)
        elif _is_spread(problem.b_column, problem.b_depth) or (
            tile.packed and problem.b_column == 1 and tile.vectors > 1
        ):
            push_b = lookahead.line_pusher(isa, size, problem.b_column != 1, lookahead.LINE_BYTES // size)
    return push_a, push_b


def _is_spread(*strides: int) -> bool:
    """Tell whether an operand has contiguous lines, too far apart for the CPU to see one stream in them."""
    return 1 in strides and max(map(abs, strides)) > _NEAR


def _task_size(problem: Problem, tile: Tile, columns: int, unit: int, keeps_b: bool) -> tuple[int, int]:
    """Return the rows and columns in a task: as many as keeps every thread busy.

    If a thread `keeps_b` packed from one task to the next, short tasks cost little. Blocks of columns stay multiples
    of the sparse microkernel's `unit` for as long as they can.
    """
    wide, threads, sums = tile.vectors * tile.width, problem.threads, problem.batch * problem.parts
    least = _LEAST_WORK * tile.width * problem.parts // (problem.depth * columns) + 1
    most = min(max(4 * least, (12 if unit else 8) * tile.rows), tile_driver.MOST_ROWS) if keeps_b else _MOST_ROWS
    rows = _even_block(problem.rows, _MOST_ROWS if sums >= 4 * threads else most, tile.rows)
    total = problem.batch * problem.rows * problem.columns * problem.depth // tile.width
    wanted = min(total // _LEAST_WORK, 2 * threads) if threads > 1 else 1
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
            grain = unit if 0 < unit < columns else wide
            columns = ceil_div(columns, 2 * grain) * grain
        elif rows > tile.rows:
            rows = ceil_div(rows, 2 * tile.rows) * tile.rows
        else:
            break
    # Cores that share a machine run at unequal speeds, which only short tasks can even out.
    while threads > 1 and rows >= _WORTH_SHARING and tasks < 12 * threads:
        rows, tasks = ceil_div(rows, 2 * tile.rows) * tile.rows, 2 * tasks
    return rows, columns
