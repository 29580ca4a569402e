"""Loss scaling, which keeps small float16 gradients from rounding to zero."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from oarlock.core import autograd
from oarlock.core.recording import recorded
from oarlock.core.state import state, using
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.ops import optimizers
from oarlock.paddle.optimizer.base import Pairs
from oarlock.paddle.optimizer.slots import Counter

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
        # These three are tensors so that a Program can hold and save them.
        self._scale = Counter(1, dtypes.float32)
        self._good_steps, self._bad_steps = Counter(0, dtypes.int32), Counter(0, dtypes.int32)
        self.set_init_loss_scaling(init_loss_scaling if enable else 1.0)
        self.set_incr_ratio(incr_ratio)
        self.set_decr_ratio(decr_ratio)
        self.set_incr_every_n_steps(incr_every_n_steps)
        self.set_decr_every_n_nan_or_inf(decr_every_n_nan_or_inf)
        # For each optimizer met since the last update: how far it is, and whether its gradients overflowed.
        self._progress: dict[int, tuple[OptimizerState, Any]] = {}
        self._found_inf = self._cache_founf_inf = False  # PaddleNLP reads the second, in Paddle's spelling.

    def scale(self, var: Any) -> Any:
        """Return the loss, or a list of losses, times the scale."""
        if isinstance(var, list | tuple):
            return type(var)(map(self.scale, var))
        if not isinstance(var, Tensor):
            raise TypeError(f"GradScaler.scale: the loss must be a tensor, not {type(var).__name__}.")
        return optimizers.scale_loss(var, self._scale) if self._enable else var

    def _unscaled(self, pairs: Pairs) -> tuple[Pairs, Any]:
        """Return the true gradients, and a flag that is set if any is not finite."""
        if not pairs:
            return pairs, False
        with using(grad_enabled=False, amp=None), recorded():
            factor = 1 / self._scale.value
            results = [optimizers.check_finite_and_unscale(grad, factor) for _, grad in pairs]
            overflowed = optimizers.any_of(*[flag for _, flag in results])
            pairs = [(param, grad) for (param, _), (grad, _) in zip(pairs, results)]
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
        with recorded():
            stored = [param for param in _parameters_of(optimizer) if param._grad is not None]
            pairs, overflowed = self._unscaled([(param, param._grad) for param in stored])
            for param, grad in pairs:
                autograd.clear_gradient(param)
                autograd.accumulate(param, grad)
        self._progress[id(optimizer)] = OptimizerState.UNSCALED, overflowed

    _unscale = unscale_

    def _may_step(self, optimizer: Any) -> bool:
        if not self._enable:
            return True
        if self._progress.get(id(optimizer), (None,))[0] is not OptimizerState.UNSCALED:
            self.unscale_(optimizer)
        self._found_inf = self._cache_founf_inf = bool(self._progress.pop(id(optimizer))[1])
        if self._use_dynamic_loss_scaling:
            self._progress[id(optimizer)] = OptimizerState.STEPPED, self._found_inf
        return not self._found_inf

    def step(self, optimizer: Any) -> None:
        """Step the optimizer, unless a gradient overflowed. Call `update` afterwards."""
        if self._may_step(optimizer):
            optimizer.step()

    def update(self) -> None:
        """Shrink the scale after overflows, or grow it after enough steps with none."""
        progress, self._progress = self._progress, {}
        if progress:
            self._adapt(any(overflowed for _, overflowed in progress.values()))

    def minimize(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """`step` and `update` in one. The arguments go to the optimizer's `minimize`."""
        result = None, None
        if self._may_step(optimizer):
            result = optimizer.minimize(*args, **kwargs) if args or kwargs else optimizer.step()
        self.update()
        return result

    def _apply_gradients(self, optimizer: Any, pairs: Pairs) -> None:
        """`minimize` for scaled gradients that are given and not stored, as in a Program."""
        pairs, overflowed = self._unscaled(pairs)
        self._found_inf = bool(overflowed)
        if not self._found_inf:
            optimizer._apply_gradients(pairs)
        self._adapt(self._found_inf)

    def _adapt(self, overflowed: bool) -> None:
        if not self._use_dynamic_loss_scaling:
            return
        run, other = (self._bad_steps, self._good_steps) if overflowed else (self._good_steps, self._bad_steps)
        other.advance(0)
        run.advance(run.value + 1)
        if run.value >= (self._decr_every_n_nan_or_inf if overflowed else self._incr_every_n_steps):
            run.advance(0)
            scale = self._scale.value * (self._decr_ratio if overflowed else self._incr_ratio)
            # At zero or infinity the scale could never recover.
            if float(_FLOAT32.tiny) <= scale <= float(_FLOAT32.max):
                self._scale.advance(scale)

    def state_dict(self) -> dict[str, Any]:
        """Return the scale, the counts and the settings. A disabled scaler has none."""
        if not self._enable:
            return {}
        counts = {"incr_count": int(self._good_steps.value), "decr_count": int(self._bad_steps.value)}
        return {"scale": self._scale.numpy(), **counts, **{name: getattr(self, "_" + name) for name in _SETTINGS}}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        if not self._enable:
            return
        if missing := [key for key in self.state_dict() if key not in state_dict]:
            raise ValueError(f"GradScaler.load_state_dict: the state has no {missing[0]!r}. Was that scaler disabled?")
        self.set_init_loss_scaling(np.asarray(state_dict["scale"]).item())
        self._good_steps.advance(state_dict["incr_count"])
        self._bad_steps.advance(state_dict["decr_count"])
        vars(self).update({"_" + name: state_dict[name] for name in _SETTINGS})

    set_state_dict = load_state_dict

    def _checked(self, name: str, value: Any, low: float, high: float = math.inf) -> Any:
        if self._enable and not low < value < high:
            wanted = f"above {low}" if high == math.inf else f"between {low} and {high:g}"
            raise ValueError(f"GradScaler: {name} must be {wanted}, not {value}.")
        return value

    def is_enable(self) -> bool:
        return self._enable

    def is_use_dynamic_loss_scaling(self) -> bool:
        return self._use_dynamic_loss_scaling

    def get_init_loss_scaling(self) -> float:
        return self._init_loss_scaling

    def set_init_loss_scaling(self, new_init_loss_scaling: float) -> None:
        """Set the current scale too."""
        self._init_loss_scaling = self._checked("init_loss_scaling", new_init_loss_scaling, 0, float(_FLOAT32.max))
        self._scale.advance(new_init_loss_scaling)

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
