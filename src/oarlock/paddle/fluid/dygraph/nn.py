"""The layers of dygraph, with their old arguments. Most take the name of an activation as `act`."""

from __future__ import annotations

import math
from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle import nn
from oarlock.paddle.fluid import layers
from oarlock.paddle.fluid.layers import nn as functions
from oarlock.paddle.fluid.layers.recurrent import gru_step
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.activation_names import activated
from oarlock.paddle.nn.base import Held, Layer
from oarlock.paddle.nn.initializer import Constant
from oarlock.paddle.static.nn.common import nce_cost, noise_chances


class Linear(Layer):
    """A linear map of the last axis."""

    weight, bias = Held(), Held()

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._act = act
        self.weight = self.create_parameter([input_dim, output_dim], param_attr, dtype)
        self.bias = self.create_parameter([output_dim], bias_attr, dtype, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return activated(F.linear(input, self.weight, self.bias), self._act)


class _Conv(nn.conv._Conv):
    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        window = filter_size, stride, padding, dilation, groups or 1
        super().__init__(num_channels, num_filters, *window, "zeros", param_attr, bias_attr, dtype=dtype)
        self._num_channels, self._num_filters, self._filter_size = num_channels, num_filters, filter_size
        self._act = act

    def forward(self, input: Tensor) -> Tensor:
        return activated(super().forward(input), self._act)


class Conv2D(_Conv, nn.Conv2D):
    """A convolution of images."""


class Conv3D(_Conv, nn.Conv3D):
    """A convolution of volumes."""


class Conv2DTranspose(nn.Conv2DTranspose):
    """A transposed convolution of images."""

    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: Any,
        output_size: Any = None,
        padding: Any = 0,
        stride: Any = 1,
        dilation: Any = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        window = filter_size, stride, padding, 0, dilation, groups or 1
        super().__init__(num_channels, num_filters, *window, param_attr, bias_attr)
        self._output_size, self._act = output_size or None, act
        self.to(dtype=dtype)

    def forward(self, input: Tensor) -> Tensor:  # type: ignore[override]
        return activated(super().forward(input, self._output_size), self._act)


class Conv3DTranspose(nn.Conv3DTranspose):
    """A transposed convolution of volumes."""

    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: Any,
        padding: Any = 0,
        stride: Any = 1,
        dilation: Any = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        window = filter_size, stride, padding, 0, dilation, groups or 1
        super().__init__(num_channels, num_filters, *window, param_attr, bias_attr)
        self._act = act
        self.to(dtype=dtype)

    def forward(self, input: Tensor) -> Tensor:  # type: ignore[override]
        return activated(super().forward(input), self._act)


class Pool2D(Layer):
    """`layers.pool2d` as a layer."""

    def __init__(
        self,
        pool_size: Any = -1,
        pool_type: str = "max",
        pool_stride: Any = 1,
        pool_padding: Any = 0,
        global_pooling: bool = False,
        use_cudnn: bool = True,
        ceil_mode: bool = False,
        exclusive: bool = True,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        functions._check_pool_type(pool_type)
        window = pool_size, pool_type, pool_stride, pool_padding, global_pooling
        self._options = *window, use_cudnn, ceil_mode, None, exclusive, data_format

    def forward(self, input: Tensor) -> Tensor:
        return layers.pool2d(input, *self._options)


class BatchNorm(nn.BatchNorm):
    """Batch normalisation of any rank."""

    def __init__(self, num_channels: int, act: str | None = None, *args: Any, **keywords: Any) -> None:
        super().__init__(num_channels, None, *args, **keywords)
        self._old_act = act

    def forward(self, input: Tensor) -> Tensor:
        return activated(super().forward(input), self._old_act)


class Dropout(Layer):
    """Dropout that by default scales by `1 - p` in evaluation."""

    def __init__(
        self,
        p: float = 0.5,
        seed: int | None = None,
        dropout_implementation: str = "downgrade_in_infer",
        is_test: bool = False,
    ) -> None:
        super().__init__()
        self._dropout_prob, self._seed, self._is_test = p, seed, is_test
        self._dropout_implementation = dropout_implementation

    def forward(self, input: Tensor) -> Tensor:
        training = self.training and not self._is_test
        return functions._dropout(input, self._dropout_prob, training, self._seed, self._dropout_implementation)


class Embedding(Layer):
    """A table of `size[0]` vectors. The result has one more axis than the ids."""

    weight = Held()

    def __init__(
        self,
        size: Any,
        is_sparse: bool = False,
        is_distributed: bool = False,
        padding_idx: int | None = None,
        param_attr: Any = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._size, self._is_sparse, self._padding_idx = size, is_sparse, padding_idx
        self.weight = self.create_parameter(size, param_attr, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(input, self.weight, self._padding_idx, sparse=self._is_sparse)


def _add_affine(layer: Layer, size: int, attrs: tuple[Any, Any], dtype: Any) -> None:
    layer.weight = layer.create_parameter([size], attrs[0], dtype, default_initializer=Constant(1.0))
    layer.bias = layer.create_parameter([size], attrs[1], dtype, is_bias=True)


class LayerNorm(Layer):
    """Normalises over the last axes."""

    def __init__(
        self,
        normalized_shape: Any,
        scale: bool = True,
        shift: bool = True,
        epsilon: float = 1e-5,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._normalized_shape = [normalized_shape] if isinstance(normalized_shape, int) else list(normalized_shape)
        self._epsilon, self._act = epsilon, act
        attrs = param_attr if scale else False, bias_attr if shift else False
        _add_affine(self, math.prod(self._normalized_shape), attrs, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return activated(F.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon), self._act)


class GroupNorm(Layer):
    """Normalises each sample's channels in groups. It has a scale or a bias only if given their attributes."""

    def __init__(
        self,
        channels: int,
        groups: int,
        epsilon: float = 1e-5,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        data_layout: str = "NCHW",
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._groups, self._epsilon, self._act, self._data_layout = groups, epsilon, act, data_layout
        _add_affine(self, channels, (param_attr or False, bias_attr or False), dtype)

    def forward(self, input: Tensor) -> Tensor:
        y = F.group_norm(input, self._groups, self._epsilon, self.weight, self.bias, self._data_layout)
        return activated(y, self._act)


class InstanceNorm(Layer):
    """Normalises each channel of each sample."""

    def __init__(
        self,
        num_channels: int,
        epsilon: float = 1e-5,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._epsilon = epsilon
        self.scale = self.create_parameter([num_channels], param_attr, dtype, default_initializer=Constant(1.0))
        self.bias = self.create_parameter([num_channels], bias_attr, dtype, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return F.instance_norm(input, weight=self.scale, bias=self.bias, eps=self._epsilon)


class PRelu(Layer):
    """A leaky ReLU with a learnt slope: one for "all", or for each "channel" or "element"."""

    def __init__(
        self, mode: str, channel: Any = None, input_shape: Any = None, param_attr: Any = None, dtype: Any = "float32"
    ) -> None:
        super().__init__("prelu", dtype)
        shapes = {
            "all": [1],
            "channel": channel and [1, channel, 1, 1],
            "element": input_shape and [1, *input_shape[1:]],
        }
        if not shapes.get(mode):
            raise ValueError("PRelu: the mode must be 'all', 'channel' with channel, or 'element' with input_shape.")
        self._mode = mode
        self.weight = self.create_parameter(shapes[mode], param_attr, dtype, default_initializer=Constant(1.0))

    def forward(self, input: Tensor) -> Tensor:
        if self._mode == "element":
            return paddle.where(input > 0, input, input * self.weight)
        return F.prelu(input, self.weight.flatten())


class BilinearTensorProduct(Layer):
    """Returns `x @ weight[k] @ y + bias[k]` for each k."""

    def __init__(
        self,
        input1_dim: int,
        input2_dim: int,
        output_dim: int,
        name: str | None = None,
        act: str | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._act = act
        self.weight = self.create_parameter([output_dim, input1_dim, input2_dim], param_attr, dtype)
        self.bias = self.create_parameter([1, output_dim], bias_attr, dtype, is_bias=True)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return activated(F.bilinear(x, y, self.weight, self.bias), self._act)


class GRUUnit(Layer):
    """One step of a GRU whose input is already projected to `size`, which is three times the hidden size."""

    def __init__(
        self,
        size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        activation: str = "tanh",
        gate_activation: str = "sigmoid",
        origin_mode: bool = False,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._options = gate_activation, activation, origin_mode
        self.weight = self.create_parameter([size // 3, size // 3 * 3], param_attr, dtype)
        self.bias = self.create_parameter([1, size // 3 * 3], bias_attr, dtype, is_bias=True)

    def forward(self, input: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return gru_step(input, hidden, self.weight, self.bias, *self._options)


class NCE(Layer):
    """Noise-contrastive estimation, as `layers.nce` has it."""

    def __init__(
        self,
        num_total_classes: int,
        dim: int,
        sample_weight: Tensor | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        num_neg_samples: int | None = None,
        sampler: str = "uniform",
        custom_dist: Any = None,
        seed: int = 0,
        is_sparse: bool = False,
        dtype: Any = "float32",
    ) -> None:
        super().__init__("nce", dtype)
        self._noise = noise_chances(sampler, num_total_classes, custom_dist), num_neg_samples or 10
        self._sample_weight = sample_weight
        self.weight = self.create_parameter([num_total_classes, dim], param_attr, dtype)
        # As in Paddle, there is a bias only if its attribute is given.
        self.bias = self.create_parameter([num_total_classes, 1], bias_attr or False, dtype, is_bias=True)

    def forward(self, input: Tensor, label: Tensor, sample_weight: Tensor | None = None) -> Tensor:
        weights = self._sample_weight if sample_weight is None else sample_weight
        return nce_cost(input, label, self.weight, self.bias, weights, *self._noise)


class NLLLoss(nn.NLLLoss):
    """The negative log-likelihood, with the old order of arguments."""

    def __init__(self, weight: Any = None, reduction: str = "mean", ignore_index: int = -100) -> None:
        super().__init__(weight, ignore_index, reduction)
