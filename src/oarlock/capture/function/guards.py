"""Tells, with a few passes in C, whether the Python state that a trace read is still as it was."""

from __future__ import annotations

import collections
import operator
from collections.abc import Iterable
from types import CellType
from typing import Any

import numpy as np

from oarlock.capture.convert.calls import LAYER_REGISTRIES
from oarlock.capture.convert.changes import Journal, Place
from oarlock.capture.function.structure import describe
from oarlock.core.tensor import Tensor

# Of a longer container or a larger array, only the size is watched.
_MOST_ITEMS, _MOST_BYTES = 512, 1 << 14
_WHOLES = (set, collections.deque, bytearray, np.ndarray)
_cell_contents = operator.attrgetter("cell_contents")


class Guard:
    def __init__(self, journal: Journal, changed: Iterable[Place], tensors: Iterable[Tensor]) -> None:
        """Watch what the journal saw read, except the places that the trace itself `changed`, and `tensors`."""
        self.containers: list[Any] = []
        self.keys: list[Any] = []
        self.sized: list[Any] = []
        self.cells: list[CellType] = []
        # Sets, deques and arrays, which are compared as wholes.
        self.wholes: list[Any] = []
        self._changed = set(changed)
        self._written = {id(place.container) for place in self._changed}
        for number, keys in journal.reads.items():
            container = journal.frames[0].containers[number]
            if not isinstance(container, _WHOLES):
                self._watch(container, keys)
            elif number not in journal.lines:
                self.wholes.append(container)
        self.summaries = list(map(_summary, self.wholes))
        self.tensors = list(tensors)
        self.values, self.lengths = self._values(), list(map(len, self.sized))
        self.described = list(map(describe, self.tensors))

    def _watch(self, container: Any, keys: set[Any]) -> None:
        if isinstance(container, CellType):
            if id(container) not in self._written and container != CellType():
                self.cells.append(container)
            return
        if isinstance(container, list | dict) and None in keys:
            if id(container) in self._written:
                return
            self.sized.append(container)
            every = container if isinstance(container, dict) else range(len(container))
            keys = keys - {None} if len(container) > _MOST_ITEMS else set(every)
        own: Any = container if isinstance(container, list | dict) else vars(container)
        homes = [own] if own is container else [own, *[own[name] for name in LAYER_REGISTRIES if name in own]]
        for key in keys:
            home = next((home for home in homes if isinstance(home, list) or key in home), None)
            if home is None:
                self.sized.append(own)  # It is the class's, or is absent. Setting it would make this longer.
            elif Place(container, key) not in self._changed:
                self.containers.append(home)
                self.keys.append(key)

    def _values(self) -> list[Any]:
        return [*map(operator.getitem, self.containers, self.keys), *map(_cell_contents, self.cells)]

    def holds(self) -> bool:
        try:
            values = self._values()
        except (LookupError, ValueError):
            return False
        return (
            (all(map(operator.is_, values, self.values)) or all(map(_alike, values, self.values)))
            and list(map(len, self.sized)) == self.lengths
            and list(map(describe, self.tensors)) == self.described
            and list(map(_summary, self.wholes)) == self.summaries
        )


def _summary(whole: Any) -> Any:
    if isinstance(whole, np.ndarray):
        return whole.shape, whole.nbytes <= _MOST_BYTES and whole.tobytes()
    if len(whole) > _MOST_ITEMS:
        return len(whole)
    return [item if isinstance(item, int | float | str) else id(item) for item in whole]


def _alike(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str) and repr(a) == repr(b))
