"""Streams and events. A device does its work in order, so all streams are one, and an event waits for it."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from oarlock.backends.cpu import overlap

from .places import as_place


def synchronize(device: Any = None) -> None:
    """Wait until a device has finished its work. On the CPU only a compiled training step returns sooner."""
    overlap.finish_all()
    if (worker := as_place(device)._device) is not None:
        worker.synchronize()


class Event:
    """A moment in a stream."""

    _time: float | None = None

    def __init__(self, *options: Any, **named_options: Any) -> None: ...
    def synchronize(self) -> None:
        """Do nothing, since `record` has already waited for the device."""

    def record(self, stream: Stream | None = None) -> None:
        """Wait for the stream's device, and note the time."""
        (stream or current_stream()).synchronize()
        self._time = time.perf_counter()

    def query(self) -> bool:
        """Return True, since `record` has already waited for the device."""
        return True

    def elapsed_time(self, end_event: Event) -> float:
        """Return the milliseconds from this event to a later one."""
        if self._time is None or end_event._time is None:
            raise RuntimeError("elapsed_time: record both events first.")
        return (end_event._time - self._time) * 1e3


class Stream:
    """A queue of operators."""

    def __init__(self, device: Any = None, priority: int = 2) -> None:
        self._place = None if device is None else as_place(device)

    @property
    def device(self) -> Any:
        return as_place(self._place)

    def wait_event(self, event: Event) -> None:
        """Do nothing, since a device's work runs in order."""

    def wait_stream(self, stream: Stream) -> None:
        """Do nothing, since a device's work runs in order."""

    def synchronize(self) -> None:
        """Wait until the device has finished its work."""
        synchronize(self._place)

    def query(self) -> bool:
        """Wait for the device, and return True."""
        self.synchronize()
        return True

    def record_event(self, event: Event | None = None) -> Event:
        """Record `event`, or a new one, and return it."""
        event = event or Event()
        event.record(self)
        return event


_current = [Stream()]


def current_stream(device: Any = None) -> Stream:
    """Return the stream that was last set."""
    return _current[0]


def set_stream(stream: Stream) -> Stream:
    """Make `stream` the current one, and return the one that was."""
    before, _current[0] = _current[0], stream
    return before


@contextlib.contextmanager
def stream_guard(stream: Stream | None = None) -> Any:
    """Make `stream` the current one for a block."""
    before = set_stream(stream or current_stream())
    try:
        yield
    finally:
        set_stream(before)


StreamContext = stream_guard
