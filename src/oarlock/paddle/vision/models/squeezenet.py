"""SqueezeNet (Iandola et al., 2016)."""

from __future__ import annotations

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle import nn
from oarlock.paddle.vision.models.parts import builder, chain, choose, old_dropout

# The first convolution's width, filter size and padding, and the fire modules that a pool follows.
_VERSIONS = {"1.0": (96, 7, 0, (3, 7)), "1.1": (64, 3, 1, (2, 4))}


class _Fire(nn.Layer):
    def __init__(self, inputs: int, narrow: int) -> None:
        super().__init__()
        self._conv = chain(_conv=nn.Conv2D(inputs, narrow, 1), relu=nn.ReLU())
        self._conv_path1 = chain(_conv=nn.Conv2D(narrow, 4 * narrow, 1), relu=nn.ReLU())
        self._conv_path2 = chain(_conv=nn.Conv2D(narrow, 4 * narrow, 3, padding=1), relu=nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        x = self._conv(x)
        return paddle.concat([self._conv_path1(x), self._conv_path2(x)], 1)


class SqueezeNet(nn.Layer):
    """Eight fire modules and a 1x1 convolution for the classes. `version` is "1.0" or "1.1"."""

    def __init__(self, version: str, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.version, self.num_classes, self.with_pool = version, num_classes, with_pool
        width, taps, padding, self._pooled = choose(_VERSIONS, version, "version")
        self._conv, self._pool = nn.Conv2D(3, width, taps, 2, padding), nn.MaxPool2D(3, 2)
        for number, narrow in enumerate((16, 16, 32, 32, 48, 48, 64, 64), 1):
            self.add_sublayer(f"_conv{number}", _Fire(width, narrow))
            width = 8 * narrow
        if num_classes > 0:
            self._drop, self._conv9 = old_dropout(0.5), nn.Conv2D(width, num_classes, 1)
        self._avg_pool = nn.AdaptiveAvgPool2D(1)

    def forward(self, inputs: Tensor) -> Tensor:
        x = self._pool(nn.functional.relu(self._conv(inputs)))
        for number in range(1, 9):
            x = getattr(self, f"_conv{number}")(x)
            if number in self._pooled:
                x = self._pool(x)
        if self.num_classes > 0:
            x = self._conv9(self._drop(x))
        return self._avg_pool(nn.functional.relu(x)).flatten(1) if self.with_pool else x


squeezenet1_0 = builder("squeezenet1_0", SqueezeNet, "1.0")
squeezenet1_1 = builder("squeezenet1_1", SqueezeNet, "1.1")
