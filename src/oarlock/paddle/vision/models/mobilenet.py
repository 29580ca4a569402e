"""The three generations of MobileNet (Howard et al., 2017 and 2019; Sandler et al., 2018)."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle import nn
from oarlock.paddle.vision.models.parts import Classifier, ConvNormActivation, Layers, chain, plain_conv
from oarlock.paddle.vision.models.weights import with_weights


def _make_divisible(v: float, divisor: int = 8, min_value: int | None = None) -> int:
    """Round a width to a multiple of `divisor`, losing at most a tenth of it."""
    width = max(min_value or divisor, int(v + divisor / 2) // divisor * divisor)
    return width + divisor if width < 0.9 * v else width


class _Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


def _block(layers: Layers, keeps_shape: bool) -> nn.Layer:
    return (_Residual if keeps_shape else nn.Sequential)(*layers.items())


class MobileNetV1(Classifier):
    """Depthwise separable convolutions, with widths multiplied by `scale`."""

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        names = "2_1 2_2 3_1 3_2 4_1 4_2 5_1 5_2 5_3 5_4 5_5 5_6 6".split()
        widths = [int(width * scale) for width in (32, 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024)]
        body: Layers = {"conv1": ConvNormActivation(3, widths[0], 3, 2)}
        for name, inputs, outputs in zip(names, widths, widths[1:]):
            stride = 2 if name in ("2_2", "3_2", "4_2", "5_6") else 1
            body[f"conv{name}"] = chain(
                _depthwise_conv=ConvNormActivation(inputs, inputs, 3, stride, groups=inputs),
                _pointwise_conv=ConvNormActivation(inputs, outputs, 1),
            )
        pool: Layers = {"pool2d_avg": nn.AdaptiveAvgPool2D(1)}
        super().__init__(body, pool, lambda: {"fc": nn.Linear(widths[-1], num_classes)}, num_classes, with_pool)
        self.scale = scale


# Expansion, width, repeats and first stride, from table 2 of the paper.
_V2 = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)


class MobileNetV2(Classifier):
    """Inverted residual blocks, with widths multiplied by `scale`."""

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        unit = partial(ConvNormActivation, activation_layer=nn.ReLU6)
        inputs, last = _make_divisible(32 * scale), _make_divisible(1280 * max(scale, 1))
        features = nn.Sequential(unit(3, inputs, stride=2))
        for expansion, width, repeats, first_stride in _V2:
            for stride in [first_stride] + [1] * (repeats - 1):
                inner, outputs = inputs * expansion, _make_divisible(width * scale)
                steps = nn.Sequential(*([unit(inputs, inner, 1)] if expansion > 1 else []))
                steps.append(unit(inner, inner, stride=stride, groups=inner))
                steps.extend([plain_conv(inner, outputs, 1), nn.BatchNorm2D(outputs)])
                features.append(_block({"conv": steps}, (stride, inputs) == (1, outputs)))
                inputs = outputs
        features.append(unit(inputs, last, 1))

        def head() -> Layers:
            return {"classifier": nn.Sequential(nn.Dropout(0.2), nn.Linear(last, num_classes))}

        super().__init__({"features": features}, {"pool2d_avg": nn.AdaptiveAvgPool2D(1)}, head, num_classes, with_pool)
        self.last_channel = last


class _SqueezeExcitation(nn.Sequential):
    def __init__(self, channels: int) -> None:
        inner = _make_divisible(channels // 4)
        super().__init__(
            ("avgpool", nn.AdaptiveAvgPool2D(1)),
            ("fc1", nn.Conv2D(channels, inner, 1)),
            ("activation", nn.ReLU()),
            ("fc2", nn.Conv2D(inner, channels, 1)),
            ("scale_activation", nn.Hardsigmoid()),
        )

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) * input


class _MobileNetV3(Classifier):
    # For each block: its filter size, inner and outer widths, stride, and whether it has squeeze-and-excitation.
    _blocks: tuple[tuple[int, int, int, int, int], ...]
    _blocks_with_relu: int
    _hidden: int

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        norm = partial(nn.BatchNorm2D, epsilon=0.001, momentum=0.99)
        unit = partial(ConvNormActivation, norm_layer=norm, activation_layer=nn.Hardswish)
        inputs, hidden = _make_divisible(16 * scale), _make_divisible(self._hidden * scale)
        first, blocks = unit(3, inputs, 3, 2), nn.Sequential()
        for taps, inner, outputs, stride, excites in self._blocks:
            inner, outputs = _make_divisible(inner * scale), _make_divisible(outputs * scale)
            active = partial(unit, activation_layer=nn.ReLU) if len(blocks) < self._blocks_with_relu else unit
            steps: Layers = {"expand_conv": active(inputs, inner, 1)} if inputs != inner else {}
            steps["bottleneck_conv"] = active(inner, inner, taps, stride, groups=inner)
            if excites:
                steps["mid_se"] = _SqueezeExcitation(inner)
            steps["linear_conv"] = unit(inner, outputs, 1, activation_layer=None)
            blocks.append(_block(steps, (stride, inputs) == (1, outputs)))
            inputs = outputs
        body: Layers = {"conv": first, "blocks": blocks, "lastconv": unit(inputs, 6 * inputs, 1)}

        def head() -> Layers:
            layers = nn.Linear(6 * inputs, hidden), nn.Hardswish(), nn.Dropout(0.2), nn.Linear(hidden, num_classes)
            return {"classifier": nn.Sequential(*layers)}

        super().__init__(body, {"avgpool": nn.AdaptiveAvgPool2D(1)}, head, num_classes, with_pool)
        self.scale, self.last_channel, self.lastconv_out_channels = scale, hidden, 6 * inputs


class MobileNetV3Small(_MobileNetV3):
    """The smaller of the searched networks, with widths multiplied by `scale`."""

    _blocks_with_relu, _hidden = 3, 1024
    _blocks = (
        *[(3, 16, 16, 2, 1), (3, 72, 24, 2, 0), (3, 88, 24, 1, 0)],
        *[(5, 96, 40, 2, 1), (5, 240, 40, 1, 1), (5, 240, 40, 1, 1), (5, 120, 48, 1, 1), (5, 144, 48, 1, 1)],
        *[(5, 288, 96, 2, 1), (5, 576, 96, 1, 1), (5, 576, 96, 1, 1)],
    )


class MobileNetV3Large(_MobileNetV3):
    """The larger of the searched networks, with widths multiplied by `scale`."""

    _blocks_with_relu, _hidden = 6, 1280
    _blocks = (
        *[(3, 16, 16, 1, 0), (3, 64, 24, 2, 0), (3, 72, 24, 1, 0)],
        *[(5, 72, 40, 2, 1), (5, 120, 40, 1, 1), (5, 120, 40, 1, 1)],
        *[(3, 240, 80, 2, 0), (3, 200, 80, 1, 0), (3, 184, 80, 1, 0), (3, 184, 80, 1, 0)],
        *[(3, 480, 112, 1, 1), (3, 672, 112, 1, 1)],
        *[(5, 672, 160, 2, 1), (5, 960, 160, 1, 1), (5, 960, 160, 1, 1)],
    )


def _builder(name: str, network: Any) -> Callable[..., Any]:
    def build(pretrained: bool = False, scale: float = 1.0, **kwargs: Any) -> Any:
        """Return the network, with ImageNet weights if `pretrained`. Other options go to its class."""
        return with_weights(network(scale, **kwargs), f"{name}_x{float(scale)}", pretrained)

    build.__name__ = build.__qualname__ = name
    return build


mobilenet_v1 = _builder("mobilenet_v1", MobileNetV1)
mobilenet_v2 = _builder("mobilenet_v2", MobileNetV2)
mobilenet_v3_small = _builder("mobilenet_v3_small", MobileNetV3Small)
mobilenet_v3_large = _builder("mobilenet_v3_large", MobileNetV3Large)
