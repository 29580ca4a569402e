"""jax arrays whose axes stand in memory order.

XLA takes an array's axis order for its layout. Keeping each value in the order that its strides ask for gives it
channels-last images and no transposes between operators.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from jax import lax

from oarlock.ir import layout
from oarlock.ir.layout import Order, Shape, Spec


class Ordered(NamedTuple):
    """Axis `i` of `array` is axis `order[i]` of the value."""

    array: Any
    order: Order

    @staticmethod
    def plain(array: Any) -> Ordered:
        return Ordered(array, tuple(range(array.ndim)))

    def along(self, order: Sequence[int]) -> Any:
        """Return the array with its axes in `order`. If that names more axes, the value's first ones have size 1."""
        missing = len(order) - len(self.order)
        own = [axis - missing for axis in order if axis >= missing]
        array = self.array if tuple(own) == self.order else lax.transpose(self.array, list(map(self.order.index, own)))
        return lax.expand_dims(array, [at for at, axis in enumerate(order) if axis < missing]) if missing else array

    @property
    def logical(self) -> Any:
        return self.along(range(len(self.order)))


def pick(items: Sequence[Any], order: Sequence[int]) -> tuple[Any, ...]:
    return tuple([items[axis] for axis in order])


def stored_shape(spec: Spec) -> Shape:
    """Return the shape in which a device keeps an array: memory order, without the axes that have no stride."""
    if 0 in spec.shape:
        return (0,)
    return tuple([spec.shape[axis] for axis in layout.memory_order(spec.strides) if spec.strides[axis]])


def store(value: Ordered, spec: Spec) -> Any:
    """Put a jax or NumPy array into its stored shape."""
    order = layout.memory_order(spec.strides)
    array = value.array if value.order == order else value.array.transpose(list(map(value.order.index, order)))
    if 0 not in spec.shape and layout.is_expanded(spec.shape, spec.strides):
        array = array[tuple(slice(None) if spec.strides[axis] else slice(1) for axis in order)]
    return array.reshape(stored_shape(spec))


def load(stored: Any, spec: Spec, numpy: Any) -> Ordered:
    """Undo `store`, with the functions of `numpy` or `jax.numpy`."""
    order = layout.memory_order(spec.strides)
    shape = pick(spec.shape, order)
    if 0 in shape or not layout.is_expanded(spec.shape, spec.strides):
        return Ordered(stored.reshape(shape), order)
    return Ordered(numpy.broadcast_to(stored, shape), order)
