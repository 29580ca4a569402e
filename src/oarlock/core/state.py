"""The modes that dispatch consults. Each thread has its own."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from oarlock.ir import dtypes


class State(threading.local):
    grad_enabled = True
    # While set, operators are queued here instead of being run.
    recording: Any = None
    # While set, it recasts each operator's inputs: (operator, inputs) -> inputs.
    amp: Callable[[Any, Sequence[Any]], Sequence[Any]] | None = None
    # While set, operators are added to a Program instead of being run.
    tracer: Any = None


class Defaults:
    """Settings that all threads share."""

    dtype = dtypes.float32
    # While set, it runs every call in place of the engine, to watch it: (call, operands) -> arrays.
    observer: Any = None
    # While set, it makes and runs recorded plans, and is told of host calls. See `oarlock.cli.report`.
    witness: Any = None


state = State()


@contextmanager
def using(**modes: Any) -> Iterator[None]:
    """Set some modes for a block, as in `using(grad_enabled=False)`."""
    own = vars(state)
    before = {name: own[name] for name in modes if name in own}
    own.update(modes)
    try:
        yield
    finally:
        for name in modes:
            own.pop(name, None)
        own.update(before)
