"""`x[i]` and `x[i] = value` for an `i` that only the device knows. Elsewhere Python reads `i` and cuts a view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from oarlock.capture.function.assembly import Unsealable
from oarlock.core.operator import Link, Operator, alias
from oarlock.core.state import state
from oarlock.core.tensor import Tensor
from oarlock.ops import indexing, shape

OPERATORS = (indexing.getitem, indexing.setitem)


def _is_position(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype.is_integer and item.size == 1


def _split(x: Tensor, key: indexing.Key) -> tuple[indexing.Key, list[Tensor], tuple[int, ...]]:
    """Return the key without its unknown positions, those positions, and their axes in what that key cuts."""
    spare = x.ndim - sum(item is not None and not isinstance(item, str) for item in key)
    positions, axes, axis = [], [], 0
    for item in key:
        if _is_position(item):
            positions.append(shape.reshape.run((item,), {"shape": ()}))
            axes.append(axis)
        axis += spare if isinstance(item, str) else item is None or isinstance(item, tuple) or _is_position(item)
    return tuple(indexing.WHOLE if _is_position(item) else item for item in key), positions, tuple(axes)


class _Gather:
    """Stands where a view has the operator that cut it."""

    @staticmethod
    def run(inputs: Sequence[Tensor], attrs: dict[str, Any]) -> Tensor:
        known, positions, axes = _split(inputs[0], attrs["key"])
        return indexing.index.run((indexing.getitem.run(inputs, {"key": known}), *positions), {"axes": axes})

    @property
    def name(self) -> NoReturn:
        raise Unsealable  # Only a write through the view asks for it.


def run(action: Operator, inputs: Sequence[Any], attrs: dict[str, Any]) -> Tensor:
    """Run one of OPERATORS without reading any position."""
    if not any(map(_is_position, attrs["key"])):
        return action.run(inputs, attrs)
    x = inputs[0]
    if action is indexing.getitem:
        view = _Gather.run(inputs, attrs)
        alias(view, Link(x, _Gather(), attrs, state.grad_enabled and x.dtype.is_inexact))  # type: ignore[arg-type]
        return view
    known, positions, axes = _split(x, attrs["key"])
    part = indexing.getitem.run((x,), {"key": known})
    written = indexing.index_put.run((part, inputs[1], *positions), {"axes": axes, "combine": "set"})
    return indexing.setitem.run((x, written), {"key": known})
