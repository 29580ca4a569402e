"""The base of learning-rate schedules. Each is a function of the steps taken, so two numbers resume it."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Mapping
from typing import Any


class LRScheduler:
    """A learning rate that changes on each `step()`. Subclasses define `get_lr`."""

    base_lr: float
    last_lr: float
    last_epoch: int
    verbose: bool

    def __init__(self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False) -> None:
        if not isinstance(learning_rate, numbers.Real):
            found = type(learning_rate).__name__
            raise TypeError(f"{type(self).__name__}: learning_rate must be a number, but is a {found}.")
        self._require(learning_rate >= 0, "learning_rate", learning_rate, "0 or more")
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch = last_epoch
        self.verbose = verbose
        self.step()

    def __call__(self) -> float:
        return self.last_lr

    def get_lr(self) -> float:
        """Return the rate for `self.last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr().")

    def step(self, epoch: Any = None) -> None:
        """Move on by one step, or jump to `epoch`."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        jump = None if epoch is None else getattr(self, "_get_closed_form_lr", None)
        self.last_lr = (jump or self.get_lr)()
        self._report()

    def state_keys(self) -> None:
        """Set `self.keys` to the names of the attributes that a checkpoint holds."""
        self.keys = ["last_epoch", "last_lr"]

    def state_dict(self) -> dict[str, Any]:
        """Return what `set_state_dict` needs to continue from here."""
        self.state_keys()
        values = {key: vars(self)[key] for key in self.keys if key in vars(self)}
        return {key: value.item() if hasattr(value, "item") else value for key, value in values.items()}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a saved state."""
        self.state_keys()
        if missing := [key for key in self.keys if key not in state_dict]:
            raise RuntimeError(f"{type(self).__name__}.set_state_dict: the state has no {missing}.")
        if unused := [key for key in state_dict if key not in self.keys]:
            warnings.warn(f"{type(self).__name__}.set_state_dict: {unused} are not used.", stacklevel=2)
        vars(self).update({key: state_dict[key] for key in self.keys})

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The older name of `set_state_dict`."""
        self.set_state_dict(state_dict)

    def _report(self) -> None:
        if self.verbose:
            print(f"Epoch {self.last_epoch}: {type(self).__name__} set learning rate to {self.last_lr}.")

    def _require(self, holds: object, name: str, value: object, wanted: str) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {name} must be {wanted}, but is {value!r}.")
