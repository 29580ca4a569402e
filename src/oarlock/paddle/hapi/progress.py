"""The lines that report on a pass over the data."""

from __future__ import annotations

import numbers
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_WIDTH = 30


def _number(value: Any) -> str:
    if not isinstance(value, numbers.Real):
        return str(value)
    value = float(value)
    return f"{value:.4e}" if 0 < abs(value) <= 1e-3 else f"{value:.4f}"


def _duration(seconds: float) -> str:
    return (
        f"{seconds:.0f}s" if seconds >= 1 else f"{seconds * 1e3:.0f}ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f}us"
    )


class Progress:
    """At `verbose` 1 a bar, at 2 a line for each report, at 3 with the throughput too."""

    def __init__(self, steps: int | None, names: Sequence[str], verbose: int) -> None:
        self.steps, self.names, self.verbose = steps, names, verbose
        self.step = self.samples = self._timed = self._shown = self._length = 0
        self._began = time.perf_counter()
        self._redraws = verbose == 1 and sys.stdout.isatty()

    def count(self, step: int, logs: Mapping[str, Any]) -> None:
        self.step = step + 1
        self._timed += 1
        self.samples += logs.get("batch_size", 0)

    def show(self, logs: Mapping[str, Any], is_last: bool = False) -> None:
        """Report the latest step. Where a bar cannot be redrawn, only its last state is written."""
        if self._redraws and self._timed:
            line = self._line(logs)
            print("\r" + line.ljust(self._length), end="\n" if is_last else "", flush=True)
            self._length = len(line)
        elif self.verbose and self._shown != self._timed and (is_last or self.verbose > 1):
            print(self._line(logs), flush=True)
            self._shown = self._timed

    def _line(self, logs: Mapping[str, Any]) -> str:
        seconds = time.perf_counter() - self._began
        line = f"step {self.step:{len(str(self.steps))}}/{self.steps}" if self.steps else f"step {self.step:3}"
        if self.verbose == 1 and self.steps:
            done = _WIDTH * self.step // self.steps
            line += f" [{('=' * done + '>').ljust(_WIDTH, '.')[:_WIDTH]}]"
        parts = [f"{name}: {' '.join(map(_number, np.ravel(logs[name])))}" for name in self.names if name in logs]
        if self.verbose == 1 and self.steps and self.step < self.steps:
            parts.append(f"ETA: {(self.steps - self.step) * seconds / self._timed:.0f}s")
        parts.append(f"{_duration(seconds / self._timed)}/step")
        if self.verbose > 2:
            parts.append(f"ips: {self.samples / seconds:.1f} samples/sec")
        return " - ".join([line, *parts])
