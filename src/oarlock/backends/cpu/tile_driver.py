"""Generates the kernel behind every product. A task fills tables of offsets, packs, and calls the microkernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock.backends.cpu import launch, offsets, sparse_packing
from oarlock.backends.cpu.builder import Function, Register, Variable
from oarlock.backends.cpu.isa import Isa
from oarlock.backends.cpu.packing import ROW_GAP
from oarlock.backends.cpu.tile_kernel import Strip

# What a task's scratch has room for.
MOST_ROWS, MOST_DEPTH, MOST_COLUMNS, PACKED_B_BYTES, PACKED_TILES = 2048, 1536, 2048, 1 << 20, 16
MOST_WANTED = 1 << 15
# A tile one vector wide may have this many rows, which is all the taps of a 3x3 filter.
MOST_TILE_ROWS = 9
# The elements of a block of A that are looked at to judge its sparsity.
SAMPLES = 64


class Choice(NamedTuple):
    """The launch's first words."""

    microkernel: Any
    # Zero where an operand is read as it lies.
    pack_a: Any
    pack_b: Any
    # Zero where an operand is small enough to be in cache already.
    push_a: Any
    push_b: Any
    # What takes the place of the first two where A has many zeros, or zero.
    sparse_kernel: Any
    pack_sparse: Any
    # With no more zeros than this among the samples, a block counts as dense.
    dense_zeros: Any
    a_in_panels: Any
    # 2 if elements are packed in pairs along the depth, and otherwise 1.
    grain: Any
    tile_rows: Any
    tile_vectors: Any
    width: Any
    # The rows in each call of the microkernel.
    strip_rows: Any
    row_block: Any
    column_block: Any
    depth_block: Any
    # 1 if the batch's innermost dimension lies side by side in memory, as groups of channels do.
    side_by_side: Any


class Sizes(NamedTuple):
    """The next words. Three groups of dimensions follow: the batch, the rows and the depth."""

    a_itemsize: Any
    b_itemsize: Any
    c_itemsize: Any
    rows: Any
    columns: Any
    depth: Any
    row_blocks: Any
    column_blocks: Any
    column_stride: Any
    # A long sum is cut into parts, whose results lie `part_stride` apart.
    part_depth: Any
    parts: Any
    part_stride: Any
    # How many of the batch lie side by side. Their tasks run one after another.
    neighbours: Any
    # Where among the launch's words an epilogue's begin.
    ending: Any


_ROUTINES = "microkernel", "pack_a", "pack_b", "push_a", "push_b", "sparse_kernel", "pack_sparse"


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
    wanted: Any
    packed_b: Any
    packed_a: Any


_SCRATCH_WORDS = _Scratch(
    a_rows=MOST_ROWS,
    c_rows=MOST_ROWS,
    a_depth=MOST_DEPTH,
    b_depth=MOST_DEPTH,
    packed_rows=MOST_TILE_ROWS * PACKED_TILES,
    packed_depth=MOST_DEPTH,
    b_columns=MOST_COLUMNS,
    c_columns=MOST_COLUMNS,
    unused=MOST_ROWS,
    wanted=MOST_WANTED,
    packed_b=PACKED_B_BYTES // 8,
    packed_a=0,  # It has the rest.
)


def _fill_columns(choice: Choice, sizes: Sizes, scratch: _Scratch, block: Register) -> Register:
    """Fill in where each vector of a block starts, and return how many there are.

    A last tile narrower than a vector takes columns from the tile before, so that no two tiles overlap.
    """
    code, width, wide = block.code, choice.width, choice.width * choice.tile_vectors
    begin = block * choice.column_block
    end = block.eq(sizes.column_blocks - 1).select(sizes.columns, begin + choice.column_block)
    vector = code.variable(0)
    with code.loop(begin, end, wide) as start:
        last = (start + wide >= end).select(end, (start + wide).min(end - width)) - width
        with code.loop(0, choice.tile_vectors) as at:
            column = (start + at * width).min(last)
            scratch.c_columns.at(vector.get()).store(column)
            with code.loop(0, width) as lane:
                scratch.b_columns.at(vector.get() * width + lane).store((column + lane) * sizes.column_stride)
            vector.set(vector.get() + 1)
    return vector.get()


def _fill_packed(choice: Choice, scratch: _Scratch, depth: Register) -> None:
    code, rows, in_panels = depth.code, choice.tile_rows, choice.a_in_panels.ne(0)
    with code.loop(0, depth) as k:
        scratch.packed_depth.at(k).store(in_panels.select(k * rows, k))
    with code.loop(0, PACKED_TILES) as tile, code.loop(0, rows) as within:
        row = tile * rows + within
        scratch.packed_rows.at(row).store(
            in_panels.select(tile * rows * depth + within * choice.grain, row * (depth + ROW_GAP))
        )


def _sparse_rows(rows: Register) -> Register:
    """Return the rows in each of as few equal strips as will do."""
    strips = (rows + sparse_packing.MOST_ROWS - 1) // sparse_packing.MOST_ROWS
    return ((rows + strips - 1) // strips + sparse_packing.ABREAST - 1) & -sparse_packing.ABREAST


class _Block(NamedTuple):
    """Which part of the product a task does."""

    # Equal for tasks that share their block of B.
    tag: Register
    batch: Register
    part: Register
    top: Register
    column_block: Register


def _decode(choice: Choice, sizes: Sizes, task: Register) -> _Block:
    neighbour, task = task % sizes.neighbours, task // sizes.neighbours
    top, block = task % sizes.row_blocks * choice.row_block, task // sizes.row_blocks
    sum_number = block // sizes.column_blocks
    batch = sum_number // sizes.parts * sizes.neighbours + neighbour
    tag = block * sizes.neighbours + neighbour
    return _Block(tag, batch, sum_number % sizes.parts, top, block % sizes.column_blocks)


class _Driver:
    def __init__(self) -> None:
        self.code = launch.new_kernel()
        self.frame, self.words, self.task, self.memory = self.code.parameters
        self.choice = choice = launch.read_words(self.words, Choice, _ROUTINES)
        self.sizes = sizes = launch.read_words(self.words.at(len(choice)), Sizes)
        self.groups = offsets.find_groups(self.words.at(len(choice) + len(sizes)), 3)
        self.scratch = _Scratch(*offsets.carve(self.memory, _SCRATCH_WORDS))
        self.block = _decode(choice, sizes, self.task)
        self.operands = [launch.operand(self.frame, at) for at in range(3)]
        starts = offsets.at(self.groups[0], self.block.batch)
        (self.a, self.b, c), self.c_start = self._moved(starts), starts[2]
        self.c = c.at(self.block.part * sizes.part_stride * sizes.c_itemsize, "i8")
        self.rows = (sizes.rows - self.block.top).min(choice.row_block)
        self.first = self.block.part * sizes.part_depth
        self.last = (self.first + sizes.part_depth).min(sizes.depth)

    def _moved(self, distances: Sequence[Register]) -> list[Register]:
        widths = self.sizes.a_itemsize, self.sizes.b_itemsize, self.sizes.c_itemsize
        return [start.at(distance * size, "i8") for start, distance, size in zip(self.operands, distances, widths)]

    def _has(self, routine: str) -> Register:
        return self.words.at(Choice._fields.index(routine)).load().ne(0)

    def generate(self) -> Function:
        code, choice, sizes, scratch, memory = self.code, self.choice, self.sizes, self.scratch, self.memory
        offsets.fill(self.groups[1], self.block.top, self.rows, scratch.a_rows, scratch.unused, scratch.c_rows)
        # If this thread's last task was in the same block, it left B packed.
        is_new = memory.load().ne(self.block.tag) | (self.last - self.first > choice.depth_block)
        memory.store(self.block.tag)
        with code.when(is_new):
            memory.at(1).store(_fill_columns(choice, sizes, scratch, self.block.column_block))
        scratch.wanted.store(scratch.wanted)
        with code.loop(self.first, self.last, choice.depth_block) as start:
            depth = (self.last - start).min(choice.depth_block)
            b_block = scratch.b_columns, memory.at(1).load() * choice.width, scratch.b_depth, depth
            with code.when(is_new):
                offsets.fill(self.groups[2], start, depth, scratch.a_depth, scratch.b_depth, scratch.unused)
                with code.when(self._has("pack_b")):
                    code.call(choice.pack_b, [scratch.packed_b, self.b, *b_block])
                with code.when(self._has("pack_a")):
                    _fill_packed(choice, scratch, depth + depth % choice.grain)
            next_a, top = code.variable(self.a), code.variable(scratch.wanted)
            with code.when(self._has("push_a") | self._has("push_b")):
                a, b = self._next_operands(start)
                next_a.set(a)
                with code.when(self._has("push_b") & b.ne(self.b)):
                    top.set(code.call(choice.push_b, [top.get(), b, *b_block], "ptr"))
            self._multiply_strips(start, depth, next_a.get(), top)
        return code

    def _next_operands(self, start: Register) -> list[Register]:
        """Return where A and B would have to be for this block's tables to find the block that is likely next."""
        choice, sizes, scratch, following = self.choice, self.sizes, self.scratch, start + self.choice.depth_block
        stays = following < self.last
        block = _decode(choice, sizes, stays.select(self.task, self.task + 1))
        depth = stays.select(following, block.part * sizes.part_depth)
        positions = zip(self.groups, (block.batch, block.top, depth))
        a, b, _ = map(sum, zip(*[offsets.at(group, position) for group, position in positions]))
        b += block.column_block * choice.column_block * sizes.column_stride
        corners = scratch.a_rows.load() + scratch.a_depth.load(), scratch.b_columns.load() + scratch.b_depth.load()
        return self._moved([a - corners[0], b - corners[1]])

    def _is_sparse(self, depth: Register) -> Register:
        """Tell from a sample whether this block of A has enough zeros that skipping them pays."""
        code, scratch, size = self.code, self.scratch, self.sizes.a_itemsize
        zeros, done = code.variable(0), code.fresh("sampled")
        with code.when(self._has("sparse_kernel")), code.loop(0, SAMPLES) as sample:
            with code.when(sample.eq(SAMPLES // 4) & zeros.get().eq(0)):
                code.jump(done)
            row, k = sample * self.rows // SAMPLES, sample * 37 % SAMPLES * depth // SAMPLES
            # The last two bytes tell, whichever type of float it is.
            end = self.a.at((scratch.a_rows.at(row).load() + scratch.a_depth.at(k).load() + 1) * size, "i8")
            zeros.set(zeros.get() + (end.at(-1, "i16").load("i16") & 0x7FFF).eq(0).select(1, 0))
        code.label(done)
        return zeros.get() > self.choice.dense_zeros

    def _multiply_strips(self, start: Register, depth: Register, next_a: Register, top: Variable) -> None:
        code, choice, sizes, scratch, rows = self.code, self.choice, self.sizes, self.scratch, self.rows
        is_sparse, packs_b = self._is_sparse(depth), self._has("pack_b")
        packs_a, step = is_sparse | self._has("pack_a"), is_sparse.select(_sparse_rows(rows), choice.strip_rows)
        padded, wide = depth + depth % choice.grain, choice.width * choice.tile_vectors
        in_place = self.b.at((scratch.b_depth.load() + scratch.b_columns.load()) * sizes.b_itemsize, "i8")
        arguments, top_of_b = code.stack("i64", len(Strip._fields)), top.get()
        with code.loop(0, rows, step) as row:
            count = (rows - row).min(step)
            with code.when(packs_a):
                whole = (count + choice.tile_rows - 1) // choice.tile_rows * choice.tile_rows
                a_block = scratch.a_rows.at(row), is_sparse.select(count, whole), scratch.a_depth, depth
                code.call(is_sparse.select(choice.pack_sparse, choice.pack_a), [scratch.packed_a, self.a, *a_block])
            with code.when(self._has("push_a")):
                stays = row + step < rows
                ahead = stays.select(row + step, 0)
                a_block = scratch.a_rows.at(ahead), (rows - ahead).min(step), scratch.a_depth, depth
                # What is left of the last strip's lines has been read by now.
                below = top.get().below(top_of_b).select(top.get(), top_of_b)
                top.set(code.call(choice.push_a, [below, stays.select(self.a, next_a), *a_block], "ptr"))
            strip = Strip(
                a=packs_a.select(scratch.packed_a, self.a),
                a_rows=packs_a.select(scratch.packed_rows, scratch.a_rows.at(row)),
                a_depth=packs_a.select(scratch.packed_depth, scratch.a_depth),
                b=packs_b.select(scratch.packed_b, in_place),
                panel_step=packs_b.select(wide * padded, wide * sizes.column_stride),
                b_step=self.groups[2].at(3).load(),
                c=self.c,
                c_rows=scratch.c_rows.at(row),
                c_columns=scratch.c_columns,
                rows=count,
                vectors=self.memory.at(1).load(),
                depth=padded,
                accumulates=start - self.first,
                top=top.get(),
                floor=scratch.wanted,
                finishes=(start + depth).eq(self.last).select(1, 0),
                c_start=self.c_start,
                frame=self.frame,
                words=self.words.at(sizes.ending),
            )
            for at, value in enumerate(strip):
                arguments.at(at).store(value)
            top.set(code.call(is_sparse.select(choice.sparse_kernel, choice.microkernel), [arguments], "ptr"))


@launch.compiled
def tile_driver(isa: Isa) -> Function:
    return _Driver().generate()
