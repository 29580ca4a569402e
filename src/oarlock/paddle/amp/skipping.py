"""Skips an optimizer's step without Python reading why, so that a compiled step stays one plan.

The step is queued in full, and then every tensor that it wrote chooses between its new contents and its old ones.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from oarlock.core.mutation import set_data
from oarlock.core.operator import operator
from oarlock.core.state import state, using
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import prims
from oarlock.ir.value import Value
from oarlock.paddle.optimizer.base import Optimizer
from oarlock.paddle.optimizer.lr import LRScheduler
from oarlock.paddle.optimizer.slots import Counter


@operator(narrow=False)
def keep_old_if(flag: Value, old: Value, new: Value) -> Value:
    return prims.where(flag, old, new).astype(new.dtype).laid_out_like(new)


@operator(name="after_overflow_check", narrow=False)
def after(flag: Value, grad: Value) -> Value:
    """Return `grad`, but only once `flag` is known. An update that began sooner could not be done in place."""
    return prims.where(flag, grad, grad)


def can_be_undone(optimizer: Any) -> bool:
    """Tell whether a step changes only tensors and counters, and runs no code but ours."""
    if not isinstance(optimizer, Optimizer) or optimizer._rule is None or optimizer._rule.is_random:
        return False
    rate, clips = optimizer._learning_rate, [group.get("grad_clip") for group in optimizer._group_of.values()]
    parts = [part for part in (optimizer, optimizer._grad_clip, *clips) if part is not None]
    return (
        all(type(part).__module__.startswith("oarlock.") for part in parts)
        and not any(callable(getattr(Optimizer, name, None)) for name in vars(optimizer))
        and (not callable(rate) or isinstance(rate, LRScheduler))
        and optimizer._shard is None
    )


def may_queue(optimizer: Any) -> bool:
    """Tell whether the optimizer's step can join a compiled step before its overflow flag is known."""
    return state.recording is not None and can_be_undone(optimizer)


class _Watcher:
    """Stands in for a recording, and keeps the first value of all that is changed."""

    def __init__(self, recording: Any) -> None:
        self.recording, self.add, self.flush = recording, recording.add, recording.flush
        self.before: dict[tuple[Tensor, str], Any] = {}

    def note_change(self, owner: Tensor, attribute: str) -> None:
        self.before.setdefault((owner, attribute), getattr(owner, attribute))
        self.recording.note_change(owner, attribute)


@contextlib.contextmanager
def undone_if(flag: Tensor) -> Iterator[None]:
    """Inside a recording, let the block's writes to tensors and counters count only if `flag` turns out false."""
    watcher = _Watcher(state.recording)
    with using(recording=watcher):
        yield
    is_set = functools.cache(flag.item)
    with using(grad_enabled=False):
        while watcher.before:
            (owner, attribute), old = watcher.before.popitem()
            if attribute == "value":
                _Undecided.make(owner, is_set, old)
            elif owner._link is None:  # A view follows the tensor that it was cut from.
                set_data(owner, keep_old_if.run((flag, wrap(old), wrap(owner._array)), {}))


class _Undecided(Counter):
    """A counter that takes one of two values when it is next read. As a rule the step has run by then."""

    @classmethod
    def make(cls, counter: Any, is_undone: Callable[[], bool], old: float) -> None:
        new = counter.value
        counter._decide, counter.__class__ = lambda: old if is_undone() else new, cls

    @property  # type: ignore[override]
    def value(self) -> float:
        self.value = self._decide()
        return self.value

    @value.setter
    def value(self, value: float) -> None:
        del self._decide
        self.__class__ = Counter  # type: ignore[assignment]
        self.value = value
