"""Activation layers."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ops import activation as ops
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.base import Held, Layer
from oarlock.paddle.nn.function_layer import FunctionLayer
from oarlock.paddle.nn.initializer import Constant


class ReLU6(FunctionLayer, function=F.relu6):
    """`relu6` as a layer."""


class LeakyReLU(FunctionLayer, function=F.leaky_relu, prefix="_"):
    """`leaky_relu` as a layer."""


class RReLU(FunctionLayer, function=F.rrelu, prefix="_"):
    """`rrelu` as a layer."""


class ELU(FunctionLayer, function=F.elu, prefix="_"):
    """`elu` as a layer."""


class CELU(FunctionLayer, function=F.celu, prefix="_"):
    """`celu` as a layer."""


class SELU(FunctionLayer, function=F.selu, prefix="_"):
    """`selu` as a layer."""


class GELU(FunctionLayer, function=F.gelu, prefix="_"):
    """`gelu` as a layer."""


class Silu(FunctionLayer, function=F.silu, prefix="_"):
    """`silu` as a layer."""


class Swish(FunctionLayer, function=F.swish):
    """`swish` as a layer."""


class GLU(FunctionLayer, function=F.glu, prefix="_", exposed="dim"):
    """`glu` as a layer."""


class Mish(FunctionLayer, function=F.mish):
    """`mish` as a layer."""


class Softplus(FunctionLayer, function=F.softplus, prefix="_"):
    """`softplus` as a layer."""


class LogSigmoid(FunctionLayer, function=F.log_sigmoid):
    """`log_sigmoid` as a layer."""


class Softsign(FunctionLayer, function=F.softsign):
    """`softsign` as a layer."""


class Tanhshrink(FunctionLayer, function=F.tanhshrink):
    """`tanhshrink` as a layer."""


class Hardtanh(FunctionLayer, function=F.hardtanh, prefix="_"):
    """`hardtanh` as a layer."""


class Hardsigmoid(FunctionLayer, function=F.hardsigmoid, options=""):
    """`hardsigmoid` as a layer."""


class Hardswish(FunctionLayer, function=F.hardswish):
    """`hardswish` as a layer."""


class Hardshrink(FunctionLayer, function=F.hardshrink, prefix="_", exposed="lambd"):
    """`hardshrink` as a layer."""


class Softshrink(FunctionLayer, function=F.softshrink, prefix="_", exposed="lambd"):
    """`softshrink` as a layer."""


class ThresholdedReLU(FunctionLayer, function=F.thresholded_relu, prefix="_"):
    """`thresholded_relu` as a layer."""


class Maxout(FunctionLayer, function=F.maxout, prefix="_"):
    """`maxout` as a layer."""


class Softmax(FunctionLayer, function=F.softmax, options="axis", prefix="_"):
    """`softmax` as a layer."""


class LogSoftmax(FunctionLayer, function=F.log_softmax, options="axis", prefix="_"):
    """`log_softmax` as a layer."""


class Sigmoid(FunctionLayer, function=F.sigmoid, options=""):
    """`sigmoid` as a layer."""


class Tanh(FunctionLayer, function=F.tanh, options=""):
    """`tanh` as a layer."""


class ReLU(FunctionLayer, function=F.relu, options=""):
    """`relu` as a layer."""

    def forward(self, x: Tensor) -> Tensor:
        return ops.relu(x)


class Softmax2D(FunctionLayer, function=F.softmax, options=""):
    """Softmax over the channels of [N, C, H, W] or [C, H, W]."""

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim not in (3, 4):
            raise ValueError(f"Softmax2D: x must have 3 or 4 dimensions, but its shape is {x.shape}.")
        return ops.softmax(x, axis=-3)


class PReLU(Layer):
    """A leaky ReLU that learns one slope, or one for each channel."""

    _weight = Held()

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._num_parameters, self._init, self._data_format = num_parameters, init, data_format
        self._weight = self.create_parameter([num_parameters], weight_attr, default_initializer=Constant(init))

    def forward(self, x: Tensor) -> Tensor:
        return F.prelu(x, self._weight, self._data_format)

    def extra_repr(self) -> str:
        return f"num_parameters={self._num_parameters}, data_format={self._data_format}, init={self._init}"
