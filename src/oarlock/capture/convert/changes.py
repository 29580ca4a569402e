"""Python's own state during a trace: places that hold values, and a journal of the containers that were changed."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Callable, Iterator
from types import CellType, ModuleType
from typing import Any

from oarlock.capture.convert.identity import Identities
from oarlock.core.recording import user_line
from oarlock.core.tensor import Tensor


class _Undefined:
    def __repr__(self) -> str:
        return "<undefined>"


UNDEFINED: Any = _Undefined()


def contents(container: Any) -> dict[Any, Any] | None:
    """Return what a list, dict, cell or object holds, by key. None means that changes to it cannot be followed."""
    if isinstance(container, list):
        return {None: list(container)}
    if isinstance(container, dict):
        return dict(container)
    if isinstance(container, CellType):
        return {None: Place(container).get()}
    own = getattr(container, "__dict__", None)
    return None if own is None else {**own, **own.get("_buffers", {})}


class Place:
    """A variable's cell, an attribute, an item of a dict, or the whole contents of a list."""

    def __init__(self, container: Any, key: Any = None) -> None:
        self.container, self.key = container, key

    def __hash__(self) -> int:
        return hash((id(self.container), self.key))

    def __eq__(self, other: Any) -> bool:
        return self.container is other.container and (self.key is other.key or self.key == other.key)

    def get(self) -> Any:
        container = self.container
        if isinstance(container, CellType):
            try:
                return container.cell_contents
            except ValueError:
                return UNDEFINED
        if isinstance(container, list):
            return list(container)
        if isinstance(container, dict):
            return container.get(self.key, UNDEFINED)
        own = vars(container)
        return own[self.key] if self.key in own else own.get("_buffers", {}).get(self.key, UNDEFINED)

    def set(self, value: Any) -> None:
        container = self.container
        if isinstance(container, list):
            container[:] = value
        elif isinstance(container, dict):
            container[self.key] = value
            if value is UNDEFINED:
                del container[self.key]
        elif isinstance(container, CellType):
            container.cell_contents = value
            if value is UNDEFINED:
                del container.cell_contents
        else:
            # A layer lets nothing but a tensor or None take the place of a buffer.
            if self.get() is not UNDEFINED and not (value is None or isinstance(value, Tensor)):
                delattr(container, self.key)
            if value is not UNDEFINED:
                setattr(container, self.key, value)

    def holds_same(self, a: Any, b: Any) -> bool:
        if isinstance(self.container, list):
            return len(a) == len(b) and all(x is y for x, y in zip(a, b))
        return a is b


class Frame:
    """The containers that a block has touched, by id, and what each held before."""

    def __init__(self) -> None:
        self.containers: dict[int, Any] = {}
        self.before: dict[int, dict[Any, Any] | None] = {}

    def changes(self) -> dict[Place, Any]:
        """Return the earlier value of each place that now has another."""
        found = {}
        for number, container in self.containers.items():
            if (before := self.before[number]) is None:
                continue
            now = contents(container) or {}
            for key in {**before, **now}:
                place, old = Place(container, key), before.get(key, UNDEFINED)
                if not place.holds_same(old, now.get(key, UNDEFINED)):
                    found[place] = old
        return found

    def unfollowed(self) -> set[int]:
        return {number for number, before in self.before.items() if before is None}


class Journal:
    """The first frame covers the whole trace, and each other one a branch or a loop's body that is being traced."""

    def __init__(self, refuse: Callable[[str, str], Any]) -> None:
        self.frames, self._refuse = [Frame()], refuse
        # For each container, by id, the keys that were read. None stands for all of them.
        self.reads: dict[int, set[Any]] = {}
        # For each container, by id, the line that first changed it.
        self.lines: dict[int, str] = {}
        # The attributes, as (id, name), that are added to with `+=`, and those that are used in any other way.
        self.counted: set[tuple[int, str]] = set()
        self.used: set[tuple[int, str]] = set()
        # The attributes that only some paths set.
        self.partly_set: set[tuple[int, str]] = set()
        # The containers among the function's arguments.
        self.arguments: list[Any] = []
        self.identities = Identities()

    def changing(self, container: Any) -> None:
        number = id(container)
        if self.identities.has_twin(container, self._outside()):
            self._refuse(
                f"a {type(container).__name__} is changed, and a tensor decides whether another name refers to it too",
                "Change it in each branch, or choose a copy.",
            )
        if number not in self.lines:
            self.lines[number] = user_line()
        for frame in self.frames:
            if frame.before.get(number) is None:
                frame.containers[number], frame.before[number] = container, contents(container)

    def reading(self, container: Any, key: Any = None) -> None:
        whole = self.frames[0]
        if id(container) not in whole.containers:
            whole.containers[id(container)], whole.before[id(container)] = container, None
        self.reads.setdefault(id(container), set()).add(key)

    def is_from_outside(self, container: Any) -> bool:
        """Tell whether a container may outlive the function: it is an argument, or was found in something else."""
        return id(container) in self.reads or any(container is given for given in self.arguments)

    def _outside(self) -> Iterator[Any]:
        """Yield the arguments, and what was read from modules, classes and closures."""
        yield from self.arguments
        for number, keys in self.reads.items():
            home = self.frames[0].containers[number]
            if isinstance(home, CellType):
                yield home
            elif isinstance(home, type | ModuleType) or (isinstance(home, dict) and "__builtins__" in home):
                yield from [Place(home, key).get() for key in keys]

    @contextlib.contextmanager
    def frame(self) -> Iterator[Frame]:
        self.frames.append(Frame())
        try:
            yield self.frames[-1]
        finally:
            self.frames.pop()

    def forget_the_dead(self, thoroughly: bool = False) -> None:
        """Drop the containers that only this journal keeps alive: they were the traced function's own."""
        whole = self.frames[0]
        self.identities.let_go()
        if thoroughly:
            gc.collect()
        while dead := [number for number, count in _holders(whole.containers) if count <= _ALONE]:
            for number in dead:
                self.forget(number)

    def forget(self, number: int) -> None:
        for table in (self.frames[0].containers, self.frames[0].before, self.reads):
            table.pop(number, None)  # type: ignore[attr-defined]


def _holders(containers: dict[int, Any]) -> list[tuple[int, int]]:
    return [(number, sys.getrefcount(containers[number])) for number in containers]


[(_, _ALONE)] = _holders({0: []})
