"""Exact resume: one file that holds everything a training loop depends on, and a safe way to stop."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.core import autograd, basic
from oarlock.core.state import using
from oarlock.core.tensor import from_numpy
from oarlock.ir import layout
from oarlock.paddle import serialization
from oarlock.paddle.distributed import groups
from oarlock.paddle.io import seeding
from oarlock.paddle.optimizer import Optimizer
from oarlock.paddle.utils import rank_states


def why_unfit(network: Any, saved: Mapping[str, Any]) -> dict[str, str]:
    """Return, for each weight of `network` that `saved` cannot fill, the reason."""
    reasons = {}
    for key, tensor in network.state_dict().items():
        if key not in saved:
            reasons[key] = f"{key} is not in the file"
        elif (shape := list(np.shape(saved[key]))) != tensor.shape:
            reasons[key] = f"{key} has shape {shape} in the file, but {tensor.shape} in the model"
    return reasons


class Checkpoint:
    """Saves and restores the random generators and any objects that have a `state_dict`, as one atomic file.

    Inside `with checkpoint:`, Ctrl-C and SIGTERM wait for the next `safe_point`; a second one does not wait.
    In a job of several ranks all of them make the same calls, and the first one reads and writes the file.
    """

    def __init__(self, path: Any, every_seconds: float = 300, **objects: Any) -> None:
        self.path, self.every_seconds = Path(path), every_seconds
        self.objects = {name: item for name, item in objects.items() if item is not None}
        for name, item in self.objects.items():
            if not (hasattr(item, "state_dict") and hasattr(item, "set_state_dict")):
                raise TypeError(f"Checkpoint: {name} ({type(item).__name__}) needs state_dict and set_state_dict.")
        self.group = groups.several()
        self.signal: int | None = None
        self._handlers: dict[int, Any] = {}
        self._saved_at = time.monotonic()

    def save(self, **progress: Any) -> None:
        """Write the state, with plain data such as the epoch, which `load` gives back."""
        with using(tracer=None):
            objects = {name: _state_of(item) for name, item in self.objects.items()}
            state = {"progress": progress, "random": seeding.snapshot(), "objects": objects}
            if self.group is not None:
                state = rank_states.gathered(self.group, state)
            if not groups.get_rank():
                serialization.save(state, self.path)
            if self.group is not None:
                self.group.gather(None, "Checkpoint.save")
        self._saved_at = time.monotonic()

    def read(self) -> dict[str, Any] | None:
        """Return the file's contents once they are known to fit, or None if there is no file."""
        (saved,) = [None] if groups.get_rank() else serialization.load_set([self.path], return_numpy=True)
        saved = saved if self.group is None else self.group.from_first(saved, "Checkpoint.load")
        if saved is None:
            return None
        if not isinstance(saved, dict) or saved.keys() - {"ranks"} != {"progress", "random", "objects"}:
            raise ValueError(f"{self.path} is not a file that Checkpoint or Model.fit wrote for resuming.")
        saved = rank_states.own_part(saved, groups.get_rank(), groups.get_world_size(), self.path)
        if saved["objects"].keys() != self.objects.keys():
            raise ValueError(f"{self.path} holds {sorted(saved['objects'])}, but this run has {sorted(self.objects)}.")
        for name, item in self.objects.items():
            entry = saved["objects"][name]
            if entry["type"] != type(item).__name__:
                raise ValueError(
                    f"{self.path} is another run's: {name} was {entry['type']}, not {type(item).__name__}."
                )
            if hasattr(item, "named_sublayers") and (reasons := why_unfit(item, entry["state"])):
                raise ValueError(f"{self.path} is another model's: {next(iter(reasons.values()))}.")
        return saved

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Put back what `read` returned."""
        with using(tracer=None):
            # Weights go last, so that a loader or an optimizer that does not fit leaves them as they were.
            for name, item in sorted(self.objects.items(), key=lambda pair: hasattr(pair[1], "named_sublayers")):
                _restore(item, saved["objects"][name])
        seeding.restore(saved["random"])

    def load(self, **start: Any) -> dict[str, Any]:
        """Restore everything and return the saved progress. With no file, return `start`."""
        saved = self.read()
        if saved is None:
            return start
        self.restore(saved)
        return saved["progress"]

    @property
    def is_due(self) -> bool:
        is_late = time.monotonic() - self._saved_at >= self.every_seconds
        if self.group is None:
            return self.signal is not None or is_late
        signals, late = zip(*self.group.gather((self.signal, is_late), "Checkpoint.safe_point"))
        self.signal = self.signal or next(filter(None, signals), None)
        return any(signals) or any(late)

    def safe_point(self, **progress: Any) -> None:
        """Call between steps. It saves if `every_seconds` have passed; after a signal it saves and stops."""
        if self.is_due:
            self.save(**progress)
            self.stop_if_signalled()

    def stop_if_signalled(self) -> None:
        """Do what the signal would have done: run the program's own handler, then raise."""
        number, self.signal = self.signal, None
        if number is not None:
            if callable(handler := self._handlers.get(number)):
                handler(number, None)
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    def __enter__(self) -> Checkpoint:
        self._process = os.getpid()
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._on_signal)
        return self

    def __exit__(self, kind: Any, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if kind is None:
            self.stop_if_signalled()

    def _on_signal(self, number: int, frame: Any) -> None:
        if os.getpid() != self._process:  # A forked worker inherits this handler, but reaches no safe point.
            signal.signal(number, self._handlers[number])
            signal.raise_signal(number)
            return
        is_second, self.signal = self.signal is not None, number
        if is_second:
            self.stop_if_signalled()


def _state_of(item: Any) -> dict[str, Any]:
    entry = {"type": type(item).__name__, "state": item.state_dict()}
    if isinstance(item, Optimizer):
        # Its state dict leaves out a rate that `set_lr` changed, and gradients that are part way through accumulating.
        entry["rate"] = item._learning_rate if isinstance(item._learning_rate, float) else None
        entry["gradients"] = [
            param._grad_is_zero if param._grad is None else param._grad for param in item._parameters()
        ]
    return entry


def _restore(item: Any, entry: Mapping[str, Any]) -> None:
    item.set_state_dict(entry["state"])
    if not isinstance(item, Optimizer):
        return
    if entry["rate"] is not None:
        item._learning_rate = entry["rate"]
    for param, gradient in zip(item._parameters(), entry["gradients"]):
        param._grad, param._grad_is_zero = None, gradient is True
        if isinstance(gradient, np.ndarray):
            autograd.accumulate(
                param, basic.lay_out(from_numpy(gradient), order=layout.memory_order(param._array.spec.strides))
            )
