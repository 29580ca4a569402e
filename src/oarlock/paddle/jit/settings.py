"""Switches that hold for every compiled function in the process."""

from __future__ import annotations

import sys
from typing import Any

from oarlock.capture.convert.session import is_converting


class Settings:
    enabled = True
    verbosity = code_level = 0
    also_to_stdout = False
    # A weak reference to the function that last met a new signature.
    last_function: Any = None


def enable_to_static(enable_to_static_bool: bool) -> None:
    """Switch compiling on or off. While it is off, compiled functions run eagerly."""
    if not isinstance(enable_to_static_bool, bool):
        raise TypeError(f"enable_to_static: expected a bool, but got {type(enable_to_static_bool).__name__}.")
    Settings.enabled = enable_to_static_bool


def in_to_static_mode() -> bool:
    """Tell whether the calling code is being traced by `to_static` or `jit.save`."""
    return is_converting()


in_declarative_mode = in_to_static_mode


def _level(function: str, level: int | None) -> int:
    if not isinstance(level, int | None):
        raise TypeError(f"{function}: the level must be an integer, not {type(level).__name__}.")
    return level or 0


def set_verbosity(level: int = 0, also_to_stdout: bool = False) -> None:
    """At a level above 0, report on standard error each new signature that a compiled function meets."""
    Settings.verbosity, Settings.also_to_stdout = _level("set_verbosity", level), also_to_stdout


def set_code_level(level: int = 100, also_to_stdout: bool = False) -> None:
    """At a level above 0, show on standard error each function's converted code when it is first traced."""
    Settings.code_level, Settings.also_to_stdout = _level("set_code_level", level), also_to_stdout


def report(text: str) -> None:
    for stream in (sys.stderr, sys.stdout)[: 1 + bool(Settings.also_to_stdout)]:
        print(text, file=stream)
