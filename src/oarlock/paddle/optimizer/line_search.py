"""A search along one direction for a step that meets the strong Wolfe conditions (Nocedal and Wright, section 3.5)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

_DECREASE, _CURVATURE = 1e-4, 0.9


class Trial(NamedTuple):
    """The loss and its slope along the direction after a step. `gradient` is carried for the caller."""

    step: float
    loss: float
    slope: float
    gradient: Any


def _cubic_minimum(a: Trial, b: Trial, low: float, high: float) -> float:
    """Return where the cubic through two trials is lowest, within bounds; or the middle, if it has no minimum."""
    bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step)
    square = bend * bend - a.slope * b.slope
    if square >= 0:
        root = math.copysign(math.sqrt(square), b.step - a.step)
        if denominator := b.slope - a.slope + 2 * root:
            step = b.step - (b.step - a.step) * (b.slope + root - bend) / denominator
            if math.isfinite(step):
                return min(max(step, low), high)
    return (low + high) / 2


def strong_wolfe(
    attempt: Callable[[float], Trial], start: Trial, step: float, resolution: float, tries: int = 25
) -> Trial:
    """Return an acceptable trial, or else the best one seen. Steps closer than `resolution` count as one."""
    # `best` has the lowest loss among the trials that fall enough. Once `bound` is set, a good step lies between them.
    best, bound = start, None
    for _ in range(tries):
        trial = attempt(step)
        previous = best
        if not (trial.loss <= start.loss + _DECREASE * step * start.slope and trial.loss <= best.loss):
            bound = trial
        elif abs(trial.slope) <= -_CURVATURE * start.slope:
            return trial
        else:
            if trial.slope * (1 if bound is None else bound.step - step) >= 0:
                bound = best
            best = trial
        if bound is None:
            step = _cubic_minimum(previous, trial, step + 0.01 * (step - previous.step), 10 * step)
            continue
        low, high = sorted((best.step, bound.step))
        if high - low <= resolution:
            break
        margin = 0.1 * (high - low)
        step = _cubic_minimum(best, bound, low + margin, high - margin)
    return best
