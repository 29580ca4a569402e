"""Loss scaling, which keeps small float16 gradients from rounding to zero."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from oarlock.core import autograd
from oarlock.core.mutation import set_data
from oarlock.core.operator import operator
from oarlock.core.recording import recorded
from oarlock.core.state import state, using
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ir import dtypes, prims
from oarlock.ir.value import Value
from oarlock.ops import optimizers
from oarlock.paddle.optimizer.base import Pairs

from . import skipping

_FLOAT32 = np.finfo(np.float32)
_SETTINGS = ("incr_ratio", "decr_ratio", "incr_every_n_steps", "decr_every_n_nan_or_inf", "use_dynamic_loss_scaling")


class OptimizerState(enum.Enum):
    """How far an optimizer has come since the last `update`."""

    INIT = 0
    UNSCALED = 1
    STEPPED = 2


def _parameters_of(optimizer: Any) -> list[Tensor]:
    listed = optimizer._parameter_list or ()
    return [param for each in listed for param in (each["params"] if isinstance(each, dict) else [each])]


@using(tracer=None)
def _number(value: Any, dtype: dtypes.DType) -> Tensor:
    return from_numpy(np.full(1, value, dtype.numpy))


@using(tracer=None)
def _store(target: Tensor, value: Any) -> None:
    set_data(target, _number(value, target.dtype))


@operator(narrow=False)
def inverse_loss_scaling(scale: Value, *, dtype: dtypes.DType) -> Value:
    return 1 / scale.reshape(()).astype(dtype)


@operator(narrow=False)
def update_loss_scaling(overflowed: Value, scale: Value, good: Value, bad: Value, *settings: Value) -> list[Value]:
    """Return the next scale, and the lengths of the runs of good and of bad steps."""
    incr_ratio, decr_ratio, incr_every, decr_every = settings
    run = prims.where(overflowed, bad, good) + 1
    is_due = prims.where(overflowed, run >= decr_every, run >= incr_every)
    wide = scale.astype(dtypes.float64)
    moved = prims.where(overflowed, wide * decr_ratio, wide * incr_ratio)
    # At zero or infinity the scale could never recover.
    moves = is_due & (moved >= float(_FLOAT32.tiny)) & (moved <= float(_FLOAT32.max))
    run = prims.where(is_due, 0, run)
    scale = prims.where(moves, moved.astype(scale.dtype), scale)
    return [scale, prims.where(overflowed, 0, run), prims.where(overflowed, run, 0)]


class GradScaler:
    """Multiplies the loss by a scale and divides the gradients by it. A step whose gradients overflow is skipped."""

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 65536.0,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        self._enable, self._use_dynamic_loss_scaling = bool(enable), bool(enable and use_dynamic_loss_scaling)
        self._scale = _number(1, dtypes.float32)
        self._good_steps, self._bad_steps = _number(0, dtypes.int32), _number(0, dtypes.int32)
        self.set_init_loss_scaling(init_loss_scaling if enable else 1.0)
        self.set_incr_ratio(incr_ratio)
        self.set_decr_ratio(decr_ratio)
        self.set_incr_every_n_steps(incr_every_n_steps)
        self.set_decr_every_n_nan_or_inf(decr_every_n_nan_or_inf)
        # For each optimizer met since the last update: how far it is, and whether its gradients overflowed.
        self._progress: dict[int, tuple[OptimizerState, Any]] = {}
        # Whether the last step was skipped, as a bool or a tensor. PaddleNLP reads the second, in Paddle's spelling.
        self._found_inf: Any = False
        self._cache_founf_inf: Any = False

    def scale(self, var: Any) -> Any:
        """Return the loss, or a list of losses, times the scale."""
        if isinstance(var, list | tuple):
            return type(var)(map(self.scale, var))
        if not isinstance(var, Tensor):
            raise TypeError(f"GradScaler.scale: the loss must be a tensor, not {type(var).__name__}.")
        return optimizers.scale_loss(var, self._scale) if self._enable else var

    def _unscaled(self, pairs: Pairs, is_queued: bool) -> tuple[Pairs, Any]:
        """Return the true gradients, and a flag that is set if any is not finite."""
        if not pairs:
            return pairs, False
        with using(grad_enabled=False, amp=None), recorded():
            types = dict.fromkeys([grad.dtype for _, grad in pairs])
            factors = {dtype: inverse_loss_scaling(self._scale, dtype=dtypes.compute_type(dtype)) for dtype in types}
            results = [optimizers.check_finite_and_unscale(grad, factors[grad.dtype]) for _, grad in pairs]
            overflowed = optimizers.any_of(*[flag for _, flag in results])
            gradients = [skipping.after(overflowed, grad) if is_queued else grad for grad, _ in results]
            pairs = [(param, grad) for (param, _), grad in zip(pairs, gradients)]
            del results
        return pairs, overflowed

    def unscale_(self, optimizer: Any) -> None:
        """Divide the stored gradients by the scale now, so that they can be clipped or read before `step`."""
        if not self._enable:
            return
        if state.tracer is not None:
            raise RuntimeError("GradScaler cannot step inside a Program. Use paddle.static.amp.decorate there.")
        if id(optimizer) in self._progress:
            done = "unscale_" if self._progress[id(optimizer)][0] is OptimizerState.UNSCALED else "step"
            raise RuntimeError(f"GradScaler: {done}() has already been called for this optimizer. Call update() first.")
        is_queued = skipping.may_queue(optimizer)
        with recorded():
            stored = [param for param in _parameters_of(optimizer) if param._grad is not None]
            pairs, overflowed = self._unscaled([(param, param._grad) for param in stored], is_queued)
            for param, grad in pairs:
                autograd.clear_gradient(param)
                autograd.accumulate(param, grad)
        self._progress[id(optimizer)] = OptimizerState.UNSCALED, overflowed

    _unscale = unscale_

    def _step(self, optimizer: Any, step: Callable[[], Any]) -> Any:
        if not self._enable:
            return step()
        if self._progress.get(id(optimizer), (None,))[0] is not OptimizerState.UNSCALED:
            self.unscale_(optimizer)
        _, overflowed = self._progress.pop(id(optimizer))
        if self._use_dynamic_loss_scaling:
            self._progress[id(optimizer)] = OptimizerState.STEPPED, overflowed
        return self._unless(overflowed, optimizer, step)

    def _unless(self, overflowed: Any, optimizer: Any, step: Callable[[], Any]) -> Any:
        """Call `step`, which has no effect if the gradients overflowed. A compiled step does not stop to ask."""
        self._found_inf = self._cache_founf_inf = overflowed
        if overflowed is not False and skipping.may_queue(optimizer):
            with skipping.undone_if(overflowed):
                return step()
        if not overflowed:
            return step()
        if skipping.can_be_undone(optimizer):
            # A skipped step still makes the optimizer's state, as it does when it is compiled.
            optimizer._all_slots([param for param, _ in optimizer._stored_gradients(optimizer._parameters())])
        return None

    def step(self, optimizer: Any) -> None:
        """Step the optimizer, unless a gradient overflowed. Call `update` afterwards."""
        self._step(optimizer, optimizer.step)

    def update(self) -> None:
        """Shrink the scale after overflows, or grow it after enough steps with none."""
        progress, self._progress = self._progress, {}
        if progress:
            self._adapt([overflowed for _, overflowed in progress.values()])

    def minimize(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """`step` and `update` in one. The arguments go to the optimizer's `minimize`."""
        step = functools.partial(optimizer.minimize, *args, **kwargs) if args or kwargs else optimizer.step
        result = self._step(optimizer, step)
        self.update()
        return result or (None, None)

    def _apply_gradients(self, optimizer: Any, pairs: Pairs) -> None:
        """`minimize` for scaled gradients that are given and not stored, as in a Program."""
        pairs, overflowed = self._unscaled(pairs, skipping.may_queue(optimizer))
        self._unless(overflowed, optimizer, lambda: optimizer._apply_gradients(pairs))
        self._adapt([overflowed])

    def _adapt(self, flags: list[Any]) -> None:
        if not self._use_dynamic_loss_scaling:
            return
        own = self._scale, self._good_steps, self._bad_steps
        ratios = float(self._incr_ratio), float(self._decr_ratio)
        periods = float(self._incr_every_n_steps), float(self._decr_every_n_nan_or_inf)
        overflowed = optimizers.any_of.run(flags, {}) if flags[1:] else flags[0]
        for target, result in zip(own, update_loss_scaling.run((overflowed, *own, *ratios, *periods), {})):
            set_data(target, result)

    def state_dict(self) -> dict[str, Any]:
        """Return the scale, the counts and the settings. A disabled scaler has none."""
        if not self._enable:
            return {}
        counts = {"incr_count": int(self._good_steps), "decr_count": int(self._bad_steps)}
        return {"scale": self._scale.numpy(), **counts, **{name: getattr(self, "_" + name) for name in _SETTINGS}}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        if not self._enable:
            return
        if missing := [key for key in self.state_dict() if key not in state_dict]:
            raise ValueError(f"GradScaler.load_state_dict: the state has no {missing[0]!r}. Was that scaler disabled?")
        self.set_init_loss_scaling(np.asarray(state_dict["scale"]).item())
        _store(self._good_steps, state_dict["incr_count"])
        _store(self._bad_steps, state_dict["decr_count"])
        vars(self).update({"_" + name: state_dict[name] for name in _SETTINGS})

    set_state_dict = load_state_dict

    def _checked(self, name: str, value: Any, low: float, high: float = math.inf) -> Any:
        if self._enable and not low < value < high:
            wanted = f"above {low}" if high == math.inf else f"between {low} and {high:g}"
            raise ValueError(f"GradScaler: {name} must be {wanted}, not {value}.")
        return value

    def is_enable(self) -> bool:
        """Tell whether the loss is scaled at all."""
        return self._enable

    def is_use_dynamic_loss_scaling(self) -> bool:
        """Tell whether `update` adapts the scale."""
        return self._use_dynamic_loss_scaling

    def get_init_loss_scaling(self) -> float:
        """Return the scale that training started from."""
        return self._init_loss_scaling

    def set_init_loss_scaling(self, new_init_loss_scaling: float) -> None:
        """Set the current scale too."""
        self._init_loss_scaling = self._checked("init_loss_scaling", new_init_loss_scaling, 0, float(_FLOAT32.max))
        _store(self._scale, new_init_loss_scaling)

    def get_incr_ratio(self) -> float:
        """Return the factor that raises the scale."""
        return self._incr_ratio

    def set_incr_ratio(self, new_incr_ratio: float) -> None:
        """Set the factor that raises the scale, above 1."""
        self._incr_ratio = self._checked("incr_ratio", new_incr_ratio, 1)

    def get_decr_ratio(self) -> float:
        """Return the factor that lowers the scale."""
        return self._decr_ratio

    def set_decr_ratio(self, new_decr_ratio: float) -> None:
        """Set the factor that lowers the scale, between 0 and 1."""
        self._decr_ratio = self._checked("decr_ratio", new_decr_ratio, 0, 1)

    def get_incr_every_n_steps(self) -> int:
        """Return how many steps without an overflow it takes to raise the scale."""
        return self._incr_every_n_steps

    def set_incr_every_n_steps(self, new_incr_every_n_steps: int) -> None:
        """Set how many steps without an overflow it takes to raise the scale."""
        self._incr_every_n_steps = self._checked("incr_every_n_steps", new_incr_every_n_steps, 0)

    def get_decr_every_n_nan_or_inf(self) -> int:
        """Return how many overflows it takes to lower the scale."""
        return self._decr_every_n_nan_or_inf

    def set_decr_every_n_nan_or_inf(self, new_decr_every_n_nan_or_inf: int) -> None:
        """Set how many overflows it takes to lower the scale."""
        self._decr_every_n_nan_or_inf = self._checked("decr_every_n_nan_or_inf", new_decr_every_n_nan_or_inf, 0)


class AmpScaler(GradScaler):
    """The older name, with the older defaults."""

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 32768.0,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 1000,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(enable, init_loss_scaling, incr_ratio, decr_ratio, incr_every_n_steps, *args, **kwargs)
