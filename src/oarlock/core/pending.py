"""Arrays whose elements are still to come, and the origins that bring them when they are read."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from oarlock.backends.array import Array
from oarlock.core.call import Call


class PendingArray(Array):
    """An array whose `origin` has not run. It turns into a plain Array when that does."""

    __slots__ = ()
    # The slots that the properties below hide.
    _buffer: Any = vars(Array)["buffer"]
    _address: Any = vars(Array)["address"]

    @property
    def buffer(self) -> Any:  # type: ignore[override]
        self.origin.flush()
        return vars(Array)["buffer"].__get__(self)

    @property
    def address(self) -> Any:  # type: ignore[override]
        self.origin.flush()
        return vars(Array)["address"].__get__(self)


def deliver(results: Sequence[Array], wanted: Sequence[Any]) -> None:
    for array, result in zip(wanted, results):
        if array.__class__ is PendingArray:
            array._buffer, array._address = result.buffer, result.address
            array.__class__, array.origin = Array, None  # type: ignore[assignment]


class Abandoned:
    """The origin of results whose plan failed."""

    def __init__(self, error: BaseException) -> None:
        self.reason = f"{type(error).__name__}: {error}"

    def flush(self) -> NoReturn:
        raise RuntimeError(f"this tensor has no value, because the step that computes it failed ({self.reason})")


class Unfinished:
    """The origin of results whose plan can no longer fail, but may still be running.

    Either it was left to the workers, or it had begun to overwrite its inputs when Ctrl-C came.
    """

    def __init__(self, finish: Callable[[], list[Array]], wanted: list[Array]) -> None:
        self.finish, self.wanted = finish, list(map(weakref.ref, wanted))

    def flush(self) -> None:
        deliver(self.finish(), [wanted() for wanted in self.wanted])


def leave_unfinished(finish: Callable[[], list[Array]], wanted: list[Array]) -> None:
    origin = Unfinished(finish, wanted)
    for array in wanted:
        array.origin = origin if array.__class__ is PendingArray else None


class Postponed:
    """The origin of a large result that is cheap to make from small operands, such as an embedding's gradient.

    A recording that uses the result queues the call itself, so that it can fuse and the result need never be stored.
    """

    def __init__(self, call: Call, operands: Sequence[Any], result: Array) -> None:
        self.call, self.operands, self.result = call, operands, weakref.ref(result)
        # The queue that last took the call, and the result's number there.
        self.queued: tuple[Any, int] = None, 0

    def flush(self) -> None:
        deliver(self.call.executable.run(self.operands), [self.result()])


def postpone(call: Call, operands: Sequence[Any]) -> Array:
    """Return the one result of a call that cannot fail, without running it."""
    array = object.__new__(PendingArray)
    array.spec, array.origin = call.specs[0], Postponed(call, operands, array)
    return array
