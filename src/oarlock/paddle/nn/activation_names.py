"""Activations that an option gives by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle import tensor
from oarlock.paddle.nn import functional as F

Activation = Callable[[Tensor], Tensor]

# Paddle's operators, where the function is called otherwise or has another default.
_OPERATORS: dict[str, Activation] = {
    "leaky_relu": lambda x: F.leaky_relu(x, 0.02),
    "hard_sigmoid": lambda x: F.hardsigmoid(x, 0.2),
    "hard_shrink": F.hardshrink,
    "hard_swish": F.hardswish,
    "tanh_shrink": F.tanhshrink,
    "identity": lambda x: x,
    "brelu": lambda x: F.hardtanh(x, 0.0, 24.0),
    "soft_relu": lambda x: F.softplus(F.hardtanh(x, -40.0, 40.0)),
}


def activation_named(name: Any) -> Activation:
    """Return the function of `nn.functional` or of `paddle` that has this name."""
    function = isinstance(name, str) and (getattr(F, name, None) or getattr(tensor, name, None))
    if not callable(function):
        raise ValueError(f"{name!r} is not the name of an activation, such as 'relu' or 'softmax'.")
    return function


def activated(x: Tensor, act: Any) -> Tensor:
    """Apply the operator that the option `act` names, if it names one."""
    if not act:
        return x
    return _OPERATORS[act](x) if isinstance(act, str) and act in _OPERATORS else activation_named(act)(x)
