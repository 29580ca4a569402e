"""The state of callbacks and metrics, which a resumed run needs and which they have no methods to give."""

from __future__ import annotations

import collections
import copy
from collections.abc import Iterable
from typing import Any

import numpy as np


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    if type(value) is dict:
        return all(map(_is_plain, value.items()))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "bif"
    return value is None or type(value) in (bool, int, float, str)


def _plain_attributes(owner: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(owner).items() if name != "params" and _is_plain(value)}


def _is_same(a: Any, b: Any) -> bool:
    return type(a) is type(b) and (np.array_equal(a, b) if isinstance(a, np.ndarray) else repr(a) == repr(b))


class Memory:
    """For each object: its `state_dict` if it has one, or else the plain attributes that have changed since now.

    Attributes that have not changed are settings, which a resumed run may choose anew.
    """

    def __init__(self, owners: Iterable[Any]) -> None:
        seen: collections.Counter[str] = collections.Counter()
        self.owners = {}
        for owner in owners:
            seen[kind := type(owner).__name__] += 1
            self.owners[f"{kind} {seen[kind]}"] = owner
        self.initial = {key: copy.deepcopy(_plain_attributes(owner)) for key, owner in self.owners.items()}

    def state_dict(self) -> dict[str, Any]:
        return {key: self._state_of(owner, self.initial[key]) for key, owner in self.owners.items()}

    @staticmethod
    def _state_of(owner: Any, initial: dict[str, Any]) -> dict[str, Any]:
        if hasattr(owner, "set_state_dict"):
            return owner.state_dict()
        now = _plain_attributes(owner)
        return {name: value for name, value in now.items() if name not in initial or not _is_same(value, initial[name])}

    def set_state_dict(self, saved: dict[str, Any]) -> None:
        for key in saved.keys() & self.owners.keys():
            owner = self.owners[key]
            if hasattr(owner, "set_state_dict"):
                owner.set_state_dict(saved[key])
                continue
            for name, value in saved[key].items():
                # The program may hold the same list or dict, to read it after training.
                old = getattr(owner, name, None)
                if isinstance(old, list) and isinstance(value, list):
                    old[:] = value
                elif isinstance(old, dict) and isinstance(value, dict):
                    old.clear()
                    old.update(value)
                else:
                    setattr(owner, name, value)
