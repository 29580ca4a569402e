"""Simonyan and Zisserman's stacks of 3x3 convolutions (2014)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.paddle import nn
from oarlock.paddle.vision.models.parts import Classifier, Layers
from oarlock.paddle.vision.models.weights import with_weights

_DEPTHS = {"A": (1, 1, 2, 2, 2), "B": (2, 2, 2, 2, 2), "D": (2, 2, 3, 3, 3), "E": (2, 2, 4, 4, 4)}
# The paper's configurations: a number is a convolution's width, and "M" halves the image.
cfgs = {
    letter: [step for width, depth in zip((64, 128, 256, 512, 512), depths) for step in [*[width] * depth, "M"]]
    for letter, depths in _DEPTHS.items()
}


def make_layers(cfg: Sequence[Any], batch_norm: bool = False) -> nn.Sequential:
    """Return the convolutional part for a list such as `cfgs["D"]`."""
    features, channels = nn.Sequential(), 3
    for step in cfg:
        if step == "M":
            features.append(nn.MaxPool2D(2, 2))
            continue
        conv, channels = nn.Conv2D(channels, step, 3, padding=1), step
        features.extend([conv, nn.BatchNorm2D(step), nn.ReLU()] if batch_norm else [conv, nn.ReLU()])
    return features


class VGG(Classifier):
    """`features`, which must give 512 channels, and three linear layers."""

    def __init__(self, features: nn.Layer, num_classes: int = 1000, with_pool: bool = True) -> None:
        def head() -> Layers:
            hidden = [part for size in (512 * 49, 4096) for part in (nn.Linear(size, 4096), nn.ReLU(), nn.Dropout())]
            return {"classifier": nn.Sequential(*hidden, nn.Linear(4096, num_classes))}

        pool: Layers = {"avgpool": nn.AdaptiveAvgPool2D((7, 7))}
        super().__init__({"features": features}, pool, head, num_classes, with_pool)


def _builder(name: str, letter: str) -> Callable[..., VGG]:
    def build(pretrained: bool = False, batch_norm: bool = False, **kwargs: Any) -> VGG:
        """Return the network, with ImageNet weights if `pretrained`. Other options go to `VGG`."""
        model = VGG(make_layers(cfgs[letter], batch_norm), **kwargs)
        return with_weights(model, f"{name}_bn" if batch_norm else name, pretrained)

    build.__name__ = build.__qualname__ = name
    return build


vgg11, vgg13, vgg16, vgg19 = map(_builder, ("vgg11", "vgg13", "vgg16", "vgg19"), "ABDE")
