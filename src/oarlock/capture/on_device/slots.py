"""The values that go into and come out of a branch or a loop, as a graph must know them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.backends.array import Array, placement
from oarlock.capture.function.assembly import Assembly, Unsealable
from oarlock.capture.on_device import numbers
from oarlock.capture.on_device.numbers import DeviceNumber
from oarlock.core import basic
from oarlock.core.call import Call, Definition, Signature
from oarlock.core.recording import execute
from oarlock.core.tape import edge_of
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import dtypes, layout
from oarlock.ir.graph import Graph
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value

FLAG = layout.dense_spec((), dtypes.bool_)


class Slot(NamedTuple):
    """A tensor, a number, or else a `constant`, for which the graph carries a flag that means nothing."""

    spec: Spec = FLAG
    variety: type | None = None
    is_live: bool = False
    constant: Any = None

    @staticmethod
    def of(value: Any) -> Slot:
        if (kind := numbers.type_of(value)) is not None:
            return Slot(layout.dense_spec((), numbers.TYPES[kind]), DeviceNumber)
        if isinstance(value, Tensor):
            shape, dtype, strides = value._array.spec
            order = layout.order_to_keep(shape, strides)
            return Slot(layout.dense_spec(shape, dtype, order), Tensor, edge_of(value) is not None)
        if not isinstance(value, str | None):
            raise Unsealable
        return Slot(constant=value)

    def joined(self, other: Slot, may_be_none: bool) -> Slot:
        """Return the slot that holds either. Unless the value `may_be_none`, None means that a path left it unset."""
        if not may_be_none and _UNSET in (self, other):
            return other if self == _UNSET else self
        if (self.spec[:2], self.variety, self.constant) != (other.spec[:2], other.variety, other.constant):
            raise Unsealable
        return self._replace(is_live=self.is_live or other.is_live)

    def array_of(self, value: Any) -> Array:
        """Return the array that stands for a value in this slot. An unset one counts as zeros."""
        if isinstance(value, Tensor):
            return value._array
        if numbers.type_of(value) is not None:
            return DeviceNumber.of(value)._array
        shape, dtype, strides = self.spec
        return basic.full.run((0,), {"shape": shape, "dtype": dtype, "order": layout.memory_order(strides)})._array

    def value_of(self, array: Array) -> Any:
        if self.variety is None:
            return self.constant
        return wrap(array) if self.variety is Tensor else DeviceNumber.on(array)


_UNSET = Slot()


class _Weak(Tensor):
    """A device's number as an operator's input. Its spec is a Python type, so it promotes as that would."""

    dtype: Any = None


class Outline(Assembly):
    """Takes a recording's place while blocks run on stand-ins."""

    def __init__(self) -> None:
        super().__init__()
        # Only XLA knows our primitives, and an operand on its device is what sends a call there.
        self._value(placement.current.upload(np.False_, FLAG))

    def values_of(self, arrays: Sequence[Array]) -> list[Value]:
        return list(map(self._value, arrays))

    def as_operand(self, value: Any) -> Any:
        if value.__class__ is not DeviceNumber:
            return value
        weak = object.__new__(_Weak)
        weak._array, weak.dtype = self._array(self._value(value._array), numbers.type_of(value)), value.dtype  # type: ignore[arg-type]
        return weak


def caller(prim: str, graphs: Sequence[Graph], results: Sequence[Spec]) -> Callable[[list[Any]], list[Array]]:
    """Return a function that runs or queues one of XLA's control primitives."""
    calls: dict[Any, Call] = {}

    def body(*inputs: Value) -> list[Value]:
        control = Value(prim, inputs, tuple(graphs), (), dtypes.bool_, ())
        return [Value("result", (control,), (at,), *spec) for at, spec in enumerate(results)]

    def run(operands: list[Any]) -> list[Array]:
        specs = tuple([x.spec if isinstance(x, Array) else type(x) for x in operands])
        if specs not in calls:
            calls[specs] = Call(Signature(Definition(body, prim, narrow=False), specs, ()))
        return execute(calls[specs], operands)

    return run
