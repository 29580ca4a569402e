"""Normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.core import mutation
from oarlock.core.tensor import Tensor
from oarlock.ops import normalization as ops
from oarlock.paddle.nn.synonyms import with_synonyms
from oarlock.paddle.tensor._api import flexible


@flexible
def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: Any = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
) -> Tensor:
    """Normalise each channel: by the running statistics, or by the batch's, which then update them in place."""
    if not training if use_global_stats is None else use_global_stats:
        return ops.frozen_batch_norm(
            x, weight, bias, running_mean, running_var, epsilon=epsilon, data_format=data_format
        )
    y, mean, variance, _, _ = ops.batch_norm(
        x, weight, bias, running_mean, running_var, momentum, epsilon=epsilon, data_format=data_format
    )
    mutation.set_data(running_mean, mean)
    mutation.set_data(running_var, variance)
    return y


def as_shape(sizes: Any) -> tuple[Any, ...]:
    return tuple(sizes) if isinstance(sizes, list | tuple | Sequence) else (sizes,)


@with_synonyms
@flexible
def layer_norm(
    x: Tensor, normalized_shape: Any, weight: Tensor | None = None, bias: Tensor | None = None, epsilon: float = 1e-5
) -> Tensor:
    """Normalise over the last axes, whose sizes are `normalized_shape`."""
    return ops.layer_norm(x, weight, bias, shape=as_shape(normalized_shape), epsilon=epsilon)[0]


@flexible
def rms_norm(input: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: float = 1e-5) -> Any:
    """Divide the last axes by their root mean square. Return the result and the inverse of that root."""
    return ops.rms_norm(input, weight, shape=as_shape(normalized_shape), epsilon=eps)


@with_synonyms
@flexible
def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: Any = 1e-5,
    weight: Any = None,
    bias: Any = None,
    data_format: str = "NCHW",
) -> Tensor:
    """Normalise each sample's channels in `num_groups` groups."""
    if epsilon is None or isinstance(epsilon, Tensor):  # PyTorch's order is the weight, the bias and then epsilon.
        weight, bias, epsilon = epsilon, weight, 1e-5 if bias is None else bias
    return ops.group_norm(x, weight, bias, groups=num_groups, epsilon=epsilon, data_format=data_format)[0]


@flexible
def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-5,
    data_format: str = "NCHW",
) -> Tensor:
    """Normalise each channel of each sample: by its own statistics, or by the running ones."""
    if use_input_stats or running_mean is None or running_var is None:
        return ops.group_norm(x, weight, bias, groups=None, epsilon=eps, data_format=data_format)[0]
    return ops.frozen_batch_norm(x, weight, bias, running_mean, running_var, epsilon=eps, data_format=data_format)


@flexible
def local_response_norm(
    x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0, data_format: str = "NCHW"
) -> Tensor:
    """Divide by (k + alpha m) ** beta, where m is the mean square of `size` neighbouring channels."""
    return ops.local_response_norm(x, size=size, alpha=alpha, beta=beta, k=k, data_format=data_format)
