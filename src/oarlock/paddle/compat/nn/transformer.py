"""Multi-head attention with PyTorch's arguments, masks and parameters."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle import tensor
from oarlock.paddle.compat.nn.functional import linear
from oarlock.paddle.compat.nn.layers import Linear
from oarlock.paddle.nn import Layer, initializer
from oarlock.paddle.nn.functional import pad
from oarlock.paddle.nn.functional.flash_attention import attend, scores_of


def _additive(mask: Tensor, like: Tensor) -> Tensor:
    return mask if mask.dtype.is_floating else tensor.zeros_like(mask, like.dtype).masked_fill(mask != 0, -math.inf)


class MultiheadAttention(Layer):
    """Attention with learnt projections. Tensors are [length, batch, features], and a true mask hides a position."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if embed_dim <= 0 or num_heads <= 0 or embed_dim % num_heads:
            raise ValueError(f"MultiheadAttention: {embed_dim} features cannot be shared among {num_heads} heads.")
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim or embed_dim, vdim or embed_dim
        self.num_heads, self.head_dim, self.dropout = num_heads, embed_dim // num_heads, dropout
        self.batch_first, self.add_zero_attn = batch_first, add_zero_attn
        self._qkv_same_embed_dim = self.kdim == self.vdim == embed_dim
        sizes = {"in": embed_dim} if self._qkv_same_embed_dim else {"q": embed_dim, "k": self.kdim, "v": self.vdim}
        width = 3 * embed_dim // len(sizes)
        create = partial(self.create_parameter, dtype=dtype, device=device)
        for part, size in sizes.items():
            self.add_parameter(f"{part}_proj_weight", create([width, size]))
        for part in sizes:
            self.add_parameter(f"{part}_proj_bias", create([width], bool(bias), is_bias=True))
        self.bias_k, self.bias_v = (
            create([1, 1, embed_dim], bool(add_bias_kv), is_bias=True, default_initializer=initializer.XavierNormal())
            for _ in "kv"
        )
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)

    def _projections(self) -> list[Any]:
        if not self._qkv_same_embed_dim:
            return [(getattr(self, f"{part}_proj_weight"), getattr(self, f"{part}_proj_bias")) for part in "qkv"]
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return list(zip(self.in_proj_weight.chunk(3), biases))

    def _mask(self, q: Tensor, keys: Any, padding: Any, mask: Any, is_causal: bool) -> Any:
        if mask is None and is_causal:
            mask = tensor.ones([q._shape[1], keys], "bool").triu(1)
        masks = [] if padding is None else [_additive(padding, q).reshape([-1, 1, 1, keys])]
        if mask is not None:
            masks.append(_additive(mask.unflatten(0, [-1, self.num_heads]) if mask.ndim == 3 else mask, q))
        return sum(masks[1:], masks[0]) if masks else None

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        is_batch = query.ndim == 3
        inputs = [x.swapaxes(0, int(not self.batch_first)) if is_batch else x.unsqueeze(0) for x in (query, key, value)]
        q, k, v = (linear(x, *projection) for x, projection in zip(inputs, self._projections()))
        mask = self._mask(q, k._shape[1], key_padding_mask, attn_mask, is_causal)
        extras = [] if self.bias_k is None else [(self.bias_k, self.bias_v)]
        extras += [(tensor.zeros([1, 1, self.embed_dim], k.dtype),) * 2] if self.add_zero_attn else []
        for pair in extras:
            k, v = (tensor.concat([x, more.expand([x._shape[0], 1, -1])], 1) for x, more in zip((k, v), pair))
            mask = None if mask is None else pad(mask, [0, 1], pad_from_left_axis=False)
        q, k, v = (x.unflatten(2, [self.num_heads, self.head_dim]).swapaxes(1, 2) for x in (q, k, v))
        output, weights = attend(scores_of(q, k, None), v, mask, False, self.dropout if self.training else 0.0)
        output = self.out_proj(output.swapaxes(1, 2).flatten(2))
        output = output.swapaxes(0, int(not self.batch_first)) if is_batch else output.squeeze(0)
        if not need_weights:
            return output, None
        weights = weights.mean(1) if average_attn_weights else weights
        return output, weights if is_batch else weights.squeeze(0)
