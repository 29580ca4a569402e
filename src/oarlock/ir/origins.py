"""Which step of a recording each node came from. It is kept only while someone asks, by ranges of serial numbers."""

from __future__ import annotations

import bisect
import threading
from collections.abc import Iterable

from oarlock.ir.value import Value, next_serial


class _Log(threading.local):
    starts: list[int] | None = None
    steps: list[int | None]


_log = _Log()


def keep() -> None:
    """Start afresh, on this thread."""
    _log.starts, _log.steps = [-1], [None]


def are_kept() -> bool:
    return _log.starts is not None


def begin(step: int | None) -> None:
    """Credit the nodes made from now on to `step`."""
    if _log.starts is not None:
        _log.starts.append(next_serial())
        _log.steps.append(step)


def follow(node: Value) -> None:
    """Credit the nodes made from now on as `node` is."""
    if _log.starts is not None:
        begin(_log.steps[bisect.bisect(_log.starts, node.serial) - 1])


def steps_of(serials: Iterable[int]) -> tuple[int, ...]:
    if (starts := _log.starts) is None:
        return ()
    found = {_log.steps[bisect.bisect(starts, serial) - 1] for serial in serials}
    return tuple(sorted(step for step in found if step is not None))
