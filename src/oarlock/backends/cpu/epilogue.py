"""An epilogue in a launch: how it is described to a kernel, and the code that the kernel runs for it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from oarlock.backends.cpu import arithmetic, elements, instructions, launch
from oarlock.backends.cpu.builder import Register
from oarlock.backends.cpu.instructions import Instruction
from oarlock.backends.cpu.isa import Isa
from oarlock.backends.cpu.launch import Operand, operands_of
from oarlock.ir.dtypes import DType
from oarlock.passes.epilogues import BY_COLUMN, STILL, WHOLE, movement
from oarlock.passes.schedule import Invocation


class Epilogue(NamedTuple):
    """All that decides its code. The value to store is that of the last instruction."""

    body: tuple[Instruction, ...]
    # The type of each array that it loads, and how that moves.
    loads: tuple[tuple[DType, int], ...]
    # The operand that it writes, and its type. Its own operands follow that one.
    target: int
    dtype: DType


class Ending(NamedTuple):
    """An epilogue if there is one, and what it adds to the end of a launch's operands and words."""

    epilogue: Epilogue | None
    operands: Sequence[Operand]
    words: Sequence[Any]


NO_ENDING = Ending(None, (), ())


def ending_of(step: Invocation, columns: Any, first: int | None = None) -> Ending:
    """`first` is the number of operands that the kernel has of its own, if that is not as many as `step` has."""
    loop, target = step.epilogue, step.results[-1]
    if loop is None:
        return NO_ENDING
    first = len(operands_of(step)) if first is None else first
    accesses, strides = [e.access for e in loop.body if e.access is not None], loop.writes[0].access.strides
    given = list(map(Operand.of, accesses))
    moves: list[Any] = [movement(loop.shape, access.strides, strides, columns) for access in accesses]
    operands, words = [Operand(target)] * (first + 1) + given, list[Any]()
    body = instructions.describe(loop.body, operands, words, [])
    loads = tuple(zip([operand.storage.dtype for operand in given], moves))
    return Ending(Epilogue(body, loads, first, target.dtype), operands[first:], words)


class Finisher:
    """Emits an epilogue for several vectors. What they have in common is worked out where this is made."""

    def __init__(self, isa: Isa, epilogue: Epilogue, frame: Register, words: Register) -> None:
        self.isa, self.epilogue = isa, epilogue
        extras = [words.at(step.detail).load() for step in epilogue.body if step.op == "word"]
        self.starts = [launch.operand(frame, epilogue.target + 1 + at) for at in range(len(epilogue.loads))]
        self.common: dict[int, Register] = {}
        for at, step in enumerate(epilogue.body):
            if step.op in instructions.NUMBERS:
                self.common[at] = instructions.number(step, frame, extras)
            elif step.op == "load" and epilogue.loads[step.detail][1] == STILL:
                self.common[at] = self._load(step.detail, 0, 1)
            elif step.operands and all(operand in self.common for operand in step.operands):
                self.common[at] = self._apply(step, self.common)

    def finish(self, total: Register, column: Register, offset: Register | None = None) -> Register:
        """Return what to store for these sums, given their first column and their place in the result."""
        values = dict(self.common)
        for at, step in enumerate(self.epilogue.body):
            if step.op == "result":
                values[at] = total
            elif at not in values and step.op == "load":
                by_column = self.epilogue.loads[step.detail][1] == BY_COLUMN
                values[at] = self._load(step.detail, column if by_column else offset, total.lanes)
            elif at not in values:
                values[at] = self._apply(step, values)
        return elements.encode(values[len(self.epilogue.body) - 1], self.epilogue.dtype, self.isa)

    def _load(self, number: int, offset: Any, lanes: int) -> Register:
        dtype = self.epilogue.loads[number][0]
        stored = elements.in_memory(dtype)
        return elements.decode(self.starts[number].at(offset, stored).load(stored, lanes), dtype, self.isa)

    def _apply(self, step: Instruction, values: dict[int, Register]) -> Register:
        source = self.epilogue.body[step.operands[0]].dtype
        return arithmetic.apply(step.op, [values[at] for at in step.operands], source, step.dtype, self.isa)


def streams(epilogue: Epilogue, frame: Register) -> Iterator[tuple[Register, DType]]:
    """Yield the arrays as large as the result that an epilogue touches, which are worth fetching ahead."""
    yield launch.operand(frame, epilogue.target), epilogue.dtype
    for at, (dtype, moves) in enumerate(epilogue.loads, epilogue.target + 1):
        if moves == WHOLE:
            yield launch.operand(frame, at), dtype
