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


class ProfilerState(enum.Enum):
    """What a profiler does in a step. After one of RECORD_AND_RETURN it hands over the trace."""

    CLOSED, READY, RECORD, RECORD_AND_RETURN = range(4)


class ProfilerTarget(enum.Enum):
    """A kind of device. Operators are timed wherever they run, so the choice has no effect."""

    CPU, GPU, XPU, CUSTOM_DEVICE = range(4)


class SortedKeys(enum.Enum):
    """The column by which `Profiler.summary` sorts."""

    CPUTotal, CPUAvg, CPUMax, CPUMin, GPUTotal, GPUAvg, GPUMax, GPUMin = range(8)


class SummaryView(enum.Enum):
    """A table of `Profiler.summary`: operators, marked regions (UDFView), or both (OverView). The others are empty."""

    DeviceView, OverView, ModelView, DistributedView, KernelView = range(5)
    OperatorView, MemoryView, MemoryManipulationView, UDFView = range(5, 9)


class TracerEventType(enum.Enum):
    """The category that an event has in a trace."""

    Operator, Dataloader, ProfileStep, CudaRuntime, Kernel, Memcpy, Memset, UserDefined, OperatorInner = range(9)
    Forward, Backward, Optimization, Communication, PythonOp, PythonUserDefined = range(9, 15)
    DygraphKernelLaunch, StaticKernelLaunch = range(15, 17)


# The profilers that have been started and not stopped.
_running: set[Profiler] = set()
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

    def __init__(self, name: str, event_type: TracerEventType = TracerEventType.PythonUserDefined) -> None:
        self.name, self.event_type = name, event_type
        self._began: list[float] = []

    def begin(self) -> RecordEvent:
        """Open the region."""
        self._began.append(time.perf_counter())
        return self

    def end(self, *error: object) -> None:
        """Close the region that was opened last."""
        if self._began:
            began, ended = self._began.pop(), time.perf_counter()
            note_region(self.name, self.event_type, began, ended)

    __enter__, __exit__ = begin, end


def note_region(name: str, kind: TracerEventType, began: float, ended: float) -> None:
    """Tell each running profiler of a region, between two readings of `time.perf_counter`."""
    for profiler in list(_running):
        if kind is TracerEventType.Dataloader:
            profiler._reading_seconds += ended - began
        if profiler._is_recording():
            profiler._add(name, kind, began, ended, {})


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
        emit_nvtx: bool = False,
        custom_device_types: Sequence[str] = (),
        with_flops: bool = False,
    ) -> None:
        if isinstance(scheduler, Sequence):
            scheduler = make_scheduler(closed=scheduler[0], ready=0, record=scheduler[1] - scheduler[0], repeat=1)
        self.scheduler = scheduler or (lambda step: ProfilerState.RECORD)
        self.on_trace_ready = on_trace_ready or export_chrome_tracing("profiler_log")
        self.record_shapes, self.profile_memory, self.timer_only = record_shapes, profile_memory, timer_only
        self.current_state, self.step_num = ProfilerState.CLOSED, 0
        self._trace: list[dict[str, Any]] = []
        self._steps: list[tuple[float, int | None]] = []
        self._began: float | None = None
        self._reading_seconds = 0.0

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
        self._add(event.name, TracerEventType.Operator, event.began, event.ended, details)

    def _add(self, name: str, kind: TracerEventType, began: float, ended: float, details: dict[str, Any]) -> None:
        times = {"ts": began * 1e6, "dur": (ended - began) * 1e6}
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._trace.append({"name": name, "cat": kind.name, "ph": "X", **times, **place, "args": details})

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
        _running.add(self)
        self._enter(self.scheduler(self.step_num))

    def step(self, num_samples: int | None = None) -> None:
        """End a step, and begin the next."""
        if self._began is None:
            raise RuntimeError("Profiler.step: call start() first, or use the profiler in a `with` block.")
        ended = time.perf_counter()
        if self._is_recording():
            self._add(f"ProfileStep#{self.step_num}", TracerEventType.ProfileStep, self._began, ended, {})
        self._steps.append((ended - self._began, num_samples))
        self.step_num += 1
        self.start()

    def stop(self) -> None:
        """End the last step, and hand over its trace if it was being recorded."""
        _running.discard(self)
        self._enter(ProfilerState.CLOSED)

    def step_info(self, unit: str | None = None) -> str:
        """Describe the steps since this was last called: the mean wait for a DataLoader, the mean time, the speed."""
        steps, reading, self._steps, self._reading_seconds = self._steps, self._reading_seconds, [], 0.0
        if not steps:
            return ""
        seconds, samples = sum(step[0] for step in steps), sum(step[1] or 0 for step in steps)
        speed = f"{(samples or len(steps)) / seconds:.3f} {unit or 'samples' if samples else 'steps'}/s"
        reader_cost = f" reader_cost: {reading / len(steps):.5f} s" if reading else ""
        return f"{reader_cost} batch_cost: {seconds / len(steps):.5f} s ips: {speed}"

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
        views: SummaryView | Sequence[SummaryView] | None = None,
    ) -> None:
        """Print the latest trace's calls and times by name: a table of operators, and one of marked regions."""
        if time_unit not in _PER_SECOND:
            raise ValueError(f"Profiler.summary: time_unit is {time_unit!r}, not one of {', '.join(_PER_SECOND)}.")
        wanted = [views] if isinstance(views, SummaryView) else views or list(SummaryView)
        tables: dict[str, dict[str, list[float]]] = {}
        for view, title in ((SummaryView.OperatorView, "Operator"), (SummaryView.UDFView, "Region")):
            if view in wanted or SummaryView.OverView in wanted:
                tables[title] = collections.defaultdict(list)
        for event in self._trace:
            if event["cat"] == "ProfileStep":
                continue
            if (table := tables.get("Operator" if event["cat"] == "Operator" else "Region")) is not None:
                name = f"{event['name']} (thread {event['tid']})" if thread_sep else event["name"]
                table[name].append(event["dur"] * _PER_SECOND[time_unit] / 1e6)
        texts = [_table(title, table, sorted_by, time_unit) for title, table in tables.items() if table]
        print("\n\n".join(texts) or "The profiler recorded nothing for these views.")


def _table(title: str, durations: dict[str, list[float]], sorted_by: SortedKeys, unit: str) -> str:
    rows = [(sum(d), sum(d) / len(d), max(d), min(d), len(d), name) for name, d in durations.items()]
    total, width = sum(row[0] for row in rows) or 1, max(map(len, [title, *durations]))
    heads = "".join(f"{f'{head} {unit}':>13}" for head in ("Total", "Mean", "Max", "Min"))
    lines = [f"{title:{width}}{'Calls':>8}{heads}{'Share':>8}"]
    # The keys for a GPU follow those for the CPU, and sort in the same way.
    for *times, calls, name in sorted(rows, key=lambda row: row[sorted_by.value % 4], reverse=True):
        lines.append(f"{name:{width}}{calls:8}{''.join(f'{each:13.3f}' for each in times)}{times[0] / total:8.1%}")
    return "\n".join(lines)
