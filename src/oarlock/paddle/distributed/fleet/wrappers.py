"""Optimizers that wrap another to divide its work, and float32 gradients for 16-bit weights."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Parameter, Tensor
from oarlock.paddle.amp.casting import keep_gradient_wide
from oarlock.paddle.distributed.replicas import Wrapped
from oarlock.paddle.distributed.sharding import shard_state
from oarlock.paddle.nn import Layer


class _WrappedOptimizer:
    """Every rank has all the gradients, so nearly everything is the inner optimizer's business."""

    def __init__(self, optimizer: Any, hcg: Any = None, strategy: Any = None) -> None:
        vars(self).update(_inner_opt=optimizer, _hcg=hcg, _strategy=strategy)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner_opt"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            vars(self)[name] = value
        else:
            setattr(self._inner_opt, name, value)


class HybridParallelOptimizer(_WrappedOptimizer):
    """Clips by the norm over all ranks."""


class DygraphShardingOptimizer(_WrappedOptimizer):
    """Gives each rank some of the parameters to update."""

    def __init__(self, optimizer: Any, hcg: Any = None, strategy: Any = None) -> None:
        super().__init__(optimizer, hcg, strategy)
        shard_state(optimizer, hcg and hcg.get_sharding_parallel_group())


class DygraphShardingOptimizerV2(DygraphShardingOptimizer):
    """The same here. Paddle's gives each rank a slice of every parameter."""


class GroupShardedOptimizerStage2(_WrappedOptimizer):
    """The same here. Paddle's divides the gradients too."""

    def __init__(self, params: Any, optim: Any, group: Any = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(optim)
        shard_state(optim, group)


class MixPrecisionOptimizer(_WrappedOptimizer):
    """Steps from each parameter's `main_grad`."""


def MixPrecisionScaler(scaler: Any) -> Any:
    """Return a scaler that unscales each parameter's `main_grad`."""
    return scaler


GroupShardedScaler = MixPrecisionScaler


class MixPrecisionLayer(Wrapped):
    """Accumulates the gradients of `layers` in float32, and shows them as `main_grad`."""

    def __init__(self, layers: Layer, dtype: str = "float16") -> None:
        super().__init__(layers)
        for param in layers.parameters():
            keep_gradient_wide(param)
            param.main_grad = param.grad


def _main_grad(param: Tensor) -> Tensor | None:
    if "_has_main_grad" not in vars(param):
        raise AttributeError("this parameter has no main_grad.")
    return param.grad


def _set_main_grad(param: Tensor, gradient: Tensor | None) -> None:
    param._has_main_grad, param._grad, param._grad_is_zero = True, gradient, False


Parameter.main_grad = property(_main_grad, _set_main_grad)  # type: ignore[attr-defined]


def unwrap_optimizer(optimizer: Any, optimizer_instances: Any = ()) -> Any:
    """Return the outermost optimizer that is of one of those classes, or else the innermost."""
    while hasattr(optimizer, "_inner_opt") and not isinstance(optimizer, optimizer_instances):
        optimizer = optimizer._inner_opt
    return optimizer


def obtain_optimizer_parameters_list(optimizer: Any) -> list[Tensor]:
    """Return the parameters of all an optimizer's groups."""
    return list(optimizer._parameter_list)
