"""Learning-rate schedules."""

from __future__ import annotations

import bisect
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .cycles import CosineAnnealingDecay as CosineAnnealingDecay
from .cycles import CosineAnnealingWarmRestarts as CosineAnnealingWarmRestarts
from .cycles import CyclicLR as CyclicLR
from .cycles import OneCycleLR as OneCycleLR
from .scheduler import LRScheduler as LRScheduler


class NoamDecay(LRScheduler):
    """Rise linearly for `warmup_steps`, then fall with the inverse square root of the step."""

    def __init__(
        self, d_model: int, warmup_steps: int, learning_rate: float = 1.0, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self._require(d_model > 0, "d_model", d_model, "positive")
        self._require(warmup_steps > 0, "warmup_steps", warmup_steps, "positive")
        self.d_model, self.warmup_steps = d_model, warmup_steps
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        rising, falling = self.warmup_steps**-1.5 * self.last_epoch, (self.last_epoch or 1) ** -0.5
        return self.base_lr * self.d_model**-0.5 * min(rising, falling)


class PiecewiseDecay(LRScheduler):
    """Use `values[i]` until step `boundaries[i]`, and the last value after all of them."""

    def __init__(
        self, boundaries: Sequence[int], values: Sequence[float], last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self._require(len(boundaries), "boundaries", boundaries, "non-empty")
        self._require(len(values) > len(boundaries), "values", values, "longer than boundaries")
        self.boundaries, self.values = boundaries, values
        super().__init__(last_epoch=last_epoch, verbose=verbose)

    def get_lr(self) -> float:
        ahead = (value for boundary, value in zip(self.boundaries, self.values) if self.last_epoch < boundary)
        return next(ahead, self.values[-1])


class _GammaDecay(LRScheduler):
    def __init__(self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False) -> None:
        self._require(gamma >= 0, "gamma", gamma, "0 or more")
        self.gamma = gamma
        super().__init__(learning_rate, last_epoch, verbose)


class NaturalExpDecay(_GammaDecay):
    """Scale the rate by `exp(-gamma * step)`."""

    def get_lr(self) -> float:
        return self.base_lr * math.exp(-self.gamma * self.last_epoch)


class InverseTimeDecay(_GammaDecay):
    """Divide the rate by `1 + gamma * step`."""

    def get_lr(self) -> float:
        return self.base_lr / (1 + self.gamma * self.last_epoch)


class ExponentialDecay(_GammaDecay):
    """Scale the rate by `gamma ** step`."""

    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


class MultiStepDecay(_GammaDecay):
    """Multiply the rate by `gamma` at each milestone."""

    def __init__(
        self,
        learning_rate: float,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(list(milestones) == sorted(set(milestones)), "milestones", milestones, "increasing")
        self._require(gamma < 1, "gamma", gamma, "below 1")
        self.milestones = milestones
        super().__init__(learning_rate, gamma, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** bisect.bisect_right(self.milestones, self.last_epoch)


class StepDecay(_GammaDecay):
    """Multiply the rate by `gamma` every `step_size` steps."""

    def __init__(
        self, learning_rate: float, step_size: int, gamma: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self._require(step_size > 0, "step_size", step_size, "positive")
        self._require(gamma < 1, "gamma", gamma, "below 1")
        self.step_size = step_size
        super().__init__(learning_rate, gamma, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class PolynomialDecay(LRScheduler):
    """Fall to `end_lr` over `decay_steps`; with `cycle`, aim at the next multiple of `decay_steps` after that."""

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(decay_steps > 0, "decay_steps", decay_steps, "positive")
        self._require(power > 0, "power", power, "positive")
        self.decay_steps, self.end_lr, self.power, self.cycle = decay_steps, end_lr, power, cycle
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        cycles = max(1, math.ceil(self.last_epoch / self.decay_steps)) if self.cycle else 1
        done = min(1, self.last_epoch / (cycles * self.decay_steps))
        return (self.base_lr - self.end_lr) * (1 - done) ** self.power + self.end_lr


class LinearWarmup(LRScheduler):
    """Go from `start_lr` to `end_lr` over `warmup_steps`, then follow `learning_rate`, a number or a schedule."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not isinstance(learning_rate, (numbers.Real, LRScheduler)) or isinstance(learning_rate, ReduceOnPlateau):
            found = type(learning_rate).__name__
            raise TypeError(f"LinearWarmup: learning_rate must be a number or a schedule of steps, but is a {found}.")
        self._require(warmup_steps >= 0, "warmup_steps", warmup_steps, "0 or more")
        self.learning_rate: Any = learning_rate
        self.warmup_steps, self.start_lr, self.end_lr = warmup_steps, start_lr, end_lr
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch < self.warmup_steps:
            return (self.end_lr - self.start_lr) * self.last_epoch / self.warmup_steps + self.start_lr
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if isinstance(self.learning_rate, LRScheduler):
            state["LinearWarmup_LR"] = self.learning_rate.state_dict()
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        own = dict(state_dict)
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.set_state_dict(own.pop("LinearWarmup_LR", {}))
        super().set_state_dict(own)


class _FunctionDecay(LRScheduler):
    def __init__(
        self, learning_rate: float, lr_lambda: Callable[[int], float], last_epoch: int = -1, verbose: bool = False
    ) -> None:
        if not callable(lr_lambda):
            raise TypeError(f"{type(self).__name__}: lr_lambda must be a function, but is {lr_lambda!r}.")
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)


class LambdaDecay(_FunctionDecay):
    """Scale the rate by `lr_lambda(step)`."""

    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.last_epoch)


class MultiplicativeDecay(_FunctionDecay):
    """Multiply the previous rate by `lr_lambda(step)` at each step."""

    _known: tuple[int, float] | None = None  # The latest step and its rate: saves redoing the whole product.

    def get_lr(self) -> float:
        start, rate = self._known if self._known and self._known[0] <= self.last_epoch else (0, self.base_lr)
        for step in range(start + 1, self.last_epoch + 1):
            rate *= self.lr_lambda(step)
        self._known = self.last_epoch, rate
        return rate


class ReduceOnPlateau(LRScheduler):
    """Multiply the rate by `factor` when a metric has not improved for more than `patience` steps."""

    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        epsilon: float = 1e-8,
        verbose: bool = False,
    ) -> None:
        self.mode, self.threshold_mode = mode.lower(), threshold_mode.lower()
        self._require(self.mode in ("min", "max"), "mode", mode, "'min' or 'max'")
        self._require(self.threshold_mode in ("rel", "abs"), "threshold_mode", threshold_mode, "'rel' or 'abs'")
        self._require(factor < 1, "factor", factor, "below 1")
        self._require(learning_rate >= 0, "learning_rate", learning_rate, "0 or more")
        self.factor, self.patience, self.threshold, self.cooldown = factor, patience, threshold, cooldown
        self.min_lr, self.epsilon, self.verbose = min_lr, epsilon, verbose
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self.best: float | None = None

    def state_keys(self) -> None:
        self.keys = ["cooldown_counter", "best", "num_bad_epochs", "last_epoch", "last_lr"]

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        """Record one value of the metric, and lower the rate if it has stalled."""
        values = np.asarray(metrics.numpy() if hasattr(metrics, "numpy") else metrics)
        self._require(values.size == 1, "the size of metrics", values.size, "1")
        value = float(values.item())
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
            return
        if self.best is None or math.isnan(self.best) or self._is_better(value, self.best):
            self.best, self.num_bad_epochs = value, 0
        else:
            self.num_bad_epochs += 1
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            lower = max(self.last_lr * self.factor, self.min_lr)
            if self.last_lr - lower > self.epsilon:
                self.last_lr = lower
                self._report()

    def _is_better(self, current: float, best: float) -> bool:
        margin = self.threshold * (abs(best) if self.threshold_mode == "rel" and math.isfinite(best) else 1)
        return current < best - margin if self.mode == "min" else current > best + margin


class LinearLR(LRScheduler):
    """Scale the rate by a factor that goes from `start_factor` to `end_factor` over `total_steps`."""

    def __init__(
        self,
        learning_rate: float,
        total_steps: int,
        start_factor: float = 1.0 / 3,
        end_factor: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(0 < start_factor <= 1, "start_factor", start_factor, "above 0 and at most 1")
        self._require(0 <= end_factor <= 1, "end_factor", end_factor, "between 0 and 1")
        self._require(total_steps > 0, "total_steps", total_steps, "positive")
        self.total_steps, self.start_factor, self.end_factor = total_steps, start_factor, end_factor
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        done = min(1, self.last_epoch / self.total_steps)
        return self.base_lr * (self.start_factor + (self.end_factor - self.start_factor) * done)
