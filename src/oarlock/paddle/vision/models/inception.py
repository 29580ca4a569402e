"""GoogLeNet and Inception V3 (Szegedy et al., 2014 and 2015)."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle import nn
from oarlock.paddle.vision.models import parts
from oarlock.paddle.vision.models.parts import Classifier, Layers, builder, chain, old_dropout, within
from oarlock.paddle.vision.models.parts import ConvNormActivation as Unit


class _Branches(nn.Layer):
    """Runs each branch's layers in turn on the input, and joins the results along the channels.

    The layers of a branch whose names end in "a" or "b" are a last fork: both get the same input.
    """

    def __init__(self, *branches: Layers, relu: bool = False) -> None:
        super().__init__()
        for branch in branches:
            for name, layer in branch.items():
                self.add_sublayer(name, layer)
        self._routes, self._relu = [tuple(branch) for branch in branches], relu

    def forward(self, x: Tensor) -> Tensor:
        ends: list[Tensor] = []
        for route in self._routes:
            y, fork = x, [name for name in route if name[-1] in "ab"]
            for name in route[: len(route) - len(fork)]:
                y = getattr(self, name)(y)
            ends = ends + ([getattr(self, name)(y) for name in fork] or [y])
        joined = paddle.concat(ends, 1)
        return nn.functional.relu(joined) if self._relu else joined


def _conv(inputs: int, outputs: int, taps: int, stride: int = 1) -> nn.Layer:
    return chain(_conv=parts.plain_conv(inputs, outputs, taps, stride))


# From table 1 of the paper: 1x1, 3x3 reduce, 3x3, 5x5 reduce, 5x5 and pool projection.
_MODULES = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}


class GoogLeNet(nn.Layer):
    """Nine inception modules, for 224x224 images. It returns the main output and two auxiliary ones."""

    def __init__(self, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        self._conv, self._pool = _conv(3, 64, 7, 2), nn.MaxPool2D(3, 2)
        self._conv_1, self._conv_2, width = _conv(64, 64, 1), _conv(64, 192, 3), 192
        for name, (one, before_three, three, before_five, five, pooled) in _MODULES.items():
            module = _Branches(
                {"_conv1": _conv(width, one, 1)},
                {"_conv3r": _conv(width, before_three, 1), "_conv3": _conv(before_three, three, 3)},
                {"_conv5r": _conv(width, before_five, 1), "_conv5": _conv(before_five, five, 5)},
                {"_pool": nn.MaxPool2D(3, 1, 1), "_convprj": _conv(width, pooled, 1)},
                relu=True,
            )
            self.add_sublayer(f"_ince{name}", module)
            width = one + three + five + pooled
        if with_pool:
            self._pool_5, self._pool_o1, self._pool_o2 = nn.AdaptiveAvgPool2D(1), nn.AvgPool2D(5, 3), nn.AvgPool2D(5, 3)
        if num_classes > 0:
            last, hidden = within((3 / 1024) ** 0.5), within((3 / 2048) ** 0.5)
            self._drop, self._fc_out = old_dropout(0.4), nn.Linear(1024, num_classes, last)
            self._conv_o1, self._fc_o1 = _conv(512, 128, 1), nn.Linear(1152, 1024, hidden)
            self._drop_o1, self._out1 = old_dropout(0.7), nn.Linear(1024, num_classes, last)
            self._conv_o2, self._fc_o2 = _conv(528, 128, 1), nn.Linear(1152, 1024, hidden)
            self._drop_o2, self._out2 = old_dropout(0.7), nn.Linear(1024, num_classes, last)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = self._pool(self._conv_2(self._conv_1(self._pool(self._conv(inputs)))))
        first = self._ince4a(self._pool(self._ince3b(self._ince3a(x))))
        second = self._ince4d(self._ince4c(self._ince4b(first)))
        main = self._ince5b(self._ince5a(self._pool(self._ince4e(second))))
        if self.with_pool:
            main, first, second = self._pool_5(main), self._pool_o1(first), self._pool_o2(second)
        if self.num_classes > 0:
            main = self._fc_out(self._drop(main).flatten(1))
            # The published weights were trained with a ReLU in the first auxiliary head only.
            first = self._out1(self._drop_o1(nn.functional.relu(self._fc_o1(self._conv_o1(first).flatten(1)))))
            second = self._out2(self._drop_o2(self._fc_o2(self._conv_o2(second).flatten(1))))
        return main, first, second


def _path(name: str, width: int, *steps: tuple[int, Any], shrinks: bool = False) -> Layers:
    """Return a branch of units, each given as its width and filter size. The last halves the image if `shrinks`."""
    layers: Layers = {}
    for number, (outputs, taps) in enumerate(steps, 1):
        window = (2, 0) if shrinks and number == len(steps) else ()
        layers[f"branch{name}_{number}" if len(steps) > 1 else f"branch{name}"] = Unit(width, outputs, taps, *window)
        width = outputs
    return layers


def _averaged(width: int, outputs: int) -> Layers:
    return {"branch_pool": nn.AvgPool2D(3, 1, 1, exclusive=False), "branch_pool_conv": Unit(width, outputs, 1)}


def _forked(name: str) -> Layers:
    return {f"branch{name}a": Unit(384, 384, (1, 3)), f"branch{name}b": Unit(384, 384, (3, 1))}


def _v3_modules() -> list[nn.Layer]:
    row, column, double = (1, 7), (7, 1), ((64, 1), (96, 3), (96, 3))
    return [
        *[
            _Branches(
                _path("1x1", width, (64, 1)),
                _path("5x5", width, (48, 1), (64, 5)),
                _path("3x3dbl", width, *double),
                _averaged(width, pooled),
            )
            for width, pooled in ((192, 32), (256, 64), (288, 64))
        ],
        _Branches(
            _path("3x3", 288, (384, 3), shrinks=True),
            _path("3x3dbl", 288, *double, shrinks=True),
            {"branch_pool": nn.MaxPool2D(3, 2)},
        ),
        *[
            _Branches(
                _path("1x1", 768, (192, 1)),
                _path("7x7", 768, (inner, 1), (inner, row), (192, column)),
                _path("7x7dbl", 768, (inner, 1), (inner, column), (inner, row), (inner, column), (192, row)),
                _averaged(768, 192),
            )
            for inner in (128, 160, 160, 192)
        ],
        _Branches(
            _path("3x3", 768, (192, 1), (320, 3), shrinks=True),
            _path("7x7x3", 768, (192, 1), (192, row), (192, column), (192, 3), shrinks=True),
            {"branch_pool": nn.MaxPool2D(3, 2)},
        ),
        *[
            _Branches(
                _path("1x1", width, (320, 1)),
                _path("3x3_1", width, (384, 1)) | _forked("3x3_2"),
                _path("3x3dbl", width, (448, 1), (384, 3)) | _forked("3x3dbl_3"),
                _averaged(width, 192),
            )
            for width in (1280, 2048)
        ],
    ]


class InceptionV3(Classifier):
    """Eleven inception modules with factored filters, for 299x299 images."""

    def __init__(self, num_classes: int = 1000, with_pool: bool = True) -> None:
        stem = chain(
            conv_1a_3x3=Unit(3, 32, 3, 2, 0),
            conv_2a_3x3=Unit(32, 32, 3, 1, 0),
            conv_2b_3x3=Unit(32, 64, 3),
            max_pool=nn.MaxPool2D(3, 2),
            conv_3b_1x1=Unit(64, 80, 1),
            conv_4a_3x3=Unit(80, 192, 3, 1, 0),
            last_pool=nn.MaxPool2D(3, 2),
        )
        body: Layers = {"inception_stem": stem, "inception_block_list": nn.Sequential(*_v3_modules())}

        def head() -> Layers:
            return {"dropout": old_dropout(0.2), "fc": nn.Linear(2048, num_classes, within(2048**-0.5))}

        super().__init__(body, {"avg_pool": nn.AdaptiveAvgPool2D(1)}, head, num_classes, with_pool)


googlenet = builder("googlenet", GoogLeNet)
inception_v3 = builder("inception_v3", InceptionV3)
