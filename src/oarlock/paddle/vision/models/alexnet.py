"""Krizhevsky's network (2012)."""

from __future__ import annotations

from oarlock.paddle import nn
from oarlock.paddle.vision.models.parts import Classifier, Layers, builder, chain, old_dropout, within


def _conv(inputs: int, outputs: int, taps: int, stride: int, padding: int) -> nn.Layer:
    attr = within((inputs * taps**2) ** -0.5)
    return nn.Conv2D(inputs, outputs, taps, stride, padding, weight_attr=attr, bias_attr=attr)


def _pooled(conv: nn.Layer) -> nn.Layer:
    return chain(_conv=conv, relu=nn.ReLU(), _pool=nn.MaxPool2D(3, 2))


class AlexNet(Classifier):
    """Five convolutions and three linear layers, for 224x224 images."""

    def __init__(self, num_classes: int = 1000) -> None:
        body: Layers = {
            "_conv1": _pooled(_conv(3, 64, 11, 4, 2)),
            "_conv2": _pooled(_conv(64, 192, 5, 1, 2)),
            "_conv3": _conv(192, 384, 3, 1, 1),
            "_relu3": nn.ReLU(),
            "_conv4": _conv(384, 256, 3, 1, 1),
            "_relu4": nn.ReLU(),
            "_conv5": _pooled(_conv(256, 256, 3, 1, 1)),
        }

        def head() -> Layers:
            attr = within(1 / 96)
            return {
                "_drop1": old_dropout(0.5),
                "_fc6": nn.Linear(256 * 36, 4096, attr, attr),
                "_relu6": nn.ReLU(),
                "_drop2": old_dropout(0.5),
                "_fc7": nn.Linear(4096, 4096, attr, attr),
                "_relu7": nn.ReLU(),
                "_fc8": nn.Linear(4096, num_classes, attr, attr),
            }

        super().__init__(body, {}, head, num_classes, False)


alexnet = builder("alexnet", AlexNet)
