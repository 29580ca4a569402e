"""Watching each operator as it runs. While anything watches, operators run one at a time, with the same bits."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.backends.array import Array
from oarlock.backends.base import CheckFailed
from oarlock.core.call import Call, Signature
from oarlock.core.recording import executable_for, user_line
from oarlock.core.state import Defaults, using


class Event(NamedTuple):
    """An operator that has run. The times are those of `time.perf_counter`."""

    name: str
    operands: Sequence[Any]
    results: Sequence[Array]
    began: float
    ended: float


Watcher = Callable[[Event], None]
Executor = Callable[[Call, Sequence[Any]], list[Array]]
_watchers: dict[Any, Watcher] = {}
_executor: Executor | None = None


def watch(key: Any, watcher: Watcher | None) -> None:
    """Set the watcher for `key`, or with None remove it."""
    _watchers.pop(key, None)
    if watcher is not None:
        _watchers[key] = watcher
    run_through(_executor)


def run_through(executor: Executor | None) -> Executor | None:
    """Hand every call to `executor` in place of the engine, and return the one before. Watchers go on watching."""
    global _executor
    before, _executor = _executor, executor
    Defaults.observer = _run if _watchers else executor
    return before


def notify(event: Event) -> None:
    for watcher in list(_watchers.values()):
        watcher(event)


def name_of(signature: Signature) -> str:
    forward = dict(signature.attrs).get("forward")
    return f"{name_of(forward)}_grad" if isinstance(forward, Signature) else signature.definition.name


def _run(call: Call, operands: Sequence[Any]) -> list[Array]:
    if _executor is None:
        executable, began = executable_for(call, operands), time.perf_counter()
        try:
            results = executable.run(operands)
        except CheckFailed as error:
            raise error.for_user(call.name) from None
    else:
        with using(recording=None):  # Watchers need the results now.
            began = time.perf_counter()
            results = _executor(call, operands)
    if call.copies:
        notify(Event(name_of(call.signature), operands, results, began, time.perf_counter()))
    return results


def count_non_finite(array: Any) -> tuple[int, int]:
    """Return how many NaNs and infinities an array holds. Anything else holds none."""
    if not isinstance(array, Array) or not array.spec.dtype.is_inexact:
        return 0, 0
    values = array.view()
    return (0, 0) if np.isfinite(values).all() else (int(np.isnan(values).sum()), int(np.isinf(values).sum()))


def describe_non_finite(event: Event) -> str | None:
    """Say what is wrong with an operator's results, if anything is. Filling a tensor with infinity is deliberate."""
    for result in () if event.name in ("full", "full_like") else event.results:
        nans, infinities = count_non_finite(result)
        if nans or infinities:
            is_inherited = any(any(count_non_finite(operand)) for operand in event.operands)
            return (
                f"{event.name} gave {nans} NaN and {infinities} infinite values in a {result.spec.dtype.name} result "
                f"of shape {list(result.spec.shape)}, from inputs that were {'not ' * is_inherited}finite. "
                f"It was called at {user_line()}."
            )
    return None


def check_finite(event: Event, abort: bool = True) -> None:
    """Raise, or else print, if an operator's results are not finite."""
    if message := describe_non_finite(event):
        if abort:
            raise RuntimeError(message)
        print(message)
