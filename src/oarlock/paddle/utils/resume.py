"""Exact resume: one file that holds everything a training loop depends on, and a safe way to stop."""

from __future__ import annotations

import copy
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.backends.array import Array
from oarlock.core import autograd, basic
from oarlock.core.state import using
from oarlock.core.tensor import Tensor, from_numpy, wrap
from oarlock.formats.plain_data import transform
from oarlock.formats.reader import check_version, naming
from oarlock.ir import layout
from oarlock.paddle import serialization
from oarlock.paddle.distributed import groups
from oarlock.paddle.io import seeding
from oarlock.paddle.optimizer import Optimizer
from oarlock.paddle.utils import rank_states, signals

_VERSION = 1
# Copying the state in memory takes at most this share of a run's time.
_COPYING_SHARE = 0.01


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

    Inside `with checkpoint:`, Ctrl-C and SIGTERM save and stop at the next `safe_point`. If that is slow to come, they
    leave the step and save the state of a recent one.
    In a job of several ranks all of them make the same calls, and the first one reads and writes the file.
    """

    def __init__(self, path: Any, every_seconds: float = 300, **objects: Any) -> None:
        self.path, self.every_seconds = Path(path), every_seconds
        self.objects = {name: item for name, item in objects.items() if item is not None}
        for name, item in self.objects.items():
            if not (hasattr(item, "state_dict") and hasattr(item, "set_state_dict")):
                raise TypeError(f"Checkpoint: {name} ({type(item).__name__}) needs state_dict and set_state_dict.")
        self.group = groups.several()
        # Ranks could not agree on leaving a step, so they finish it.
        self._signals = signals.HeldSignals(impatient=self.group is None)
        self._saved_at = self._next_mark_at = time.monotonic()
        # The state to go back to when a step is left. If there is none, it is the file.
        self._marked: dict[str, Any] | None = None
        # The progress in the file, once this has written or restored it.
        self.progress: Mapping[str, Any] | None = None

    def save(self, **progress: Any) -> None:
        """Write the state, with plain data such as the epoch, which `load` gives back."""
        self._signals.can_leave, self._marked = False, None
        with using(tracer=None):
            self._write(self._state(progress))
        self._signals.can_leave, self._saved_at = True, time.monotonic()

    def _state(self, progress: Mapping[str, Any]) -> dict[str, Any]:
        objects = {name: _state_of(item) for name, item in self.objects.items()}
        return {"version": _VERSION, "progress": progress, "random": seeding.snapshot(), "objects": objects}

    def _write(self, state: dict[str, Any]) -> None:
        if self.group is not None:
            state = rank_states.gathered(self.group, state)
        if not groups.get_rank():
            serialization.save(state, self.path)
        if self.group is not None:
            self.group.gather(None, "Checkpoint.save")
        self.progress = state["progress"]

    def mark(self, **progress: Any) -> None:
        """Copy the state in memory, to be saved if a signal cannot wait for the next safe point."""
        if self._signals.may_raise:
            self._signals.can_leave, self._marked, began = False, None, time.monotonic()
            with using(tracer=None):
                self._marked = transform(self._state(progress), _copied)
            self._signals.can_leave = True
            self._next_mark_at = began + max((time.monotonic() - began) / _COPYING_SHARE, signals.GRACE_SECONDS)

    def read(self) -> dict[str, Any] | None:
        """Return the file's contents once they are known to fit, or None if there is no file."""
        (saved,) = [None] if groups.get_rank() else serialization.load_set([self.path], return_numpy=True)
        saved = saved if self.group is None else self.group.from_first(saved, "Checkpoint.load")
        if saved is None:
            return None
        with naming(self.path):
            check_version(saved.get("version", 1) if isinstance(saved, dict) else 1, _VERSION)
        if not isinstance(saved, dict) or saved.keys() - {"version", "ranks"} != {"progress", "random", "objects"}:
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
        self._signals.can_leave, self._marked, self.progress = True, None, saved["progress"]

    def load(self, **start: Any) -> dict[str, Any]:
        """Restore everything and return the saved progress. With no file, return `start`."""
        saved = self.read()
        if saved is None:
            self.mark(**start)
            return start
        self.restore(saved)
        return saved["progress"]

    @property
    def is_due(self) -> bool:
        """Whether it is time to save, or a signal has come. All ranks must ask together."""
        is_late, held = time.monotonic() - self._saved_at >= self.every_seconds, self._signals
        if self.group is None:
            return held.number is not None or is_late
        numbers, late = zip(*self.group.gather((held.number, is_late), "Checkpoint.safe_point"))
        held.number = held.number or next(filter(None, numbers), None)
        return any(numbers) or any(late)

    def safe_point(self, **progress: Any) -> None:
        """Call between steps. It saves if `every_seconds` have passed; after a signal it saves and stops."""
        if self.is_due:
            self.save(**progress)
            self.stop_if_signalled()
        elif time.monotonic() >= self._next_mark_at:
            self.mark(**progress)

    def stop_if_signalled(self) -> None:
        """After a signal, save the marked state unless the file is newer, and do what the signal would have done."""
        if self._signals.number is not None:
            self._signals.stop_reminding()
            state, self._marked = self._marked, None
            if state is not None:
                with using(tracer=None):
                    self._write(state)
            self._signals.obey()

    def __enter__(self) -> Checkpoint:
        self._signals.hold()
        return self

    def __exit__(self, kind: Any, *error: object) -> None:
        self._signals.can_leave = False
        try:
            # A signal sent to the whole process group may first show as some other error.
            if kind is None or self.group is None:
                self.stop_if_signalled()
        finally:
            self._signals.release()
            self._marked = None


def _copied(value: Any) -> Any:
    if isinstance(value, Tensor):
        array = Array.empty(value._array.spec)
        array.view()[...] = value._array.view()
        return wrap(array)
    return copy.copy(value) if isinstance(value, np.ndarray | set | bytearray) else value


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
