"""Generates loop kernels: nests over up to a few dimensions, with the innermost in vectors.

Sizes and strides are arguments, so one kernel serves every shape with the same pattern of strides. A task is one block
of each dimension. Each value is computed in the outermost loop that it depends on. A row that is no multiple of the
vector width ends with a vector that overlaps the one before, so no load needs a mask.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from oarlock.backends.cpu import arithmetic, elements, instructions, launch
from oarlock.backends.cpu.builder import Function, Register
from oarlock.backends.cpu.instructions import Instruction
from oarlock.backends.cpu.isa import Isa
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.passes.simplify import identity_of

# TURNED is for a row's strided loads where the rows lie side by side. Squares of them are transposed in registers.
STILL, UNIT, STRIDED, TURNED = range(4)
TURNED_BLOCK = 64
# A reduction down columns keeps its running results on the stack, for at most this many columns.
WIDEST_BLOCK = 1024
_AHEAD_BYTES = 4096


class Walk(NamedTuple):
    """How an operand moves along each dimension. Its words are the STRIDED and TURNED strides, then each bound and
    stride of an index. An iota has no dtype, and a word for its first value comes before the others."""

    dtype: DType | None
    kinds: tuple[int, ...]
    indexed: int = 0

    @property
    def is_stream(self) -> bool:
        return self.dtype is not None and all(self.kinds) and self.kinds[-1] == UNIT and not self.indexed


class Store(NamedTuple):
    value: int
    walk: int
    combine: str | None = None
    indices: tuple[int, ...] = ()


class Program(NamedTuple):
    """All that decides a kernel's code. Its words are each dimension's size, block and block count; then the walks'
    words; then each reduction's stride between chunks; then the extra words."""

    reduced: tuple[bool, ...]
    lanes: int
    # "whole" if a row is exactly one vector, "even" if it is a multiple of that, and otherwise "ragged".
    row: str
    walks: tuple[Walk, ...]
    body: tuple[Instruction, ...]
    stores: tuple[Store, ...]


class _Cursor:
    """An operand's position, moved along as each loop opens."""

    def __init__(self, walk: Walk, start: Register, words: Iterator[Register]) -> None:
        self.walk, self.element = walk, elements.in_memory(walk.dtype or dtypes.int64)
        self.strides = [next(words) if kind >= STRIDED else start.code.index(kind) for kind in walk.kinds]
        if walk.kinds[-1] == TURNED:
            self.turned_stride, self.strides[-1] = self.strides[-1], start.code.index(1)
        self.bounds = [(next(words), next(words)) for _ in range(walk.indexed)]
        self.level = max([level for level, kind in enumerate(walk.kinds) if kind], default=-1)
        self.positions = {-1: start}

    def moved(self, position: Register, offset: Register) -> Register:
        return position + offset if self.walk.dtype is None else position.at(offset, self.element)

    def enter(self, level: int, index: Register) -> None:
        outer = self.positions[level - 1]
        self.positions[level] = self.moved(outer, index * self.strides[level]) if self.walk.kinds[level] else outer


class _Generator:
    def __init__(self, isa: Isa, program: Program) -> None:
        self.isa, self.program, self.code = isa, program, launch.new_kernel()
        self.frame, words, task, _ = self.code.parameters
        self.inner, self.lanes = len(program.reduced) - 1, program.lanes
        stream = (words.at(at).load() for at in range(1 << 30))
        dimensions = [(next(stream), next(stream), next(stream)) for _ in program.reduced]
        self.sizes, (self.ranges, self.blocks) = [size for size, _, _ in dimensions], self._decode(task, dimensions)
        addresses = (launch.operand(self.frame, at) for at in range(len(program.walks)))
        self.cursors = [_Cursor(walk, next(addresses if walk.dtype else stream), stream) for walk in program.walks]
        self.streams = [cursor for cursor in self.cursors if cursor.walk.is_stream]
        self.folds = [store for store in program.stores if store.combine and not store.indices]
        self.chunk_strides = [next(stream) for _ in self.folds]
        self.extras = [
            next(stream) for step in program.body if step.op in ("word", "require") and step.detail is not None
        ]
        self.levels: list[int] = []
        for step in program.body:
            own = self.cursors[step.detail].level if step.op in ("load", "gather") else -1
            self.levels.append(max([own, *[self.levels[at] for at in step.operands]]))
        self.values: dict[int, Register] = {}
        # For each gather or scatter whose indices are fixed along a row, the offset that they pick.
        self.picked: dict[tuple[int, tuple[int, ...]], Register] = {}
        self.totals: list[Register] = []
        self.fresh: Register | None = None

    def _decode(self, task: Register, dimensions: list[Any]) -> tuple[list[Any], list[Register]]:
        ranges, blocks = [], []
        for size, block, count in reversed(dimensions):
            index, task = task % count, task // count
            ranges.append((index * block, index.eq(count - 1).select(size, index * block + block)))
            blocks.append(index)
        return ranges[::-1], blocks[::-1]

    def generate(self) -> Function:
        self._compute(-1)
        reduced = self.program.reduced
        first_reduced = reduced.index(True) if self.folds else self.inner
        with self._loops(range(first_reduced)):
            if self.folds:
                self._start_totals()
            with self._loops(range(first_reduced, self.inner)):
                for column, slot, self.fresh in self._vectors():  # noqa: B020
                    self._enter(self.inner, column)
                    self._write(slot, self.fresh)
            if self.folds:
                self._finish_totals(first_reduced)
        return self.code

    @contextlib.contextmanager
    def _loops(self, levels: range) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for level in levels:
                self._enter(level, stack.enter_context(self.code.loop(*self.ranges[level])))
            yield

    def _vectors(self) -> Iterator[tuple[Register, Register, Register | None]]:
        """Yield each vector's first column, its place among the running results, and its lanes that are new."""
        code, (begin, end) = self.code, self.ranges[-1]
        if self.program.row == "whole":
            yield code.index(0), code.index(0), None
            return
        with code.loop(begin, end - (self.lanes - 1), self.lanes) as column:
            yield column, column - begin, None
        if self.program.row == "ragged":
            left = (end - begin) % self.lanes
            with code.when(left.ne(0)):
                yield end - self.lanes, end - begin - left, ~code.first_lanes(self.lanes - left, self.lanes)

    def _enter(self, level: int, index: Register) -> None:
        for cursor in self.cursors:
            if level == self.inner - 1 and cursor.walk.kinds[-1] == TURNED:
                self._enter_turned(cursor, index)
            else:
                cursor.enter(level, index)
        self._compute(level)

    def _enter_turned(self, cursor: _Cursor, row: Register) -> None:
        """Point `cursor` at a contiguous copy of this row, which is made along with those of the next few."""
        code, side, level, (begin, end) = self.code, self.isa.lanes, self.inner - 1, self.ranges[-1]
        pitch, done = TURNED_BLOCK + self.lanes, (row - self.ranges[level][0]) % side
        copy, top = code.stack("float", side * pitch), (row - done).min(self.sizes[level] - side)
        with code.when(done.eq(0)), code.loop(begin, end, side) as start:
            column = start.min(end - side)
            corner = cursor.positions[level - 1].at(top + column * cursor.turned_stride, "float")
            square = [corner.at(cursor.turned_stride * at, "float").load("float", side) for at in range(side)]
            for at, vector in enumerate(elements.transpose(square)):
                copy.at(column - begin + at * pitch, "float").store(vector)
        cursor.positions[level] = copy.at((row - top) * pitch - begin, "float")

    def _compute(self, level: int) -> None:
        for at, step in enumerate(self.program.body):
            if self.levels[at] == level:
                self.values[at] = self._evaluate(step, level)
            elif step.op == "gather" and max(self.levels[index] for index in step.operands) == level:
                self.picked[step.detail, step.operands] = self._pick(step.detail, step.operands)

    def _evaluate(self, step: Instruction, level: int) -> Register:
        if step.op in instructions.NUMBERS:
            return instructions.number(step, self.frame, self.extras)
        operands = [self.values[at] for at in step.operands]
        match step.op:
            case "load" | "gather":
                cursor = self.cursors[step.detail]
                place = self._place(step.detail, level, step.operands)
                if cursor.walk.dtype is None:
                    return place
                lanes = self.lanes if level == self.inner else 1
                if self.streams == [cursor] and self.folds:
                    # A sum of one array has too few misses in flight to keep memory busy, unless it asks ahead.
                    place.at(_AHEAD_BYTES, "i8").prefetch(2)
                return elements.decode(place.load(cursor.element, lanes), cursor.walk.dtype, self.isa)
            case "require":
                if step.detail is not None:
                    self._check(step, *operands)
                return operands[0].splat(operands[1].lanes)
        return arithmetic.apply(step.op, operands, self.program.body[step.operands[0]].dtype, step.dtype, self.isa)

    def _check(self, step: Instruction, value: Register, holds: Register) -> None:
        # Overlapping lanes may see what this loop has already written in place.
        failed = ~holds if self.fresh is None else ~holds & self.fresh
        code, failed = self.code, failed.convert("bitcast", f"i{failed.lanes}", 1)
        with code.when(failed.ne(0)):
            lane = code.call("llvm.cttz.i64", [failed.convert("zext", "i64"), code.constant(0, "i1")], "i64")
            with code.when(self.frame.compare_and_swap(0, self.extras[step.detail])):
                self.frame.at(1).store(elements.cast(value.lane(lane), step.dtype, dtypes.int64, self.isa))
            code.leave()

    def _pick(self, walk: int, indices: tuple[int, ...]) -> Register:
        pairs = zip(indices, self.cursors[walk].bounds)
        return sum([self.values[at].min(size - 1).max(0) * stride for at, (size, stride) in pairs], self.code.index(0))

    def _place(self, walk: int, level: int, indices: tuple[int, ...] = ()) -> Register:
        """Return the address of a whole vector, or one address for each lane."""
        cursor = self.cursors[walk]
        place, kind = cursor.positions[level], cursor.walk.kinds[-1] if level == self.inner else STILL
        if indices:
            known = self.picked.get((walk, indices))
            place = cursor.moved(place, self._pick(walk, indices) if known is None else known)
        if self.lanes > 1 and kind and (kind == STRIDED or place.lanes > 1 or cursor.walk.dtype is None):
            place = cursor.moved(place, self.code.lane_numbers(self.lanes) * cursor.strides[-1])
        return place

    def _store(self, place: Register, value: Register, dtype: DType, fresh: Register | None) -> None:
        stored = elements.encode(value, dtype, self.isa)
        if fresh is not None and not (self.isa.has_masks and place.lanes == 1):
            stored, fresh = fresh.select(stored, place.load(stored.element, stored.lanes)), None
        place.store(stored, fresh)

    def _combine(self, store: Store, total: Register, value: Register) -> Register:
        dtype = self._dtype(store)
        return arithmetic.apply(str(store.combine), [total, value], dtype, dtype, self.isa)

    def _dtype(self, store: Store) -> DType:
        dtype = self.program.walks[store.walk].dtype
        assert dtype is not None
        return dtype

    def _write(self, slot: Register, fresh: Register | None) -> None:
        for store in self.program.stores:
            value, dtype = self.values[store.value].splat(self.lanes), self._dtype(store)
            if store in self.folds:
                place = self._total(self.folds.index(store), slot)
                old = place.load(value.element, self.lanes)
                new = self._combine(store, old, value)
                place.store(new if fresh is None else fresh.select(new, old))
                continue
            place = self._place(store.walk, self.inner, store.indices)
            if store.combine not in (None, "set"):
                old = elements.decode(place.load(elements.in_memory(dtype), self.lanes), dtype, self.isa)
                value = self._combine(store, old, value)
            self._store(place, value, dtype, fresh)

    @property
    def _keeps_columns(self) -> bool:
        return not self.program.reduced[-1]

    def _total(self, fold: int, slot: Register) -> Register:
        element = elements.in_memory(self._dtype(self.folds[fold]))
        return self.totals[fold].at(slot, element) if self._keeps_columns else self.totals[fold]

    def _start_totals(self) -> None:
        code = self.code
        count = WIDEST_BLOCK + 2 * self.lanes if self._keeps_columns and self.program.row != "whole" else self.lanes
        types = [self._dtype(store) for store in self.folds]
        self.totals = [code.stack(elements.in_memory(dtype), count) for dtype in types]
        for _, slot, _ in self._vectors() if self._keeps_columns else [(None, code.index(0), None)]:
            for at, (store, dtype) in enumerate(zip(self.folds, types)):
                identity = identity_of(str(store.combine), dtype)
                self._total(at, slot).store(code.constant(identity, elements.in_register(dtype), self.lanes))

    def _finish_totals(self, first_reduced: int) -> None:
        for store, chunk_stride in zip(self.folds, self.chunk_strides):
            cursor, dtype, fold = self.cursors[store.walk], self._dtype(store), self.folds.index(store)
            start = cursor.moved(cursor.positions[first_reduced - 1], self.blocks[first_reduced] * chunk_stride)
            element = elements.in_register(dtype)
            if not self._keeps_columns:
                self._store(start, self._across_lanes(store, self.totals[fold].load(element, self.lanes)), dtype, None)
                continue
            cursor.positions[self.inner - 1] = start
            for column, slot, fresh in self._vectors():
                cursor.enter(self.inner, column)
                total = self._total(fold, slot).load(element, self.lanes)
                self._store(self._place(store.walk, self.inner), total, dtype, fresh)

    def _across_lanes(self, store: Store, total: Register) -> Register:
        identity = total.like(identity_of(str(store.combine), self._dtype(store)))
        total = total.shuffle([min(lane, total.lanes) for lane in range(1 << (total.lanes - 1).bit_length())], identity)
        while (half := total.lanes // 2) >= 1:
            total = self._combine(store, total.shuffle(range(half)), total.shuffle(range(half, 2 * half)))
        return total


@launch.compiled
def loop_kernel(isa: Isa, program: Program) -> Function:
    return _Generator(isa, program).generate()
