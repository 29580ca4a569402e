"""Fetching the next block of a product's operands while this one is being multiplied.

The driver pushes the address of each cache line that it will want next onto a stack, and the microkernel pops one and
prefetches it every few multiply-adds. That spreads the misses evenly, whatever the operands' strides.
"""

from __future__ import annotations

from oarlock.backends.cpu import launch
from oarlock.backends.cpu.builder import Function, Register, Variable
from oarlock.backends.cpu.isa import Isa

LINE_BYTES = 64


@launch.compiled
def line_pusher(isa: Isa, itemsize: int, along_depth: bool, side_by_side: int) -> Function:
    """Write `ptr push(ptr top, ptr source, ptr lines, i64 count, ptr depths, i64 depth)`, which returns the new top.

    The block is given as it is to a packer. Either its depths are contiguous, or `side_by_side` of its lines are.
    """
    code = Function("kernel", ("ptr", "ptr", "ptr", "i64", "ptr", "i64"), "ptr")
    start, source, lines, count, depths, depth = code.parameters
    per_line = LINE_BYTES // itemsize
    walks = [(lines, count, 1 if along_depth else side_by_side), (depths, depth, per_line if along_depth else 1)]
    # Contiguous lines, which come a cache line at a time, are walked across. Anything else is walked along its depth.
    (outer, outers, outer_step), (inner, inners, inner_step) = (
        walks if along_depth or side_by_side != per_line else walks[::-1]
    )
    top, last_outer, last_inner = code.variable(start), _last(outers, outer_step), _last(inners, inner_step)
    # Backwards, so that they come off the stack in the order of their addresses.
    with code.loop(0, outers, outer_step) as i:
        place = source.at(outer.at(last_outer - i).load() * itemsize, "i8")
        with code.loop(0, inners, inner_step) as j:
            run = place.at(inner.at(last_inner - j).load(), f"i{8 * itemsize}")
            for within in reversed(range(0, 1 if along_depth else side_by_side, per_line)):
                top.set(top.get().at(1))
                top.get().store(run.at(within * itemsize, "i8"))
    code.leave(top.get())
    return code


def _last(count: Register, step: int) -> Register:
    return (count - 1) // step * step


def fetch_several(top: Variable, floor: Register, count: int) -> None:
    """Prefetch and pop `count` lines, if there are so many."""
    with floor.code.when(floor.at(count - 1).below(top.get())):
        for at in range(count):
            top.get().at(-at).load("ptr").prefetch(2)
        top.set(top.get().at(-count))


def fetch_one(top: Variable, floor: Register) -> None:
    """Prefetch the top line and pop it. The entry at `floor` stays, and must be the address of something in cache."""
    top.get().load("ptr").prefetch(2)
    top.set(top.get().eq(floor).select(floor, top.get().at(-1)))
