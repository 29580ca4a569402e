"""Turns a fused loop into a launch: orders and merges its axes, and cuts it into tasks."""

from __future__ import annotations

import math
from typing import Any

from oarlock.backends.cpu import instructions
from oarlock.backends.cpu.isa import Isa
from oarlock.backends.cpu.launch import Launch, Operand, even_tasks
from oarlock.backends.cpu.loop_kernel import (
    STILL,
    STRIDED,
    TURNED,
    TURNED_BLOCK,
    UNIT,
    WIDEST_BLOCK,
    Program,
    Store,
    Walk,
    loop_kernel,
)
from oarlock.ir import dims, layout
from oarlock.ir.dims import Symbolic
from oarlock.ir.layout import Order, Strides
from oarlock.ir.prims import Failure
from oarlock.passes.schedule import Access, Loop

# A task is about this many cheap operations on elements: a few microseconds, which pays for handing it over.
_TASK_COST = 1 << 17
_COSTS = dict.fromkeys(("exp", "log", "tanh", "erf", "expm1", "log1p"), 12) | {"philox": 40, "div": 4, "sqrt": 4}
# These are slow too, but work in float64 or the C library, and so gain nothing from longer vectors.
_WIDE_COSTS = dict.fromkeys(("sin", "cos", "pow", "atan2"), 30)


def plan_loop(loop: Loop, isa: Isa, threads: int, failures: list[Failure]) -> Launch:
    """Return the launch for `loop`, adding what its checks may raise to `failures`."""
    reads = [e for e in loop.body if e.access is not None]
    accesses: list[Any] = [e.access for e in reads] + [write.access for write in loop.writes]
    runs = _runs(loop, [access.strides for access in accesses])
    sizes = layout.run_sizes(loop.shape, runs)
    strides = [[access.strides[run[-1]] if run else 0 for run in runs] for access in accesses]
    folds = [write for write in loop.writes if write.combine and not write.indices]
    reduced = tuple(bool(run and folds and loop.reduction and run[0] in loop.reduction.axes) for run in runs)

    words: list[Any] = []
    walks, operands = [], []
    bounds = [e.attrs for e in reads] + [write.extra if write.indices else () for write in loop.writes]
    scatters = any(write.indices for write in loop.writes)
    may_turn = len(sizes) > 1 and not (scatters or reduced[-1])
    for at, (access, steps, pairs) in enumerate(zip(accesses, strides, bounds)):
        kinds = [STRIDED if step else STILL for step in steps]
        if steps[-1] == 1:
            kinds[-1] = UNIT
        elif steps[-1] and may_turn and at < len(reads) and not pairs and _can_turn(access, steps, sizes, isa):
            kinds[-1] = TURNED
        walks.append(Walk(access.storage and access.storage.dtype, tuple(kinds), len(pairs)))
        if access.storage is None:
            words.append(access.offset)
        else:
            operands.append(Operand.of(access))
        words += [step for step, kind in zip(steps, kinds) if kind >= STRIDED]
        words += [word for pair in pairs for word in pair]
    words += [write.extra[0] if write.extra else 0 for write in folds]
    body = instructions.describe(loop.body, operands, words, failures)
    numbers = {e: at for at, e in enumerate(loop.body)}
    stores = tuple(
        Store(numbers[write.value], at, write.combine, tuple(numbers[e] for e in write.indices))
        for at, write in enumerate(loop.writes, len(reads))
    )

    # The places that one vector scatters to must differ.
    lanes = 1 if scatters and not strides[-1][-1] else isa.lanes
    # A sum along rows must keep its lanes, and so its bits.
    if not scatters and not reduced[-1] and any(_COSTS.get(e.op, 0) >= 10 for e in loop.body):
        lanes *= _vectors_at_once(dims.hint(sizes[-1]), lanes)
    if sizes[-1] <= lanes:
        lanes, row = int(sizes[-1]), "whole"
    else:
        row = "ragged" if isinstance(sizes[-1], Symbolic) or sizes[-1] % lanes else "even"
    serial = [not step for step in strides[-1]] if scatters else list(reduced)
    cost = sum([_COSTS.get(e.op) or _WIDE_COSTS.get(e.op, 1) for e in loop.body]) + 2 * len(accesses)
    cuts = _cut(
        sizes,
        serial,
        dims.lift(_task_elements, math.prod(sizes), cost, threads),
        lanes,
        _widest_block(walks, strides, keeps_columns=bool(folds) and not reduced[-1]),
    )
    if folds and loop.reduction and loop.reduction.chunk is not None:
        first = reduced.index(True)
        cuts[first] = loop.reduction.chunk, dims.larger(sizes[first] // loop.reduction.chunk, 1)
    program = Program(reduced, lanes, row, tuple(walks), body, stores)
    kernel = loop_kernel(isa, program)
    header = [word for size, cut in zip(sizes, cuts) for word in (size, *cut)]
    return Launch(kernel, math.prod([count for _, count in cuts]), operands, header + words, (program, sizes))


def _vectors_at_once(row: int, lanes: int) -> int:
    """Long chains of arithmetic run faster side by side, unless the overlap at a row's end wastes more."""
    for count in (4, 2):
        width = count * lanes
        if row > width and 12 * (-row % width) <= row:
            return count
    return 1


def _can_turn(access: Access, steps: list[Any], sizes: layout.Shape, isa: Isa) -> bool:
    fits = access.storage is not None and access.storage.dtype.itemsize == 4
    return fits and steps[-2] == 1 and sizes[-2] >= isa.lanes and sizes[-1] > isa.lanes


def _widest_block(walks: list[Walk], strides: list[list[Any]], keeps_columns: bool) -> int | None:
    """Return the most columns that a task may have, if there is a limit."""
    transposes = any(len(steps) > 1 and abs(steps[-1]) > 16 and steps[-2] == 1 for steps in strides)
    if transposes or any(walk.kinds[-1] == TURNED for walk in walks):
        return TURNED_BLOCK
    return WIDEST_BLOCK if keeps_columns else None


def _task_elements(elements: int, cost: int, threads: int) -> int:
    tasks = even_tasks(elements * cost // _TASK_COST, threads)
    if tasks < threads and elements * cost >= _TASK_COST // 2:
        tasks = min(2 * tasks, threads)
    return dims.ceil_div(elements, tasks)


def _runs(loop: Loop, accesses: list[Strides]) -> list[Order]:
    """Return the merged axes of each dimension, outermost first."""
    if loop.reduction is not None:
        *outer, inner = loop.reduction.loops
        return [*sorted(outer, key=lambda run: run[0] in loop.reduction.axes), inner]  # type: ignore[union-attr]
    leader = loop.writes[0].access.strides if loop.writes else layout.dense_strides(loop.shape)
    runs = list(layout.merge_axes(loop.shape, layout.memory_order(leader), accesses)) or [()]
    if len(runs) > 2 and not any(write.indices for write in loop.writes):
        # An operand that is contiguous along another dimension wants that one next, so that its lines are used up.
        for strides in accesses:
            if abs(strides[runs[-1][-1]]) > 1:
                runs[:-1] = sorted(runs[:-1], key=lambda run: strides[run[-1]] == 1)
    return runs


def _cut(sizes: layout.Shape, serial: list[bool], budget: Any, lanes: int, widest: int | None) -> list[tuple[Any, Any]]:
    """Return each dimension's block and block count, for tasks of about `budget` elements. The last takes the rest."""
    cuts = [(size, 1) for size in sizes]
    taken: Any = math.prod([size for size, whole in zip(sizes, serial) if whole])
    if not serial[-1]:
        block = widest or dims.ceil_div(budget, 64) * 64
        # No block is shorter than a vector, since its last one must overlap only its own elements.
        cuts[-1] = dims.smaller(block, sizes[-1]), (sizes[-1] - lanes) // block + 1
        taken = taken * cuts[-1][0]
    for level in reversed(range(len(sizes) - 1)):
        if not serial[level]:
            block = dims.smaller(dims.ceil_div(budget, taken), sizes[level])
            cuts[level], taken = (block, dims.ceil_div(sizes[level], block)), taken * block
    return cuts
