"""Runs a branch's arms or a loop's turn on stand-ins, and makes one call of them.

The blocks see only twins of the tensors around them. One whose twin they write to becomes a further result.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.capture.function.assembly import Unsealable
from oarlock.capture.on_device import draws
from oarlock.capture.on_device.slots import Outline, Slot, caller
from oarlock.core.state import using
from oarlock.core.tape import attach, edge_of
from oarlock.core.tensor import Tensor
from oarlock.ir.graph import Graph
from oarlock.ir.value import Value

# It takes the carried values followed by those from outside, and returns the results.
Way = Callable[[list[Any]], Sequence[Any]]


class Given(NamedTuple):
    """What the blocks are given: first what a loop carries, then tensors from outside, and last the random position."""

    slots: tuple[Slot, ...]
    carried: int
    is_random: bool
    # The positions of the leaves, and of the tensors that persist.
    leaves: frozenset[int]
    persistent: frozenset[int]


def root_of(tensor: Tensor) -> Tensor:
    while tensor._link is not None:
        tensor = tensor._link.parent
    return tensor


class Path:
    """One run of an arm or of a turn."""

    def __init__(self, outline: Outline, way: Way, given: Given, arrays: Sequence[Any]) -> None:
        # Gradients are taken for the `sources`. The blocks work on the `twins`, which may be written to.
        self.sources = [slot.value_of(array) for slot, array in zip(given.slots, arrays)]
        self.twins = [slot.value_of(array) for slot, array in zip(given.slots, arrays)]
        for at, (slot, source, twin) in enumerate(zip(given.slots, self.sources, self.twins)):
            if slot.is_live and at in given.leaves:
                self.sources[at], twin.stop_gradient = twin, False
            elif slot.is_live:
                source.stop_gradient = False
                attach(twin, source, 0)
            if at in given.persistent:
                twin.persistable = True
        histories, first_check = list(map(_history, self.twins)), len(outline.checks)
        drawing = draws.drawing_from(self.twins[-1]) if given.is_random else contextlib.nullcontext()
        with using(recording=outline), drawing:
            self.results = list(way(self.twins))
        self.checks = outline.checks[first_check:]
        self.written = {at for at, x in enumerate(self.twins) if isinstance(x, Tensor) and x._array is not arrays[at]}
        self.with_new_history = {at for at, x in enumerate(self.twins) if _history(x) != histories[at]}
        # The caller could not be given a new leaf, or be told of a flag that changes on one path only.
        own = set(map(id, self.twins))
        if self.with_new_history - self.written or any(
            edge_of(y) and y.is_leaf and id(y) not in own for y in self.results
        ):
            raise Unsealable

    def sharers(self, at: int) -> tuple[list[int], bool]:
        """Return the twins that a result is, or is a view of, and whether it shares memory with another result."""
        if Slot.of(self.results[at]).variety is not Tensor:
            return [], False
        root = root_of(self.results[at])
        others = [y for y in self.results if isinstance(y, Tensor) and root_of(y) is root]
        return [position for position, twin in enumerate(self.twins) if twin is root], len(others) > 1


def _history(value: Any) -> Any:
    edge = edge_of(value)
    return edge and (id(edge[0]), edge[1])


class Traced:
    """A branch, given its two arms, or a loop, given its turn. A loop's first value tells whether it goes on."""

    def __init__(self, ways: Sequence[Way], given: Given, may_be_none: Sequence[bool]) -> None:
        self.is_loop = len(ways) == 1
        self.outputs: list[Slot]
        while True:
            self._trace(ways, given, may_be_none)
            # A turn may give a history to what had none, or set what was unset. The next one starts from that.
            slots = list(given.slots)
            for at, slot in zip(self.state, self.outputs) if self.is_loop else ():
                slots[at] = slots[at].joined(slot, at >= given.carried or may_be_none[at])
            if tuple(slots) == given.slots:
                break
            given = given._replace(slots=tuple(slots), leaves=given.leaves - self.with_new_history)
        self.given = given
        if self.is_loop:
            self.outputs = [given.slots[at] for at in self.state]
        # The positions of what is given, in the order in which the graphs take them.
        self.order = sorted(range(len(given.slots)), key=lambda at: self.is_loop and at not in self.state)
        with using(recording=self.outline):
            self._ends = [
                self.outline.values_of(list(map(Slot.array_of, self.outputs, self.ends(path)))) for path in self.paths
            ]
        self.fixed = list(self.outline.fixed)
        graphs = self.graphs(self.inputs())
        self.run = caller("while" if self.is_loop else "cond", graphs, [slot.spec for slot in self.outputs])
        self.gradients: dict[Any, Any] = {}

    def _trace(self, ways: Sequence[Way], given: Given, may_be_none: Sequence[bool]) -> None:
        self.outline = Outline()
        self.arrays = [self.outline.stand_in(slot.spec) for slot in given.slots]
        self.paths = [Path(self.outline, way, given, self.arrays) for way in ways]
        written = {at for path in self.paths for at in path.written}
        self.written = sorted(at for at in written if at >= given.carried)
        self.written_carried = written - set(self.written)
        self.with_new_history = {at for path in self.paths for at in path.with_new_history}
        self.state = [*range(given.carried if self.is_loop else 0), *self.written]
        columns = zip(*[map(Slot.of, self.ends(path)) for path in self.paths])
        self.outputs = [
            functools.reduce(functools.partial(Slot.joined, may_be_none=optional), column)
            for column, optional in zip(columns, [*may_be_none, *[True] * len(self.written)])
        ]
        for at, slot in zip(self.written, self.outputs[len(may_be_none) :]):
            given.slots[at].joined(slot, True)

    def ends(self, path: Path) -> list[Any]:
        """Return what a path gives to the outputs: its results, and then the tensors that are written to."""
        return [*path.results, *[path.twins[at] for at in self.written]]

    def inputs(self) -> list[Value]:
        return [*self.outline.values_of([self.arrays[at] for at in self.order]), *self.outline.fixed_inputs]

    def graphs(self, inputs: Sequence[Value]) -> list[Graph]:
        return [Graph(inputs, ends, path.checks) for ends, path in zip(self._ends, self.paths)]
