"""The structure of a function's arguments and results, apart from the tensors in them."""

from __future__ import annotations

import copy
import dataclasses
import enum
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.capture import nest
from oarlock.capture.convert.identity import OWN, Identities
from oarlock.capture.convert.symbolic import as_operand, has_items
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ir.dims import Dim

describe = operator.attrgetter("_array.spec", "stop_gradient")
_BY_VALUE = frozenset((int, bool, str, bytes, type(None)))


class _Identity:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value


def _is_record(value: Any) -> bool:
    is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, type) and hasattr(value, "__dict__")
    return (is_dataclass and "_sub_layers" not in vars(value)) or isinstance(value, types.SimpleNamespace)


def _with_attributes(record: Any, values: Sequence[Any]) -> Any:
    twin = object.__new__(type(record)) if type(record).__new__ is object.__new__ else copy.copy(record)
    vars(twin).update(zip(vars(record), values))
    return twin


class Flattened:
    """Each distinct tensor in a value, each container that could be changed, and a hashable `outline` of the rest."""

    __slots__ = ("tensors", "containers", "outline", "_numbers", "_takes_arrays")

    def __init__(self, value: Any, takes_arrays: bool = False) -> None:
        self.tensors: list[Tensor] = []
        self.containers: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._takes_arrays = takes_arrays
        self.outline = self._walk(value)

    def _walk(self, value: Any) -> Any:
        if isinstance(value, Tensor) or (self._takes_arrays and _is_numeric_array(value)):
            number = self._numbers.setdefault(id(value), len(self.tensors))
            if number == len(self.tensors):
                self.tensors.append(value if isinstance(value, Tensor) else from_numpy(value))
            return number
        kind = type(value)
        if kind in _BY_VALUE:
            return kind, value
        if isinstance(value, tuple):
            return kind, *map(self._walk, value)
        if isinstance(value, list):
            self.containers.append(value)
            return kind, *map(self._walk, value)
        if isinstance(value, dict) or _is_record(value):
            self.containers.append(value)
            items = value if isinstance(value, dict) else vars(value)
            return kind, tuple(items), *map(self._walk, items.values())
        if isinstance(value, float | complex | np.generic | slice):
            return kind, repr(value)
        if isinstance(value, set):
            return kind, frozenset(value)
        is_value = isinstance(value, enum.Enum | types.MethodType) or not hasattr(value, "__dict__")
        return (kind, value) if is_value and kind.__hash__ is not None else _Identity(value)

    def substitute(self, value: Any, tensors: Sequence[Any]) -> Any:
        """Return a copy of the value that was flattened, with other tensors."""
        if id(value) in self._numbers:
            return tensors[self._numbers[id(value)]]
        if isinstance(value, list | tuple | dict):
            return nest.rebuild(value, [self.substitute(x, tensors) for x in nest.children(value) or ()])
        if _is_record(value):
            return _with_attributes(value, [self.substitute(x, tensors) for x in vars(value).values()])
        return value


def _is_numeric_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OSUMm"


# It takes a run's results, and the containers that there are so far, by the ids that they had while tracing.
Builder = Callable[[Sequence[Any], dict[int, Any]], Any]


class Builders:
    """Makes what a traced function returned or stored anew from a run's results, sharing containers as it did."""

    def __init__(self, identities: Identities) -> None:
        self._identities = identities
        # What a run must compute, and the ids of the containers that were met.
        self.leaves: list[Any] = []
        self.containers: set[int] = set()

    def of(self, value: Any, within: frozenset[int] = frozenset()) -> Builder:
        if id(value) in within:
            return _constant(value)
        build, number = self._anew(value, within | {id(value)}), id(value)
        if not (isinstance(value, list | dict) or _may_hold_results(value)) or isinstance(value, Tensor):
            return build
        tag, candidates = self._identities.tag(value), self._identities.candidates
        read_tag = self.of(tag)
        self.containers.update([number, *(candidates if tag is not OWN else ())])

        def build_once(values: Sequence[Any], made: dict[int, Any]) -> Any:
            if number not in made:
                chosen = None if (at := read_tag(values, made)) == OWN else made.get(candidates[at])
                made[number] = build(values, made) if chosen is None else chosen
            return made[number]

        return build_once

    def _anew(self, value: Any, within: frozenset[int]) -> Builder:
        count = len(self.leaves)
        if isinstance(value, Tensor | Dim) or has_items(value):
            self.leaves.append(as_operand(value))
            return lambda values, made: values[count]
        if (children := nest.children(value)) is not None:
            parts, empty = [self.of(x, within) for x in children], nest.rebuild(value, [None] * len(children))
            return lambda values, made: nest.rebuild(empty, [part(values, made) for part in parts])
        if _may_hold_results(value):
            parts = [self.of(x, within) for x in vars(value).values()]
            if len(self.leaves) > count or _is_record(value):
                empty = _with_attributes(value, [None] * len(parts))
                return lambda values, made: _with_attributes(empty, [part(values, made) for part in parts])
        return _constant(value)


def _constant(value: Any) -> Builder:
    return lambda values, made: value


def _may_hold_results(value: Any) -> bool:
    is_code = callable(value) or isinstance(value, types.ModuleType | enum.Enum)
    return hasattr(value, "__dict__") and not is_code


def holds_tensors(value: Any, within: frozenset[int] = frozenset()) -> bool:
    if isinstance(value, Tensor | Dim) or id(value) in within:
        return id(value) not in within
    children = nest.children(value) or (vars(value).values() if _may_hold_results(value) else ())
    return any(holds_tensors(child, within | {id(value)}) for child in children)
