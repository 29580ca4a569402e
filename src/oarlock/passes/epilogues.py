"""Hands a short elementwise loop to the kernel whose result it reads, which runs it before storing anything.

So a bias, a residual or an activation costs no pass over memory. It follows the whole sum, so no bit changes.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from oarlock.ir import layout
from oarlock.ir.layout import Shape, Strides
from oarlock.ir.value import Value
from oarlock.passes.fuse import CHEAP
from oarlock.passes.schedule import Expression, Invocation, Loop, Schedule, Storage

# How an epilogue's operand moves: not at all, along the result's innermost elements, or just as the result does.
STILL, BY_COLUMN, WHOLE = range(3)
_ALLOWED = CHEAP | {"div", "load", "constant", "scalar"}
# The kernel repeats the code for each register of its tile.
_LONGEST, MOST_OPERANDS = 12, 8


class Offer(NamedTuple):
    """What a kernel can do."""

    # How many of the result's innermost elements it can tell apart.
    columns: Any
    # Whether it knows where in the result it is, and so can read WHOLE operands and write another type.
    has_offsets: bool


def movement(shape: Shape, strides: Strides, result: Strides, columns: Any) -> int | None:
    moving = [axis for axis, stride in enumerate(strides) if stride]
    if not moving:
        return STILL
    if any(strides[axis] != result[axis] for axis in moving):
        return None
    inner = [axis for axis in layout.memory_order(result) if result[axis]]
    if set(inner[-len(moving) :]) == set(moving) and math.prod([shape[axis] for axis in moving]) == columns:
        return BY_COLUMN
    return WHOLE if len(moving) == len(inner) else None


def attach(schedule: Schedule, donated: Iterable[int], offer_of: Callable[[Value], Offer | None]) -> None:
    """A kernel that takes a loop over stays where it is, unless it must wait for the loop's other operands."""
    makers = {step.results[0]: step for step in schedule.steps if isinstance(step, Invocation)}
    if not makers:
        return
    times = {step: time for time, step in enumerate(schedule.steps)}
    ready = {storage: time for time, step in enumerate(schedule.steps) for storage in step.written()}
    uses = collections.Counter([storage for step in schedule.steps for storage in step.reads()])
    uses.update([output.storage for output in schedule.outputs])
    spare = {schedule.inputs[position] for position in donated}
    steps: list[Any] = list(schedule.steps)
    for time, loop in enumerate(schedule.steps):
        if not isinstance(loop, Loop) or not _is_short(loop) or _may_overwrite(loop, spare):
            continue
        sources = [makers[storage] for storage in loop.reads() if storage in makers and uses[storage] == 1]
        if not sources:
            continue
        source = max(sources, key=times.__getitem__)
        if (offer := offer_of(source.node)) and _fits(loop, source.results[0], offer):
            must_wait = max([ready.get(storage, -1) for storage in loop.reads()]) > times[source]
            _absorb(source, loop)
            steps[times[source]], steps[time] = (None, source) if must_wait else (source, None)
    schedule.steps = [step for step in steps if step is not None]


def _may_overwrite(loop: Loop, spare: set[Storage]) -> bool:
    """A loop that could write over a donated input, as an optimizer's does, is better left to do so."""
    strides = loop.writes[0].access.strides
    return any(e.access is not None and e.access.storage in spare and e.access.strides == strides for e in loop.body)


def _is_short(loop: Loop) -> bool:
    if len(loop.writes) != 1 or loop.checks or loop.writes[0].combine or len(loop.body) > 8 * _LONGEST:
        return False
    varying: set[Expression] = set()
    for e in loop.body:
        if e.op not in _ALLOWED or (e.access is not None and e.access.storage is None):
            return False
        if e.access is not None or not varying.isdisjoint(e.operands):
            varying.add(e)
    operands = sum([e.op in ("load", "scalar") for e in loop.body])
    return operands <= MOST_OPERANDS and sum([e.op != "load" for e in varying]) <= _LONGEST


def _fits(loop: Loop, source: Storage, offer: Offer) -> bool:
    target, offset, strides = loop.writes[0].access
    assert target is not None
    if offset or not math.prod(loop.shape) == target.size == source.size:
        return False
    if not layout.is_dense(loop.shape, strides):
        return False
    if target.dtype is not source.dtype and not (offer.has_offsets and target.dtype.is_half):
        return False
    readable = (STILL, BY_COLUMN, WHOLE) if offer.has_offsets else (STILL, BY_COLUMN)
    return all(
        access[1:] == (0, strides)
        if access.storage is source
        else movement(loop.shape, access.strides, strides, offer.columns) in readable
        for access in [e.access for e in loop.body if e.access is not None]
    )


def _absorb(step: Invocation, loop: Loop) -> None:
    (own,), (target,) = step.results, loop.written()
    for e in loop.body:
        if e.access is not None and e.access.storage is own:
            # No other loop shares this expression, or it too would be a reader.
            e.op, e.access = "result", None
    # A long sum is stored between its blocks, for which a narrower target would not do.
    step.epilogue, step.results = loop, [target] if target.dtype is own.dtype else [own, target]
