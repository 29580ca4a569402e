"""Switching gradients on and off, for a block or for a function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any

from oarlock.core.state import state, using


def is_grad_enabled() -> bool:
    """Tell whether operators are being put on the tape."""
    return state.grad_enabled


class _GradMode:
    """A context manager that is also a decorator, with or without parentheses."""

    mode: bool

    def __new__(cls, func: Any = None, **_: Any) -> Any:
        instance = super().__new__(cls)
        return _in_mode(func, cls.mode) if callable(func) else instance

    def __init__(self, func: Any = None) -> None:
        self._outer: list[bool] = []

    def __enter__(self) -> None:
        self._outer.append(state.grad_enabled)
        state.grad_enabled = self.mode

    def __exit__(self, *error: object) -> None:
        state.grad_enabled = self._outer.pop()

    def __call__(self, func: Callable[..., Any]) -> Callable[..., Any]:
        return _in_mode(func, self.mode)


class no_grad(_GradMode):
    """Results computed inside take no gradient."""

    mode = False


class enable_grad(_GradMode):
    """Undo an enclosing `no_grad`."""

    mode = True


class set_grad_enabled(_GradMode):
    """Set the mode at once. Used as a context manager or a decorator, it puts the old one back."""

    def __init__(self, mode: bool) -> None:
        self.mode, self._before = bool(mode), state.grad_enabled
        self._outer = []
        state.grad_enabled = self.mode

    def __enter__(self) -> None:
        self._outer.append(self._before)
        state.grad_enabled = self.mode

    def __call__(self, func: Callable[..., Any]) -> Callable[..., Any]:
        state.grad_enabled = self._before
        return super().__call__(func)


def _in_mode(function: Callable[..., Any], mode: bool) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        with using(grad_enabled=mode):
            return function(*args, **kwargs)

    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        # The mode must not leak into the caller while the generator is suspended.
        generator = function(*args, **kwargs)
        resume, given = generator.send, None
        while True:
            try:
                with using(grad_enabled=mode):
                    item = resume(given)
            except StopIteration as stop:
                return stop.value
            try:
                resume, given = generator.send, (yield item)
            except BaseException as error:
                resume, given = generator.throw, error

    return functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call)
