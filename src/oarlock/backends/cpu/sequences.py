"""Tells whether the rows of a time step are independent, as a batch of sequences is, and narrows it to some."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from oarlock.backends.cpu.offsets import extent
from oarlock.ir.value import Value
from oarlock.passes.schedule import Loop, Schedule, Step, Storage


class _Touch(NamedTuple):
    """How a step meets a storage: the distance between rows, and where it goes within the first."""

    storage: Storage | None
    pitch: Any
    offset: Any
    sizes: Sequence[Any]
    strides: Sequence[Any]

    @property
    def stays_in_row(self) -> bool:
        reach = sum([(size - 1) * stride for size, stride in zip(self.sizes, self.strides)])
        return all(stride >= 0 for stride in self.strides) and self.offset + reach < self.pitch


def _is_by_rows(step: Step, rows: Any) -> bool:
    if isinstance(step, Loop):
        is_plain = not step.checks and not any(write.combine for write in step.writes)
        return is_plain and all(e.op != "gather" for e in step.body) and step.shape[:1] == (rows,)
    work = step.node.attrs[0]
    is_plain = step.node.prim == "tiles" and work.parts == extent(work.batch) == len(work.rows) == 1
    return is_plain and work.rows[0].size == rows and (step.epilogue is None or _is_by_rows(step.epilogue, rows))


def _touches(step: Step) -> Iterator[_Touch]:
    if isinstance(step, Loop):
        for storage, offset, strides in [
            *filter(None, [e.access for e in step.body]),
            *[w.access for w in step.writes],
        ]:
            yield _Touch(storage, strides[0], offset, step.shape[1:], strides[1:])
        return
    work, (a, b) = step.node.attrs[0], step.operands
    yield _Touch(a.storage, work.rows[0].a, a.offset, [d.size for d in work.depth], [d.a for d in work.depth])
    yield _Touch(b.storage, 0, b.offset, (), ())
    yield _Touch(step.results[0], work.rows[0].c, 0, [work.columns.size], [1])
    yield from _touches(step.epilogue) if step.epilogue else ()


def row_pitches(schedule: Schedule, carried: int, rows: Any) -> dict[Storage, Any] | None:
    """Return the bytes from one row to the next in each storage, or None if a row may depend on another."""
    if not all(_is_by_rows(step, rows) for step in schedule.steps):
        return None
    pitches: dict[Storage, Any] = {}
    for touch in [touch for step in schedule.steps for touch in _touches(step)]:
        if (storage := touch.storage) is None:
            return None
        is_written = storage.position is None or storage.position < carried
        if is_written and not (touch.pitch * rows == storage.size and touch.stays_in_row):
            return None
        pitch = touch.pitch * storage.dtype.itemsize
        if pitches.setdefault(storage, pitch) != pitch:
            return None
    return pitches


def first_rows(step: Step, rows: Any) -> Step:
    if isinstance(step, Loop):
        return dataclasses.replace(step, shape=(rows, *step.shape[1:]))
    node, work = step.node, step.node.attrs[0]
    work = work._replace(rows=(work.rows[0]._replace(size=rows),))
    return dataclasses.replace(step, node=Value(node.prim, node.inputs, (work,), *node.spec))
