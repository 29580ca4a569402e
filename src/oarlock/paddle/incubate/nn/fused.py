"""The fused functions as layers, with Paddle's state-dict keys."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle import nn
from oarlock.paddle.incubate.nn import functional
from oarlock.paddle.incubate.nn.refusing import refuse


def _norm(layer: nn.Layer, size: int, scale_attr: Any, bias_attr: Any, wanted: bool = True) -> tuple[Any, Any]:
    if not wanted:
        return None, None
    scale = layer.create_parameter([size], scale_attr, default_initializer=nn.initializer.Constant(1.0))
    return scale, layer.create_parameter([size], bias_attr, is_bias=True)


def _affine(layer: nn.Layer, shape: list[int], bias_shape: list[int], *attrs: Any) -> tuple[Any, Any]:
    return layer.create_parameter(shape, attrs[0]), layer.create_parameter(bias_shape, attrs[1], is_bias=True)


class FusedLinear(nn.Layer):
    """`nn.Linear`, whose weight may be stored transposed."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        transpose_weight: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        shape = [out_features, in_features] if transpose_weight else [in_features, out_features]
        self.weight, self.bias = _affine(self, shape, [out_features], weight_attr, bias_attr)
        self.transpose_weight, self.name = transpose_weight, name

    def forward(self, input: Tensor) -> Tensor:
        return functional.fused_linear(input, self.weight, self.bias, self.transpose_weight)


class FusedDropoutAdd(nn.Layer):
    """`dropout(x) + y`."""

    def __init__(self, p: float = 0.5, mode: str = "upscale_in_train", name: str | None = None) -> None:
        super().__init__()
        self.p, self.mode = p, mode

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return functional.fused_dropout_add(x, y, self.p, self.training, self.mode)


class FusedBiasDropoutResidualLayerNorm(nn.Layer):
    """`layer_norm(residual + dropout(x + bias))`."""

    def __init__(
        self,
        embed_dim: int,
        dropout_rate: float = 0.5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        epsilon: float = 1e-5,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.linear_bias = self.create_parameter([embed_dim], bias_attr, is_bias=True)
        self.ln_scale, self.ln_bias = _norm(self, embed_dim, weight_attr, bias_attr)
        self.dropout_rate, self._epsilon = dropout_rate, epsilon

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        rest = self.linear_bias, self.ln_scale, self.ln_bias, self.dropout_rate, self._epsilon, self.training
        return functional.fused_bias_dropout_residual_layer_norm(x, residual, *rest)


class FusedMultiHeadAttention(nn.Layer):
    """Self-attention with its residual connection and norm. A mask of bools or integers keeps what is not 0."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout_rate: float = 0.5,
        attn_dropout_rate: float = 0.5,
        kdim: int | None = None,
        vdim: int | None = None,
        normalize_before: bool = False,
        need_weights: bool = False,
        qkv_weight_attr: Any = None,
        qkv_bias_attr: Any = None,
        linear_weight_attr: Any = None,
        linear_bias_attr: Any = None,
        pre_ln_scale_attr: Any = None,
        pre_ln_bias_attr: Any = None,
        ln_scale_attr: Any = None,
        ln_bias_attr: Any = None,
        epsilon: float = 1e-5,
        nranks: int = 1,
        ring_id: int = -1,
        transpose_qkv_wb: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        size, title = embed_dim, type(self).__name__
        refuse(title, need_weights=need_weights, nranks=nranks != 1, ring_id=ring_id != -1)
        refuse(title, kdim=kdim not in (None, size), vdim=vdim not in (None, size))
        if num_heads < 1 or size % num_heads:
            raise ValueError(f"{title}: {size} features do not divide into {num_heads} heads.")
        split = [3, num_heads, size // num_heads]
        shapes = ([size, 3 * size], [3 * size]) if transpose_qkv_wb else ([*split, size], split)
        self.qkv_weight, self.qkv_bias = _affine(self, *shapes, qkv_weight_attr, qkv_bias_attr)
        self.linear_weight, self.linear_bias = _affine(self, [size, size], [size], linear_weight_attr, linear_bias_attr)
        self.pre_ln_scale, self.pre_ln_bias = _norm(self, size, pre_ln_scale_attr, pre_ln_bias_attr, normalize_before)
        self.ln_scale, self.ln_bias = _norm(self, size, ln_scale_attr, ln_bias_attr, not normalize_before)
        self.embed_dim, self.num_heads, self.head_dim = size, num_heads, split[2]
        self.normalize_before, self.transpose_qkv_wb, self._epsilon = normalize_before, transpose_qkv_wb, epsilon
        self.dropout_rate, self.attn_dropout_rate = dropout_rate, attn_dropout_rate

    def forward(
        self, query: Tensor, key: Any = None, value: Any = None, attn_mask: Any = None, cache: Any = None
    ) -> Any:
        if any(other is not None and other is not query for other in (key, value)):
            raise ValueError("FusedMultiHeadAttention attends to its query only. Use nn.MultiHeadAttention.")
        if attn_mask is not None and not attn_mask.dtype.is_inexact:
            attn_mask = paddle.where(attn_mask != 0, 0.0, -1e9)
        norms = self.normalize_before, self.pre_ln_scale, self.pre_ln_bias, self.ln_scale, self.ln_bias, self._epsilon
        rest = self.qkv_bias, self.linear_bias, cache, attn_mask, self.dropout_rate, self.attn_dropout_rate
        return functional.fused_multi_head_attention(
            query,
            self.qkv_weight,
            self.linear_weight,
            *norms,
            *rest,
            self._epsilon,
            self.training,
            num_heads=self.num_heads,
            transpose_qkv_wb=self.transpose_qkv_wb,
        )


class FusedFeedForward(nn.Layer):
    """Two linear layers with their residual connection and norm."""

    def __init__(
        self,
        d_model: int,
        dim_feedforward: int,
        dropout_rate: float = 0.1,
        epsilon: float = 1e-5,
        activation: str = "relu",
        act_dropout_rate: float | None = None,
        normalize_before: bool = False,
        linear1_weight_attr: Any = None,
        linear1_bias_attr: Any = None,
        linear2_weight_attr: Any = None,
        linear2_bias_attr: Any = None,
        ln1_scale_attr: Any = None,
        ln1_bias_attr: Any = None,
        ln2_scale_attr: Any = None,
        ln2_bias_attr: Any = None,
        nranks: int = 1,
        ring_id: int = -1,
        name: str | None = None,
    ) -> None:
        super().__init__()
        refuse(type(self).__name__, nranks=nranks != 1, ring_id=ring_id != -1)
        size, inner = d_model, dim_feedforward
        first = _affine(self, [size, inner], [inner], linear1_weight_attr, linear1_bias_attr)
        second = _affine(self, [inner, size], [size], linear2_weight_attr, linear2_bias_attr)
        self._linear1_weight, self._linear1_bias, self._linear2_weight, self._linear2_bias = *first, *second
        self._ln1_scale, self._ln1_bias = _norm(self, size, ln1_scale_attr, ln1_bias_attr, normalize_before)
        self._ln2_scale, self._ln2_bias = _norm(self, size, ln2_scale_attr, ln2_bias_attr, not normalize_before)
        inner_rate = dropout_rate if act_dropout_rate is None else act_dropout_rate
        self._options: Any = inner_rate, dropout_rate, activation, epsilon, epsilon, normalize_before

    def forward(self, src: Tensor, cache: Any = None) -> Tensor:
        linears = self._linear1_weight, self._linear2_weight, self._linear1_bias, self._linear2_bias
        norms = self._ln1_scale, self._ln1_bias, self._ln2_scale, self._ln2_bias
        options: Any = *self._options, self.training
        return functional.fused_feedforward(src, *linears, *norms, *options)


class FusedTransformerEncoderLayer(nn.Layer):
    """`FusedMultiHeadAttention`, then `FusedFeedForward`. Each attr is for both, or is a pair."""

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout_rate: float = 0.1,
        activation: str = "relu",
        attn_dropout_rate: float | None = None,
        act_dropout_rate: float | None = None,
        normalize_before: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        super().__init__()
        first, second = zip(
            *[attr if isinstance(attr, list | tuple) else [attr] * 2 for attr in (weight_attr, bias_attr)]
        )
        rates = dropout_rate, dropout_rate if attn_dropout_rate is None else attn_dropout_rate
        self.fused_attn = FusedMultiHeadAttention(
            d_model, nhead, *rates, None, None, normalize_before, False, *first * 4
        )
        options = dropout_rate, 1e-5, activation, act_dropout_rate, normalize_before
        self.ffn = FusedFeedForward(d_model, dim_feedforward, *options, *second * 2)

    def forward(self, src: Tensor, src_mask: Any = None, cache: Any = None) -> Any:
        attended = self.fused_attn(src, attn_mask=src_mask, cache=cache)
        return self.ffn(attended) if cache is None else (self.ffn(attended[0]), attended[1])
