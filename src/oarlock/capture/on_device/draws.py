"""Lets a device count the random draws, when their number depends on data. The keys are the ones Python makes."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from oarlock.capture.on_device.numbers import DeviceNumber
from oarlock.core import random
from oarlock.core.operator import operator
from oarlock.core.pending import Abandoned, PendingArray
from oarlock.core.random import Generator, default_generator
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import prims
from oarlock.ir.value import Value

_MODULUS = 1 << 64


def _signed(bits: int) -> int:
    return (bits + _MODULUS // 2) % _MODULUS - _MODULUS // 2


def _shifted(bits: Value, count: int) -> Value:
    return prims.shift_right(bits, count) & ((1 << (64 - count)) - 1)


@operator(name="draw_key", narrow=False)
def _draw(position: Value) -> tuple[Value, Value]:
    """Return the next position in the stream, and its key."""
    bits = position = position + _signed(random.STRIDE)
    for count, factor in random.MIXING:
        bits = (bits ^ _shifted(bits, count)) * _signed(factor)
    return position, _shifted(bits, 1)


class _Lent(Generator):
    """What the default generator is while its position is a tensor. Asking for its state reads that tensor."""

    position: Tensor
    thread: int

    @property
    def is_pending(self) -> bool:
        array = self.position._array
        return array.__class__ is PendingArray and not isinstance(array.origin, Abandoned)

    @property
    def is_foreign(self) -> bool:
        """Another thread must not run the queue that computes the position."""
        return self.is_pending and threading.get_ident() != self.thread

    @property  # type: ignore[override]
    def state(self) -> tuple[int, int]:
        seed, drawn = vars(self)["state"]
        if not self.is_foreign and (self.is_pending or self.position._array.__class__ is not PendingArray):
            drawn = (self.position.item() - random.position_of(seed, 0)) * pow(random.STRIDE, -1, _MODULUS) % _MODULUS
        self.state = seed, drawn
        return seed, drawn

    @state.setter
    def state(self, state: tuple[int, int]) -> None:
        vars(self)["state"] = state
        if not self.is_foreign:
            self.__class__ = Generator  # type: ignore[assignment]

    def next_operand(self) -> Any:
        if self.is_foreign or not self.is_pending:
            return self.next_key()
        following, key = _draw.run((self.position,), {})
        self.position._array = following._array
        return key


def position() -> Tensor:
    """Return a new tensor that holds the default generator's position."""
    generator = default_generator
    if isinstance(generator, _Lent) and generator.is_pending and not generator.is_foreign:
        return wrap(generator.position._array)
    return wrap(DeviceNumber.of(_signed(random.position_of(*generator.state)))._array)


def continue_from(position: Tensor) -> None:
    """Make `position` the default generator's. Each draw then changes it."""
    vars(default_generator).update(position=position, thread=threading.get_ident())
    default_generator.__class__ = _Lent


@contextlib.contextmanager
def drawing_from(position: Tensor) -> Iterator[None]:
    """Draw from `position` in the block, and leave the default generator as it was."""
    kind, before = type(default_generator), vars(default_generator).copy()
    continue_from(position)
    try:
        yield
        position._array = vars(default_generator)["position"]._array  # An inner branch or loop may have replaced it.
    finally:
        vars(default_generator).update(before)
        default_generator.__class__ = kind
