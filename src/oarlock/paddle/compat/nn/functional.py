"""Layer functions with PyTorch's arguments and layouts."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ops import padding
from oarlock.paddle.nn import functional as F
from oarlock.paddle.tensor.construction import ones
from oarlock.paddle.tensor.special import softmax

__all__ = ["linear", "pad", "scaled_dot_product_attention", "softmax", "unfold"]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `input @ weight.T + bias`."""
    product = input.matmul(weight, transpose_y=True)
    return product if bias is None else product + bias


def pad(input: Tensor, pad: Any, mode: str = "constant", value: float = 0.0) -> Tensor:
    """Pad by (before, after) pairs that start from the last axis."""
    return padding.pad(input, value, mode=mode, widths=pad, from_left=False)


def unfold(input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Tensor:
    """Return each patch of an image as a column."""
    return F.unfold(input, kernel_size, stride, padding, dilation)


def attention_weights(query: Tensor, key: Tensor, biases: list[Tensor], is_causal: bool, scale: float | None) -> Tensor:
    """Return the softmax of the scores, to which each bias is added. A bool bias says which scores count."""
    scores = query.matmul(key, transpose_y=True) * (query.shape[-1] ** -0.5 if scale is None else scale)
    for bias in [*biases, *[ones(scores._shape[-2:], "bool").tril()] * is_causal]:
        scores = scores.masked_fill(~bias, -float("inf")) if bias.dtype.name == "bool" else scores + bias
    return scores.softmax(-1)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Attend with tensors [batch, heads, length, size]. With `enable_gqa`, groups of heads share keys and values."""
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    weights = attention_weights(query, key, [] if attn_mask is None else [attn_mask], is_causal, scale)
    return F.dropout(weights, dropout_p) @ value
