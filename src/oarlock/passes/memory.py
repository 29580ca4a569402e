"""Memory planning: when each step runs, which results overwrite their operands, and where the rest live."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Iterable, Sequence
from typing import Any

from oarlock.ir import dims
from oarlock.passes.schedule import Loop, Schedule, Step, Storage, Write

ALIGNMENT = 64
_NEGLIGIBLE_BYTES = 1 << 14


def _can_fail(step: Step) -> bool:
    return isinstance(step, Loop) and bool(step.checks)


def hoist_final_writes(schedule: Schedule, donated: Iterable[int]) -> None:
    """Move each loop that only writes outputs up to the moment its operands are ready.

    So a parameter is updated while its gradient is still in cache, and the gradient's memory is free again at once.
    A loop stays behind the checks and the other readers of a donated input, so that it may overwrite that input.
    """
    outputs = {output.storage for output in schedule.outputs}
    spare = {schedule.inputs[position] for position in donated}
    ready: dict[Storage, int] = {}
    times, last_check = [], -1
    for time, step in enumerate(schedule.steps):
        reads, written = list(step.reads()), list(step.written())
        if _can_fail(step):
            last_check = time
        elif isinstance(step, Loop) and all(s in outputs or dims.hint(s.nbytes) < _NEGLIGIBLE_BYTES for s in written):
            time = max([last_check, *[ready.get(storage, -1) for storage in reads + written]])
        for storage in written + [storage for storage in reads if storage in spare]:
            ready[storage] = max(ready.get(storage, -1), time)
        times.append(time)
    schedule.steps = [schedule.steps[at] for at in sorted(range(len(times)), key=times.__getitem__)]


def reuse_in_place(schedule: Schedule, donated: Iterable[int]) -> dict[Storage, Storage]:
    """Let results overwrite operands that die in the same loop. Return the storage that each such result takes over.

    No donated input is overwritten until every check has passed, so a failed run loses nothing.
    """
    outputs = {output.storage for output in schedule.outputs}
    spare: set[Any] = {schedule.inputs[position] for position in donated}
    last_use = {s: time for time, step in enumerate(schedule.steps) for s in (*step.reads(), *step.written())}
    last_check = max([time for time, step in enumerate(schedule.steps) if _can_fail(step)], default=-1)
    hosts: dict[Any, Any] = {}
    started: set[Storage] = set()
    for time, step in enumerate(schedule.steps):
        if isinstance(step, Loop):
            reads = list(step.reads())
            dying = [
                e.access
                for e in step.body
                if e.op == "load"
                and e.access
                and (storage := e.access.storage)
                and last_use[storage] == time
                and storage not in outputs
                and reads.count(storage) == 1
                and (storage.position is None or (storage in spare and time > last_check))
            ]
            for write in step.writes:
                target = write.access.storage
                if write.combine or target is None or target in started or target in hosts:
                    continue
                fitting = [a for a in dying if a[1:] == write.access[1:] and _is_same_size(a.storage, target)]
                if fitting and _covers(step, write):
                    # Outputs go where inputs were, so that they need no new memory.
                    taken = max(
                        fitting, key=lambda a: (hosts.get(a.storage, a.storage) in spare) == (target in outputs)
                    )
                    dying.remove(taken)
                    assert taken.storage is not None
                    hosts[target] = hosts.get(taken.storage, taken.storage)
            step.writes = [write for write in step.writes if not _copies_onto_itself(write, hosts)]
        started.update(step.written())
    schedule.steps = [step for step in schedule.steps if not isinstance(step, Loop) or step.writes or step.checks]
    return hosts


def _is_same_size(a: Any, b: Storage) -> bool:
    return a.dtype.itemsize == b.dtype.itemsize and a.size == b.size


def _covers(loop: Loop, write: Write) -> bool:
    size = 1
    for extent in loop.shape:
        size *= extent
    return write.access.storage is not None and size == write.access.storage.size


def _copies_onto_itself(write: Write, hosts: dict[Any, Storage]) -> bool:
    value = write.value
    while value.op == "copy":
        value = value.operands[0]
    if value.op != "load" or value.access is None or write.combine or write.access.storage not in hosts:
        return False
    source = value.access.storage
    return hosts[write.access.storage] is hosts.get(source, source) and value.access[1:] == write.access[1:]


def lifetimes(schedule: Schedule, hosts: dict[Storage, Storage]) -> dict[Storage, tuple[int, int]]:
    """Return the first and last step that touch each storage, in order of first use."""
    spans: dict[Storage, tuple[int, int]] = {}
    for time, step in enumerate(schedule.steps):
        for storage in (*step.reads(), *step.written()):
            storage = hosts.get(storage, storage)
            spans[storage] = spans.get(storage, (time,))[0], time
    return spans


def add_gap(gaps: list[tuple[int, int]], start: int, end: int) -> None:
    """Add a free stretch to those in `gaps`, which are in order, joining it to its neighbours."""
    at = bisect.bisect(gaps, (start,))
    if at < len(gaps) and gaps[at][0] == end:
        end = gaps.pop(at)[1]
    if at and gaps[at - 1][1] == start:
        at -= 1
        start = gaps.pop(at)[0]
    gaps.insert(at, (start, end))


def pack(sizes: Sequence[int], spans: Sequence[tuple[int, int]]) -> tuple[list[int], int]:
    """Place blocks, in order of first use, so that those alive together do not overlap. Return offsets and total."""
    offsets, total = [], 0
    # Free stretches as (start, end), by address. The last never ends.
    gaps = [(0, 1 << 200)]
    live: list[tuple[int, int, int]] = []
    for size, (first, last) in zip(sizes, spans):
        while live and live[0][0] < first:
            add_gap(gaps, *heapq.heappop(live)[1:])
        size += -size % ALIGNMENT if size else ALIGNMENT
        at, room = 0, 1 << 201
        for place, (start, end) in enumerate(gaps):
            if size <= end - start < room:
                at, room = place, end - start
        start, end = gaps[at]
        if room > size:
            gaps[at] = start + size, end
        else:
            del gaps[at]
        heapq.heappush(live, (last, start, start + size))
        offsets.append(start)
        total = total if total > start + size else start + size
    return offsets, total
