"""A list, a dict or a dataclass that a tensor chose is traced as a copy. This keeps track of what it may really be."""

from __future__ import annotations

import collections
import sys
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from oarlock.capture.convert.rewrite import RUNTIME
from oarlock.core.tensor import Tensor

# The tag of a container that the function made itself.
OWN = -1


class Identities:
    def __init__(self) -> None:
        # The ids of the containers from outside that a copy may stand for. A tag is a position in this list.
        self.candidates: list[int] = []
        # The tags of copies, by the copies' ids.
        self._tags: dict[int, Any] = {}
        # By id: each snapshot of a container that a block changed, with that container.
        self._snapshots: dict[int, tuple[Any, Any]] = {}
        # By id: each copy and each source of one, with the ids of all that it may be.
        self._origins: dict[int, tuple[Any, set[int]]] = {}

    def note_snapshot(self, snapshot: Any, original: Any) -> Any:
        self._snapshots[id(snapshot)] = snapshot, original
        return snapshot

    def original(self, value: Any) -> Any:
        return self._snapshots.get(id(value), (None, value))[1]

    def note_copy(self, copy: Any, sources: Sequence[Any], tag: Any) -> None:
        """Say that `copy` stands for one of `sources`, and that a run's value of `tag` tells for which."""
        origins = [self._origins.setdefault(id(x), (x, {id(x)}))[1] for x in map(self.original, sources)]
        self._origins[id(copy)] = copy, {id(copy)}.union(*origins)
        if tag is not OWN:
            self._tags[id(copy)] = tag

    def tag(self, value: Any, is_from_outside: bool = False) -> Any:
        """Return a number, or a variable for one: the position of `value` among the candidates, or OWN."""
        if id(value) in self._tags or not is_from_outside:
            return self._tags.get(id(value), OWN)
        if id(value) not in self.candidates:
            self.candidates.append(id(value))
        return self.candidates.index(id(value))

    def may_be_one(self, a: Any, b: Any) -> bool:
        """Tell whether two different containers may be the same one when the function runs eagerly."""
        known = self._origins
        return a is not b and id(a) in known and id(b) in known and not known[id(a)][1].isdisjoint(known[id(b)][1])

    def has_twin(self, container: Any, outside: Iterable[Any]) -> bool:
        """Tell whether the traced code can still reach something that a change to `container` might have to show in."""
        return id(container) in self._origins and any(
            self.may_be_one(container, other) for other in _reachable([*outside, *_traced_locals()])
        )

    def let_go(self) -> None:
        """Keep no container alive any longer. The tags still hold for those that live on."""
        self._snapshots.clear()
        self._origins.clear()


def _traced_locals() -> Iterator[Any]:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if RUNTIME in frame.f_code.co_freevars:
            yield from frame.f_locals.values()


def _reachable(roots: list[Any]) -> Iterator[Any]:
    pending, seen = roots, {}
    while pending:
        if id(value := pending.pop()) not in seen:
            seen[id(value)] = value
            yield value
            pending += _held_by(value)


def _held_by(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple | collections.deque):
        return value
    if isinstance(value, types.CellType):
        return () if value == types.CellType() else [value.cell_contents]
    if isinstance(value, types.FunctionType):
        return value.__closure__ or ()
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        return [value.__self__]
    is_opaque = isinstance(value, Tensor | type | types.ModuleType)
    return () if is_opaque else getattr(value, "__dict__", {}).values()
