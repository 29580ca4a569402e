"""Stopwatches by name."""

from __future__ import annotations

import time
from collections.abc import Sequence


class _Timer:
    def __init__(self, name: str) -> None:
        self.name = name
        self.reset()

    def reset(self) -> None:
        self.elapsed_, self.started_ = 0.0, False

    def start(self) -> None:
        self.start_time, self.started_ = time.perf_counter(), True

    def stop(self) -> None:
        self.elapsed_, self.started_ = self.elapsed(reset=False), False

    def elapsed(self, reset: bool = True) -> float:
        """Return the seconds counted so far."""
        now = time.perf_counter()
        seconds = self.elapsed_ + (now - self.start_time if self.started_ else 0)
        if reset:
            self.elapsed_, self.start_time = 0.0, now
        return seconds


class Timers:
    """Call it with a name to get that stopwatch."""

    def __init__(self) -> None:
        self.timers: dict[str, _Timer] = {}

    def __call__(self, name: str, use_event: bool = False) -> _Timer:
        return self.timers.get(name) or self.timers.setdefault(name, _Timer(name))

    def log(self, names: Sequence[str], normalizer: float = 1.0, reset: bool = True) -> None:
        """Print the named stopwatches' times, divided by `normalizer`."""
        if names:
            print("time (ms)", *[f"| {name}: {self(name).elapsed(reset) * 1e3 / normalizer:.2f}" for name in names])


_timers = Timers()


def get_timers() -> Timers:
    """Return the process's stopwatches."""
    return _timers


def set_timers() -> None:
    """Start afresh."""
    _timers.timers.clear()


def is_timer_initialized() -> bool:
    """The stopwatches need no setting up."""
    return True
