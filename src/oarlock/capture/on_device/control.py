"""Runs one branch or loop of a Program: as one call on the device if it can be, and otherwise turn by turn."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from oarlock.capture import routine
from oarlock.capture.convert.symbolic import may_be_none
from oarlock.capture.function.assembly import Unsealable
from oarlock.capture.liveness import Key
from oarlock.capture.on_device import draws, numbers
from oarlock.capture.on_device.gradients import ControlNode
from oarlock.capture.on_device.rules import Rules, rules_for
from oarlock.capture.on_device.slots import Slot
from oarlock.capture.on_device.tracing import Given, Traced, root_of
from oarlock.capture.program import Instruction, Program
from oarlock.core import mutation
from oarlock.core.state import Defaults, state, using
from oarlock.core.tape import attach, edge_of
from oarlock.core.tensor import Tensor
from oarlock.ir.cache import BoundedCache

Values = list[Any]
# A loop's first turns often change a type, as from `total = 0` to a tensor. The device takes over after them.
_MOST_PEELED = 2
# A loop carries whether it goes on, and the number of turns so far, ahead of its own values.
_AHEAD = 2


class Wiring(NamedTuple):
    """How a schedule runs the instruction's parts on its list of values."""

    read: Callable[[Values], Sequence[Any]]
    store: Callable[[Values, Sequence[Any]], None]
    first: Callable[[Values], Sequence[Any]]
    second: Callable[[Values], Sequence[Any]]
    # Where the values lie that the blocks read from outside.
    places: Sequence[int]
    # The list as a run starts with it.
    start: Values


class DeviceControl:
    def __init__(self, program: Program, op: Instruction, wiring: Wiring, finished: Collection[Key]) -> None:
        self._program, self._op, self._wiring, self._finished = program, op, wiring, finished
        self._is_loop = op.action is routine.WHILE
        self._traces: BoundedCache[Any, Traced | None] = BoundedCache(64)

    @functools.cached_property
    def _rules(self) -> Rules | None:
        return rules_for(self._op, self._program, self._finished)

    def run(self, values: Values) -> None:
        read, store, first, _, places, _ = self._wiring
        carried = list(read(values))
        if self._is_loop:
            store(values, carried)
            carried = [numbers.calculate("bool", first(values)[0]), 0, *carried]
        else:
            carried = [numbers.calculate("bool", carried[0])]
        for _ in range(1 + _MOST_PEELED):
            is_decided = carried[0] is False or (carried[0] is True and not self._is_loop)
            if not is_decided and (results := self._on_device(values, carried)) is not None:
                return store(values, results[_AHEAD * self._is_loop :])
            if not (self._is_loop and self._rules and carried[0]):
                break
            carried = self._turn(values, carried)
            carried[1] = 0
        if self._is_loop:
            # Otherwise each turn would wait for the device to do Python's counting.
            for place in places:
                values[place] = numbers.read(values[place])
        store(values, self._on_host(values, carried)[_AHEAD * self._is_loop :])

    def _turn(self, values: Values, carried: Sequence[Any]) -> list[Any]:
        _, store, first, second, _, _ = self._wiring
        store(values, carried[_AHEAD:])
        store(values, results := second(values))
        return [numbers.calculate("bool", first(values)[0]), numbers.calculate("add", carried[1], 1), *results]

    def _on_host(self, values: Values, carried: Sequence[Any]) -> Sequence[Any]:
        if not self._is_loop:
            return (self._wiring.first if carried[0] else self._wiring.second)(values)
        while carried[0]:
            carried = self._turn(values, list(map(numbers.read, carried)))
        return carried

    def _on_device(self, values: Values, carried: list[Any]) -> list[Any] | None:
        """Return the results, or None having changed nothing."""
        if self._rules is None or Defaults.observer is not None:
            return None
        outside = {id(x): x for place in self._wiring.places if isinstance(x := values[place], Tensor)}
        given = [*carried, *outside.values(), *([draws.position()] if self._rules.is_random else [])]
        positions = {number: at for at, number in enumerate(outside, len(carried))}
        scene = _Scene(self._wiring, len(carried), values, positions)
        traced = self._traced(scene, given)
        if traced is None or not self._is_unobservable(traced, given):
            return None
        arrays = [traced.given.slots[at].array_of(given[at]) for at in traced.order]
        outputs = traced.run([*([] if self._is_loop else arrays[:1]), *arrays, *traced.fixed])
        results = list(map(Slot.value_of, traced.outputs, outputs))
        if any(slot.is_live for slot in traced.outputs):
            saved = [outputs[1] if self._is_loop else arrays[0], *arrays]
            node = ControlNode(traced, list(map(edge_of, given)), saved, functools.partial(self._replay, scene))
            for at, slot in enumerate(traced.outputs):
                if slot.is_live:
                    attach(results[at], node, at)
        count = len(results) - len(traced.written)
        for at, result in zip(traced.written, results[count:]):
            with using(grad_enabled=at in traced.with_new_history):
                (mutation.assign if state.grad_enabled else mutation.set_data)(given[at], result)
        if self._rules.is_random:
            draws.continue_from(given[-1])
        return results[:count]

    def _traced(self, scene: _Scene, given: list[Any]) -> Traced | None:
        assert self._rules is not None
        outside = list(enumerate(given))[scene.carried :]
        try:
            described = Given(
                tuple(map(Slot.of, given)),
                scene.carried,
                self._rules.is_random,
                frozenset([at for at, x in outside if x.is_leaf]),
                frozenset([at for at, x in outside if x.persistable]),
            )
            key = described, scene.key(), state.grad_enabled, Defaults.dtype
        except Unsealable:
            return None
        if key not in self._traces:
            optional = [may_be_none(y) for y in self._op.outputs]
            if self._is_loop:
                ways: list[Any] = [lambda twins: self._turn(scene.values(twins), twins[: scene.carried])]
            else:
                ways = [lambda twins, arm=arm: arm(scene.values(twins)) for arm in self._wiring[2:4]]
            try:
                self._traces.remember(key, Traced(ways, described, [True] * _AHEAD * self._is_loop + optional))
            except (Unsealable, ValueError, TypeError, IndexError, ArithmeticError, RuntimeError):
                # An error may lie on a path that is never taken. If not, Python will meet it too.
                self._traces.remember(key, None)
        return self._traces[key]

    def _is_unobservable(self, traced: Traced, given: list[Any]) -> bool:
        """A device gives copies where Python would give a second name. Tell whether no write could show that."""
        assert self._rules is not None
        roots = collections.Counter([id(root_of(x)) for x in given if isinstance(x, Tensor)])
        written = {*traced.written, *traced.written_carried}
        if any(roots[id(root_of(given[at]))] > 1 for at in written if isinstance(given[at], Tensor)):
            return False
        ahead = _AHEAD * self._is_loop
        for at, is_watched in enumerate(self._rules.is_watched, ahead):
            if traced.outputs[at].variety is not Tensor:
                continue
            is_watched = is_watched or at in traced.written_carried
            for path in traced.paths:
                twins, is_shared = path.sharers(at)
                twins = [twin for twin in twins if not (self._is_loop and twin == at)]
                if (is_watched and (twins or is_shared)) or (self._is_loop and not written.isdisjoint(twins)):
                    return False
            if is_watched and self._is_loop and isinstance(x := given[at], Tensor):
                is_alone = x._link is None and not mutation._live_views(x) and roots[id(x)] == 1
                if not (is_alone and self._rules.is_private[at - ahead]):
                    return False
        return True

    def _replay(self, scene: _Scene, given: list[Any]) -> Sequence[Any]:
        assert self._rules is not None
        with draws.drawing_from(given[-1]) if self._rules.is_random else contextlib.nullcontext():
            return self._on_host(scene.values(given), given[: scene.carried])


class _Scene:
    """The values that the blocks read from outside, with positions in place of the tensors."""

    def __init__(self, wiring: Wiring, carried: int, values: Values, positions: dict[int, int]) -> None:
        self.start, self.carried, places = wiring.start, carried, wiring.places
        self.tensors = {place: positions[id(values[place])] for place in places if id(values[place]) in positions}
        self.constants = {place: values[place] for place in places if place not in self.tensors}

    def key(self) -> Any:
        if not all(isinstance(x, int | float | str | None) for x in self.constants.values()):
            raise Unsealable
        return tuple(self.tensors.items()), tuple(map(repr, self.constants.values()))

    def values(self, given: Sequence[Any]) -> Values:
        values = self.start.copy()
        for place, constant in self.constants.items():
            values[place] = constant
        for place, at in self.tensors.items():
            values[place] = given[at]
        return values
