"""Attention as Paddle's GPU kernels spell it. Here the whole matrix of scores is formed."""

from __future__ import annotations

import math
from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle.incubate.nn.refusing import refuse
from oarlock.paddle.nn import functional as F


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Any, **options: Any) -> Tensor:
    """`scaled_dot_product_attention` over [batch, heads, length, width]."""
    query, key, value = (x.transpose([0, 2, 1, 3]) for x in (query, key, value))
    return F.scaled_dot_product_attention(query, key, value, bias, **options).transpose([0, 2, 1, 3])


class LowerTriangularMask:
    """Hides later positions."""

    def materialize(self, shape: Any, dtype: Any = "float32") -> Tensor:
        """Return the mask as numbers to add to the scores."""
        return paddle.full(shape, -math.inf, dtype).triu(1)


def memory_efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    training: bool = True,
) -> Tensor:
    """Attend over [batch, length, heads, width]. `attn_bias` is a tensor, or an object that can `materialize` one."""
    if hasattr(attn_bias, "materialize"):
        attn_bias = attn_bias.materialize([query._shape[1], key._shape[1]], query.dtype)
    return F.scaled_dot_product_attention(query, key, value, attn_bias, p, training=training, scale=scale)


def variable_length_memory_efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seq_lens: Tensor,
    kv_seq_lens: Tensor,
    mask: Tensor | None = None,
    scale: float | None = None,
    causal: bool = False,
    pre_cache_length: int = 0,
) -> Tensor:
    """Attend over padded [batch, heads, length, width]. Results beyond a sequence's length are 0."""
    rows, columns = paddle.arange(query._shape[2]).unsqueeze(1), paddle.arange(key._shape[2])
    hidden = columns >= (kv_seq_lens.reshape([-1, 1, 1, 1]) + pre_cache_length).clip(min=1)
    bias = paddle.where(hidden | (columns > rows + pre_cache_length) if causal else hidden, -math.inf, 0.0)
    if mask is not None:
        bias = bias + mask[..., : query._shape[2], : key._shape[2]]
    return attend(query, key, value, bias, scale=scale).masked_fill(rows >= seq_lens.reshape([-1, 1, 1, 1]), 0)


def masked_multihead_attention(
    x: Tensor,
    cache_kv: Tensor,
    bias: Tensor | None = None,
    src_mask: Tensor | None = None,
    cum_offsets: Any = None,
    sequence_lengths: Tensor | None = None,
    rotary_tensor: Any = None,
    beam_cache_offset: Any = None,
    qkv_out_scale: Any = None,
    out_shift: Any = None,
    out_smooth: Any = None,
    seq_len: int = 1,
    rotary_emb_dims: int = 0,
    use_neox_rotary_style: bool = False,
    compute_dtype: str = "default",
    out_scale: float = -1,
    quant_round_type: int = 1,
    quant_max_bound: float = 127.0,
    quant_min_bound: float = -127.0,
) -> tuple[Tensor, Tensor, None]:
    """Attend from one new position, whose key and value are written into `cache_kv` [2, batch, heads, length, width].

    That position is each sequence's length, or else the last one of `src_mask`.
    """
    name = "masked_multihead_attention"
    refuse(name, cum_offsets=cum_offsets, rotary_tensor=rotary_tensor, beam_cache_offset=beam_cache_offset)
    refuse(name, qkv_out_scale=qkv_out_scale, out_shift=out_shift, out_smooth=out_smooth, out_scale=out_scale > 0)
    _, batch, heads, length, width = cache_kv._shape
    if sequence_lengths is not None:
        now = sequence_lengths.reshape([batch, 1, 1, 1])
    else:
        now = paddle.full([batch, 1, 1, 1], seq_len if src_mask is None else src_mask._shape[-1] - 1, "int64")
    parts = (x if bias is None else x + bias.flatten()).reshape([batch, 3, heads, 1, width]).transpose([1, 0, 2, 3, 4])
    cache_kv.put_along_axis_(now.unsqueeze(0).expand(parts[1:]._shape), parts[1:], 3)
    mask = paddle.where(paddle.arange(length) > now, -math.inf, 0.0)
    if src_mask is not None:
        mask = mask + F.pad(src_mask, [0] * 7 + [length - src_mask._shape[-1]])
    return attend(parts[0], cache_kv[0], cache_kv[1], mask).flatten(1), cache_kv, None
