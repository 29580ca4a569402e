"""The optimizers under their old arguments: `parameter_list`, `regularization`, and decays that `minimize` advances."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.core.mutation import set_data
from oarlock.core.state import state
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ops import legacy
from oarlock.paddle import optimizer as modern
from oarlock.paddle import static
from oarlock.paddle.incubate import optimizer as averaging
from oarlock.paddle.optimizer.base import Arguments, Group, Pairs, refuse_callbacks
from oarlock.paddle.optimizer.slots import Slots
from oarlock.paddle.static.builder import Builder
from oarlock.paddle.static.modes import current_builder

from .dygraph.learning_rate_scheduler import LearningRateDecay

_RENAMED = {"parameter_list": "parameters", "regularization": "weight_decay"}
_SHARED = "parameter_list regularization grad_clip name"


class Optimizer(modern.Optimizer):
    """The base of the old optimizers. `arguments` lists a subclass's, whose defaults are the modern ones."""

    _signature: inspect.Signature
    # The rate that the last step took from a decay.
    _decayed: float | None = None

    def __init_subclass__(cls, arguments: str | None = None) -> None:
        if arguments is not None:
            cls._signature = _signature_of(arguments)

    def __init__(self, *args: Any, **keywords: Any) -> None:
        try:
            given = self._signature.bind(*args, **keywords).arguments
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}: {error}.") from None
        super().__init__(**{_RENAMED.get(name, name): value for name, value in given.items()})

    def minimize(  # type: ignore[override]
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
        grad_clip: Any = None,
    ) -> tuple[Any, Pairs]:
        """In a Program, add the backward pass and the update. In dygraph, update from the stored gradients."""
        self._grad_clip = grad_clip or self._grad_clip
        return super().minimize(loss, startup_program, parameter_list, no_grad_set)

    def backward(  # type: ignore[override]
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
        callbacks: Any = None,
    ) -> Pairs:
        """Return the `(parameter, gradient)` pairs that `minimize` would apply."""
        refuse_callbacks(callbacks)
        return super().backward(loss, startup_program, parameter_list, no_grad_set)

    def apply_optimize(self, loss: Tensor, startup_program: Any, params_grads: Pairs) -> list[Any]:
        """Update from the given `(parameter, gradient)` pairs. In static mode, add that to the Program of `loss`."""
        if isinstance(state.tracer, Builder):
            return state.tracer.for_program_of(loss).apply_gradients(self, params_grads, startup_program)
        return self.apply_gradients(params_grads)

    def _apply_gradients(self, pairs: Pairs) -> None:
        if isinstance(self._learning_rate, LearningRateDecay):
            self._decayed = float(self._learning_rate())
        super()._apply_gradients(pairs)

    def _clipped(self, pairs: Pairs) -> Pairs:
        """Without a `grad_clip`, follow what `set_gradient_clip` left on each parameter."""
        if self._grad_clip is not None:
            return super()._clipped(pairs)
        groups: dict[Any, list[Any]] = {}
        for pair in pairs:
            groups.setdefault(vars(pair[0]).get("gradient_clip_attr"), []).append(pair)
        return [pair for clip, group in groups.items() for pair in (group if clip is None else clip(group))]

    def get_lr(self) -> float:
        """Return the learning rate. That of a decay is the one that the last step used."""
        if not isinstance(self._learning_rate, LearningRateDecay):
            return super().get_lr()
        return self._learning_rate._current() if self._decayed is None else self._decayed

    current_step_lr = get_lr

    def set_lr(self, value: Any) -> None:
        """Change a learning rate that no decay owns."""
        super().set_lr(float(value) if isinstance(value, Tensor) else value)

    def _global_learning_rate(self, program: Any = None) -> Tensor:
        """Return the rate as a tensor of shape [1]. In a Program it is a variable, which can be fetched or set."""
        if isinstance(self._learning_rate, Tensor):
            return self._learning_rate
        if state.tracer is None:
            return from_numpy(np.full(1, self.get_lr(), np.float32))
        name = paddle.utils.unique_name.generate("learning_rate")
        self._learning_rate = paddle.static.create_global_var([1], self.get_lr(), "float32", True, name=name)
        return self._learning_rate

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a saved state. If it does not fit, nothing changes."""
        super().set_state_dict(state_dict)
        if "global_step" in state_dict and isinstance(self._learning_rate, LearningRateDecay):
            self._learning_rate.step_num = np.asarray(state_dict["global_step"]).item()

    set_dict = set_state_dict


def _signature_of(arguments: str) -> inspect.Signature:
    """Every argument is optional here. The modern constructor says which are not."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(name, kind, default=None) for name in arguments.split()])


Optimizer._signature = _signature_of(f"learning_rate {_SHARED}")


class SGDOptimizer(Optimizer, modern.SGD):
    """Plain gradient descent."""


class MomentumOptimizer(
    Optimizer,
    modern.Momentum,
    arguments="learning_rate momentum parameter_list use_nesterov regularization grad_clip name multi_precision "
    "rescale_grad",
):
    """Gradient descent with a velocity, optionally Nesterov's."""


class AdamOptimizer(Optimizer, modern.Adam, arguments=f"learning_rate beta1 beta2 epsilon {_SHARED} lazy_mode"):
    """Adam, with `epsilon` added before the bias correction."""

    def _corrected(self, slots: Slots, group: Group) -> tuple[float, float, float, float]:
        return *super()._corrected(slots, group)[:3], self._moment_options(slots, group)[2]


class AdamaxOptimizer(Optimizer, modern.Adamax, arguments=f"learning_rate beta1 beta2 epsilon {_SHARED}"):
    """Adam that divides by a decaying maximum of the gradient's size."""


class AdagradOptimizer(
    Optimizer, modern.Adagrad, arguments=f"learning_rate epsilon {_SHARED} initial_accumulator_value"
):
    """Divides by the root of all squared gradients so far."""


class AdadeltaOptimizer(Optimizer, modern.Adadelta, arguments=f"learning_rate epsilon rho {_SHARED}"):
    """Scales each step by the ratio of recent steps to recent gradients. The old formula has no learning rate."""

    def _rate_of(self, param: Tensor, group: Group) -> float:
        return 1.0


class RMSPropOptimizer(Optimizer, modern.RMSProp, arguments=f"learning_rate rho epsilon momentum centered {_SHARED}"):
    """Divides by the root of a moving average of squared gradients."""


class LambOptimizer(
    Optimizer,
    modern.Lamb,
    arguments="learning_rate lamb_weight_decay beta1 beta2 epsilon parameter_list regularization grad_clip "
    "exclude_from_weight_decay_fn name",
):
    """Adam whose step is rescaled to the size of each parameter. The old formula has no bias correction."""

    def __init__(self, *args: Any, **keywords: Any) -> None:
        given = self._signature.bind(*args, **keywords).arguments
        regularization = given.pop("regularization", None)
        super().__init__(**given)
        self.regularization, self.always_adapt = regularization, True

    def _corrected(self, slots: Slots, group: Group) -> tuple[float, float, float, float]:
        return 1.0, *self._moment_options(slots, group)  # type: ignore[return-value]


class _OwnRule(Optimizer):
    """An optimizer that only fluid has. Its `settings` are the numbers that its operator takes after the rate."""

    _slot_names: tuple[str, ...]
    _defaults: dict[str, float]

    def __init_subclass__(cls, slots: str = "", **defaults: float) -> None:
        super().__init_subclass__(f"learning_rate {' '.join(defaults)} {_SHARED}")
        cls._slot_names, cls._defaults = tuple(slots.split()), defaults

    def __init__(self, *args: Any, **keywords: Any) -> None:
        given = self._signature.bind(*args, **keywords).arguments
        self._settings = [float(given.pop(name, default)) for name, default in self._defaults.items()]
        super().__init__(**given)

    def _create_slots(self, slots: Slots, group: Group) -> None:
        for name in self._slot_names:
            slots.add_array(name)

    def _arguments(self, slots: Slots, group: Group, rate: float) -> Arguments:
        return (rate, *self._settings), {}


class DecayedAdagradOptimizer(_OwnRule, slots="moment", decay=0.95, epsilon=1e-6):
    """Adagrad with a moving average in place of the sum."""

    _rule = legacy.decayed_adagrad


class LarsMomentumOptimizer(_OwnRule, slots="velocity", momentum=0.9, lars_coeff=0.001, lars_weight_decay=0.0005):
    """Momentum whose rate follows the ratio of each parameter's norm to its gradient's."""

    _rule = legacy.lars_momentum


class FtrlOptimizer(_OwnRule, slots="squared linear", l1=0.0, l2=0.0, lr_power=-0.5):
    """Follow the regularised leader."""

    _rule = legacy.ftrl

    def _arguments(self, slots: Slots, group: Group, rate: float) -> Arguments:
        return (rate, *self._settings[:2]), {"power": self._settings[2]}


class ModelAverage(averaging.ModelAverage):
    """Made after `minimize`, it has each run add up the parameters, for `apply` to use their recent mean."""

    def __init__(
        self,
        average_window_rate: float,
        min_average_window: int = 10000,
        max_average_window: int = 10000,
        regularization: Any = None,
        name: str | None = None,
    ) -> None:
        builder = current_builder("ModelAverage")
        super().__init__(average_window_rate, None, min_average_window, max_average_window, name)
        parameters = [x for x in builder.program.all_parameters() if x.do_model_average is not False]
        builder.apply_gradients(self, [(x, x) for x in parameters])


class LookaheadOptimizer(averaging.LookAhead):
    """After every `k` steps of `inner_optimizer`, keeps only `alpha` of the way from where they started."""

    _starts_after_a_step = False


class RecomputeOptimizer:
    """The given optimizer. Checkpoints change no result, and here they save no memory either."""

    def __init__(self, optimizer: Any) -> None:
        self._optimizer = optimizer

    def _set_checkpoints(self, checkpoints: Any) -> None:
        self._checkpoints = checkpoints

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_optimizer"), name)


def extend_with_decoupled_weight_decay(base_optimizer: Any) -> Any:
    """Return a subclass that first takes `weight_decay` of each parameter away, whatever the learning rate."""

    class WithDecoupledWeightDecay(base_optimizer):
        def __init__(self, weight_decay: Any, apply_decay_param_fun: Any = None, **keywords: Any) -> None:
            super().__init__(**keywords)
            self._coeff, self._decays = weight_decay, apply_decay_param_fun

        def _append_optimize_op(self, block: Any, param_and_grad: tuple[Tensor, Any]) -> Any:
            param = param_and_grad[0]
            if self._decays is None or self._decays(param.name):
                set_data(param, param - param * self._coeff)
            return super()._append_optimize_op(block, param_and_grad)

    return WithDecoupledWeightDecay


SGD, Momentum, Adam, Adamax = SGDOptimizer, MomentumOptimizer, AdamOptimizer, AdamaxOptimizer
Adagrad, Adadelta, RMSProp, Lamb = AdagradOptimizer, AdadeltaOptimizer, RMSPropOptimizer, LambOptimizer
DecayedAdagrad, LarsMomentum, Ftrl = DecayedAdagradOptimizer, LarsMomentumOptimizer, FtrlOptimizer
ExponentialMovingAverage = static.ExponentialMovingAverage
