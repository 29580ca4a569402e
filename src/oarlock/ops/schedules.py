"""Learning-rate decays as functions of the step, and the operators that apply them inside a Program.

They run on the host, so an optimizer can read the rate without waiting for the forward and backward passes.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.core.host import host_operator


def _periods(step: float, length: float, whole: bool) -> float:
    return step // length if whole else step / length


def exponential(step: float, rate: float, length: float, factor: float, staircase: bool) -> float:
    return rate * factor ** _periods(step, length, staircase)


def natural_exp(step: float, rate: float, length: float, factor: float, staircase: bool) -> float:
    return rate * math.exp(-factor * _periods(step, length, staircase))


def inverse_time(step: float, rate: float, length: float, factor: float, staircase: bool) -> float:
    return rate / (1 + factor * _periods(step, length, staircase))


def polynomial(step: float, rate: float, length: float, end: float, power: float, cycle: bool) -> float:
    length *= max(math.ceil(step / length), 1) if cycle else 1
    return (rate - end) * (1 - min(step, length) / length) ** power + end


def cosine(step: float, rate: float, steps_per_epoch: float, epochs: float) -> float:
    return rate * (math.cos(step // steps_per_epoch * math.pi / epochs) + 1) / 2


def noam(step: float, rate: float, width: float, warmup: float) -> float:
    return rate * width**-0.5 * min(step**-0.5, step * warmup**-1.5) if step else 0.0


def piecewise(step: float, rate: float, boundaries: Sequence[float], values: Sequence[float]) -> float:
    return rate * values[bisect.bisect_right(boundaries, step)]


def warmup(step: float, rate: float, length: float, start: float, end: float) -> float:
    return start + (end - start) * step / length if step < length else rate


_DECAYS: tuple[Callable[..., float], ...] = (
    exponential,
    natural_exp,
    inverse_time,
    polynomial,
    cosine,
    noam,
    piecewise,
    warmup,
)
_BY_NAME = {decay.__name__: decay for decay in _DECAYS}


@host_operator(infer=lambda counter, step: (counter.shape, counter.dtype))
def advance_counter(counter: np.ndarray, *, step: int) -> np.ndarray:
    return counter + step


@host_operator(infer=lambda *_, **__: ((1,), "float32"))
def decayed_rate(step: np.ndarray, rate: Any, *, decay: str, settings: Sequence[Any]) -> np.ndarray:
    return np.full(1, _BY_NAME[decay](step.item(), np.asarray(rate).item(), *settings), np.float32)
