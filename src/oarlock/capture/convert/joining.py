"""Joins the values that several paths leave in one place into a pattern, with a new variable wherever they differ."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.capture import nest
from oarlock.capture.arrays import TensorArray
from oarlock.capture.convert import symbolic
from oarlock.capture.convert.changes import UNDEFINED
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

    def pattern(self, values: Sequence[Any]) -> Any:
        """Return what stands for whichever of `values` a run takes. A path may have left the place UNDEFINED."""
        present = [value for value in values if value is not UNDEFINED]
        is_whole = len(present) == len(values)
        first = present[0] if present else UNDEFINED
        may_be_inner = not is_whole and any(isinstance(leaf, Tensor | Dim) for leaf in nest.leaves(first))
        if not may_be_inner and all(_same(first, value) for value in present):
            self.summary.append(None)
            return first
        sequences = all(isinstance(value, list | tuple) for value in present)
        if sequences and (any(map(has_items, present)) or len(set(map(len, present))) > 1):
            kind = symbolic.items_kind([item for value in present for item in value])
            items = self._add(Items(kind), ("items", kind.summary()))
            return self._keep([items] if isinstance(first, list) else (items,))
        if sequences or all(isinstance(value, dict) and value.keys() == first.keys() for value in present):
            keys = list(first) if isinstance(first, dict) else range(len(first))
            self.summary.append(list(keys))
            parts = [[UNDEFINED if value is UNDEFINED else value[key] for value in values] for key in keys]
            return self._keep(nest.rebuild(first, [self.pattern(part) for part in parts]))
        kind = symbolic.kind_of(present, None if is_whole else symbolic.input_symbols())
        if kind.variety is Tensor and all(isinstance(value, TensorArray) for value in present):
            array = TensorArray(kind.shape, kind.dtype, kind.stops)
            array.is_written = any(value.is_written for value in present)
            return self._add(array, kind.summary())
        return self._add(kind.variable(), kind.summary())

    def _add(self, variable: Variable, summary: Any) -> Variable:
        self.variables.append(variable)
        self.summary.append(summary)
        return self._keep(variable)

    def _keep(self, made: Any) -> Any:
        self._own.add(id(made))
        return made

    def fresh_copy(self, pattern: Any) -> Any:
        """Return the pattern with containers of its own, which the traced code may change."""
        children = nest.children(pattern)
        if children is None or id(pattern) not in self._own:
            return pattern
        return nest.rebuild(pattern, [self.fresh_copy(child) for child in children])

    def results(self, pattern: Any, value: Any) -> list[Any]:
        """Return what a path that ends with `value` gives to the variables of `pattern`, in their order."""
        if id(pattern) not in self._own:
            return []
        children = nest.children(pattern)
        if children is None or has_items(pattern):
            return [None if value is UNDEFINED else as_operand(value)]
        keys = list(pattern) if isinstance(pattern, dict) else range(len(children))
        return [x for key in keys for x in self.results(pattern[key], value if value is UNDEFINED else value[key])]


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Dim) and isinstance(b, Dim):
        return dims.same(a, b)
    return a is b or (type(a) is type(b) and isinstance(a, int | float | complex | str) and repr(a) == repr(b))
