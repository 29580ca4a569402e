"""Weight decay that is added to the gradient."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ops import optimizers

__all__ = ["L1Decay", "L2Decay", "WeightDecayRegularizer"]


class WeightDecayRegularizer:
    """Called with a parameter, its gradient and None, it returns the term to add to the gradient."""

    def __call__(self, param: Tensor, grad: Tensor, block: Any = None) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(param, grad, block).")


class _Decay(WeightDecayRegularizer):
    def __init__(self, coeff: float = 0.0) -> None:
        self._coeff = float(coeff)

    @property
    def _regularization_coeff(self) -> float:
        return self._coeff

    def __str__(self) -> str:
        return f"{type(self).__name__}, coeff={self._coeff:f}"


class L1Decay(_Decay):
    """The penalty `coeff * sum(abs(w))`."""

    def __call__(self, param: Tensor, grad: Tensor, block: Any = None) -> Tensor:
        return optimizers.weight_decay(param, self._coeff, None)


class L2Decay(_Decay):
    """The penalty `coeff * sum(w ** 2) / 2`."""

    def __call__(self, param: Tensor, grad: Tensor, block: Any = None) -> Tensor:
        return optimizers.weight_decay(param, None, self._coeff)
