"""Learning-rate schedules that follow a cosine, or go up and down."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .scheduler import LRScheduler


def _along_cosine(start: float, end: float, fraction: float) -> float:
    return end + (start - end) / 2 * (1 + math.cos(math.pi * fraction))


def _along_line(start: float, end: float, fraction: float) -> float:
    return start + (end - start) * fraction


class CosineAnnealingDecay(LRScheduler):
    """Follow a cosine that reaches `eta_min` at step `T_max`."""

    def __init__(
        self, learning_rate: float, T_max: int, eta_min: float = 0, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self._require(T_max > 0, "T_max", T_max, "positive")
        self.T_max, self.eta_min = T_max, float(eta_min)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return _along_cosine(self.base_lr, self.eta_min, self.last_epoch / self.T_max)


class CosineAnnealingWarmRestarts(LRScheduler):
    """Fall along a cosine over `T_0` steps, then restart, each period `T_mult` times as long as the last."""

    def __init__(
        self,
        learning_rate: float,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(T_0 > 0, "T_0", T_0, "positive")
        self._require(T_mult >= 1, "T_mult", T_mult, "1 or more")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(learning_rate, last_epoch, verbose)

    def step(self, epoch: Any = None) -> None:
        """Move on by one step, or jump to `epoch`, which may have a fraction."""
        self._require(epoch is None or epoch >= 0, "epoch", epoch, "0 or more")
        super().step(epoch)
        self.last_epoch = math.floor(self.last_epoch)

    def get_lr(self) -> float:
        self.T_i = self.T_0
        self.T_cur = self.last_epoch % self.T_0 if self.T_mult == 1 else self.last_epoch
        while self.T_cur >= self.T_i:
            self.T_cur -= self.T_i
            self.T_i *= self.T_mult
        return _along_cosine(self.base_lr, self.eta_min, self.T_cur / self.T_i)


class OneCycleLR(LRScheduler):
    """Rise to `max_learning_rate`, then fall to `end_learning_rate` by the last of `total_steps`."""

    def __init__(
        self,
        max_learning_rate: float,
        total_steps: int,
        divide_factor: float = 25.0,
        end_learning_rate: float = 0.0001,
        phase_pct: float = 0.3,
        anneal_strategy: str = "cos",
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(total_steps > 0, "total_steps", total_steps, "positive")
        self._require(divide_factor > 0, "divide_factor", divide_factor, "positive")
        self._require(end_learning_rate >= 0, "end_learning_rate", end_learning_rate, "0 or more")
        self._require(0 <= phase_pct <= 1, "phase_pct", phase_pct, "between 0 and 1")
        self._require(phase_pct < 0.5 or not three_phase, "phase_pct", phase_pct, "below 0.5 with three_phase")
        self._require(anneal_strategy in ("cos", "linear"), "anneal_strategy", anneal_strategy, "'cos' or 'linear'")
        self.total_steps = total_steps
        self.anneal_func = _along_cosine if anneal_strategy == "cos" else _along_line
        initial, peak = max_learning_rate / divide_factor, phase_pct * total_steps - 1
        back_down = [(2 * peak, initial)] if three_phase else []
        self._corners = [(0, initial), (peak, max_learning_rate), *back_down, (total_steps - 1, end_learning_rate)]
        super().__init__(initial, last_epoch, verbose)

    def get_lr(self) -> float:
        step = self.last_epoch
        self._require(step <= self.total_steps, "the step", step, f"at most total_steps ({self.total_steps})")
        for (start, first), (end, last) in zip(self._corners, self._corners[1:]):
            if step <= end:
                return self.anneal_func(first, last, (step - start) / (end - start)) if end > start else last
        return self._corners[-1][1]


class CyclicLR(LRScheduler):
    """Go up and down between two rates, with a height that `mode` or `scale_fn` shrinks."""

    def __init__(
        self,
        base_learning_rate: float,
        max_learning_rate: float,
        step_size_up: int,
        step_size_down: int | None = None,
        mode: str = "triangular",
        exp_gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        step_size_down = step_size_up if step_size_down is None else step_size_down
        modes = ("triangular", "triangular2", "exp_range")
        self._require(max_learning_rate >= 0, "max_learning_rate", max_learning_rate, "0 or more")
        self._require(step_size_up > 0, "step_size_up", step_size_up, "positive")
        self._require(step_size_down > 0, "step_size_down", step_size_down, "positive")
        self._require(scale_fn or mode in modes, "mode", mode, f"one of {modes}")
        self._require(scale_mode in ("cycle", "iterations"), "scale_mode", scale_mode, "'cycle' or 'iterations'")
        self.cycle_size = step_size_up + step_size_down
        self.step_up_pct = step_size_up / self.cycle_size
        self.max_lr, self.amplitude = max_learning_rate, max_learning_rate - base_learning_rate
        self.mode, self.gamma, self.scale_fn, self.scale_mode = mode, exp_gamma, scale_fn, scale_mode
        super().__init__(base_learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        cycles, offset = divmod(self.last_epoch, self.cycle_size)
        phase = offset / self.cycle_size
        height = min(phase / self.step_up_pct, (1 - phase) / (1 - self.step_up_pct))
        if self.scale_fn:
            height *= self.scale_fn(cycles + 1 if self.scale_mode == "cycle" else self.last_epoch)
        elif self.mode == "triangular2":
            height *= 0.5**cycles
        elif self.mode == "exp_range":
            height *= self.gamma**self.last_epoch
        return self.base_lr + self.amplitude * height
