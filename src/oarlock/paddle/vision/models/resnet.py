"""Residual networks (He et al., 2015), with their grouped (ResNeXt) and wide variants."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle import nn
from oarlock.paddle.vision.models.parts import builder, choose, plain_conv

_BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


class _Block(nn.Layer):
    expansion: int

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Any = None,
    ) -> None:
        super().__init__()
        convolutions = self._convolutions(inplanes, planes, stride, groups, base_width, dilation)
        for number, (conv, channels) in enumerate(convolutions, 1):
            self.add_sublayer(f"conv{number}", conv)
            self.add_sublayer(f"bn{number}", (norm_layer or nn.BatchNorm2D)(channels))
        self.relu, self.downsample, self.stride = nn.ReLU(), downsample, stride

    def _join(self, branch: Tensor, x: Tensor) -> Tensor:
        return self.relu(branch + (x if self.downsample is None else self.downsample(x)))


class BasicBlock(_Block):
    """Two 3x3 convolutions beside a shortcut. `groups` and `base_width` apply only to bottlenecks."""

    expansion = 1

    @staticmethod
    def _convolutions(inputs: int, planes: int, stride: int, groups: int, width: int, dilation: int) -> list[Any]:
        first = plain_conv(inputs, planes, 3, stride, dilation=dilation)
        return [(first, planes), (plain_conv(planes, planes, 3, dilation=dilation), planes)]

    def forward(self, x: Tensor) -> Tensor:
        return self._join(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))), x)


class BottleneckBlock(_Block):
    """A 3x3 convolution between two 1x1 ones, beside a shortcut."""

    expansion = 4

    def _convolutions(self, inputs: int, planes: int, stride: int, groups: int, width: int, dilation: int) -> list[Any]:
        inner, outputs = planes * width // 64 * groups, planes * self.expansion
        return [
            (plain_conv(inputs, inner, 1), inner),
            (plain_conv(inner, inner, 3, stride, groups, dilation), inner),
            (plain_conv(inner, outputs, 1), outputs),
        ]

    def forward(self, x: Tensor) -> Tensor:
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.relu(self.bn2(self.conv2(y)))
        return self._join(self.bn3(self.conv3(y)), x)


class ResNet(nn.Layer):
    """Four stages of `block`s. With `num_classes=0` it returns features."""

    def __init__(
        self,
        block: Any,
        depth: int = 50,
        width: int = 64,
        num_classes: int = 1000,
        with_pool: bool = True,
        groups: int = 1,
    ) -> None:
        super().__init__()
        counts = choose(_BLOCKS_PER_STAGE, depth, "depth")
        self.groups, self.base_width, self.num_classes, self.with_pool = groups, width, num_classes, with_pool
        # Subclasses rebuild stages with `_make_layer`, and steer it through these three.
        self._norm_layer, self.inplanes, self.dilation = nn.BatchNorm2D, 64, 1
        self.conv1, self.bn1, self.relu = plain_conv(3, 64, 7, 2), nn.BatchNorm2D(64), nn.ReLU()
        self.maxpool = nn.MaxPool2D(3, 2, 1)
        for stage, count in enumerate(counts):
            self.add_sublayer(f"layer{stage + 1}", self._make_layer(block, 64 << stage, count, 2 if stage else 1))
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D((1, 1))
        if num_classes > 0:
            self.fc = nn.Linear(self.inplanes, num_classes)

    def _make_layer(self, block: Any, planes: int, blocks: int, stride: int = 1, dilate: bool = False) -> nn.Layer:
        inputs, outputs, dilation = self.inplanes, planes * block.expansion, self.dilation
        if dilate:
            self.dilation, stride = dilation * stride, 1
        self.inplanes, shortcut = outputs, None
        if (stride, inputs) != (1, outputs):
            shortcut = nn.Sequential(plain_conv(inputs, outputs, 1, stride), self._norm_layer(outputs))
        shared = {"groups": self.groups, "base_width": self.base_width, "norm_layer": self._norm_layer}
        first = block(inputs, planes, stride, shortcut, self.groups, self.base_width, dilation, self._norm_layer)
        return nn.Sequential(first, *[block(outputs, planes, **shared) for _ in range(blocks - 1)])

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        if self.with_pool:
            x = self.avgpool(x)
        return self.fc(x.flatten(1)) if self.num_classes > 0 else x


resnet18 = builder("resnet18", ResNet, BasicBlock, 18)
resnet34 = builder("resnet34", ResNet, BasicBlock, 34)
resnet50 = builder("resnet50", ResNet, BottleneckBlock, 50)
resnet101 = builder("resnet101", ResNet, BottleneckBlock, 101)
resnet152 = builder("resnet152", ResNet, BottleneckBlock, 152)
resnext50_32x4d = builder("resnext50_32x4d", ResNet, BottleneckBlock, 50, groups=32, width=4)
resnext50_64x4d = builder("resnext50_64x4d", ResNet, BottleneckBlock, 50, groups=64, width=4)
resnext101_32x4d = builder("resnext101_32x4d", ResNet, BottleneckBlock, 101, groups=32, width=4)
resnext101_64x4d = builder("resnext101_64x4d", ResNet, BottleneckBlock, 101, groups=64, width=4)
resnext152_32x4d = builder("resnext152_32x4d", ResNet, BottleneckBlock, 152, groups=32, width=4)
resnext152_64x4d = builder("resnext152_64x4d", ResNet, BottleneckBlock, 152, groups=64, width=4)
wide_resnet50_2 = builder("wide_resnet50_2", ResNet, BottleneckBlock, 50, width=128)
wide_resnet101_2 = builder("wide_resnet101_2", ResNet, BottleneckBlock, 101, width=128)
