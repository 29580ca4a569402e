"""Scaled dot-product attention, under each of the names that Paddle has for it. All run the same operators."""

from __future__ import annotations

import contextlib
import math
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ops import attention as ops
from oarlock.paddle import tensor
from oarlock.paddle.nn.functional.common import dropout as drop
from oarlock.paddle.tensor._api import flexible

Maybe = Tensor | None
_NO_WINDOW = (-1, -1)


def _shared_among(x: Tensor, heads: int) -> Tensor:
    """Repeat each head of keys or values for the query heads that share it."""
    own = x._shape[-3]
    if own not in (1, heads) and (not own or heads % own):
        raise ValueError(f"attention: {heads} query heads cannot share {own} heads of keys and values.")
    return x if own in (1, heads) else tensor.repeat_interleave(x, heads // own, -3)


def scores_of(query: Tensor, key: Tensor, scale: float | None) -> Tensor:
    """Return the scores of tensors of shape [..., heads, length, size]."""
    query = ops.over_root_of_width(query) if scale is None else query * scale
    return tensor.matmul(query, _shared_among(key, query._shape[-3]) if key.ndim > 2 else key, transpose_y=True)


def attend(scores: Tensor, value: Tensor, mask: Maybe, causal: bool, dropout: float) -> tuple[Tensor, Tensor]:
    """Return the weighted values and the weights."""
    weights = drop(ops.attention_weights(scores, mask, causal=bool(causal)), dropout)
    return tensor.matmul(weights, _shared_among(value, scores._shape[-3]) if value.ndim > 2 else value), weights


def _heads_first(*xs: Tensor) -> list[Tensor]:
    if any(x.ndim != xs[0].ndim or x.ndim not in (3, 4) for x in xs):
        raise ValueError(f"attention: expected [batch, length, heads, size], but got {[x.shape for x in xs]}.")
    return [x.transpose([0, 2, 1, 3] if x.ndim == 4 else [1, 0, 2]) for x in xs]


def _by_length(
    qkv: tuple[Tensor, ...], mask: Maybe, causal: bool, dropout: float, scale: float | None, cap: float = 0.0
) -> tuple[Tensor, Tensor, Tensor]:
    """Attend with tensors of shape [batch, length, heads, size]. Return the result, the weights and the scores."""
    query, key, value = _heads_first(*qkv)
    scores = scores_of(query, key, scale)
    scores = tensor.tanh(scores / cap) * cap if cap else scores
    output, weights = attend(scores, value, mask, causal, dropout)
    return _heads_first(output)[0], weights, scores


def _log_sum(scores: Tensor, mask: Tensor) -> Tensor:
    return tensor.logsumexp(tensor.where(mask, scores.astype("float32"), -math.inf), -1)


@flexible
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Maybe = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: str | None = None,
    scale: float | None = None,
    enable_gqa: bool = True,
) -> Tensor:
    """Attend with tensors of shape [batch, length, heads, size]. A mask of numbers is added to the scores."""
    if not enable_gqa and query._shape[-2:-1] != key._shape[-2:-1]:
        raise ValueError(f"attention: without enable_gqa, {query.shape} and {key.shape} need the same heads.")
    return _by_length((query, key, value), attn_mask, is_causal, dropout_p if training else 0.0, scale)[0]


def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    *,
    fixed_seed_offset: Maybe = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
    softmax_scale: float | None = None,
) -> tuple[Tensor, Maybe]:
    """Return `scaled_dot_product_attention`, and the weights or None."""
    rate = _dropout_rate(dropout, training, fixed_seed_offset)
    output, weights, _ = _by_length((query, key, value), None, causal, rate, softmax_scale)
    return output, weights if return_softmax else None


def _dropout_rate(dropout: float, training: bool, fixed_seed_offset: Maybe) -> float:
    if dropout and training and fixed_seed_offset is not None:
        raise NotImplementedError("attention: fixed_seed_offset is a state of CUDA's generator. Use paddle.seed.")
    return dropout if training else 0.0


def _unpacked(qkv: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Split [..., query heads for each key head + 2, key heads, size]."""
    return qkv[..., :-2, :, :].swapaxes(-3, -2).flatten(-3, -2), qkv[..., -2, :, :], qkv[..., -1, :, :]


def flash_attn_qkvpacked(
    qkv: Tensor, dropout: float = 0.0, causal: bool = False, return_softmax: bool = False, **options: Any
) -> tuple[Tensor, Maybe]:
    """Apply `flash_attention` to queries, keys and values that are stacked along axis 2."""
    return flash_attention(*_unpacked(qkv), dropout, causal, return_softmax, **options)


def flash_attn_unpadded(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    scale: float,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    fixed_seed_offset: Maybe = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Maybe]:
    """Attend within each of the sequences that lie end to end in tensors of shape [total length, heads, size]."""
    sizes = {"queries": query._shape[0], "keys": key._shape[0]}
    mask = ops.packed_mask(cu_seqlens_q, cu_seqlens_k, **sizes, window=_NO_WINDOW, causal=causal)
    rate = _dropout_rate(dropout, training, fixed_seed_offset)
    output, weights, _ = _by_length((query, key, value), mask, False, rate, scale)
    return output, weights if return_softmax else None


def flash_attn_varlen_qkvpacked(
    qkv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    scale: float,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    fixed_seed_offset: Maybe = None,
    rng_name: str = "",
    varlen_padded: bool = True,
    training: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Maybe]:
    """Apply `flash_attn_unpadded` to stacked inputs. With `varlen_padded`, each sequence fills `max_seqlen_q` rows."""
    if not varlen_padded:
        layout: Any = cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k
        options: Any = scale, dropout, causal, return_softmax, fixed_seed_offset, rng_name, training
        return flash_attn_unpadded(*_unpacked(qkv), *layout, *options)
    real = tensor.arange(max_seqlen_q) < tensor.diff(cu_seqlens_q).reshape([-1, 1, 1, 1])
    batch = _unpacked(qkv.unflatten(0, [-1, max_seqlen_q]))
    rate = _dropout_rate(dropout, training, fixed_seed_offset)
    output, weights, _ = _by_length(batch, real & real.swapaxes(2, 3), causal, rate, scale)
    return output.flatten(0, 1), weights if return_softmax else None


def flashmask_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    startend_row_indices: Maybe = None,
    *,
    dropout: float = 0.0,
    causal: bool = False,
    window_size: Any = None,
    return_softmax_lse: bool = False,
    return_seed_offset: bool = False,
    fixed_seed_offset: Maybe = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
    softmax_scale: float | None = None,
    block_mask: Maybe = None,
) -> Any:
    """Attend under a mask that is given, for each key, as the ranges of queries that cannot see it."""
    if return_seed_offset or block_mask is not None:
        raise NotImplementedError("flashmask_attention: Oarlock lacks return_seed_offset and block_mask.")
    window = (window_size,) * 2 if isinstance(window_size, int) else tuple(window_size or _NO_WINDOW)
    sizes = {"queries": query._shape[1], "keys": key._shape[1]}
    mask = ops.window_mask(startend_row_indices, **sizes, window=window, causal=causal)
    mask = _shared_among(mask, query._shape[2]) if mask.ndim == 4 else mask
    rate = _dropout_rate(dropout, training, fixed_seed_offset)
    output, _, scores = _by_length((query, key, value), mask, False, rate, softmax_scale)
    return [output, _log_sum(scores, mask)] if return_softmax_lse else output


def flash_attention_v3_varlen(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    *,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = _NO_WINDOW,
    softcap: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Attend as `flash_attn_unpadded` does, within a window. Return the result and each row's log-sum-exp."""
    sizes = {"queries": query._shape[0], "keys": key._shape[0]}
    mask = ops.packed_mask(cu_seqlens_q, cu_seqlens_k, **sizes, window=tuple(window_size), causal=causal)
    output, _, scores = _by_length((query, key, value), mask, False, 0.0, softmax_scale, softcap)
    return output, _log_sum(scores, mask)


@flexible
def sparse_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_csr_offset: Tensor,
    sparse_csr_columns: Tensor,
    key_padding_mask: Maybe = None,
    attn_mask: Maybe = None,
) -> Tensor:
    """Attend at the places that compressed sparse rows list. Tensors are [batch, heads, length, size]."""
    mask = ops.sparse_rows_mask(sparse_csr_offset, sparse_csr_columns, keys=key._shape[-2])
    mask = mask if key_padding_mask is None else mask & (key_padding_mask != 0).unsqueeze([1, 2])
    mask = mask if attn_mask is None else mask & (attn_mask != 0)
    return attend(scores_of(query, key, None), value, mask, False, 0.0)[0]


def sdp_kernel(enable_math: bool = False, enable_flash: bool = True, enable_mem_efficient: bool = True) -> Any:
    """Choose among GPU kernels for a block. There is one implementation here, so this changes nothing."""
    return contextlib.nullcontext()


def _select_sdp(head_dim: int) -> str:
    return "math"
