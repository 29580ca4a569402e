"""Arguments that static mode takes in more than one form."""

from __future__ import annotations

from typing import Any

from .modes import default_main_program
from .program import Program


def listed(given: Any) -> list[Any]:
    """Return a list or a tuple as a list, None as an empty one, and anything else as a list of itself."""
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) else [given]


def as_program(function: str, program: Any) -> Program:
    """Return a Program, or the one inside a CompiledProgram, or for None the default one."""
    program = default_main_program() if program is None else getattr(program, "_program", program)
    if not isinstance(program, Program):
        raise TypeError(f"{function}: expected a Program, but got {type(program).__name__}.")
    return program
