"""The switches of a `DistributedStrategy` that change how a Program is optimized."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.core.mutation import set_data
from oarlock.core.recording import recorded
from oarlock.core.state import using
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.ops.legacy import lars_momentum
from oarlock.paddle import static, zeros_like
from oarlock.paddle.optimizer import Adam, Lamb, Momentum, Optimizer
from oarlock.paddle.optimizer.base import Arguments, Group, Pairs
from oarlock.paddle.optimizer.slots import Slots

DEFAULTS: dict[str, dict[str, Any]] = {
    "amp_configs": {
        "init_loss_scaling": 32768.0,
        "incr_every_n_steps": 1000,
        "decr_every_n_nan_or_inf": 2,
        "incr_ratio": 2.0,
        "decr_ratio": 0.8,
        "use_dynamic_loss_scaling": True,
        "use_pure_fp16": False,
        "use_pure_bf16": False,
        "use_fp16_guard": True,
        "use_optimizer_fp16": False,
        "custom_white_list": (),
        "custom_black_list": (),
        "custom_black_varnames": (),
    },
    "gradient_merge_configs": {"k_steps": 1, "avg": True},
    "lamb_configs": {"lamb_weight_decay": 0.01, "exclude_from_weight_decay": ()},
    "lars_configs": {"lars_coeff": 0.001, "lars_weight_decay": 0.0005, "epsilon": 0.0, "exclude_from_weight_decay": ()},
}


def with_rule_of(strategy: Any, optimizer: Any) -> Any:
    """Return Lamb for Adam, or Lars for Momentum, if the strategy asks for that."""
    for name, kind in (("lamb", Adam), ("lars", Momentum)):
        if getattr(strategy, name) and not isinstance(optimizer, kind):
            raise TypeError(f"fleet: strategy.{name} replaces {kind.__name__}, not {type(optimizer).__name__}.")
    if strategy.lars:
        return _Lars(optimizer, strategy.lars_configs)
    if not strategy.lamb:
        return optimizer
    endings = tuple(strategy.lamb_configs["exclude_from_weight_decay"])
    return Lamb(
        optimizer._learning_rate,
        strategy.lamb_configs["lamb_weight_decay"],
        *(optimizer._beta1, optimizer._beta2, optimizer._epsilon),
        optimizer._parameter_list,
        optimizer._grad_clip,
        lambda param: param.name.endswith(endings),
    )


def wrapped_for(strategy: Any, optimizer: Any) -> Any:
    """Return the optimizer inside the gradient merging and mixed precision that the strategy asks for."""
    if (strategy.gradient_merge or strategy.amp) and not isinstance(optimizer, Optimizer):
        raise TypeError("fleet: strategy.amp and strategy.gradient_merge need an optimizer that is not yet decorated.")
    if strategy.gradient_merge:
        optimizer = _GradientMerge(optimizer, **strategy.gradient_merge_configs)
    if not strategy.amp:
        return optimizer
    options = dict(strategy.amp_configs)
    lists = [options.pop(f"custom_{name}") for name in ("white_list", "black_list", "black_varnames")]
    if options.pop("use_optimizer_fp16"):
        raise NotImplementedError("fleet: an optimizer's state stays in float32. Turn use_optimizer_fp16 off.")
    if options.pop("use_pure_bf16"):
        options |= {"use_bf16": True, "use_pure_fp16": True}
    return static.amp.decorate(optimizer, static.amp.AutoMixedPrecisionLists(*lists), **options)


class _Lars(Optimizer):
    _rule = lars_momentum

    def __init__(self, plain: Momentum, configs: dict[str, Any]) -> None:
        if configs["epsilon"]:
            raise NotImplementedError("fleet: lars_configs' epsilon must be 0. A norm of zero is safe without it.")
        super().__init__(plain._learning_rate, plain._parameter_list, plain.regularization, plain._grad_clip)
        self._momentum, self._multi_precision, self._configs = plain._momentum, plain._multi_precision, dict(configs)

    def _create_slots(self, slots: Slots, group: Group) -> None:
        slots.add_array("velocity")

    def _arguments(self, slots: Slots, group: Group, rate: float) -> Arguments:
        is_excluded = any(part in slots.param.name for part in self._configs["exclude_from_weight_decay"])
        decay = 0 if is_excluded else self._configs["lars_weight_decay"]
        return (rate, *map(float, (self._momentum, self._configs["lars_coeff"], decay))), {}


class _GradientMerge(Optimizer):
    """Adds up the gradients of `k_steps` runs, and then steps `inner` once. The sums are part of a checkpoint."""

    def __init__(self, inner: Optimizer, k_steps: int, avg: bool) -> None:
        self._require(isinstance(k_steps, int) and k_steps > 0, "k_steps", k_steps, "a positive integer")
        super().__init__(inner._learning_rate, inner._parameter_list)
        self._inner, self._runs, self._divisor = inner, k_steps, k_steps if avg else 1
        self._replicas = inner._replicas

    def _create_slots(self, slots: Slots, group: Group) -> None:
        slots.add_array("merged_gradient")
        slots.add_counter("merged_runs", 0, dtype=dtypes.float64)

    def _apply_gradients(self, pairs: Pairs) -> None:
        due = []
        with using(grad_enabled=False, amp=None, tracer=None), recorded():
            for param, gradient in pairs:
                slots = self._slots_of(param)
                [total], [runs] = slots.arrays, slots.counters
                merged = total + gradient
                runs.advance((runs.value + 1) % self._runs)
                if not runs.value:
                    due.append((param, merged / self._divisor))
                set_data(total, merged if runs.value else zeros_like(total))
            if due:
                # A Program has put this run's value in the place of a rate that is a variable.
                self._inner._learning_rate = self._learning_rate
                self._inner._apply_gradients(due)

    def _state_tensors(self, parameters: Sequence[Tensor]) -> dict[str, Tensor]:
        return self._inner._state_tensors(parameters) | super()._state_tensors(parameters)

    @property
    def _master_weights(self) -> dict[str, Tensor]:
        return self._inner._master_weights
