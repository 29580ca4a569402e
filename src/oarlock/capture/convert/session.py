"""What one run of converted code keeps track of: the Python state that it changes and reads, and its refusals."""

from __future__ import annotations

import threading
import warnings
from typing import Any, NoReturn

from oarlock.capture.convert.changes import Journal
from oarlock.capture.variable import NoValueError
from oarlock.core.recording import user_line
from oarlock.core.state import state
from oarlock.ir.dims import Dim

WAY_OUT = "Or leave out full_graph=True: the default to_static runs any Python."


class ConversionError(NoValueError):
    """The Python being traced cannot become part of a Program."""


class Session:
    def __init__(self, guards_sizes: bool = False, keeps_identity: bool = False) -> None:
        # Whether a run must tell which container a tensor chose, to hand that very one back to Python.
        self.keeps_identity = keeps_identity
        # Whether open sizes have true values, on which Python may decide, or are unknown until the Program runs.
        self.guards_sizes = guards_sizes
        self.journal = Journal(refuse)
        # How many `try` blocks with handlers are open. They will not be there when the Program runs.
        self.catching = 0
        # Kept, since the user's own `except` may swallow it.
        self.refusal: ConversionError | None = None


class _Current(threading.local):
    session: Any = None


current = _Current()


def is_converting() -> bool:
    """Converted code is also called outside its trace, as a gradient hook is. It is then plain Python."""
    return current.session is not None and state.tracer is not None


def is_unknown_size(value: Any) -> bool:
    return isinstance(value, Dim) and is_converting() and not current.session.guards_sizes


def refuse(problem: str, advice: str = "") -> NoReturn:
    error = ConversionError(f"to_static: at {user_line()}, {problem}. {advice + ' ' if advice else ''}{WAY_OUT}")
    if current.session is not None:
        current.session.refusal = error
    raise error


def warn_traced_once(event: str, line: str | None = None) -> None:
    """Say that something happens while tracing, and not at each call as it would eagerly."""
    message = f"to_static: at {line or user_line()}, {event} only while the function is traced, and not at each call."
    warnings.warn(f"{message} Move that out of the function. {WAY_OUT}", stacklevel=2)
