"""Averages gradients over a group: in buckets, which another thread sends while the backward pass goes on."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from oarlock.backends.array import Array
from oarlock.core import autograd, basic
from oarlock.core.state import using
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import dtypes, layout
from oarlock.ir.layout import Spec

from .groups import Group, transport

MEGABYTE = 1 << 20
# Each gradient starts on a cache line.
_ALIGNMENT = 16
# What a rank has for a parameter. The ranks settle on the largest.
_ABSENT, _PRESENT, _WIDE = range(3)


class _Bucket:
    """Gradients of one type, end to end, each in its parameter's layout. 16-bit floats are summed as float32."""

    def __init__(self, members: list[int], specs: list[Spec]) -> None:
        self.members, self._specs = members, specs
        self._starts = [0, *itertools.accumulate(-(-math.prod(x.shape) // _ALIGNMENT) * _ALIGNMENT for x in specs)]

    def pack(self, gradients: Sequence[Tensor | None]) -> tuple[Array, list[Array]]:
        """Return a flat array with copies of the gradients, or zeros, and its parts."""
        dtype = self._specs[0].dtype
        flat = Array.empty(layout.dense_spec((self._starts[-1],), dtype))
        parts = [Array(x, flat.buffer, flat.address + at * dtype.itemsize) for x, at in zip(self._specs, self._starts)]
        for part, gradient, start, end in zip(parts, gradients, self._starts, self._starts[1:]):
            part.view()[...] = 0 if gradient is None else gradient._array.view()
            flat.view()[start + math.prod(part.spec.shape) : end] = 0
        return flat, parts


def _buckets(parameters: Sequence[Tensor], limit: float, last_limit: float) -> list[_Bucket]:
    """Return buckets in the order in which they fill. Nothing overlaps the sending of the last, so that is small."""
    buckets: list[tuple[list[int], list[Spec]]] = []
    open_buckets: dict[dtypes.DType, tuple[int, float]] = {}
    for at, parameter in enumerate(parameters):
        shape, dtype, strides = parameter._array.spec
        order = layout.order_to_keep(shape, strides)
        spec = layout.dense_spec(shape, dtypes.compute_type(dtype), order)
        number, room = open_buckets.get(spec.dtype, (0, 0))
        if room <= 0:
            number, room = len(buckets), limit if buckets else last_limit
            buckets.append(([], []))
        buckets[number][0].append(at)
        buckets[number][1].append(spec)
        open_buckets[spec.dtype] = number, room - math.prod(shape) * spec.dtype.itemsize
    return [_Bucket(*bucket) for bucket in reversed(buckets)]


class Round:
    """One averaging of the gradients of `parameters`, which `gradient_of` gives by position."""

    def __init__(self, averager: Averager, parameters: Sequence[Tensor], gradient_of: Callable[[int], Any]) -> None:
        self._averager, self._parameters, self._gradient_of = averager, parameters, gradient_of
        self._buckets = averager.buckets_for(parameters)
        self._unready = [set(bucket.members) for bucket in self._buckets]
        self._sent: list[tuple[Future[None], list[Array], list[Any]]] = []

    def note_ready(self, position: int) -> None:
        """Send each bucket that is full, in the same order on every rank."""
        for unready in self._unready:
            unready.discard(position)
        while len(self._sent) < len(self._buckets) and not self._unready[len(self._sent)]:
            self._sent.append(self._send(self._buckets[len(self._sent)]))

    def _send(self, bucket: _Bucket) -> tuple[Future[None], list[Array], list[Any]]:
        gradients = list(map(self._gradient_of, bucket.members))
        flat, parts = bucket.pack(gradients)
        return self._averager.start(flat), parts, gradients

    def finish(self) -> list[Tensor | None]:
        """Return the averages. A parameter that has a gradient on no rank gets none."""
        self._sent += map(self._send, self._buckets[len(self._sent) :])
        now = list(map(self._gradient_of, range(len(self._parameters))))
        kinds = [
            _ABSENT if g is None else _PRESENT if g.dtype is x.dtype else _WIDE for g, x in zip(now, self._parameters)
        ]
        # A backward pass inside this one may have added to a gradient that had already gone.
        stale = [
            any(now[at] is not sent for at, sent in zip(bucket.members, gradients))
            for bucket, (_, _, gradients) in zip(self._buckets, self._sent)
        ]
        agreed = self._averager.agree(kinds + stale)
        averages: list[Tensor | None] = [None] * len(now)
        for bucket, sent, is_stale in zip(self._buckets, self._sent, agreed[len(now) :]):
            done, parts, _ = self._send(bucket) if is_stale else sent
            done.result()
            for at, part in zip(bucket.members, parts):
                parameter = self._parameters[at]
                if agreed[at] != _ABSENT:
                    average = averages[at] = wrap(part.on(parameter._array.device))
                    if agreed[at] == _PRESENT and parameter.dtype.is_half:
                        averages[at] = basic.cast.run((average,), {"dtype": parameter.dtype})
        return averages


class Averager:
    """A group's means of averaging: a channel, and the thread that uses it."""

    def __init__(self, group: Group, limit: float = 25 * MEGABYTE, last_limit: float = MEGABYTE) -> None:
        self.group, self._channel, self._limits = group, group.channel(), (limit, last_limit)
        self._thread = ThreadPoolExecutor(1, "oarlock-gradients") if transport().allows_threads else None
        self._layout: tuple[Any, list[_Bucket]] = None, []
        self._failure: BaseException | None = None

    def __deepcopy__(self, memo: Any) -> Averager:
        return self

    def buckets_for(self, parameters: Sequence[Tensor]) -> list[_Bucket]:
        if (specs := [x._array.spec for x in parameters]) != self._layout[0]:
            self._layout = specs, _buckets(parameters, *self._limits)
        return self._layout[1]

    def _combine(self, values: np.ndarray, fold: np.ufunc, divisor: int, owner: Any = None) -> None:
        """`owner` keeps the values alive. After one failure the channel is out of step, so the rest fail at once."""
        if self._failure is not None:
            raise self._failure
        try:
            self._channel.combine(values, fold, divisor, "the averaging of gradients")
        except Exception as error:
            self._failure = error
            raise

    def _submit(self, *arguments: Any) -> Future[None]:
        if self._thread is not None:
            return self._thread.submit(self._combine, *arguments)
        self._combine(*arguments)
        done: Future[None] = Future()
        done.set_result(None)
        return done

    def start(self, flat: Array) -> Future[None]:
        return self._submit(flat.view(), np.add, self.group.nranks, flat)

    def agree(self, flags: list[Any]) -> list[int]:
        """Return the largest of the ranks' values for each flag."""
        values = np.array(flags, np.uint8)
        self._submit(values, np.maximum, 1).result()
        return values.tolist()

    def average(self, parameters: Sequence[Tensor], gradients: Sequence[Tensor | None]) -> list[Tensor | None]:
        with using(grad_enabled=False):
            return Round(self, parameters, gradients.__getitem__).finish()


def store_gradients(parameters: Sequence[Tensor], gradients: Sequence[Tensor | None]) -> None:
    for parameter, gradient in zip(parameters, gradients):
        if gradient is not None:
            autograd.clear_gradient(parameter)
            autograd.accumulate(parameter, gradient)


class Reducer:
    """Averages the gradients of some parameters in each backward pass that reaches any, for as long as they live."""

    def __init__(self, parameters: Sequence[Tensor], averager: Averager) -> None:
        self.is_on = False
        self._references, self._averager = [weakref.ref(x) for x in parameters], averager
        self._round: Round | None = None
        self._trainable: list[Tensor] = []
        self._positions: dict[int, int] = {}
        own = set(map(id, parameters))
        autograd.listeners[:] = [other for other in autograd.listeners if other.stays_beside(own)] + [self]

    def __deepcopy__(self, memo: Any) -> None:
        """A copied model makes a reducer of its own, if it is ever trained."""

    def _parameters(self) -> list[Tensor]:
        return [x for x in [reference() for reference in self._references] if x is not None]

    def stays_beside(self, newcomers: set[int]) -> bool:
        own = set(map(id, self._parameters()))
        return bool(own) and own.isdisjoint(newcomers)

    def begin(self) -> None:
        self._trainable = [x for x in self._parameters() if not x.stop_gradient] if self.is_on else []
        self._positions, self._round = {id(x): at for at, x in enumerate(self._trainable)}, None

    def reached(self, leaf: Tensor, is_final: bool) -> None:
        if id(leaf) in self._positions:
            trainable = self._trainable
            self._round = self._round or Round(self._averager, trainable, lambda at: trainable[at]._grad)
            if is_final:
                self._round.note_ready(self._positions[id(leaf)])

    def end(self) -> None:
        ending, trainable, self._round, self._trainable, self._positions = self._round, self._trainable, None, [], {}
        if ending is not None:
            store_gradients(trainable, ending.finish())
