"""The lines that report on a pass over the data."""

from __future__ import annotations

import numbers
import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.backends import world

_WIDTH = 30
_REDRAW_SECONDS = 0.1


def is_first_rank() -> bool:
    """Tell whether this is the one process of its job that prints and logs."""
    return world.from_environment().rank == 0


def say(line: str, verbose: int) -> None:
    if verbose and is_first_rank():
        print(line, flush=True)


def _number(value: Any) -> str:
    if not isinstance(value, numbers.Real):
        return str(value)
    value = float(value)
    return f"{value:.4e}" if 0 < abs(value) <= 1e-3 else f"{value:.4f}"


def _step_time(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f}s"
    return f"{seconds * 1e3:.0f}ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f}us"


def _time_left(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


class Progress:
    """A terminal gets a bar. Elsewhere `verbose` 1 gives the last line and 2 every line; 3 gives lines anywhere."""

    def __init__(self, steps: int | None, names: Sequence[str], verbose: int) -> None:
        self.steps, self.names, self.verbose = steps, names, verbose if is_first_rank() else 0
        self.step = self.samples = self._timed = self._shown = self._length = 0
        self._began = self._drawn = time.perf_counter()
        self._redraws = self.verbose in (1, 2) and sys.stdout.isatty()

    def count(self, step: int, logs: Mapping[str, Any]) -> None:
        self.step = step + 1
        self._timed += 1
        self.samples += logs.get("batch_size", 0)

    def is_due(self, log_freq: int) -> bool:
        return time.perf_counter() - self._drawn >= _REDRAW_SECONDS if self._redraws else self.step % log_freq == 0

    def show(self, logs: Mapping[str, Any], is_last: bool = False) -> None:
        """Report the latest step. Where a bar cannot be redrawn, only its last state is written."""
        if self._redraws and self._timed:
            line, self._drawn = self._bar_line(logs), time.perf_counter()
            print("\r" + line.ljust(self._length), end="\n" if is_last else "", flush=True)
            self._length = len(line)
        elif self.verbose and self._shown != self._timed and (is_last or self.verbose > 1):
            print(self._line(logs), flush=True)
            self._shown = self._timed

    def _bar_line(self, logs: Mapping[str, Any]) -> str:
        """Return a line that fits the terminal, since one that wraps cannot be redrawn."""
        room = shutil.get_terminal_size().columns - 1
        return self._line(logs, min(room - len(self._line(logs)) - len(" []"), _WIDTH))[:room]

    def _line(self, logs: Mapping[str, Any], width: int = 0) -> str:
        seconds = time.perf_counter() - self._began
        line = f"step {self.step:{len(str(self.steps))}}/{self.steps}" if self.steps else f"step {self.step:3}"
        if width > 0 and self.steps:
            line += f" [{('=' * (width * self.step // self.steps) + '>').ljust(width, '.')[:width]}]"
        parts = [f"{name}: {' '.join(map(_number, np.ravel(logs[name])))}" for name in self.names if name in logs]
        if self._redraws and self.steps and self.step < self.steps:
            parts.append(f"ETA: {_time_left((self.steps - self.step) * seconds / self._timed)}")
        parts.append(f"{_step_time(seconds / self._timed)}/step")
        if self.verbose > 2:
            parts.append(f"ips: {self.samples / seconds:.1f} samples/sec")
        return " - ".join([line, *parts])
