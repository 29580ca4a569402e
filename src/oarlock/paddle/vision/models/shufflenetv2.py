"""ShuffleNet V2 (Ma et al., 2018)."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle import nn
from oarlock.paddle.vision.models.parts import Classifier, ConvNormActivation, Layers, builder, choose

# The widths of the three stages and of the last convolution. The published 2.0 weights have 224, not the paper's 244.
_WIDTHS = {
    0.25: (24, 48, 96, 512),
    0.33: (32, 64, 128, 512),
    0.5: (48, 96, 192, 1024),
    1.0: (116, 232, 464, 1024),
    1.5: (176, 352, 704, 1024),
    2.0: (224, 488, 976, 2048),
}


def _depthwise(channels: int, stride: int) -> nn.Layer:
    return ConvNormActivation(channels, channels, 3, stride, groups=channels, activation_layer=None)


def _pointwise(inputs: int, outputs: int, activation: Any) -> nn.Layer:
    return ConvNormActivation(inputs, outputs, 1, activation_layer=activation)


def _interleave(left: Tensor, right: Tensor) -> Tensor:
    return paddle.stack([left, right], 2).flatten(1, 2)


class _Unit(nn.Layer):
    def __init__(self, half: int, activation: Any) -> None:
        super().__init__()
        self._conv_pw, self._conv_dw = _pointwise(half, half, activation), _depthwise(half, 1)
        self._conv_linear = _pointwise(half, half, activation)

    def forward(self, x: Tensor) -> Tensor:
        kept, changed = paddle.split(x, 2, 1)
        return _interleave(kept, self._conv_linear(self._conv_dw(self._conv_pw(changed))))


class _ShrinkingUnit(nn.Layer):
    def __init__(self, inputs: int, half: int, activation: Any) -> None:
        super().__init__()
        self._conv_dw_1, self._conv_linear_1 = _depthwise(inputs, 2), _pointwise(inputs, half, activation)
        self._conv_pw_2, self._conv_dw_2 = _pointwise(inputs, half, activation), _depthwise(half, 2)
        self._conv_linear_2 = _pointwise(half, half, activation)

    def forward(self, x: Tensor) -> Tensor:
        left = self._conv_linear_1(self._conv_dw_1(x))
        return _interleave(left, self._conv_linear_2(self._conv_dw_2(self._conv_pw_2(x))))


class ShuffleNetV2(Classifier):
    """Units that change half of the channels and shuffle them into the rest. `act` is "relu" or "swish"."""

    def __init__(self, scale: float = 1.0, act: str = "relu", num_classes: int = 1000, with_pool: bool = True) -> None:
        *widths, last = choose(_WIDTHS, scale, "scale")
        activation = choose({"relu": nn.ReLU, "swish": nn.Swish, None: None}, act, "act")
        body: Layers = {"_conv1": ConvNormActivation(3, 24, 3, 2, activation_layer=activation)}
        body["_max_pool"] = nn.MaxPool2D(3, 2, 1)
        for stage, count, inputs, width in zip((2, 3, 4), (4, 8, 4), (24, *widths), widths):
            body[f"{stage}_1"] = _ShrinkingUnit(inputs, width // 2, activation)
            body |= {f"{stage}_{number}": _Unit(width // 2, activation) for number in range(2, count + 1)}
        body["_last_conv"] = _pointwise(widths[-1], last, activation)
        pool: Layers = {"_pool2d_avg": nn.AdaptiveAvgPool2D(1)}
        super().__init__(body, pool, lambda: {"_fc": nn.Linear(last, num_classes)}, num_classes, with_pool)
        self.scale = scale


shufflenet_v2_x0_25 = builder("shufflenet_v2_x0_25", ShuffleNetV2, 0.25)
shufflenet_v2_x0_33 = builder("shufflenet_v2_x0_33", ShuffleNetV2, 0.33)
shufflenet_v2_x0_5 = builder("shufflenet_v2_x0_5", ShuffleNetV2, 0.5)
shufflenet_v2_x1_0 = builder("shufflenet_v2_x1_0", ShuffleNetV2, 1.0)
shufflenet_v2_x1_5 = builder("shufflenet_v2_x1_5", ShuffleNetV2, 1.5)
shufflenet_v2_x2_0 = builder("shufflenet_v2_x2_0", ShuffleNetV2, 2.0)
shufflenet_v2_swish = builder("shufflenet_v2_swish", ShuffleNetV2, 1.0, "swish")
