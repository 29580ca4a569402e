"""The learning-rate decays of dygraph. Each `minimize` advances them, except those that count epochs."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.core.operator import freeze
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ir.dtypes import as_dtype
from oarlock.ops import schedules
from oarlock.paddle.optimizer import lr


class LearningRateDecay:
    """A rate that depends on `step_num`. Subclasses define `step`, which returns it as a number or a tensor."""

    _saved: tuple[str, ...] = ("step_num",)

    def __init__(self, begin: int = 0, step: int = 1, dtype: Any = "float32") -> None:
        self.step_num, self.step_size, self.dtype = begin, step, dtype

    def __call__(self) -> Tensor:
        """Return the rate, and move on by a step."""
        rate = self._current()
        self.step_num += self.step_size
        return self.create_lr_var(rate)

    def _require_positive(self, **counts: float) -> None:
        for name, count in counts.items():
            if not count > 0:
                raise ValueError(f"{type(self).__name__}: {name} must be above 0, not {count}.")

    def _current(self) -> float:
        return float(self.step())

    def step(self, *arguments: Any) -> Any:
        """Return the rate at `step_num`, without moving on."""
        raise NotImplementedError(f"{type(self).__name__} must define step().")

    def create_lr_var(self, lr: Any) -> Tensor:
        """Return a number as a tensor of shape [1]."""
        return from_numpy(np.full(1, float(lr)), as_dtype(self.dtype))

    def state_dict(self) -> dict[str, Any]:
        """Return what `set_dict` needs to continue from here."""
        return {key: getattr(self, key) for key in self._saved}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a saved state."""
        if missing := [key for key in self._saved if key not in state_dict]:
            raise ValueError(f"{type(self).__name__}: the state has no {missing[0]}. Is it another decay's?")
        vars(self).update({key: np.asarray(state_dict[key]).item() for key in self._saved})

    set_dict = set_state_dict


class _Formula(LearningRateDecay):
    """A decay whose formula static Programs share."""

    _formula: Callable[..., float]
    # The step that a Program's first run counts as.
    _static_begin = 0
    learning_rate: Any

    def _define(self, formula: Callable[..., float], rate: Any, **settings: Any) -> None:
        """The settings become attributes, which the formula takes in this order."""
        self._formula, self.learning_rate, self._setting_names = formula, rate, tuple(settings)
        vars(self).update(settings)

    @property
    def _settings(self) -> tuple[Any, ...]:
        return freeze([getattr(self, name) for name in self._setting_names])

    def step(self, *arguments: Any) -> float:
        inner = self.learning_rate
        rate = inner._current() if isinstance(inner, LearningRateDecay) else float(inner)
        return self._formula(self.step_num, rate, *self._settings)

    def __call__(self) -> Tensor:
        rate = super().__call__()
        if isinstance(self.learning_rate, LearningRateDecay):
            self.learning_rate()
        return rate

    def state_dict(self) -> dict[str, Any]:
        inner = self.learning_rate
        return super().state_dict() | ({"inner": inner.state_dict()} if isinstance(inner, LearningRateDecay) else {})

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().set_state_dict(state_dict)
        if "inner" in state_dict and isinstance(self.learning_rate, LearningRateDecay):
            self.learning_rate.set_state_dict(state_dict["inner"])

    set_dict = set_state_dict


class _Periodic(_Formula):
    def __init__(
        self,
        learning_rate: Any,
        decay_steps: int,
        decay_rate: float,
        staircase: bool = False,
        begin: int = 0,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self._require_positive(decay_steps=decay_steps)
        self._define(self._formula, learning_rate, decay_steps=decay_steps, decay_rate=decay_rate, staircase=staircase)


class ExponentialDecay(_Periodic):
    """Multiplies the rate by `decay_rate` every `decay_steps`."""

    _formula = staticmethod(schedules.exponential)


class NaturalExpDecay(_Periodic):
    """Multiplies the rate by `exp(-decay_rate)` every `decay_steps`."""

    _formula = staticmethod(schedules.natural_exp)


class InverseTimeDecay(_Periodic):
    """Divides the rate by `1 + decay_rate * step / decay_steps`."""

    _formula = staticmethod(schedules.inverse_time)


class PolynomialDecay(_Formula):
    """Brings the rate down to `end_learning_rate` over `decay_steps`."""

    def __init__(
        self,
        learning_rate: Any,
        decay_steps: int,
        end_learning_rate: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        begin: int = 0,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self._require_positive(decay_steps=decay_steps)
        ending = {"end_learning_rate": end_learning_rate, "power": power, "cycle": cycle}
        self._define(schedules.polynomial, learning_rate, decay_steps=decay_steps, **ending)


class PiecewiseDecay(_Formula):
    """Moves on to the next of `values` at each of the steps in `boundaries`."""

    def __init__(
        self, boundaries: Sequence[int], values: Sequence[float], begin: int = 0, step: int = 1, dtype: Any = "float32"
    ) -> None:
        super().__init__(begin, step, dtype)
        if len(values) != len(boundaries) + 1:
            raise ValueError(f"{len(boundaries)} boundaries take {len(boundaries) + 1} values, not {len(values)}.")
        self._define(schedules.piecewise, 1.0, boundaries=list(map(float, boundaries)), values=list(map(float, values)))


class CosineDecay(_Formula):
    """Lowers the rate once an epoch, along half a cosine."""

    def __init__(
        self,
        learning_rate: Any,
        step_each_epoch: int,
        epochs: int,
        begin: int = 0,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self._require_positive(step_each_epoch=step_each_epoch, epochs=epochs)
        self._define(schedules.cosine, learning_rate, step_each_epoch=step_each_epoch, epochs=epochs)


class NoamDecay(_Formula):
    """Raises the rate evenly for `warmup_steps`, and then lowers it with the root of the step."""

    _static_begin = 1

    def __init__(
        self,
        d_model: float,
        warmup_steps: int,
        begin: int = 1,
        step: int = 1,
        dtype: Any = "float32",
        learning_rate: Any = 1.0,
    ) -> None:
        super().__init__(begin, step, dtype)
        self._require_positive(d_model=d_model, warmup_steps=warmup_steps)
        self._define(schedules.noam, learning_rate, d_model=d_model, warmup_steps=warmup_steps)


class LinearLrWarmup(_Formula):
    """Goes from `start_lr` to `end_lr` over `warmup_steps`. An inner decay runs from the first step."""

    def __init__(
        self,
        learning_rate: Any,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        begin: int = 1,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self._define(schedules.warmup, learning_rate, warmup_steps=warmup_steps, start_lr=start_lr, end_lr=end_lr)


class _LearningRateEpochDecay(LearningRateDecay):
    """A rate that changes only when `epoch` is called. Subclasses define `get_lr`."""

    _saved = ("epoch_num", "learning_rate")

    def __init__(self, learning_rate: float, dtype: Any = None) -> None:
        self.dtype = dtype or "float32"
        self.base_lr, self.epoch_num = float(learning_rate), -1
        self.epoch()

    def __call__(self) -> Tensor:
        """Return the rate."""
        return self.create_lr_var(self.learning_rate)

    def epoch(self, epoch: int | None = None) -> None:
        """Move on by one epoch, or jump to `epoch`."""
        self.epoch_num = self.epoch_num + 1 if epoch is None else epoch
        self.learning_rate = self.get_lr()

    def get_lr(self) -> float:
        """Return the rate at `epoch_num`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr().")

    def _current(self) -> float:
        return self.learning_rate


class StepDecay(_LearningRateEpochDecay):
    """Multiplies the rate by `decay_rate` every `step_size` epochs."""

    def __init__(self, learning_rate: float, step_size: int, decay_rate: float = 0.1) -> None:
        self._require_positive(step_size=step_size)
        self.step_size, self.decay_rate = step_size, decay_rate
        super().__init__(learning_rate)

    def get_lr(self) -> float:
        return schedules.exponential(self.epoch_num, self.base_lr, self.step_size, self.decay_rate, staircase=True)


class MultiStepDecay(_LearningRateEpochDecay):
    """Multiplies the rate by `decay_rate` at each of the epochs in `milestones`."""

    def __init__(self, learning_rate: float, milestones: Sequence[int], decay_rate: float = 0.1) -> None:
        self.milestones, self.decay_rate = sorted(milestones), decay_rate
        super().__init__(learning_rate)

    def get_lr(self) -> float:
        return self.base_lr * self.decay_rate ** bisect.bisect_right(self.milestones, self.epoch_num)


class LambdaDecay(_LearningRateEpochDecay):
    """Multiplies the rate by `lr_lambda(epoch)`."""

    def __init__(self, learning_rate: float, lr_lambda: Callable[[int], float]) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate)

    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.epoch_num)


class ReduceLROnPlateau(lr.ReduceOnPlateau):
    """Multiplies the rate by `decay_rate` when the loss given to `step` has stopped improving."""

    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        decay_rate: float = 0.1,
        patience: int = 10,
        verbose: bool = False,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        eps: float = 1e-8,
        dtype: Any = "float32",
    ) -> None:
        patience_options = patience, threshold, threshold_mode, cooldown
        super().__init__(learning_rate, mode, decay_rate, *patience_options, min_lr, eps, verbose)

    def step(self, loss: Any) -> None:  # type: ignore[override]
        """Take an epoch's loss."""
        super().step(loss)
