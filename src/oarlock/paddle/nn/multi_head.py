"""Multi-head attention."""

from __future__ import annotations

from collections import namedtuple
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ir.dtypes import as_dtype
from oarlock.paddle import tensor
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.base import Layer
from oarlock.paddle.nn.common import Linear


def _convert_attention_mask(attn_mask: Any, dtype: Any) -> Any:
    """Return a mask to add to scores. In one of bools or integers, 0 hides a position."""
    if attn_mask is None or attn_mask.dtype is as_dtype(dtype):
        return attn_mask
    if attn_mask.dtype.is_floating:
        return attn_mask.astype(dtype)
    # The penalty must be finite in float16 too, or a row that is all hidden would be NaN.
    return (attn_mask.astype(dtype) - 1.0) * (1e4 if as_dtype(dtype).name == "float16" else 1e9)


class MultiHeadAttention(Layer):
    """Attention with learnt projections, on tensors of shape [batch, length, features]."""

    # Keys and values as [batch, heads, length, size]. Each call extends a Cache, and only reads a StaticCache.
    Cache = namedtuple("Cache", ("k", "v"))
    StaticCache = namedtuple("StaticCache", ("k", "v"))

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        super().__init__()
        if embed_dim <= 0 or num_heads <= 0 or embed_dim % num_heads:
            raise ValueError(f"MultiHeadAttention: {embed_dim} features cannot be shared among {num_heads} heads.")
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim or embed_dim, vdim or embed_dim
        self.num_heads, self.head_dim = num_heads, embed_dim // num_heads
        self.dropout, self.need_weights = dropout, need_weights
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            Linear(size, embed_dim, weight_attr, bias_attr) for size in (embed_dim, self.kdim, self.vdim, embed_dim)
        )

    def _heads(self, x: Tensor) -> Tensor:
        if x.ndim != 3:
            raise ValueError(f"MultiHeadAttention: expected [batch, length, features], but got {x.ndim} dimensions.")
        return x.reshape([0, 0, self.num_heads, self.head_dim]).transpose([0, 2, 1, 3])

    def compute_kv(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Project keys and values, and split them into heads."""
        return self._heads(self.k_proj(key)), self._heads(self.v_proj(value))

    def _prepare_qkv(self, query: Tensor, key: Tensor, value: Tensor, cache: Any = None) -> tuple[Any, ...]:
        q = self._heads(self.q_proj(query))
        k, v = cache if isinstance(cache, self.StaticCache) else self.compute_kv(key, value)
        if isinstance(cache, self.Cache):
            k, v = cache = self.Cache(tensor.concat([cache.k, k], 2), tensor.concat([cache.v, v], 2))
        return (q, k, v) if cache is None else (q, k, v, cache)

    def gen_cache(self, key: Tensor, value: Any = None, type: Any = Cache) -> Any:
        """Return a StaticCache of projected keys and values, or a Cache: an empty one, or one of `key` and `value`."""
        if type is self.StaticCache:
            return self.StaticCache(*self.compute_kv(key, key if value is None else value))
        if value is not None:
            return self.Cache(key, value)
        shape = [key._shape[0], self.num_heads, 0, self.head_dim]
        return self.Cache(tensor.zeros(shape, key.dtype), tensor.zeros(shape, key.dtype))

    def forward(
        self, query: Tensor, key: Any = None, value: Any = None, attn_mask: Any = None, cache: Any = None
    ) -> Any:
        """Return the output, then the weights if `need_weights`, and then the cache if one was given."""
        key, value = query if key is None else key, query if value is None else value
        q, k, v, *caches = self._prepare_qkv(query, key, value, cache)
        scores = tensor.matmul(q * self.head_dim**-0.5, k, transpose_y=True)
        if attn_mask is not None:
            scores = scores + _convert_attention_mask(attn_mask, scores.dtype)
        weights = F.dropout(F.softmax(scores), self.dropout, training=self.training)
        output = self.out_proj(tensor.matmul(weights, v).transpose([0, 2, 1, 3]).flatten(2))
        extras = [weights, *caches] if self.need_weights else caches
        return (output, *extras) if extras else output
