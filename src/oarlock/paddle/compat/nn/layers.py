"""The small layers whose signatures differ in PyTorch."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ops import pooling
from oarlock.paddle.compat.nn import functional as F
from oarlock.paddle.nn import Layer, init
from oarlock.paddle.nn.function_layer import FunctionLayer


class Softmax(FunctionLayer, function=F.softmax, options="dim", prefix="_"):
    """`softmax` as a layer."""


class Unfold(FunctionLayer, function=F.unfold):
    """`unfold` as a layer."""


class Linear(Layer):
    """Computes `input @ weight.T + bias`, with a weight of shape [out_features, in_features]."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = self.create_parameter([out_features, in_features], None, dtype, False, self._fill, device)
        self.bias = self.create_parameter([out_features], bool(bias), dtype, True, self._fill, device)

    def _fill(self, parameter: Tensor) -> None:
        bound = self.in_features**-0.5 if self.in_features else 0.0
        init.uniform_(parameter, -bound, bound)

    def reset_parameters(self) -> None:
        """Draw the weight and the bias again."""
        for parameter in self.parameters():
            self._fill(parameter)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class _AvgPool(Layer):
    _rank: int

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, stride or kernel_size, padding
        self.ceil_mode, self.count_include_pad, self.divisor_override = ceil_mode, count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim == self._rank + 1:
            return self.forward(input.unsqueeze(0)).squeeze(0)
        geometry = self._rank, "NCHW", self.kernel_size, self.stride, self.padding, self.ceil_mode
        exclusive, divisor = not self.count_include_pad, self.divisor_override
        return pooling.avg_pool(input, geometry=geometry, exclusive=exclusive, divisor=divisor)

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


class AvgPool1D(_AvgPool):
    """Averages windows of sequences. By default padding counts."""

    _rank = 1


class AvgPool2D(_AvgPool):
    """Averages windows of images. By default padding counts."""

    _rank = 2


class AvgPool3D(_AvgPool):
    """Averages windows of volumes. By default padding counts."""

    _rank = 3
