"""Tables of offsets, which let a kernel walk several dimensions as if they were one."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from oarlock.backends.cpu.builder import Function, Register
from oarlock.ir import layout
from oarlock.ir.layout import Shape, Strides

# A table may be written and read this many words past its end, where its last offset repeats.
SLACK = 128


class Dimension(NamedTuple):
    """A size, and the strides of two operands and a result."""

    size: Any
    a: Any
    b: Any
    c: Any


# Dimensions from the innermost outwards.
Group = tuple[Dimension, ...]


def group_of(shape: Shape, order: Iterable[int], a: Strides, b: Strides, c: Strides) -> Group:
    runs = layout.merge_axes(shape, order, (a, b, c))
    sizes = layout.run_sizes(shape, runs)
    found = [Dimension(size, a[run[-1]], b[run[-1]], c[run[-1]]) for size, run in zip(sizes, runs)]
    return tuple(reversed(found)) or (Dimension(1, 0, 0, 0),)


def extent(group: Group) -> Any:
    return math.prod([dimension.size for dimension in group])


def as_words(*groups: Group) -> list[Any]:
    return [word for group in groups for word in (len(group), *[part for dimension in group for part in dimension])]


def find_groups(words: Register, count: int) -> list[Register]:
    """Return the address of each group that `as_words` wrote."""
    groups = [words]
    for _ in range(count - 1):
        groups.append(groups[-1].at(groups[-1].load() * 4 + 1))
    return groups


def carve(scratch: Register, lengths: Iterable[int]) -> list[Register]:
    """Share a thread's scratch out among tables of these lengths, after its first cache line."""
    tables, start = [], 8
    for length in lengths:
        tables.append(scratch.at(start))
        start += -(-length // 8) * 8 + SLACK
    return tables


def fill(group: Register, first: Any, count: Any, a: Register, b: Register, c: Register) -> None:
    """Write each operand's offsets at `count` positions of `group`."""
    code = group.code
    if all(function.name != "fill" for function in code.functions):
        _define_fill(code)
    code.call("fill", [group, code.index(first), code.index(count), a, b, c])


def at(group: Register, position: Register) -> list[Register]:
    """Return each operand's offset at one position of `group`."""
    code = group.code
    rest, found = code.variable(position), [code.variable(0) for _ in range(3)]
    with code.loop(0, group.load()) as level:
        size, *strides = (group.at(level * 4 + part).load() for part in range(1, 5))
        for offset, stride in zip(found, strides):
            offset.set(offset.get() + rest.get() % size * stride)
        rest.set(rest.get() // size)
    return [offset.get() for offset in found]


def _define_fill(module: Function) -> None:
    code = Function("fill", ("ptr", "i64", "i64", "ptr", "ptr", "ptr"), module=module)
    group, first, count, *tables = code.parameters
    done, lanes, has_outer = code.variable(0), 4, group.load() > 1
    size, *steps = [group.at(part).load() for part in range(1, 5)]
    runs, *leaps = [has_outer.select(group.at(has_outer.select(part, 0)).load(), 1) for part in range(5, 9)]
    slopes = [code.lane_numbers(lanes) * step for step in steps]
    # Dividing costs more than a short run does, so only the third dimension and those beyond it are found that way.
    with code.forever() as finished:
        position = first + done.get()
        skipped, starts = (
            code.variable(position % size),
            list(map(code.variable, at(group, position - position % size))),
        )
        with code.loop(position // size % runs, runs):
            end = count.min(done.get() + size - skipped.get())
            ramps = [
                code.variable(slope + (start.get() + skipped.get() * step))
                for start, step, slope in zip(starts, steps, slopes)
            ]
            with code.loop(done.get(), end, lanes) as entry:
                for table, ramp, step in zip(tables, ramps, steps):
                    table.at(entry).store(ramp.get())
                    ramp.set(ramp.get() + step * lanes)
            with code.when(end >= count):
                code.jump(finished)
            done.set(end)
            skipped.set(0)
            for start, leap in zip(starts, leaps):
                start.set(start.get() + leap)
    for table in tables:
        table.at(count).store(table.at(count - 1).load().splat(16))
