"""The modes that dispatch consults. Each thread has its own."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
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


class using:
    """Sets some modes for a block, as in `using(grad_enabled=False)`."""

    __slots__ = ("modes", "before")

    def __init__(self, **modes: Any) -> None:
        self.modes = modes

    def __enter__(self) -> None:
        own = state.__dict__
        self.before = own.copy()
        own.update(self.modes)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        own, before = state.__dict__, self.before
        for name in self.modes:
            if name in before:
                own[name] = before[name]
            elif name in own:
                del own[name]

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Set the modes for each call of `function`."""

        @functools.wraps(function)
        def in_modes(*args: Any, **kwargs: Any) -> Any:
            with using(**self.modes):
                return function(*args, **kwargs)

        return in_modes
