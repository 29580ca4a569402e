"""Static mode, which holds for the whole process, and the Programs that it adds to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from oarlock.core.state import State, state
from oarlock.paddle.device import set_device

from .builder import Builder
from .program import Program

_builders = [Builder(Program(), Program())]


def enable_static() -> None:
    """From now on, add operators to the default main program instead of running them."""
    State.tracer = _builders[-1]


def disable_static(place: Any = None) -> None:
    """From now on, run operators as they are called, on `place` if one is given."""
    if place is not None:
        set_device(place)
    State.tracer = None


@contextmanager
def static_mode(is_on: bool) -> Iterator[None]:
    """Turn static mode on or off for a block."""
    was_on = State.tracer is not None
    enable_static() if is_on else disable_static()
    try:
        yield
    finally:
        enable_static() if was_on else disable_static()


def default_main_program() -> Any:
    """Return the Program that operators are added to."""
    return (state.tracer or _builders[-1]).program


def default_startup_program() -> Program:
    """Return the Program that gives parameters their first values."""
    return _builders[-1].startup


def current_builder(function: str) -> Any:
    """Return what builds the current Program, or say that `function` needs static mode."""
    if state.tracer is None:
        raise AssertionError(f"{function} works only in static mode. Call paddle.enable_static() first.")
    return state.tracer


def _use(builder: Builder) -> None:
    _builders[-1] = builder
    if State.tracer is not None:
        State.tracer = builder


def switch_main_program(program: Program) -> Program:
    """Make `program` the default main program, and return the one that was."""
    before = _builders[-1]
    _use(Builder(program, before.startup))
    return before.program


def switch_startup_program(program: Program) -> Program:
    """Make `program` the default startup program, and return the one that was."""
    before = _builders[-1]
    _use(Builder(before.program, program))
    return before.startup


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Make these the default programs for a block."""
    before = _builders[-1]
    startup_program = before.startup if startup_program is None else startup_program
    for program in (main_program, startup_program):
        if not isinstance(program, Program):
            raise TypeError(f"program_guard: expected a Program, but got {type(program).__name__}.")
    _use(Builder(main_program, startup_program))
    try:
        yield
    finally:
        _use(before)


@contextmanager
def labelled(label: str) -> Iterator[None]:
    """Put a label on the instructions that a block adds, if it adds any."""
    with (state.tracer or _builders[-1]).labelled(label):
        yield


def name_scope(prefix: str | None = None) -> Any:
    """Mark a part of a Program, for those who inspect its instructions' `labels`."""
    return labelled(f"scope:{prefix}")


def device_guard(device: str | None = None) -> Any:
    """Label a block's operators with a device. They still run on the Executor's, as the rest of the Program does."""
    if device and device.partition(":")[0] not in ("cpu", "gpu", "xpu", "npu"):
        raise ValueError(f"device_guard: the device must be such as 'cpu' or 'gpu:0', not {device!r}.")
    return labelled(f"device:{device}")
