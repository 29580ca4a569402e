"""Linear layers whose weights are stored in 8 or 4 bits.

A quantized weight is int8 [outputs, inputs]. With 4 bits each byte holds two outputs, the even one in its low half.
`arch` names a GPU's packing in Paddle, and changes nothing here.
"""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle import tensor
from oarlock.paddle.nn import functional as F

_LARGEST = {"weight_only_int8": 127, "llm.int8": 127, "weight_only_int4": 7}


def _largest(algo: str) -> int:
    if algo not in _LARGEST:
        raise ValueError(f"the quantization must be one of {list(_LARGEST)}, not {algo!r}.")
    return _LARGEST[algo]


def weight_quantize(
    x: Tensor, algo: str = "weight_only_int8", arch: Any = None, group_size: int = -1
) -> tuple[Tensor, Tensor]:
    """Return the weight [inputs, outputs] quantized, and a scale for each output, or for each group of its inputs."""
    largest, group = _largest(algo), x.shape[0] if group_size == -1 else group_size
    if x.ndim != 2 or group < 1 or x.shape[0] % group or (largest == 7 and x.shape[1] % 2):
        raise ValueError(f"weight_quantize: a weight of shape {x.shape} does not fit {algo} in groups of {group}.")
    groups = x.detach().astype("float32").reshape([-1, group, x.shape[1]])
    scale = (groups.abs().max(1, keepdim=True) / largest).astype(x.dtype)
    levels = (groups / tensor.where(scale > 0, scale, 1)).round().clip(-largest, largest)
    levels = levels.reshape(x.shape).mT.astype("int32")
    if largest == 7:
        levels = levels[1::2] * 16 + levels[::2] % 16
    return levels.astype("int8"), scale.flatten() if group_size == -1 else scale.squeeze(1)


def weight_dequantize(
    x: Tensor, scale: Tensor, algo: str = "weight_only_int8", out_dtype: Any = "float16", group_size: int = -1
) -> Tensor:
    """Return the weight [inputs, outputs] that `weight_quantize` rounded to. The scales' shape gives the groups."""
    levels = x.astype("int32")
    if _largest(algo) == 7:
        levels = tensor.stack([(levels + 8) % 16 - 8, levels // 16], 1).flatten(0, 1)
    scale = scale.astype("float32").reshape([-1, 1, levels.shape[0]])
    return (levels.mT.reshape([scale.shape[0], -1, levels.shape[0]]) * scale).flatten(0, 1).astype(out_dtype)


def weight_only_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    weight_scale: Tensor | None = None,
    weight_dtype: str = "int8",
    arch: Any = None,
    group_size: int = -1,
) -> Tensor:
    """Apply a linear layer with a quantized weight. Gradients reach `x`."""
    if weight_scale is None:
        raise ValueError("a quantized weight needs its weight_scale.")
    return F.linear(x, weight_dequantize(weight, weight_scale, f"weight_only_{weight_dtype}", x.dtype), bias)


def llm_int8_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, weight_scale: Tensor | None = None, threshold: float = 6.0
) -> Tensor:
    """As `weight_only_linear`, with each row of `x` rounded to 8 bits too, but for features that pass `threshold`."""
    outlying = (x.abs() > threshold).reshape([-1, x.shape[-1]]).any(0)
    step = (x.masked_fill(outlying, 0).abs().max(-1, keepdim=True).astype("float32") / 127).clip(min=1e-30)
    rounded = ((x / step).round() * step).astype(x.dtype)
    return weight_only_linear(tensor.where(outlying, x, rounded), weight, bias, weight_scale)
