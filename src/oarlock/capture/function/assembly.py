"""Joins many calls into one, by taking a recording's place while they are made on stand-ins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from oarlock.backends.array import Array
from oarlock.backends.base import Options
from oarlock.core.call import Call, Definition, Signature
from oarlock.core.pending import PendingArray, Postponed
from oarlock.ir.graph import Graph
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value, placeholder


class Unsealable(Exception):
    """The run does something that one call and one node cannot stand for."""


class Assembly:
    def __init__(self) -> None:
        self.inputs: list[Value] = []
        self.values: list[Value] = []
        # Random keys differ from run to run, and are known by their values in this one.
        self.keys: dict[int, Value] = {}
        self.fixed_inputs: list[Value] = []
        self.fixed: list[Any] = []
        self.checked: list[Call] = []
        self.checks: list[Value] = []

    def stand_in(self, like: Any) -> Any:
        """Add an input, for a Spec or for a random key, and return what to call operators with."""
        self.inputs.append(placeholder(like if isinstance(like, Spec) else int))
        if isinstance(like, Spec):
            return self._array(self.inputs[-1], like)
        self.keys[like] = self.inputs[-1]
        return like

    def _array(self, value: Value, spec: Spec) -> Array:
        array = object.__new__(PendingArray)
        array.spec, array.origin, array.slot = spec, self, len(self.values)
        self.values.append(value)
        return array

    def owns(self, operand: Any) -> bool:
        if operand.__class__ is PendingArray:
            return operand.origin is self
        return operand.__class__ is int and operand in self.keys

    def resolve(self, operand: Any) -> Any:
        """Return an operand as it is, unless it was postponed: then its call joins the others."""
        if operand.__class__ is PendingArray and isinstance(origin := operand.origin, Postponed):
            return self.add(origin.call, origin.operands)[0]
        return operand

    def _value(self, operand: Any) -> Value:
        if self.owns(operand):
            return self.values[operand.slot] if isinstance(operand, Array) else self.keys[operand]
        self.fixed.append(operand)
        self.fixed_inputs.append(placeholder(operand.spec if isinstance(operand, Array) else type(operand)))
        return self.fixed_inputs[-1]

    def add(self, call: Call, operands: Sequence[Any]) -> list[Array]:
        copies = call.graph.inline([self._value(self.resolve(operand)) for operand in operands])
        if call.can_fail:
            self.checked.append(call)
            self.checks += [copies[check] for check in call.graph.checks]
        return [self._array(copies[y], spec) for y, spec in zip(call.graph.outputs, call.specs)]

    def note_change(self, owner: Any, attribute: str) -> None:
        pass

    def flush(self) -> NoReturn:
        raise Unsealable

    def as_call(self, name: str, outputs: Sequence[Array], options: Options) -> Call:
        """Return the call that takes the inputs and then the `fixed` operands."""
        graph = Graph([*self.inputs, *self.fixed_inputs], [self.values[y.slot] for y in outputs])
        # A gradient relies on its forward operator's checks, even if nothing reads that operator's result.
        if unread := [check for check in self.checks if check not in graph.checks]:
            graph = Graph(graph.inputs, [*graph.outputs, *unread])

        def body(*inputs: Value) -> list[Value]:
            copies = graph.inline(inputs)
            return [copies[y] for y in graph.outputs]

        number_types = iter([int] * len(self.keys) + [type(x) for x in self.fixed if not isinstance(x, Array)])
        specs = tuple(x.spec if x.prim == "input" else next(number_types) for x in graph.inputs)
        call = Call(Signature(Definition(body, name, narrow=False), specs, ()))
        call.options, call.parts = options, self.checked
        return call
