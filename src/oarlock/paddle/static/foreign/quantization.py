"""Rules for quantized models. They round as the integers would, and compute in floats."""

from __future__ import annotations

from oarlock import paddle
from oarlock.core.tensor import Tensor

from .table import Numbers, Tensors, rule

_SCALES = "Out OutScale"


def _along(scale: Tensor, x: Tensor, axis: int) -> Tensor:
    return scale.reshape([-1 if at == axis else 1 for at in range(x.ndim)])


def _top(bits: int) -> int:
    return 2 ** (bits - 1) - 1


def _rounded(x: Tensor, round_type: int) -> Tensor:
    """Type 0 takes halves to the even neighbour, and type 1 away from zero. Gradients pass straight through."""
    away = x.sign() * (x.abs() + 0.5).floor()
    whole = away if round_type else paddle.where((away - x).abs() == 0.5, (away / 2).trunc() * 2, away)
    return whole.detach() + (x - x.detach())


@rule("quantize_linear dequantize_linear")
def linear(
    x: Tensor,
    scale: Tensor,
    *,
    type: str,
    quant_axis: int = 0,
    bit_length: int = 8,
    round_type: int = 0,
    only_observer: bool = False,
) -> Tensor:
    if only_observer:
        return x
    top, scale = _top(bit_length), _along(scale, x, quant_axis)
    if type == "dequantize_linear":
        return x.astype(scale.dtype) * scale / top
    return _rounded(x * top / scale.clip(min=1e-30), round_type).clip(-top - 1 + round_type, top)


@rule("fake_quantize_abs_max fake_quantize_range_abs_max fake_quantize_moving_average_abs_max", _SCALES)
def quantize(
    x: Tensor, in_scale: Tensor | None = None, *, quant_axis: int = -1, bit_length: int = 8, round_type: int = 1
) -> tuple[Tensor, Tensor]:
    """Without `in_scale`, the scale is the largest magnitude: of each slice along `quant_axis`, or else of all."""
    others = [axis for axis in range(x.ndim) if axis != quant_axis]
    scale, top = (x.abs().max(others).flatten() if in_scale is None else in_scale).detach(), _top(bit_length)
    levels = _rounded(x * top / _along(scale, x, quant_axis).clip(min=1e-30), round_type)
    return levels.clip(-top - 1 + round_type, top), scale


@rule("fake_channel_wise_quantize_abs_max", _SCALES)
def quantize_channels(
    x: Tensor, *, quant_axis: int = 0, bit_length: int = 8, round_type: int = 1
) -> tuple[Tensor, Tensor]:
    return quantize(x, quant_axis=quant_axis, bit_length=bit_length, round_type=round_type)


@rule(
    "fake_quantize_dequantize_moving_average_abs_max fake_quantize_dequantize_abs_max "
    "fake_channel_wise_quantize_dequantize_abs_max",
    _SCALES,
)
def there_and_back(
    x: Tensor, in_scale: Tensor | None = None, *, quant_axis: int = -1, bit_length: int = 8, round_type: int = 1
) -> tuple[Tensor, Tensor]:
    levels, scale = quantize(x, in_scale, quant_axis=quant_axis, bit_length=bit_length, round_type=round_type)
    return levels * _along(scale, x, quant_axis) / _top(bit_length), scale


@rule("fake_dequantize_max_abs dequantize_abs_max")
def dequantize(x: Tensor, scale: Tensor, *, max_range: float) -> Tensor:
    return x.astype(scale.dtype) * _along(scale, x, -1) / max_range


@rule("fake_channel_wise_dequantize_max_abs")
def dequantize_channels(
    x: Tensor, scales: Tensors, *, quant_bits: Numbers, quant_axis: int = 0, x_num_col_dims: int = 1
) -> Tensor:
    """With two scales, `x` is a product: the first is that of its weight's channels, and the second its input's."""
    y = x * _along(scales[0], x, x_num_col_dims if scales[1:] else quant_axis) / _top(quant_bits[0])
    return dequantize(y, scales[1], max_range=_top(quant_bits[1])) if scales[1:] else y


@rule("moving_average_abs_max_scale")
def observe(x: Tensor) -> Tensor:
    return x
