"""What layers become under `quantization.QAT` and `PTQ`."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle.nn.base import Layer
from oarlock.paddle.nn.quant.format import ConvertibleQuantedLayer
from oarlock.paddle.nn.quant.quant_layers import WeightRounding


def _instance(factory: Any, layer: Layer) -> Any:
    return None if factory is None else factory._instance(layer)


def _through(quanter: Any, x: Tensor) -> Tensor:
    return x if quanter is None else quanter(x)


class Stub(Layer):
    """Marks a place, such as before a function call, where an observer is to go. Until then it changes nothing."""

    def __init__(self, observer: Any = None) -> None:
        super().__init__()
        self._observer = observer

    def forward(self, input: Tensor) -> Tensor:
        return input


class QuanterStub(Layer):
    """A `Stub` with its observer in place."""

    def __init__(self, layer: Stub, q_config: Any) -> None:
        super().__init__()
        self._observer = _instance(layer._observer or q_config.activation, layer)

    def forward(self, input: Tensor) -> Tensor:
        return _through(self._observer, input)


class _Quanted(WeightRounding, ConvertibleQuantedLayer):
    def __init__(self, layer: Layer, q_config: Any) -> None:
        super().__init__(layer)
        self.weight_quanter = _instance(q_config.weight, layer)
        self.activation_quanter = _instance(q_config.activation, layer)

    def forward(self, input: Tensor) -> Tensor:
        return self._run(_through(self.weight_quanter, self.weight), _through(self.activation_quanter, input))

    def weights_to_quanters(self) -> list[tuple[str, str]]:
        return [("weight", "weight_quanter")]

    def activation_quanters(self) -> list[str]:
        return ["activation_quanter"]


class QuantedLinear(_Quanted):
    """A linear layer whose input and weight pass through quanters."""


class QuantedConv2D(_Quanted):
    """A convolution whose input and weight pass through quanters."""
