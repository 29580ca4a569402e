"""Timing steps, marked regions and operators. While operators are timed they run one at a time, unfused."""

from __future__ import annotations

import collections
import contextlib
import enum
import json
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.core import observers
from oarlock.formats import atomic

ProfilerState = enum.Enum("ProfilerState", "CLOSED READY RECORD RECORD_AND_RETURN", start=0)
ProfilerTarget = enum.Enum("ProfilerTarget", "CPU GPU XPU CUSTOM_DEVICE", start=0)
SortedKeys = enum.Enum("SortedKeys", "CPUTotal CPUAvg CPUMax CPUMin GPUTotal GPUAvg GPUMax GPUMin", start=0)
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def make_scheduler(
    *, closed: int, ready: int, record: int, repeat: int = 0, skip_first: int = 0
) -> Callable[[int], ProfilerState]:
    """Return the state for each step: after `skip_first`, cycles of three phases, `repeat` times or for ever."""
    if min(closed, ready, record - 1, repeat, skip_first) < 0:
        raise ValueError("make_scheduler: record must be positive, and the other counts 0 or more.")
    cycle = [ProfilerState.CLOSED] * closed + [ProfilerState.READY] * ready + [ProfilerState.RECORD] * record
    cycle[-1] = ProfilerState.RECORD_AND_RETURN

    def state_at(step: int) -> ProfilerState:
        round, place = divmod(step - skip_first, len(cycle))
        return cycle[place] if 0 <= round < (repeat or round + 1) else ProfilerState.CLOSED

    return state_at


def export_chrome_tracing(dir_name: str, worker_name: str | None = None) -> Callable[[Profiler], None]:
    """Return an `on_trace_ready` that writes each trace into a folder."""
    worker = worker_name or f"pid_{os.getpid()}"
    return lambda profiler: profiler.export(os.path.join(dir_name, f"{worker}_time_{time.time_ns()}.paddle_trace.json"))


class RecordEvent(contextlib.ContextDecorator):
    """A named region of the trace: a block, a decorated function, or from `begin` to `end`."""

    def __init__(self, name: str, event_type: Any = None) -> None:
        self.name = name
        self._began: list[float] = []

    def begin(self) -> RecordEvent:
        self._began.append(time.perf_counter())
        return self

    def end(self, *error: object) -> None:
        if self._began:
            observers.notify(observers.Event(self.name, (), (), self._began.pop(), time.perf_counter()))

    __enter__, __exit__ = begin, end


class Profiler:
    """Call `start`, then `step` after each batch, then `stop`. `scheduler` is a range of steps or a function."""

    def __init__(
        self,
        *,
        targets: Any = None,
        scheduler: Any = None,
        on_trace_ready: Callable[[Profiler], None] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        timer_only: bool = False,
        **devices_only: Any,
    ) -> None:
        if isinstance(scheduler, Sequence):
            scheduler = make_scheduler(closed=scheduler[0], ready=0, record=scheduler[1] - scheduler[0], repeat=1)
        self.scheduler = scheduler or (lambda step: ProfilerState.RECORD)
        self.on_trace_ready = on_trace_ready or export_chrome_tracing("profiler_log")
        self.record_shapes, self.profile_memory, self.timer_only = record_shapes, profile_memory, timer_only
        self.current_state, self.step_num = ProfilerState.CLOSED, 0
        self._trace: list[dict[str, Any]] = []
        self._steps: list[tuple[float, int | None]] = []

    def __enter__(self) -> Profiler:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def _note(self, event: observers.Event) -> None:
        details: dict[str, Any] = {}
        if self.record_shapes:
            details["input_shapes"] = [x.spec.shape for x in event.operands if hasattr(x, "spec")]
        if self.profile_memory:
            details["result_bytes"] = sum(y.nbytes for y in event.results)
        times = {"ts": event.began * 1e6, "dur": (event.ended - event.began) * 1e6}
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._trace.append({"name": event.name, "ph": "X", **times, **place, "args": details})

    def _is_recording(self) -> bool:
        return self.current_state in (ProfilerState.RECORD, ProfilerState.RECORD_AND_RETURN)

    def _enter(self, state: ProfilerState) -> None:
        was_recording, is_due = self._is_recording(), self.current_state is ProfilerState.RECORD_AND_RETURN
        self.current_state = ProfilerState.CLOSED if self.timer_only else state
        observers.watch(self, self._note if self._is_recording() else None)
        if is_due or (was_recording and not self._is_recording()):
            self.on_trace_ready(self)
        if self._is_recording() and (is_due or not was_recording):
            self._trace = []
        self._began = time.perf_counter()

    def start(self) -> None:
        """Begin the first step."""
        self._enter(self.scheduler(self.step_num))

    def step(self, num_samples: int | None = None) -> None:
        """End a step, and begin the next."""
        self._steps.append((time.perf_counter() - self._began, num_samples))
        self.step_num += 1
        self.start()

    def stop(self) -> None:
        """End the last step, and hand over its trace if it was being recorded."""
        self._enter(ProfilerState.CLOSED)

    def step_info(self, unit: str | None = None) -> str:
        """Describe the steps since this was last called."""
        steps, self._steps = self._steps, []
        if not steps:
            return ""
        seconds, samples = sum(step[0] for step in steps), sum(step[1] or 0 for step in steps)
        speed = f"{(samples or len(steps)) / seconds:.3f} {unit or 'samples' if samples else 'steps'}/s"
        return f" batch_cost: {seconds / len(steps):.5f} s ips: {speed}"

    def export(self, path: str = "", format: str = "json") -> None:
        """Write the latest trace in Chrome's format, which Perfetto opens."""
        if format != "json":
            raise ValueError(f"Profiler.export: the only format is 'json', not {format!r}.")
        atomic.write_files({path: [json.dumps({"traceEvents": self._trace}).encode()]})

    def summary(
        self,
        sorted_by: SortedKeys = SortedKeys.CPUTotal,
        op_detail: bool = True,
        thread_sep: bool = False,
        time_unit: str = "ms",
        views: Any = None,
    ) -> None:
        """Print the latest trace's calls and times by name."""
        durations = collections.defaultdict(list)
        for event in self._trace:
            name = f"{event['name']} (thread {event['tid']})" if thread_sep else event["name"]
            durations[name].append(event["dur"] * _PER_SECOND[time_unit] / 1e6)
        rows = [(sum(d), sum(d) / len(d), max(d), min(d), len(d), name) for name, d in durations.items()]
        print(f"{'Name':32}{'Calls':>8}", *[f"{f'{title} {time_unit}':>12}" for title in "Total Mean Max Min".split()])
        for *times, calls, name in sorted(rows, key=lambda row: row[sorted_by.value % 4], reverse=True):
            print(f"{name:32}{calls:8}", *[f"{each:12.3f}" for each in times])
