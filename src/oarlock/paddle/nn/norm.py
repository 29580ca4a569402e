"""Normalisation layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.backends import world
from oarlock.core.state import Defaults
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.ops import normalization as ops
from oarlock.ops import weights
from oarlock.ops.spatial import is_channels_last
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.activation_names import activated
from oarlock.paddle.nn.base import Held, Layer
from oarlock.paddle.nn.function_layer import FunctionLayer
from oarlock.paddle.nn.functional.norm import as_shape
from oarlock.paddle.nn.initializer import Constant, Normal
from oarlock.paddle.nn.parameters import ParamAttr


def _scale_and_bias(
    layer: Layer, size: int, weight_attr: Any, bias_attr: Any, dtype: Any = None, device: Any = None
) -> tuple[Any, Any]:
    layer._weight_attr, layer._bias_attr = weight_attr, bias_attr
    weight = layer.create_parameter([size], weight_attr, dtype, default_initializer=Constant(1.0), device=device)
    return weight, layer.create_parameter([size], bias_attr, dtype, is_bias=True, device=device)


def _add_batch_norm_state(
    layer: Layer, size: int, attrs: tuple[Any, Any], dtype: Any, names: Sequence[str | None] = (None, None)
) -> None:
    dtype = dtypes.compute_type(dtypes.as_dtype(dtype))
    layer._dtype = dtype.name
    layer.weight, layer.bias = _scale_and_bias(layer, size, *attrs, dtype)
    layer._mean, layer._variance = (
        layer.create_parameter([size], ParamAttr(name, Constant(start), trainable=False), dtype)
        for name, start in zip(names, (0.0, 1.0))
    )


def _check_rank(layer: Layer, x: Tensor, ranks: tuple[int, ...]) -> None:
    if ranks and x.ndim not in ranks:
        wanted = " or ".join(map(str, ranks))
        raise ValueError(f"{type(layer).__name__}: x must have {wanted} dimensions, but its shape is {x.shape}.")


class _BatchNormBase(Layer):
    weight, bias, _mean, _variance = Held(), Held(), Held(), Held()
    _ranks: tuple[int, ...] = ()
    _default_format = "NCHW"

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._num_features, self._momentum, self._epsilon, self._name = num_features, momentum, epsilon, name
        self._data_format, self._use_global_stats = data_format or self._default_format, use_global_stats
        is_channels_last(self._data_format)
        _add_batch_norm_state(self, num_features, (weight_attr, bias_attr), Defaults.dtype)

    def forward(self, input: Tensor) -> Tensor:
        _check_rank(self, input, self._ranks)
        options = self.training, self._momentum, self._epsilon, self._data_format, self._use_global_stats
        return F.batch_norm(input, self._mean, self._variance, self.weight, self.bias, *options)

    def extra_repr(self) -> str:
        layout = "" if self._data_format == "NCHW" else f", data_format={self._data_format}"
        return f"num_features={self._num_features}, momentum={self._momentum}, epsilon={self._epsilon}{layout}"


class BatchNorm1D(_BatchNormBase):
    """Batch normalisation of [N, C] or [N, C, L]."""

    _ranks, _default_format = (2, 3), "NCL"


class BatchNorm2D(_BatchNormBase):
    """Batch normalisation of images."""

    _ranks = (4,)


class BatchNorm3D(_BatchNormBase):
    """Batch normalisation of volumes."""

    _ranks, _default_format = (5,), "NCDHW"


class SyncBatchNorm(_BatchNormBase):
    """Batch normalisation over the batches of all ranks together."""

    # Set by paddle.distributed, which is built on this package.
    _across_ranks: Callable[..., Tensor] | None = None

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, weight_attr, bias_attr, data_format, None, name)

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self._use_global_stats or world.from_environment().size == 1:
            return super().forward(input)
        if SyncBatchNorm._across_ranks is None:
            raise RuntimeError("SyncBatchNorm: there are several ranks. Call paddle.distributed.init_parallel_env().")
        others = self.weight, self.bias, self._mean, self._variance, self._momentum
        return SyncBatchNorm._across_ranks(input, *others, epsilon=self._epsilon, data_format=self._data_format)

    @classmethod
    def convert_sync_batchnorm(cls, layer: Layer) -> Layer:
        """Return `layer` with a SyncBatchNorm, on the same parameters, in place of each batch normalisation."""
        if isinstance(layer, _BatchNormBase) and not isinstance(layer, SyncBatchNorm):
            twin = SyncBatchNorm(layer._num_features, layer._momentum, layer._epsilon, data_format=layer._data_format)
            twin.weight, twin.bias, twin._mean, twin._variance = layer.weight, layer.bias, layer._mean, layer._variance
            twin._use_global_stats, twin.training = layer._use_global_stats, layer.training
            return twin
        for name, child in list(layer._sub_layers.items()):
            if child is not None:
                layer.add_sublayer(name, cls.convert_sync_batchnorm(child))
        return layer


class BatchNorm(Layer):
    """Batch normalisation of any rank, followed by the activation that `act` names."""

    weight, bias, _mean, _variance = Held(), Held(), Held(), Held()

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        super().__init__()
        self._act, self._is_test, self._momentum, self._epsilon = act, is_test, momentum, epsilon
        self._param_attr, self._data_layout = param_attr, data_layout
        self._use_global_stats, self._trainable_statistics = use_global_stats, trainable_statistics
        names = moving_mean_name, moving_variance_name
        _add_batch_norm_state(self, num_channels, (param_attr, bias_attr), dtype, names)

    def forward(self, input: Tensor) -> Tensor:
        learns = (self.training or self._trainable_statistics) and not self._use_global_stats
        options = learns, self._momentum, self._epsilon, self._data_layout
        y = F.batch_norm(input, self._mean, self._variance, self.weight, self.bias, *options)
        return activated(y, self._act or None)


class LayerNorm(Layer):
    """`layer_norm` with a learnt scale and bias, both stored flat."""

    weight, bias = Held(), Held()

    def __init__(
        self,
        normalized_shape: Any,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
        *,
        eps: float | None = None,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype=dtype or Defaults.dtype.name)
        self._normalized_shape, self._epsilon = list(as_shape(normalized_shape)), epsilon if eps is None else eps
        attrs = elementwise_affine and weight_attr, elementwise_affine and bias and bias_attr
        self.weight, self.bias = _scale_and_bias(self, math.prod(self._normalized_shape), *attrs, dtype, device)

    def forward(self, input: Tensor) -> Tensor:
        shape = tuple(self._normalized_shape)
        return ops.layer_norm(input, self.weight, self.bias, shape=shape, epsilon=self._epsilon)[0]

    def extra_repr(self) -> str:
        return f"normalized_shape={self._normalized_shape}, epsilon={self._epsilon}"


class GroupNorm(Layer):
    """`group_norm` with a learnt scale and bias."""

    weight, bias = Held(), Held()

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
        *,
        eps: float | None = None,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype=dtype or Defaults.dtype.name)
        is_channels_last(data_format)
        self._num_groups, self._num_channels, self._data_format = num_groups, num_channels, data_format
        self._epsilon = epsilon if eps is None else eps
        attrs = affine and weight_attr, affine and bias_attr
        self.weight, self.bias = _scale_and_bias(self, num_channels, *attrs, dtype, device)
        for parameter in self.parameters():
            parameter.stop_gradient |= parameter.optimize_attr["learning_rate"] == 0

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format)

    def extra_repr(self) -> str:
        return f"num_groups={self._num_groups}, num_channels={self._num_channels}, epsilon={self._epsilon}"


class _InstanceNormBase(Layer):
    scale, bias = Held(), Held()
    _ranks: tuple[int, ...] = ()

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._num_features, self._epsilon, self._momentum = num_features, epsilon, momentum
        self._data_format = data_format
        self.scale, self.bias = _scale_and_bias(self, num_features, weight_attr, bias_attr)

    def forward(self, input: Tensor) -> Tensor:
        _check_rank(self, input, self._ranks)
        return F.instance_norm(input, None, None, self.scale, self.bias, True, 0.9, self._epsilon, self._data_format)

    def extra_repr(self) -> str:
        return f"num_features={self._num_features}, epsilon={self._epsilon}"


class InstanceNorm1D(_InstanceNormBase):
    """Normalises each channel of each sequence."""

    _ranks = (2, 3)


class InstanceNorm2D(_InstanceNormBase):
    """Normalises each channel of each image."""

    _ranks = (4,)


class InstanceNorm3D(_InstanceNormBase):
    """Normalises each channel of each volume."""

    _ranks = (5,)


class LocalResponseNorm(FunctionLayer, function=F.local_response_norm):
    """`local_response_norm` as a layer."""


class SpectralNorm(Layer):
    """Divides a weight by an estimate of its largest singular value, from `power_iters` power iterations."""

    def __init__(
        self,
        weight_shape: Sequence[int],
        dim: int = 0,
        power_iters: int = 1,
        eps: float = 1e-12,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        if not 0 <= dim < len(weight_shape) or min(weight_shape) < 1:
            raise ValueError(f"SpectralNorm: a weight of shape {list(weight_shape)} has no rows along axis {dim}.")
        self._weight_shape, self._dim, self._power_iters, self._eps = list(weight_shape), dim, power_iters, eps
        self.weight_u, self.weight_v = (
            self.create_parameter([size], ParamAttr(trainable=False), dtype, default_initializer=Normal())
            for size in (weight_shape[dim], math.prod(weight_shape) // weight_shape[dim])
        )

    def forward(self, x: Tensor) -> Tensor:
        options = {"axis": self._dim, "steps": self._power_iters, "epsilon": self._eps}
        u, v = weights.power_iteration(x, self.weight_u, self.weight_v, **options)
        return weights.spectral_norm(x, u, v, axis=self._dim)
