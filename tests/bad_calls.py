"""Makes bad calls from the operator table's rows, and judges what becomes of them.

A call is a row with one fault in one argument, run with gradients in one mode. It passes if it raises a short built-in
error, or gives what the NumPy back end gives. Calls run in a child process, so a crash or a hang costs only that call.
Every plan also runs against guard pages, where a kernel that strays by one byte crashes.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import importlib.util
import multiprocessing
import resource
import signal
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import guard_pages
import numpy as np
from op_table import Row, Trial, assert_close, on_reference, single_precision

from oarlock.backends import select
from oarlock.core.recording import recorded
from oarlock.ir import dtypes

ERRORS = (ValueError, TypeError, IndexError, ArithmeticError, MemoryError, RuntimeError)
LONGEST_MESSAGE = 500
# In seconds of CPU time, so that a busy machine does not make a call seem to hang.
PATIENCE = 20
HUGE = 2**40
# A wild index can make a valid request for 16 GiB. With this much memory every machine refuses it alike.
MEMORY = 3 << 30
PASSES = ("error", "answer")

MODES: dict[str, Callable[[Trial], list[Any]]] = {
    "eager": lambda trial: trial.run(contextlib.nullcontext()),
    "recorded": lambda trial: trial.run(recorded()),
    "program": Trial.run_as_program,
}


class Call(NamedTuple):
    """The row with that label, with the fault that the label and the number pick."""

    label: str
    number: int


class Outcome(NamedTuple):
    call: Call
    fault: str
    verdict: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.verdict}: {self.call.label} #{self.call.number} ({self.fault}): {self.detail}"


def all_rows() -> dict[str, Row]:
    """Return the table's rows, by labels that stay the same when other rows are added."""
    rows, seen = {}, collections.Counter[str]()
    for path in sorted(Path(__file__).with_name("ops").glob("test_*.py")):
        spec = importlib.util.spec_from_file_location(path.stem, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        for row in [row for test in vars(module).values() if hasattr(test, "pytestmark") for row in _rows_of(test)]:
            seen[label := f"{path.stem.removeprefix('test_')}.{row.name}"] += 1
            rows[label if seen[label] == 1 else f"{label}.{seen[label]}"] = row
    return rows


def _rows_of(test: Any) -> Sequence[Row]:
    return getattr(test, "rows", ())


def _pick(rng: np.random.Generator, choices: Sequence[Any]) -> Any:
    return choices[rng.integers(len(choices))]


def _with_element(x: np.ndarray, value: Any, rng: np.random.Generator) -> np.ndarray:
    x = x.copy()
    x.flat[rng.integers(x.size)] = np.array(value).astype(x.dtype)
    return x


def _spoiled_array(x: np.ndarray, rng: np.random.Generator) -> tuple[str, np.ndarray]:
    faults = {"extra axis": x[None], "0-D": np.resize(x, ()) if x.size else x}
    faults["wrong dtype"] = x.real.astype(_pick(rng, [dtype for dtype in dtypes.ALL if dtype.numpy != x.dtype]).numpy)
    if x.ndim and x.size:
        axis = rng.integers(x.ndim)
        faults["missing axis"] = np.asarray(x.take(0, axis))
        faults["empty"] = x.take([], axis)
        longer = [size + _pick(rng, [1, 33]) * (at == axis) for at, size in enumerate(x.shape)]
        faults["oversized"] = rng.choice(x.ravel(), longer)
    # Only kernels can catch a fault in the data, so a third of the faults are of that kind.
    values = {"i": [-HUGE, -99, 99, 2**31 - 1, HUGE], "f": [np.nan, np.inf, -np.inf]}.get(x.dtype.kind)
    if values and x.size and rng.random() < 1 / 3:
        value = _pick(rng, values)
        return f"holds {value}", _with_element(x, value, rng)
    name = _pick(rng, list(faults))
    return f"{name} {faults[name].dtype}{list(faults[name].shape)}", faults[name]


def _with_numbers(item: Any, replace: Callable[[Any], Any]) -> Any:
    if isinstance(item, dict):
        return {key: _with_numbers(value, replace) for key, value in item.items()}
    if type(item) in (list, tuple):
        return type(item)(_with_numbers(part, replace) for part in item)
    return replace(item) if type(item) in (int, float) else item


def spoiled(row: Row, rng: np.random.Generator) -> tuple[str, Trial]:
    """Return a description of one fault, and a trial that has it."""
    numbers: list[Any] = []
    _with_numbers(row.arguments, numbers.append)
    trial = Trial(row := copy.copy(row), single_precision)
    if numbers and (not trial.arrays or rng.random() < 0.3):
        at = rng.integers(len(numbers))
        old, is_float = numbers[at], isinstance(numbers[at], float)
        numbers[at] = _pick(rng, [np.nan, np.inf, -1.0, 0.0] if is_float else [0, -1, -99, 99, HUGE])
        fault, remaining = f"number {at} is {numbers[at]} for {old}", iter(numbers)
        row.arguments = _with_numbers(row.arguments, lambda _: next(remaining))
        return fault, trial
    if not trial.arrays:
        return "none", trial
    at = rng.integers(len(trial.arrays))
    fault, trial.arrays[at] = _spoiled_array(trial.arrays[at], rng)
    trial.live[at] = trial.live[at] and dtypes.as_dtype(trial.arrays[at].dtype).is_inexact
    return f"input {at} {fault}", trial


def _attempt(run: Callable[[], Any]) -> Any:
    try:
        return run()
    except Exception as error:
        return error


def _is_clear(error: Exception) -> bool:
    is_ours = isinstance(error, ERRORS) and not isinstance(error, RecursionError)
    return is_ours and len(str(error)) <= LONGEST_MESSAGE


def _comparable(y: np.ndarray | None) -> np.ndarray | None:
    """Widen 16-bit floats, and count infinity as NaN, since the order of a sum can decide between the two."""
    if y is None or not dtypes.as_dtype(y.dtype).is_inexact:
        return y
    y = y.astype(dtypes.compute_type(dtypes.as_dtype(y.dtype)).numpy)
    return np.where(np.isfinite(y), y, np.nan)


def _without_spread(found: np.ndarray | None, expected: np.ndarray | None) -> np.ndarray | None:
    """Excuse further NaNs in a result that has some: a convolution may multiply a NaN by its zero padding."""
    if found is None or expected is None or found.shape != expected.shape or not np.isnan(expected).any():
        return found
    return np.where(np.isnan(found), expected, found)


def judge(trial: Trial, mode: str, holds_bad_index: bool) -> tuple[str, str]:
    """Return a verdict and its reason."""
    expected = _attempt(lambda: trial.prepare().run(on_reference()))
    if isinstance(expected, Exception) and not trial.seeds:
        trial.live = [False] * len(trial.live)
    found = _attempt(lambda: MODES[mode](trial))
    if isinstance(found, Exception):
        detail = f"{type(found).__name__}: {found}"
        if not _is_clear(found):
            return "unclear error", detail
        return "error" if isinstance(expected, Exception) else "needless error", detail
    if isinstance(expected, MemoryError):
        return "answer", "NumPy would store what the kernels do not"
    if isinstance(expected, Exception):
        return "missed error", f"{type(expected).__name__}: {expected}"
    if holds_bad_index and trial.row.reference is not None:
        refusal = _attempt(lambda: trial.row.call(trial.row.reference, [x.copy() for x in trial.arrays]))
        if isinstance(refusal, IndexError):
            return "missed error", f"the row's reference says: {refusal}"
    has_halves = any(x is not None and dtypes.as_dtype(x.dtype).is_half for x in (*trial.arrays, *expected))
    tolerance = 3e-2 if has_halves else max(trial.row.tolerance, 1e-3)
    found, expected = ([_comparable(y) for y in results] for results in (found, expected))
    if "conv" in trial.row.name and not all(np.isfinite(x).all() for x in trial.arrays):
        found = list(map(_without_spread, found, expected))
    difference = _attempt(lambda: assert_close(found, expected, tolerance, "results"))
    return ("answer", "") if difference is None else ("wrong answer", " ".join(str(difference).split())[:300])


def _serve(calls: Sequence[Call], pipe: Any) -> None:
    """Send each call's fault before making it, and its verdict after."""
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    select.load = guard_pages.fencing(select.load)
    rows = all_rows()
    for call in calls:
        rng, row = np.random.default_rng([zlib.crc32(call.label.encode()), call.number]), rows[call.label]
        mode = _pick(rng, list(MODES)[: 2 + row.traces])
        fault, trial = spoiled(row, rng)
        pipe.send(f"{fault}, {mode}")
        signal.setitimer(signal.ITIMER_PROF, PATIENCE)
        pipe.send(judge(trial, mode, "holds" in fault and "nan" not in fault and "inf" not in fault))


def run(calls: Sequence[Call]) -> Iterator[Outcome]:
    """Make the calls, starting a new process after each one that ends its own."""
    context, remaining = multiprocessing.get_context("spawn"), collections.deque(calls)
    while remaining:
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=_serve, args=(list(remaining), theirs), daemon=True)
        child.start()
        theirs.close()
        while remaining:
            call, fault = remaining.popleft(), ours.recv()
            try:
                yield Outcome(call, fault, *ours.recv())
            except EOFError:
                child.join()
                verdict = "hang" if child.exitcode == -signal.SIGPROF else "crash"
                yield Outcome(call, fault, verdict, f"exit code {child.exitcode}")
                break
        child.join()
