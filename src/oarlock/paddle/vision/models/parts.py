"""What the image classifiers are put together from."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle import nn
from oarlock.paddle.vision.models.weights import with_weights

Layers = dict[str, nn.Layer]


class Classifier(nn.Layer):
    """Runs the layers of `body`, then `pool`, then, on flattened features, those that `head()` makes.

    The keys become attribute names, and so state-dict keys. Assigning to such an attribute replaces that step.
    """

    def __init__(
        self, body: Layers, pool: Layers, head: Callable[[], Layers], num_classes: int, with_pool: bool
    ) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        body, last = body | (pool if with_pool else {}), head() if num_classes > 0 else {}
        for name, layer in (body | last).items():
            self.add_sublayer(name, layer)
        self._body_names, self._head_names = tuple(body), tuple(last)

    def forward(self, x: Tensor) -> Tensor:
        for name in self._body_names:
            x = getattr(self, name)(x)
        if self._head_names:
            x = x.flatten(1)
        for name in self._head_names:
            x = getattr(self, name)(x)
        return x


class ConvNormActivation(nn.Sequential):
    """A convolution, a norm and an activation. By default it keeps the image's size, and has a bias only if no norm."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = None,
        groups: int = 1,
        norm_layer: Any = nn.BatchNorm2D,
        activation_layer: Any = nn.ReLU,
        dilation: int = 1,
        bias: Any = None,
    ) -> None:
        if padding is None:
            taps = [kernel_size] * 2 if isinstance(kernel_size, int) else kernel_size
            padding = [(count - 1) // 2 * dilation for count in taps]
        bias = norm_layer is None if bias is None else bias
        super().__init__(
            nn.Conv2D(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias_attr=bias),
            *([norm_layer(out_channels)] if norm_layer else []),
            *([activation_layer()] if activation_layer else []),
        )

    def __getitem__(self, index: Any) -> Any:
        return nn.Sequential(*list(self)[index]) if isinstance(index, slice) else super().__getitem__(index)


def chain(**layers: nn.Layer) -> nn.Sequential:
    return nn.Sequential(*layers.items())


def plain_conv(inputs: int, outputs: int, taps: int, stride: int = 1, groups: int = 1, dilation: int = 1) -> nn.Layer:
    """Return a convolution with no bias, padded so that only its stride shrinks the image."""
    return nn.Conv2D(inputs, outputs, taps, stride, taps // 2 * dilation, dilation, groups, bias_attr=False)


def within(bound: float) -> nn.ParamAttr:
    return nn.ParamAttr(initializer=nn.initializer.Uniform(-bound, bound))


def old_dropout(rate: float) -> nn.Layer:
    """Return the dropout that older networks were trained with, which scales at inference."""
    return nn.Dropout(rate, mode="downscale_in_infer")


def choose(table: dict[Any, Any], key: Any, what: str) -> Any:
    if key not in table:
        raise ValueError(f"{what} must be one of {list(table)}, not {key!r}.")
    return table[key]


def builder(name: str, network: Callable[..., Any], *args: Any, **fixed: Any) -> Callable[..., Any]:
    """Return the public function called `name`, which makes `network(*args, **fixed)`."""

    def build(pretrained: bool = False, **kwargs: Any) -> Any:
        return with_weights(network(*args, **kwargs | fixed), name, pretrained)

    build.__name__ = build.__qualname__ = name
    build.__module__ = network.__module__
    build.__doc__ = f"Return {name}, with ImageNet weights if `pretrained`. Other options go to `{network.__name__}`."
    return build
