"""The private members of Paddle's Optimizer that other libraries' optimizers are built on."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from oarlock.core.state import using
from oarlock.core.tensor import Tensor

from .slots import Slots

Pairs = Sequence[tuple[Tensor, Any]]
# Subclasses ask the block that they are given to mark what they run as part of the update. Here that needs no mark.
BLOCK = SimpleNamespace(program=SimpleNamespace(_optimized_guard=contextlib.nullcontext))


class Subclassing:
    _slots: dict[Tensor, Slots]
    _group_of: dict[Tensor, dict[str, Any]]
    _slots_of: Any
    _rate_of: Any

    @functools.cached_property
    def type(self) -> str:
        """The name of the update rule, such as "adamw"."""
        return next(kind for kind in self.__class__.__mro__ if kind.__module__.startswith("oarlock.")).__name__.lower()

    @functools.cached_property
    def _auxiliary_vars(self) -> dict[str, Any]:
        return {}

    @functools.cached_property
    def _params_name(self) -> set[str]:
        return set()

    def _create_accumulators(self, block: Any, parameters: Sequence[Tensor]) -> None:
        """For subclasses: call `_add_accumulator` for each parameter."""

    def _finish_update(self, block: Any, parameters_and_grads: Pairs) -> None:
        """For subclasses: runs after every parameter has been updated."""

    def _create_param_lr(self, param_and_grad: tuple[Tensor, Any]) -> float:
        return self._rate_of(param_and_grad[0], self._group_of.get(param_and_grad[0], {}))

    def _add_accumulator(
        self, name: str, param: Tensor, dtype: Any = None, fill_value: float = 0.0, shape: Any = None, **_: Any
    ) -> Tensor:
        slots = self._slots_of(param)
        with using(recording=None):
            return slots.named[name] if name in slots.named else slots.add_array(name, fill_value, shape, dtype)

    def _get_accumulator(self, name: str, param: Tensor) -> Tensor:
        return self._slots_of(param).named[name]

    _get_accumulator_master = _get_accumulator

    @property
    def _accumulators(self) -> dict[str, dict[str, Tensor]]:
        found: dict[str, dict[str, Tensor]] = {}
        for param, slots in self._slots.items():
            for name, slot in slots.named.items():
                found.setdefault(name, {})[param.name] = slot
        return found

    @property
    def _master_weights(self) -> dict[str, Tensor]:
        return {param.name: slots.master for param, slots in self._slots.items() if slots.master is not None}
