"""Rounding to evenly spaced levels, and the fixed form that a quantized model is converted to."""

from __future__ import annotations

import abc
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle import tensor
from oarlock.paddle.nn.base import Layer


def _step(x: Tensor, scales: Tensor, bits: int, axis: int | None) -> Tensor:
    """Return the distance between levels. Scales are one, one for each place along `axis`, or by groups of rows."""
    if scales.ndim == 2:
        scales = scales.repeat_interleave(x._shape[0] // scales._shape[0], 0)
    elif scales.size > 1:
        scales = scales.reshape([-1] + [1] * (x.ndim - 1 - (axis or 0) % x.ndim))
    elif scales.ndim:
        scales = scales.reshape([])
    return scales.detach().clip(min=1e-30) / (2 ** (bits - 1) - 1)


def fake_quantize(x: Tensor, scales: Tensor, bits: int, axis: int | None = None) -> Tensor:
    """Round `x` to signed levels that reach to `scales`. Gradients pass straight through."""
    step, largest = _step(x, scales, bits, axis), 2 ** (bits - 1) - 1
    levels = (x.detach() / step).clip(-largest, largest)
    rounded = (levels.abs() + 0.5).floor() * levels.sign() * step
    return (x - x.detach() + rounded).astype(x.dtype)


class _Scaled(Layer):
    def __init__(
        self, scales: Any, zero_point: Any = None, quant_axis: Any = None, bit_length: int = 8, group_size: int = 128
    ) -> None:
        super().__init__()
        scales = tensor.to_tensor(scales, "float32")
        zero_point = tensor.zeros_like(scales) if zero_point is None else tensor.to_tensor(zero_point, "float32")
        self.register_buffer("_scales", scales)
        self.register_buffer("_zero_point", zero_point)
        self._quant_axis, self._bit_length = -1 if quant_axis is None else quant_axis, bit_length

    @classmethod
    def from_quanter(cls, quanter: Any) -> Any:
        """Make one with the scales that `quanter` has now."""
        return cls(quanter.scales(), quanter.zero_points(), quanter.quant_axis(), quanter.bit_length())

    def _grid(self, x: Tensor) -> tuple[Tensor, Tensor]:
        step, zero = _step(x, self._scales, self._bit_length, self._quant_axis), self._zero_point
        return step, zero.reshape(step._shape) if zero.size == step.size else zero.max()


class LinearQuanter(_Scaled):
    """Gives each element's level, as a float."""

    def forward(self, input: Tensor) -> Tensor:
        (step, zero), half = self._grid(input), 2 ** (self._bit_length - 1)
        return (input / step + zero).round().clip(-half, half - 1).astype(input.dtype)


class LinearDequanter(_Scaled):
    """Gives each level's value."""

    def forward(self, input: Tensor) -> Tensor:
        step, zero = self._grid(input)
        return ((input - zero) * step).astype(input.dtype)


class LinearQuanterDequanter(Layer):
    """A quanter and then a dequanter. Either may be None."""

    def __init__(self, quanter: Layer | None, dequanter: Layer | None) -> None:
        super().__init__()
        self._quanter, self._dequanter = quanter, dequanter

    @staticmethod
    def from_quanter(quanter: Any) -> LinearQuanterDequanter:
        """Make the pair with the scales that `quanter` has now."""
        return LinearQuanterDequanter(LinearQuanter.from_quanter(quanter), LinearDequanter.from_quanter(quanter))

    def forward(self, input: Tensor) -> Tensor:
        levels = input if self._quanter is None else self._quanter(input)
        return levels if self._dequanter is None else self._dequanter(levels)


class ConvertibleQuantedLayer(Layer, metaclass=abc.ABCMeta):
    """A layer that names its quanters, so that `convert` can fix their scales."""

    def __init__(self) -> None:
        super().__init__()
        self.converted = False

    @abc.abstractmethod
    def weights_to_quanters(self) -> list[tuple[str, str]]:
        """Return the attribute names of each weight and its quanter."""

    @abc.abstractmethod
    def activation_quanters(self) -> list[str]:
        """Return the attribute names of the other quanters."""

    def _convert(self, remain_weight: bool = False) -> None:
        for weight, name in [*self.weights_to_quanters(), *[("", name) for name in self.activation_quanters()]]:
            quanter = getattr(self, name, None)
            if quanter is None or quanter.scales() is None:
                continue
            fixed = LinearQuanterDequanter.from_quanter(quanter)
            if weight and not remain_weight:
                getattr(self, weight).set_value(LinearQuanter.from_quanter(quanter)(getattr(self, weight)))
                fixed = LinearQuanterDequanter(None, fixed._dequanter)
            setattr(self, name, fixed)
        self.converted = True
