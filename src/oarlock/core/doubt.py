"""Cotangents that only a device knows to be there.

A weight in a branch that was not taken gets no gradient, and optimizers skip it. When the branch runs on a device, its
cotangents carry a flag, which Python reads only where absent and zero differ.
"""

from __future__ import annotations

import functools
from typing import Any

from oarlock.backends.array import Array
from oarlock.core.operator import operator
from oarlock.core.state import state
from oarlock.core.tape import Cotangents
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import prims
from oarlock.ir.value import Value


class Doubtful(Tensor):
    """A cotangent that is absent unless `present` holds. Its elements are then zeros."""

    present: Tensor

    @staticmethod
    def on(array: Array, present: Tensor) -> Doubtful:
        cotangent = object.__new__(Doubtful)
        cotangent._array, cotangent.present = array, present
        return cotangent


@operator(name="any_present")
def _any(*flags: Value) -> Value:
    return functools.reduce(Value.__or__, flags)


@operator(name="zeros_unless", narrow=False)
def _zeros_unless(present: Value, cotangent: Value) -> Value:
    return prims.where(present, cotangent, 0).astype(cotangent.dtype)


def settled(cotangent: Tensor | None) -> Tensor | None:
    """Return a plain cotangent or None, which may take waiting for the device."""
    if not isinstance(cotangent, Doubtful):
        return cotangent
    return wrap(cotangent._array) if cotangent.present else None


def sum_of(total: Tensor, a: Any, b: Any) -> Doubtful:
    """Return the `total` of two doubtful cotangents as one itself."""
    return Doubtful.on(total._array, _any.run((a.present, b.present), {}))


def through(node: Any, cotangents: Cotangents, needs: tuple[bool, ...]) -> Cotangents:
    """Do as `node.backward` does, for cotangents that may be doubtful."""
    given: list[Any] = [g for g in cotangents if g is not None]
    flags = [g.present for g in given if isinstance(g, Doubtful)]
    if not flags or (node.takes_doubtful and not state.grad_enabled):
        return node.backward(cotangents, needs)
    if not node.is_pure or state.grad_enabled:
        cotangents = list(map(settled, cotangents))
        return node.backward(cotangents, needs) if any(g is not None for g in cotangents) else [None] * len(needs)
    results = node.backward(cotangents, needs)
    if len(flags) < len(given):
        return results
    present = _any.run(flags, {}) if flags[1:] else flags[0]
    # Zeros may have met an infinity on the way.
    return [None if g is None else Doubtful.on(_zeros_unless.run((present, g), {})._array, present) for g in results]
