"""Adam and its relatives. The bias corrections are worked out here, so that kernels divide once for each element."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from oarlock.capture.variable import Variable
from oarlock.core.tensor import Tensor
from oarlock.ir.dtypes import DType
from oarlock.ops import optimizers

from .base import Arguments, Group, Optimizer
from .slots import Slots


@functools.lru_cache(64)
def _rounded(dtype: DType, *values: float) -> tuple[float, ...]:
    return tuple(float(dtype.numpy.type(value)) for value in values)


class _Moments(Optimizer):
    """An optimizer with moving averages of the gradient and of its size."""

    def _set_moments(self, beta1: Any, beta2: Any, epsilon: Any) -> None:
        for name, beta in (("beta1", beta1), ("beta2", beta2)):
            self._require(isinstance(beta, Tensor) or 0 <= beta < 1, name, beta, "at least 0 and below 1")
        self._require(isinstance(epsilon, Tensor) or epsilon >= 0, "epsilon", epsilon, "0 or more")
        self._beta1, self._beta2, self._epsilon = beta1, beta2, epsilon

    def _moment_options(self, slots: Slots, group: Group) -> tuple[float, ...]:
        """Return the betas and epsilon in the state's precision, so that `1 - beta` and its correction agree."""
        beta1, beta2 = float(group.get("beta1", self._beta1)), float(group.get("beta2", self._beta2))
        return _rounded(slots.dtype, beta1, beta2, float(group.get("epsilon", self._epsilon)))

    def _create_slots(self, slots: Slots, group: Group) -> None:
        slots.add_array("moment1")
        slots.add_array("moment2")
        for name, own, usual in (("beta1", self._beta1, 0.9), ("beta2", self._beta2, 0.999)):
            beta = group.get(name, own)
            # A Program's variable has no value yet. Its power then starts where Paddle's does.
            is_variable = isinstance(beta, Variable) or (isinstance(beta, Tensor) and beta._needs_startup)
            first = usual if is_variable else float(beta)
            slots.add_counter(f"{name}_pow_acc", _rounded(slots.dtype, first)[0])

    def _corrected(self, slots: Slots, group: Group) -> tuple[float, float, float, float]:
        """Advance the powers. Return the factor on `mean / (sqrt(square) + epsilon)`, the betas and that epsilon."""
        beta1, beta2, epsilon = self._moment_options(slots, group)
        first, second = slots.counters
        root = math.sqrt(1 - second.advance(second.value * beta2))
        return root / (1 - first.advance(first.value * beta1)), beta1, beta2, epsilon * root


class Adam(_Moments):
    """Divides the gradient's moving average by the root of its square's."""

    _rule = optimizers.adam

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._set_moments(beta1, beta2, epsilon)
        self._lazy_mode, self._multi_precision, self._amsgrad = lazy_mode, multi_precision, amsgrad

    def _create_slots(self, slots: Slots, group: Group) -> None:
        super()._create_slots(slots, group)
        if self._amsgrad:
            slots.add_array("moment2_max")

    def _arguments(self, slots: Slots, group: Group, rate: float) -> Arguments:
        correction, beta1, beta2, epsilon = self._corrected(slots, group)
        attrs = {"amsgrad": True} if self._amsgrad else {}
        if group.get("lazy_mode", self._lazy_mode) and getattr(slots.param, "_has_sparse_gradient", False):
            attrs["lazy"] = True
        return (rate * correction, beta1, beta2, epsilon), attrs


def _in_either_order(init: Callable[..., None]) -> Callable[..., None]:
    """Paddle 3.3 put a flag after the sixth argument, where older programs pass `lr_ratio`."""

    @functools.wraps(init)
    def wrapper(self: Any, *args: Any, **keywords: Any) -> None:
        is_older = len(args) > 6 and not isinstance(args[6], bool)
        init(self, *((*args[:6], False, *args[6:]) if is_older else args), **keywords)

    return wrapper


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly."""

    @_in_either_order
    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        parameters: Any = None,
        weight_decay: Any = 0.01,
        use_lowprecision_moment: bool = False,
        lr_ratio: Callable[[Tensor], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: Any = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        Adam.__init__(self, learning_rate, beta1, beta2, epsilon, parameters, None, grad_clip, lazy_mode, name=name)
        if not hasattr(weight_decay, "__float__"):
            raise TypeError(f"{self._title}: weight_decay must be a number, not {type(weight_decay).__name__}.")
        if use_lowprecision_moment:
            raise NotImplementedError(f"{self._title}: moments are kept in float32. Drop use_lowprecision_moment.")
        self._weight_decay, self._lr_ratio, self._apply_decay_param_fun = weight_decay, lr_ratio, apply_decay_param_fun
        self._multi_precision, self._amsgrad = multi_precision, amsgrad

    def _regularizer(self, param: Tensor, group: Group) -> Any:
        return super()._regularizer(param, {})

    def _arguments(self, slots: Slots, group: Group, rate: float) -> Arguments:
        if self._lr_ratio is not None:
            rate *= float(self._lr_ratio(slots.param))
        values, attrs = super()._arguments(slots, group, rate)
        if self._apply_decay_param_fun is None or self._apply_decay_param_fun(slots.param.name):
            values += (1 - rate * float(self._option(group, "weight_decay") or 0),)
        return values, attrs


class Lamb(_Moments):
    """Adam whose step is rescaled to the size of each parameter."""

    _rule = optimizers.lamb

    def __init__(
        self,
        learning_rate: Any = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-6,
        parameters: Any = None,
        grad_clip: Any = None,
        exclude_from_weight_decay_fn: Callable[[Tensor], bool] | None = None,
        multi_precision: bool = False,
        always_adapt: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, None, grad_clip, name)
        self._set_moments(beta1, beta2, epsilon)
        self._lamb_weight_decay, self._exclude_from_weight_decay_fn = lamb_weight_decay, exclude_from_weight_decay_fn
        self._multi_precision, self.always_adapt = multi_precision, always_adapt

    def _arguments(self, slots: Slots, group: Group, rate: float) -> Arguments:
        correction, beta1, beta2, epsilon = self._corrected(slots, group)
        is_excluded = self._option(group, "exclude_from_weight_decay_fn")
        decay = 0.0 if is_excluded and is_excluded(slots.param) else float(self._option(group, "lamb_weight_decay"))
        return (rate, beta1, beta2, epsilon, correction, decay), {"adapt": decay > 0 or self.always_adapt}


class _PlainMoments(_Moments):
    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._set_moments(beta1, beta2, epsilon)


class Adamax(_PlainMoments):
    """Adam that divides by a decaying maximum of the gradient's size."""

    _rule = optimizers.adamax

    def _create_slots(self, slots: Slots, group: Group) -> None:
        slots.add_array("moment")
        slots.add_array("inf_norm")
        slots.add_counter("beta1_pow_acc", self._moment_options(slots, group)[0])

    def _arguments(self, slots: Slots, group: Group, rate: float) -> Arguments:
        beta1, beta2, epsilon = self._moment_options(slots, group)
        (power,) = slots.counters
        return (rate / (1 - power.advance(power.value * beta1)), beta1, beta2, epsilon), {}


def _create_moments_and_products(slots: Slots, *products: str) -> None:
    """Paddle saves these running products with the parameter's shape."""
    slots.add_array("moment1")
    slots.add_array("moment2")
    for name in products:
        slots.add_counter(name, 1.0, slots.param._shape)


class RAdam(_PlainMoments):
    """Adam that takes plain momentum steps until the variance can be trusted."""

    _rule = optimizers.radam

    def _create_slots(self, slots: Slots, group: Group) -> None:
        _create_moments_and_products(slots, "beta1_pow", "beta2_pow", "rho")

    def _arguments(self, slots: Slots, group: Group, rate: float) -> Arguments:
        beta1, beta2, epsilon = self._moment_options(slots, group)
        first, second, lag = slots.counters
        first.advance(first.value * beta1)
        second.advance(second.value * beta2)
        # After t steps this is t * beta2^t / (1 - beta2^t).
        lag.advance((lag.value * (beta2 - second.value) + second.value) / (1 - second.value))
        limit = 2 / (1 - beta2) - 1
        length = limit - 2 * lag.value
        rate /= 1 - first.value
        if length > 5:
            rectifier = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
            rate *= math.sqrt(rectifier * (1 - second.value))
        return (rate, beta1, beta2, epsilon), {"rectified": length > 5}


class NAdam(_Moments):
    """Adam with Nesterov's momentum."""

    _rule = optimizers.nadam

    def __init__(
        self,
        learning_rate: Any = 0.002,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        momentum_decay: float = 0.004,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._set_moments(beta1, beta2, epsilon)
        self._require(momentum_decay >= 0, "momentum_decay", momentum_decay, "0 or more")
        self._momentum_decay = momentum_decay

    def _create_slots(self, slots: Slots, group: Group) -> None:
        _create_moments_and_products(slots, "momentum_decay_pow", "beta2_pow", "mu_product")

    def _arguments(self, slots: Slots, group: Group, rate: float) -> Arguments:
        beta1, beta2, epsilon = self._moment_options(slots, group)
        warmth, second, product = slots.counters
        warmth.advance(warmth.value * 0.96)
        second.advance(second.value * beta2)
        decay = self._option(group, "momentum_decay")
        now, then = (beta1 * (1 - 0.5 * power**decay) for power in (warmth.value, warmth.value * 0.96))
        product.advance(product.value * now)
        root = math.sqrt(1 - second.value)
        rates = rate * root * then / (1 - product.value * then), rate * root * (1 - now) / (1 - product.value)
        return (*rates, beta1, beta2, epsilon * root), {}
