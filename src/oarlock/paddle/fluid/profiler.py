"""The old way to switch the profiler on and off. Stopping it prints a table of operators."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from oarlock.paddle.profiler import Profiler, SortedKeys

_ORDERS = {"ave": SortedKeys.CPUAvg, "max": SortedKeys.CPUMax, "min": SortedKeys.CPUMin}
_profiler = Profiler(on_trace_ready=lambda _: None)


def start_profiler(state: str, tracer_option: str = "Default") -> None:
    """Begin timing each operator."""
    if state not in ("CPU", "GPU", "All"):
        raise ValueError(f"start_profiler: state must be 'CPU', 'GPU' or 'All', not {state!r}.")
    _profiler.start()


def reset_profiler() -> None:
    """Forget the times so far."""
    _profiler._trace.clear()


def stop_profiler(sorted_key: str | None = None, profile_path: Any = None) -> None:
    """Print the times, by "ave", "max", "min" or else their total. Write a Chrome trace to `profile_path`."""
    _profiler.stop()
    _profiler.summary(_ORDERS.get(sorted_key or "", SortedKeys.CPUTotal))
    if profile_path:
        _profiler.export(profile_path)


@contextmanager
def profiler(
    state: str, sorted_key: str | None = None, profile_path: Any = None, tracer_option: str = "Default"
) -> Iterator[None]:
    """Time the operators of a block."""
    start_profiler(state, tracer_option)
    try:
        yield
    finally:
        stop_profiler(sorted_key, profile_path)
