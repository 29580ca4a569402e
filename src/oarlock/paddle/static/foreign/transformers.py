"""Rules for the fused parts of transformers, as Paddle's `incubate` layers and its optimizer write them."""

from __future__ import annotations

import math
from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle.nn import functional as F

from . import arithmetic, layers
from .fused import activated
from .table import Number, Numbers, Tensors, rule


@rule("swiglu")
def swiglu(x: Tensor, y: Tensor | None = None) -> Tensor:
    x, y = x.chunk(2, -1) if y is None else (x, y)
    return F.silu(x) * y


def _normalized(x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float) -> Tensor:
    return layers.layer_norm(x, scale, bias, epsilon, x.ndim - 1)


def _attended(packed: Tensor, heads: int, mask: Tensor | None, scale: float | None = None) -> Tensor:
    """`packed` is [batch, length, 3 * width]: the queries, keys and values."""
    q, k, v = packed.reshape([0, 0, 3, heads, packed.shape[2] // 3 // heads]).transpose([2, 0, 3, 1, 4]).unbind(0)
    scores = paddle.matmul(q, k, transpose_y=True) * (scale or q.shape[3] ** -0.5)
    return (F.softmax(scores if mask is None else scores + mask) @ v).transpose([0, 2, 1, 3]).flatten(2)


@rule("flash_attn")
def flash_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    fixed_seed_offset: Any = None,
    attn_mask: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    training: bool = False,
) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, attn_mask, dropout, causal, training)


@rule(
    "fused_attention",
    "_ " * 19 + "Y",
    qkv_weight="QKVW",
    out_linear_weight="OutLinearW",
    ln_scale_2="Ln2Scale",
    ln_bias_2="Ln2Bias",
)
def fused_attention(
    x: Tensor,
    ln_scale: Tensor | None = None,
    ln_bias: Tensor | None = None,
    qkv_weight: Tensor = None,  # type: ignore[assignment]
    qkv_bias: Tensor | None = None,
    cache_kv: Tensor | None = None,
    src_mask: Tensor | None = None,
    out_linear_weight: Tensor = None,  # type: ignore[assignment]
    out_linear_bias: Tensor | None = None,
    ln_scale_2: Tensor | None = None,
    ln_bias_2: Tensor | None = None,
    *,
    num_heads: int = -1,
    transpose_qkv_wb: bool = False,
    pre_layer_norm: bool = False,
    epsilon: float = 1e-5,
    ln_epsilon: float = 1e-5,
    add_residual: bool = True,
    attn_dropout_implementation: str = "upscale_in_train",
    dropout_implementation: str = "upscale_in_train",
    dropout_rate: float = 0.0,
    training: bool = False,
) -> tuple[Tensor | None, ...]:
    """Only the last of its twenty results is read in inference."""
    if cache_kv is not None or attn_dropout_implementation != "upscale_in_train":
        raise NotImplementedError("it has a cache, or scales its weights for dropout.")
    weight, heads = (qkv_weight, num_heads) if transpose_qkv_wb else (qkv_weight.flatten(0, 2).t(), qkv_weight.shape[1])
    y = _normalized(x, ln_scale, ln_bias, epsilon) if pre_layer_norm else x
    y = _attended(F.linear(y, weight, None if qkv_bias is None else qkv_bias.flatten()), heads, src_mask)
    y = layers.dropout(
        F.linear(y, out_linear_weight, out_linear_bias), None, dropout_rate, dropout_implementation, training
    )
    y = x + y if add_residual else y
    return *[None] * 19, y if pre_layer_norm else _normalized(y, ln_scale_2, ln_bias_2, ln_epsilon)


@rule("fused_feedforward", dropout1_rate="dropout1_prob", dropout2_rate="dropout2_prob")
def fused_feedforward(
    x: Tensor,
    dropout1_seed: Any = None,
    dropout2_seed: Any = None,
    linear1_weight: Tensor = None,  # type: ignore[assignment]
    linear1_bias: Tensor | None = None,
    linear2_weight: Tensor = None,  # type: ignore[assignment]
    linear2_bias: Tensor | None = None,
    ln1_scale: Tensor | None = None,
    ln1_bias: Tensor | None = None,
    ln2_scale: Tensor | None = None,
    ln2_bias: Tensor | None = None,
    *,
    pre_layer_norm: bool = False,
    ln1_epsilon: float = 1e-5,
    ln2_epsilon: float = 1e-5,
    act_method: str = "gelu",
    add_residual: bool = True,
    dropout1_rate: float = 0.0,
    dropout2_rate: float = 0.0,
    dropout1_implementation: str = "upscale_in_train",
    dropout2_implementation: str = "upscale_in_train",
    training: bool = False,
) -> Tensor:
    y = _normalized(x, ln1_scale, ln1_bias, ln1_epsilon) if pre_layer_norm else x
    y = activated(F.linear(y, linear1_weight, linear1_bias), act_method)
    y = F.linear(
        layers.dropout(y, None, dropout1_rate, dropout1_implementation, training), linear2_weight, linear2_bias
    )
    y = layers.dropout(y, None, dropout2_rate, dropout2_implementation, training)
    y = x + y if add_residual else y
    return y if pre_layer_norm else _normalized(y, ln2_scale, ln2_bias, ln2_epsilon)


@rule("multihead_matmul")
def multihead_matmul(
    x: Tensor, w: Tensor, bias: Tensor, bias_qk: Tensor | None = None, *, head_number: int, alpha: float
) -> Tensor:
    return _attended(F.linear(x, w.flatten(1), bias.flatten()), head_number, bias_qk, alpha)


@rule("self_dp_attention")
def self_attention(x: Tensor, *, head_number: int, alpha: float) -> Tensor:
    return _attended(x.flatten(2), head_number, None, alpha)


@rule("skip_layernorm")
def skip_layer_norm(x: Tensor, y: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    return _normalized(x + y, scale, bias, epsilon)


@rule("fused_embedding_eltwise_layernorm")
def embeddings(ids: Tensors, embs: Tensors, bias: Tensor, scale: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    rows = [F.embedding(x.flatten(1), table) for x, table in zip(ids, embs)]
    return _normalized(arithmetic.add_n(rows), scale, bias, epsilon)


@rule("fused_fc_elementwise_layernorm")
def fc_layer_norm(
    x: Tensor,
    w: Tensor,
    y: Tensor,
    bias0: Tensor | None = None,
    scale: Tensor | None = None,
    bias1: Tensor | None = None,
    *,
    x_num_col_dims: int = 1,
    activation_type: str = "",
    epsilon: float = 1e-5,
) -> Tensor:
    product = arithmetic.mul(x, w, x_num_col_dims)
    return _normalized(
        activated(product if bias0 is None else product + bias0, activation_type) + y, scale, bias1, epsilon
    )


@rule("fused_bias_dropout_residual_layer_norm")
def residual_layer_norm(
    x: Tensor,
    residual: Tensor,
    bias: Tensor | None = None,
    ln_scale: Tensor | None = None,
    ln_bias: Tensor | None = None,
    *,
    dropout_rate: float,
    dropout_implementation: str,
    ln_epsilon: float = 1e-5,
    training: bool = False,
) -> Tensor:
    y = layers.dropout(x if bias is None else x + bias, None, dropout_rate, dropout_implementation, training)
    return _normalized(y + residual, ln_scale, ln_bias, ln_epsilon)


@rule("fused_dropout_add")
def dropout_add(x: Tensor, y: Tensor, seed: Any = None, *, p: Number, mode: str, training: bool = False) -> Tensor:
    return layers.dropout(x, None, p, mode, training) + y


@rule("fused_softmax_mask")
def masked_softmax(x: Tensor, mask: Tensor) -> Tensor:
    return F.softmax(x + mask)


@rule("fused_softmax_mask_upper_triangle")
def causal_softmax(x: Tensor) -> Tensor:
    return F.softmax(x + paddle.full(x._shape[-2:], -math.inf, x.dtype).triu(1))


def _fused() -> Any:
    return paddle.incubate.nn.functional


@rule("2:rms_norm fused_rms_norm_quant fused_bias_residual_layernorm", "out residual_out")
def residual_norm(
    x: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    norm_weight: Tensor | None = None,
    norm_bias: Tensor | None = None,
    *,
    type: str,
    epsilon: float,
    begin_norm_axis: int,
    residual_alpha: float = 1.0,
    quant_scale: float = -1.0,
) -> Any:
    options = {"begin_norm_axis": begin_norm_axis, "bias": bias, "residual": residual, "quant_scale": quant_scale}
    if "rms" in type:
        return _fused().fused_rms_norm(x, norm_weight, norm_bias, epsilon, **options)
    return _fused().fused_layer_norm(x, norm_weight, norm_bias, epsilon, residual_alpha, **options)


@rule("3:rms_norm fused_rms_norm_ext")
def rms_norm(x: Tensor, scale: Tensor | None = None, *, epsilon: float, normalized_shape: Numbers = None) -> Any:
    return F.rms_norm(x, normalized_shape or x.shape[-1:], scale, epsilon)


@rule("fused_rotary_position_embedding", "out_q out_k out_v")
def rotary_embedding(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    sin: Tensor | None = None,
    cos: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    rotary_emb_base: float = 10000.0,
) -> tuple[Tensor | None, ...]:
    options = position_ids, use_neox_rotary_style, time_major, rotary_emb_base
    return tuple(_fused().fused_rotary_position_embedding(q, k, v, sin, cos, *options))
