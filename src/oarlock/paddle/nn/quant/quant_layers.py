"""Layers that round as inference will, so that training can allow for it."""

from __future__ import annotations

import copy
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ir import layout
from oarlock.paddle import tensor
from oarlock.paddle.nn.base import Layer
from oarlock.paddle.nn.common import Identity
from oarlock.paddle.nn.quant.format import fake_quantize


class FakeQuantChannelWiseAbsMax(Layer):
    """Rounds to levels that reach each channel's largest magnitude."""

    def __init__(
        self,
        name: str | None = None,
        channel_num: int | None = None,
        quant_bits: int = 8,
        quant_axis: int | None = 0,
        dtype: str = "float32",
        quant_on_weight: bool = False,
        reduce_type: Any = None,
    ) -> None:
        super().__init__()
        self._quant_bits, self._quant_axis = quant_bits, quant_axis
        self.register_buffer("_scale", tensor.zeros([channel_num or 1], dtype) if quant_on_weight else None)

    def forward(self, input: Tensor) -> Tensor:
        channels = None if self._quant_axis is None else layout.normalize_axis(self._quant_axis, input.ndim)
        others = [axis for axis in range(input.ndim) if axis != channels]
        scale = (input.detach().abs().max(others) if others else input.detach().abs()).flatten()
        if self._scale is not None:
            tensor.assign(scale.astype(self._scale.dtype), self._scale)
        return fake_quantize(input, scale, self._quant_bits, self._quant_axis)


class FakeQuantAbsMax(FakeQuantChannelWiseAbsMax):
    """Rounds to levels that reach the input's largest magnitude."""

    def __init__(
        self,
        name: str | None = None,
        quant_bits: int = 8,
        dtype: str = "float32",
        quant_on_weight: bool = False,
        reduce_type: Any = None,
    ) -> None:
        super().__init__(name, 1, quant_bits, None, dtype, quant_on_weight)


class MovingAverageAbsMaxScale(Layer):
    """Passes its input on. While training, `_scale` follows the inputs' largest magnitudes."""

    _start = 0.0

    def __init__(
        self, name: str | None = None, moving_rate: float = 0.9, dtype: str = "float32", reduce_type: Any = None
    ) -> None:
        super().__init__()
        self._moving_rate = moving_rate
        for key, start in (("_scale", self._start / 1000), ("_state", self._start), ("_accum", self._start)):
            self.register_buffer(key, tensor.full([1], start, dtype))

    def forward(self, input: Tensor) -> Tensor:
        if self.training:
            tensor.assign(self._state * self._moving_rate + 1, self._state)
            tensor.assign(self._accum * self._moving_rate + input.detach().abs().max(), self._accum)
            tensor.assign(self._accum / self._state, self._scale)
        return input


class FakeQuantMovingAverageAbsMax(MovingAverageAbsMaxScale):
    """Rounds to levels that reach a moving average of the inputs' largest magnitudes."""

    _start = 1.0

    def __init__(
        self,
        name: str | None = None,
        moving_rate: float = 0.9,
        quant_bits: int = 8,
        dtype: str = "float32",
        reduce_type: Any = None,
    ) -> None:
        super().__init__(name, moving_rate, dtype)
        self._quant_bits = quant_bits

    def forward(self, input: Tensor) -> Tensor:
        return fake_quantize(super().forward(input), self._scale, self._quant_bits)


class WeightRounding(Layer):
    """Takes over the parameters of a layer, and runs its `forward` with another weight."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self._original = (layer,)  # In a tuple, so that the parameters are not listed twice.

    def _run(self, weight: Tensor, *inputs: Any, **options: Any) -> Tensor:
        layer = copy.copy(self._original[0])
        vars(layer)["_parameters"] = {"weight": weight, "bias": self.bias}
        return layer.forward(*inputs, **options)


class QuantizedConv2D(WeightRounding):
    """Runs `layer` on a rounded input with a rounded weight."""

    _output_axis = 0

    def __init__(
        self,
        layer: Layer,
        weight_bits: int = 8,
        activation_bits: int = 8,
        moving_rate: float = 0.9,
        weight_quantize_type: str = "abs_max",
        activation_quantize_type: str = "abs_max",
        weight_pre_layer: Any = None,
        act_pre_layer: Any = None,
        weight_quant_layer: Any = None,
        act_quant_layer: Any = None,
    ) -> None:
        super().__init__(layer)

        def rounding(own_class: Any, kind: str, bits: int, on_weight: bool) -> Layer:
            if own_class is not None:
                return own_class()
            if kind == "abs_max":
                return FakeQuantAbsMax(None, bits, quant_on_weight=on_weight)
            if kind == "moving_average_abs_max":
                return FakeQuantMovingAverageAbsMax(None, moving_rate, bits)
            if kind == "channel_wise_abs_max" and on_weight:
                axis = self._output_axis
                return FakeQuantChannelWiseAbsMax(None, self.weight.shape[axis], bits, axis, quant_on_weight=True)
            raise ValueError(f"{kind!r} is not a way to quantize {'a weight' if on_weight else 'an activation'}.")

        self._fake_quant_weight = rounding(weight_quant_layer, weight_quantize_type, weight_bits, True)
        self._fake_quant_input = rounding(act_quant_layer, activation_quantize_type, activation_bits, False)
        self._weight_preprocess = (weight_pre_layer or Identity)()
        self._act_preprocess = (act_pre_layer or Identity)()

    def forward(self, input: Tensor, *args: Any, **options: Any) -> Tensor:
        weight = self._fake_quant_weight(self._weight_preprocess(self.weight))
        return self._run(weight, self._fake_quant_input(self._act_preprocess(input)), *args, **options)


class QuantizedConv2DTranspose(QuantizedConv2D):
    """Runs a transposed convolution on a rounded input with a rounded weight."""

    _output_axis = 1


class QuantizedLinear(QuantizedConv2D):
    """Runs a linear layer on a rounded input with a rounded weight."""

    _output_axis = 1
