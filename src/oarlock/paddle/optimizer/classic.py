"""Gradient descent, and the optimizers that adapt it without Adam's bias correction."""

from __future__ import annotations

from typing import Any

from oarlock.ir import dtypes
from oarlock.ops import optimizers

from .base import Arguments, Group, Optimizer, Pairs
from .slots import Slots


class SGD(Optimizer):
    """Plain gradient descent."""

    _rule = optimizers.sgd

    def __init__(
        self,
        learning_rate: Any = 0.001,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._multi_precision = multi_precision


class Momentum(Optimizer):
    """Gradient descent with a velocity, optionally Nesterov's."""

    _rule = optimizers.momentum

    def __init__(
        self,
        learning_rate: Any = 0.001,
        momentum: float = 0.9,
        parameters: Any = None,
        use_nesterov: bool = False,
        weight_decay: Any = None,
        grad_clip: Any = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._require(momentum is not None and momentum >= 0, "momentum", momentum, "0 or more")
        self._momentum, self._use_nesterov, self._rescale_grad = momentum, use_nesterov, rescale_grad
        self._multi_precision = multi_precision

    def _create_slots(self, slots: Slots, group: Group) -> None:
        slots.add_array("velocity")

    def _clipped(self, pairs: Pairs) -> Pairs:
        pairs = super()._clipped(pairs)
        if self._rescale_grad == 1 and not self._group_of:
            return pairs
        factors = [self._option(self._group_of.get(param, {}), "rescale_grad") for param, _ in pairs]
        return [
            (param, grad if factor == 1 else optimizers.scale_gradient(grad, float(factor)))
            for (param, grad), factor in zip(pairs, factors)
        ]

    def _arguments(self, slots: Slots, group: Group, rate: float) -> Arguments:
        attrs = {"nesterov": True} if self._option(group, "use_nesterov") else {}
        return (rate, float(self._option(group, "momentum"))), attrs


class Adagrad(Optimizer):
    """Divides by the root of all squared gradients so far."""

    _rule = optimizers.adagrad

    def __init__(
        self,
        learning_rate: Any,
        epsilon: float = 1e-6,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._require(epsilon >= 0, "epsilon", epsilon, "0 or more")
        self._epsilon, self._initial_accumulator_value = epsilon, initial_accumulator_value

    def _create_slots(self, slots: Slots, group: Group) -> None:
        slots.add_array("moment", self._option(group, "initial_accumulator_value"))

    def _arguments(self, slots: Slots, group: Group, rate: float) -> Arguments:
        return (rate, self._option(group, "epsilon")), {}


class Adadelta(Optimizer):
    """Scales each step by the ratio of recent steps to recent gradients."""

    _rule = optimizers.adadelta

    def __init__(
        self,
        learning_rate: Any = 0.001,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._require(epsilon >= 0, "epsilon", epsilon, "0 or more")
        self._require(0 <= rho <= 1, "rho", rho, "from 0 to 1")
        self._epsilon, self._rho = epsilon, rho

    def _create_slots(self, slots: Slots, group: Group) -> None:
        slots.add_array("_avg_squared_grad")
        slots.add_array("_avg_squared_update")

    def _arguments(self, slots: Slots, group: Group, rate: float) -> Arguments:
        return (rate, self._option(group, "rho"), self._option(group, "epsilon")), {}


class RMSProp(Optimizer):
    """Divides by the root of a moving average of squared gradients or, when `centered`, of their variance."""

    _rule = optimizers.rmsprop

    def __init__(
        self,
        learning_rate: Any,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._require(epsilon >= 0, "epsilon", epsilon, "0 or more")
        self._require(momentum >= 0, "momentum", momentum, "0 or more")
        self._require(0 <= rho <= 1, "rho", rho, "from 0 to 1")
        self._rho, self._epsilon, self._momentum, self._centered = rho, epsilon, momentum, centered

    def _create_slots(self, slots: Slots, group: Group) -> None:
        for name in ("momentum", "mean_square", "mean_grad"):
            slots.add_array(name)

    def _arguments(self, slots: Slots, group: Group, rate: float) -> Arguments:
        values = [self._option(group, name) for name in ("rho", "epsilon", "momentum")]
        return (rate, *values), {"centered": bool(self._option(group, "centered"))}


class ASGD(Optimizer):
    """Follows the mean of the last `batch_num` gradients."""

    _rule = optimizers.asgd

    def __init__(
        self,
        learning_rate: Any = 0.001,
        batch_num: int = 1,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._require(isinstance(batch_num, int) and batch_num > 0, "batch_num", batch_num, "a positive integer")
        self._batch_num, self._multi_precision = batch_num, multi_precision

    def _create_slots(self, slots: Slots, group: Group) -> None:
        slots.add_array("d")
        slots.add_array("y", shape=(self._batch_num, *slots.param._shape))
        slots.add_counter("m", 0, dtype=dtypes.int64)

    def _arguments(self, slots: Slots, group: Group, rate: float) -> Arguments:
        (steps,) = slots.counters
        taken = int(steps.advance(steps.value + 1))
        return (rate / min(taken + 1, self._batch_num), taken % self._batch_num), {}


class Rprop(Optimizer):
    """Moves each weight by a step of its own, which grows while the gradient keeps its sign."""

    _rule = optimizers.rprop

    def __init__(
        self,
        learning_rate: Any = 0.001,
        learning_rate_range: tuple[float, float] = (1e-5, 50),
        parameters: Any = None,
        etas: tuple[float, float] = (0.5, 1.2),
        grad_clip: Any = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, None, grad_clip, name)
        lowest, highest = learning_rate_range
        self._require(0 < lowest <= self.get_lr() <= highest, "learning_rate", learning_rate, "in learning_rate_range")
        self._require(0 < etas[0] < 1 < etas[1], "etas", etas, "one factor below 1 and one above")
        self._learning_rate_range, self._etas, self._multi_precision = learning_rate_range, etas, multi_precision

    def _create_slots(self, slots: Slots, group: Group) -> None:
        slots.add_array("prevs")
        slots.add_array("learning_rates", self.get_lr())

    def _arguments(self, slots: Slots, group: Group, rate: float) -> Arguments:
        return tuple(map(float, (*self._etas, *self._learning_rate_range))), {}
