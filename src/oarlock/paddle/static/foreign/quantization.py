"""Rules for quantized models. They round as the integers would, and compute in floats."""

from __future__ import annotations

from oarlock import paddle
from oarlock.core.tensor import Tensor

from .table import rule


def _along(scale: Tensor, x: Tensor, axis: int) -> Tensor:
    return scale.reshape([-1 if at == axis else 1 for at in range(x.ndim)])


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
    top, scale = 2 ** (bit_length - 1) - 1, _along(scale, x, quant_axis)
    if type == "dequantize_linear":
        return x.astype(scale.dtype) * scale / top
    return _rounded(x * top / scale.clip(min=1e-30), round_type).clip(-top - 1 + round_type, top)


@rule(
    "fake_quantize_dequantize_moving_average_abs_max fake_quantize_dequantize_abs_max "
    "fake_channel_wise_quantize_dequantize_abs_max"
)
def there_and_back(
    x: Tensor, in_scale: Tensor | None = None, *, quant_axis: int = -1, bit_length: int = 8, round_type: int = 1
) -> Tensor:
    others = [axis for axis in range(x.ndim) if axis != quant_axis]
    scale = (x.abs().max(others, keepdim=True) if in_scale is None else in_scale).detach().clip(min=1e-30)
    top = 2 ** (bit_length - 1) - 1
    return _rounded(x * top / scale, round_type).clip(-top - 1 + round_type, top) * scale / top


@rule("moving_average_abs_max_scale")
def observe(x: Tensor) -> Tensor:
    return x
