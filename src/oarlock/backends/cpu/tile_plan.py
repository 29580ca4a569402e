"""Turns a `tiles` primitive into a launch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock.backends.cpu import tiling
from oarlock.backends.cpu.epilogue import NO_ENDING, Ending, ending_of
from oarlock.backends.cpu.isa import Isa
from oarlock.backends.cpu.launch import Launch, Operand, operands_of
from oarlock.backends.cpu.offsets import Dimension, Group, as_words, extent
from oarlock.backends.cpu.tile_driver import Choice, Sizes, tile_driver
from oarlock.ir import dims
from oarlock.ir.dims import ceil_div
from oarlock.passes.schedule import Invocation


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


def plan_tiles(step: Invocation, isa: Isa, threads: int) -> Launch:
    work: Contraction = step.node.attrs[0]
    return launch_tiles(work, operands_of(step), isa, threads, ending_of(step, work.columns.size))


def launch_tiles(
    work: Contraction, operands: Sequence[Operand], isa: Isa, threads: int, ending: Ending = NO_ENDING
) -> Launch:
    a, b, c = [operand.storage.dtype for operand in operands]
    batch, rows, columns, depth = extent(work.batch), extent(work.rows), work.columns.size, extent(work.depth)
    problem = tiling.Problem(
        *(isa, threads, a, b, c, batch, work.parts, rows, columns, depth),
        depth_rank=len(work.depth),
        run=work.depth[0].size,
        in_panels=work.in_panels,
        is_cached=work.is_cached,
        a_batch=work.batch[0].a,
        a_row=work.rows[0].a,
        a_depth=work.depth[0].a,
        b_column=work.columns.b,
        b_depth=work.depth[0].b,
        epilogue=ending.epilogue,
    )
    groups = as_words(work.batch, work.rows, work.depth)
    choice = Choice._make(dims.lift(tiling.choose, *problem))
    sizes = Sizes(
        *(a.itemsize, b.itemsize, c.itemsize, rows, columns, depth),
        row_blocks=ceil_div(rows, choice.row_block),
        column_blocks=(columns - choice.width) // choice.column_block + 1,
        column_stride=work.columns.b,
        part_depth=tiling.part_depth(depth, work.parts),
        parts=work.parts,
        part_stride=batch * rows * columns,
        neighbours=choice.side_by_side * (work.batch[0].size - 1) + 1,
        ending=len(choice) + len(Sizes._fields) + len(groups),
    )
    operands, words = [*operands, *ending.operands], [*choice, *sizes, *groups, *ending.words]
    tasks = sizes.row_blocks * sizes.column_blocks * batch * work.parts
    return Launch(tile_driver(isa), tasks, operands, words, ("product", (batch, rows, columns, depth)))
