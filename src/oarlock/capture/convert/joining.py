"""Joins the values that several paths leave in one place into a pattern, with a new variable wherever they differ."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.capture import nest
from oarlock.capture.arrays import TensorArray
from oarlock.capture.convert import symbolic
from oarlock.capture.convert.changes import UNDEFINED
from oarlock.capture.convert.identity import OWN
from oarlock.capture.convert.session import current
from oarlock.capture.convert.symbolic import Items, as_operand, has_items
from oarlock.capture.variable import Variable
from oarlock.core.tensor import Tensor
from oarlock.ir import dims
from oarlock.ir.dims import Dim


class Join:
    def __init__(self) -> None:
        self.variables: list[Variable] = []
        # Equal for two joins whose patterns differ only in the identity of their variables.
        self.summary: list[Any] = []
        # The ids of the variables and containers that this join made.
        self._own: set[int] = set()
        # For each list, dict and dataclass among those, by id: what it stands for, and the pattern of its tag.
        self._choices: dict[int, tuple[Sequence[Any], Any]] = {}

    def pattern(self, values: Sequence[Any]) -> Any:
        """Return what stands for whichever of `values` a run takes. A path may have left the place UNDEFINED."""
        present = [value for value in values if value is not UNDEFINED]
        is_whole = len(present) == len(values)
        first = present[0] if present else UNDEFINED
        held = vars(first) if _is_record(first) else first
        may_be_inner = not is_whole and any(isinstance(leaf, Tensor | Dim) for leaf in nest.leaves(held))
        if not may_be_inner and all(_same(first, value) for value in present):
            self.summary.append(None)
            return first
        originals = list(map(current.session.journal.identities.original, present))
        if is_whole and _is_mutable(first) and all(original is originals[0] for original in originals):
            self.summary.append(None)
            return originals[0]  # What the paths changed in it is joined in its own places.
        sequences = all(isinstance(value, list | tuple) for value in present)
        is_container = sequences or all(_have_same_fields(first, value) for value in present)
        tag = self.pattern(list(map(_tag, values))) if is_container and _is_mutable(first) else OWN
        if sequences and (any(map(has_items, present)) or len(set(map(len, present))) > 1):
            kind = symbolic.items_kind([item for value in present for item in value])
            items = self._add(Items(kind), ("items", kind.summary()))
            return self._keep([items] if isinstance(first, list) else (items,), present, tag)
        if is_container:
            keys = list(_parts(first))
            self.summary.append(keys)
            paths = [dict.fromkeys(keys, value) if value is UNDEFINED else _parts(value) for value in values]
            parts = [self.pattern([path[key] for path in paths]) for key in keys]
            return self._keep(_rebuilt(first, parts), present, tag)
        kind = symbolic.kind_of(present, None if is_whole else symbolic.input_symbols())
        if kind.variety is Tensor and all(isinstance(value, TensorArray) for value in present):
            array = TensorArray(kind.shape, kind.dtype, kind.stops)
            array.is_written = any(value.is_written for value in present)
            return self._add(array, kind.summary())
        return self._add(kind.variable(), kind.summary())

    def _add(self, variable: Variable, summary: Any) -> Variable:
        variable._is_chosen = True
        self.variables.append(variable)
        self.summary.append(summary)
        return self._keep(variable)

    def _keep(self, made: Any, sources: Sequence[Any] = (), tag: Any = OWN) -> Any:
        if _is_mutable(made):
            self._choices[id(made)] = list(filter(_is_mutable, sources)), tag
        self._own.add(id(made))
        return made

    def fresh_copy(self, pattern: Any) -> Any:
        """Return the pattern with containers of its own, which the traced code may change."""
        if isinstance(pattern, Variable) or id(pattern) not in self._own:
            return pattern
        made = _rebuilt(pattern, [self.fresh_copy(part) for part in _parts(pattern).values()])
        if id(pattern) in self._choices:
            current.session.journal.identities.note_copy(made, *self._choices[id(pattern)])
        return made

    def results(self, pattern: Any, value: Any) -> list[Any]:
        """Return what a path that ends with `value` gives to the variables of `pattern`, in their order."""
        if id(pattern) not in self._own:
            return []
        tags = self.results(self._choices[id(pattern)][1], _tag(value)) if id(pattern) in self._choices else []
        if isinstance(pattern, Variable) or has_items(pattern):
            return [*tags, None if value is UNDEFINED else as_operand(value)]
        parts = _parts(pattern)
        given = dict.fromkeys(parts, value) if value is UNDEFINED else _parts(value)
        return tags + [x for key, part in parts.items() for x in self.results(part, given[key])]


def _tag(value: Any) -> Any:
    """Return the number by which a run tells that it took this container."""
    journal = current.session.journal
    original = journal.identities.original(value)
    return journal.identities.tag(original, current.session.keeps_identity and journal.is_from_outside(original))


def _is_mutable(value: Any) -> bool:
    return isinstance(value, list | dict) or _is_record(value)


def _is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(type(value)) and hasattr(value, "__dict__") and not isinstance(value, dict)


def _have_same_fields(a: Any, b: Any) -> bool:
    are_alike = (isinstance(a, dict) and isinstance(b, dict)) or (_is_record(a) and type(a) is type(b))
    return are_alike and _parts(a).keys() == _parts(b).keys()


def _parts(value: Any) -> dict[Any, Any]:
    """Return what a list, a tuple, a dict or a dataclass holds, by key."""
    return value if isinstance(value, dict) else vars(value) if _is_record(value) else dict(enumerate(value))


def _rebuilt(like: Any, parts: list[Any]) -> Any:
    if not _is_record(like):
        return nest.rebuild(like, parts)
    twin = copy.copy(like)
    vars(twin).update(zip(vars(like), parts))
    return twin


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Dim) and isinstance(b, Dim):
        return dims.same(a, b)
    return a is b or (
        type(a) is type(b) and isinstance(a, int | float | complex | str | np.generic) and repr(a) == repr(b)
    )
