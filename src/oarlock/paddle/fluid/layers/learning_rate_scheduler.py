"""Learning-rate decays. In a Program each is a variable that every run advances; in dygraph, an object."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.capture.evaluation import TRAINING
from oarlock.core import mutation
from oarlock.core.state import state
from oarlock.core.tensor import Tensor
from oarlock.ops import schedules
from oarlock.paddle import static
from oarlock.paddle.fluid.dygraph import learning_rate_scheduler as decays
from oarlock.paddle.static.modes import current_builder

_COUNTER = "@LR_DECAY_COUNTER@"


def autoincreased_step_counter(counter_name: str | None = None, begin: int = 1, step: int = 1) -> Tensor:
    """Return an int64 that is `begin` in the first run, and grows by `step` in each of the others."""
    builder, name = current_builder("autoincreased_step_counter"), counter_name or "@STEP_COUNTER@"
    if name not in builder.program.persistables:
        counter = static.create_global_var([1], begin - step, "int64", persistable=True, name=name)
        with builder.sub_block(builder.program.global_block()):
            mutation.assign(counter, schedules.advance_counter(counter, step=step))
    return builder.program.persistables[name]


def _counter(begin: int) -> Tensor:
    with state.tracer.labelled(TRAINING):
        return autoincreased_step_counter(_COUNTER, begin)


def _decay_step_counter(begin: int = 0) -> Tensor:
    """Return the number of training runs so far, as a float32. A clone for testing leaves it alone."""
    with current_builder("_decay_step_counter").labelled(TRAINING):
        return _counter(begin).cast("float32")


def _scheduled(decay: decays._Formula) -> Any:
    if state.tracer is None:
        return decay
    formula: Callable[..., float] = decay._formula
    with state.tracer.labelled(TRAINING):
        step = _counter(decay._static_begin)
        return schedules.decayed_rate(step, decay.learning_rate, decay=formula.__name__, settings=decay._settings)


def exponential_decay(learning_rate: Any, decay_steps: int, decay_rate: float, staircase: bool = False) -> Any:
    """Multiply the rate by `decay_rate` every `decay_steps`."""
    return _scheduled(decays.ExponentialDecay(learning_rate, decay_steps, decay_rate, staircase))


def natural_exp_decay(learning_rate: Any, decay_steps: int, decay_rate: float, staircase: bool = False) -> Any:
    """Multiply the rate by `exp(-decay_rate)` every `decay_steps`."""
    return _scheduled(decays.NaturalExpDecay(learning_rate, decay_steps, decay_rate, staircase))


def inverse_time_decay(learning_rate: Any, decay_steps: int, decay_rate: float, staircase: bool = False) -> Any:
    """Divide the rate by `1 + decay_rate * step / decay_steps`."""
    return _scheduled(decays.InverseTimeDecay(learning_rate, decay_steps, decay_rate, staircase))


def polynomial_decay(
    learning_rate: Any, decay_steps: int, end_learning_rate: float = 0.0001, power: float = 1.0, cycle: bool = False
) -> Any:
    """Bring the rate down to `end_learning_rate` over `decay_steps`."""
    return _scheduled(decays.PolynomialDecay(learning_rate, decay_steps, end_learning_rate, power, cycle))


def piecewise_decay(boundaries: Sequence[int], values: Sequence[float]) -> Any:
    """Move on to the next of `values` at each of the steps in `boundaries`."""
    return _scheduled(decays.PiecewiseDecay(boundaries, values, 0))


def noam_decay(d_model: float, warmup_steps: int, learning_rate: float = 1.0) -> Any:
    """Raise the rate evenly for `warmup_steps`, and then lower it with the root of the step."""
    return _scheduled(decays.NoamDecay(d_model, warmup_steps, learning_rate=learning_rate))


def cosine_decay(learning_rate: Any, step_each_epoch: int, epochs: int) -> Any:
    """Lower the rate once an epoch, along half a cosine."""
    return _scheduled(decays.CosineDecay(learning_rate, step_each_epoch, epochs))


def linear_lr_warmup(learning_rate: Any, warmup_steps: int, start_lr: float, end_lr: float) -> Any:
    """Go from `start_lr` to `end_lr` over `warmup_steps`, and then follow a number or another decay."""
    return _scheduled(decays.LinearLrWarmup(learning_rate, warmup_steps, start_lr, end_lr))
