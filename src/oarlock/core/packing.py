"""Lets eager and recorded inference keep packed copies of the weights that they keep meeting, as a predictor does."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Sequence
from typing import Any

from oarlock.backends.array import Array, Placement
from oarlock.core.call import Call

# An array never changes, so one that comes this often is a weight that is not being trained.
_SIGHTINGS = 3
# A smaller weight is packed in less time than it takes to find its copy.
_LEAST_BYTES = 1 << 14
LIMIT_BYTES = 128 << 20
# Beside a product with more rows than about this, packing its weight costs nothing.
_MOST_ROWS = 1000


class _Weight:
    def __init__(self, array: Array) -> None:
        self.sightings = 0
        # For each way of packing it, the bytes of the copy, or 0 if there is none.
        self.copies: dict[Any, int] = {}
        self.reference = weakref.ref(array, functools.partial(_weights.pop, id(array)))


_weights: dict[int, _Weight] = {}


def _sighted(array: Any) -> _Weight | None:
    """Count one more use of an array, and return its record once it has had enough."""
    weight = _weights.get(id(array))
    if weight is None:
        if array.__class__ is not Array or Placement.has_devices or array.nbytes < _LEAST_BYTES:
            return None
        weight = _weights[id(array)] = _Weight(array)
    weight.sightings += 1
    return weight if weight.sightings >= _SIGHTINGS else None


def has_few_rows(call: Call) -> bool:
    x, weight = [math.prod(getattr(spec, "shape", ())) for spec in call.signature.specs[:2]]
    return x * math.prod(call.specs[0].shape) <= _MOST_ROWS**2 * weight


def settled_weights(inputs: Sequence[Any], candidates: set[int]) -> tuple[int, ...]:
    """Return the positions of the inputs that a plan should keep packed, of those whose ids are `candidates`."""
    found, room = [], LIMIT_BYTES
    for at, array in enumerate(inputs):
        if id(array) in candidates and _sighted(array) and (size := array.nbytes) <= room:
            found.append(at)
            room -= size
    return tuple(found)


def with_packed_weight(call: Call, operands: Sequence[Any]) -> Call:
    """Return a twin of a product that keeps its second operand packed, if that is worth it, or else `call`."""
    if (weight := _sighted(operands[1])) is None:
        return call
    twin = call.with_fixed_weight
    packing, size = getattr(twin.executable, "packing", (None, 0))
    if packing not in weight.copies:
        kept = sum([sum(other.copies.values()) for other in list(_weights.values())])
        weight.copies[packing] = size if kept + size <= LIMIT_BYTES else 0
    return twin if weight.copies[packing] else call
