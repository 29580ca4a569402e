"""An optimizer whose `minimize` also puts the Program in mixed precision."""

from __future__ import annotations

from typing import Any

from oarlock.capture.evaluation import TRAINING
from oarlock.core.state import using
from oarlock.core.tensor import Tensor
from oarlock.ir.dtypes import DType
from oarlock.paddle.amp import GradScaler
from oarlock.paddle.optimizer.base import refuse_callbacks
from oarlock.paddle.utils import unique_name

from ..modes import current_builder
from . import rewriting


class OptimizerWithMixedPrecision:
    """At level O2 the parameters become 16-bit as the backward pass is added, so the startup program fills them so."""

    def __init__(
        self,
        optimizer: Any,
        lists: rewriting.AutoMixedPrecisionLists,
        dtype: DType,
        level: str,
        guarded: bool = False,
        promote: bool = False,
        scaler: GradScaler | None = None,
    ) -> None:
        self._optimizer, self._lists, self._guarded, self._scaler = optimizer, lists, guarded, scaler
        self._amp_policy = None if level == "O0" else lists.policy(dtype, level, promote)
        self._scaled_loss: Tensor | None = None
        self._counters = [] if scaler is None else [scaler._scale, scaler._good_steps, scaler._bad_steps]
        for counter, stem in zip(self._counters, ("loss_scaling", "num_good_steps", "num_bad_steps")):
            counter.name = unique_name.generate(stem)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_optimizer"), name)

    def get_loss_scaling(self) -> Tensor | None:
        """Return the variable that holds the loss scale, if the loss is scaled."""
        return None if self._scaler is None else self._scaler._scale

    def get_scaled_loss(self) -> Tensor | None:
        """Return the loss times its scale, once the backward pass has been added."""
        return self._scaled_loss

    def _lower(self, program: Any) -> set[str]:
        policy = self._amp_policy
        return set() if policy is None else rewriting.apply_policy(program, policy, self._lists, self._guarded)

    def backward(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
        callbacks: Any = None,
    ) -> Any:
        """Lower the Program, and return each parameter with the gradient of the scaled loss."""
        refuse_callbacks(callbacks)
        builder = current_builder("minimize").for_program_of(loss)
        names = self._lower(builder.program)
        if self._amp_policy is not None and self._amp_policy.level == "O2":
            for name in names:
                rewriting.retype(builder.program.persistables[name], self._amp_policy.dtype)
        builder.add_state(self._counters, startup_program)
        with using(tracer=builder), builder.labelled(TRAINING):
            self._scaled_loss = loss if self._scaler is None else self._scaler.scale(loss)
        return builder.append_backward(self._scaled_loss, parameter_list or self._parameter_list, no_grad_set)

    def apply_optimize(self, loss: Any, startup_program: Any, params_grads: Any) -> Any:
        """Add the update, which a run whose gradients overflow skips."""
        builder = current_builder("minimize").for_program_of(self._scaled_loss)
        return builder.apply_gradients(self._optimizer, params_grads, startup_program, self._scaler, self._counters)

    def apply_gradients(self, params_grads: Any) -> Any:
        """Add the update for the pairs that `backward` returned."""
        return self.apply_optimize(None, None, params_grads)

    def minimize(
        self, loss: Tensor, startup_program: Any = None, parameter_list: Any = None, no_grad_set: Any = None
    ) -> tuple[Any, Any]:
        """Add the backward pass and the update. Return that update and the `(parameter, gradient)` pairs."""
        pairs = self.backward(loss, startup_program, parameter_list, no_grad_set)
        return self.apply_optimize(loss, startup_program, pairs), pairs

    def amp_init(
        self,
        place: Any = None,
        scope: Any = None,
        test_program: Any = None,
        use_fp16_test: bool = False,
        rewrite_master_weight: bool = False,
        use_bf16_test: bool = False,
    ) -> None:
        """Lower a test program too, if asked to or if its parameters are now 16-bit."""
        is_pure = self._amp_policy is not None and self._amp_policy.level == "O2"
        if test_program is not None and (is_pure or use_fp16_test or use_bf16_test):
            self._lower(test_program)
