"""Densely connected networks (Huang et al., 2016)."""

from __future__ import annotations

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle import nn
from oarlock.paddle.vision.models import parts
from oarlock.paddle.vision.models.parts import Classifier, Layers, builder, chain, plain_conv

# The growth rate, and the lengths of the last two blocks.
_SIZES = {121: (32, 24, 16), 161: (48, 36, 24), 169: (32, 32, 32), 201: (32, 48, 32), 264: (32, 64, 48)}


def _norm_then_conv(inputs: int, outputs: int, taps: int) -> nn.Layer:
    return chain(_batch_norm=nn.BatchNorm(inputs, act="relu"), _conv=plain_conv(inputs, outputs, taps))


class _Growth(nn.Sequential):
    def __init__(self, inputs: int, inner: int, growth: int, dropout: float) -> None:
        super().__init__(
            ("bn_ac_func1", _norm_then_conv(inputs, inner, 1)),
            ("bn_ac_func2", _norm_then_conv(inner, growth, 3)),
            *([("dropout_func", parts.old_dropout(dropout))] if dropout else []),
        )

    def forward(self, input: Tensor) -> Tensor:
        return paddle.concat([input, super().forward(input)], 1)


class DenseNet(Classifier):
    """Four blocks in which each layer sees all earlier ones. Bottlenecks are `bn_size` times the growth rate wide."""

    def __init__(
        self, layers: int = 121, bn_size: int = 4, dropout: float = 0.0, num_classes: int = 1000, with_pool: bool = True
    ) -> None:
        growth, *lengths = parts.choose(_SIZES, layers, "layers")
        width = 2 * growth
        stem = chain(_conv=plain_conv(3, width, 7, 2), _batch_norm=nn.BatchNorm(width, act="relu"))
        body: Layers = {"conv1_func": stem, "pool2d_max": nn.MaxPool2D(3, 2, 1)}
        for stage, length in enumerate((6, 12, *lengths), 2):
            block = body[f"db_conv_{stage}"] = nn.Sequential()
            for number in range(1, length + 1):
                block.add_sublayer(f"conv{stage}_{number}", _Growth(width, bn_size * growth, growth, dropout))
                width += growth
            if stage < 5:
                narrower = _norm_then_conv(width, width // 2, 1)
                body[f"tr_conv{stage}_blk"] = chain(conv_ac_func=narrower, pool2d_avg=nn.AvgPool2D(2, 2))
                width //= 2
        body["batch_norm"] = nn.BatchNorm(width, act="relu")

        def head() -> Layers:
            return {"out": nn.Linear(width, num_classes, parts.within(width**-0.5))}

        super().__init__(body, {"pool2d_avg": nn.AdaptiveAvgPool2D(1)}, head, num_classes, with_pool)


densenet121, densenet161, densenet169, densenet201, densenet264 = (
    builder(f"densenet{layers}", DenseNet, layers) for layers in _SIZES
)
