"""The functions of `nn.functional` whose signatures differ in PyTorch."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.functional.flash_attention import attend, scores_of
from oarlock.paddle.tensor._api import into


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `input @ weight.T + bias`."""
    return F.linear(input, weight.t(), bias)


def pad(input: Tensor, pad: Any, mode: str = "constant", value: float = 0.0) -> Tensor:
    """Pad by (before, after) pairs, starting from the last axis."""
    return F.pad(input, pad, mode, value or 0.0, pad_from_left_axis=False)


def softmax(input: Tensor, dim: int | None = None, dtype: Any = None, *, out: Tensor | None = None) -> Tensor:
    """Return the softmax along `dim`: by default the first axis of 0, 1 or 3, and otherwise the second."""
    result = F.softmax(input, int(input.ndim not in (0, 1, 3)) if dim is None else dim, dtype)
    return result if out is None else into(out, result)


def unfold(input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Tensor:
    """Return each patch of images as a column."""
    return F.unfold(input, kernel_size, stride, padding, dilation)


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
    """Attend with tensors of shape [batch, heads, length, size]."""
    if not enable_gqa and key._shape[-3:-2] not in ((1,), query._shape[-3:-2]):
        raise ValueError(f"attention: without enable_gqa, {query.shape} and {key.shape} need the same heads.")
    return attend(scores_of(query, key, scale), value, attn_mask, is_causal, dropout_p)[0]
