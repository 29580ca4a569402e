"""Paddle's fused functions. Their options for int8 inference and for several GPUs raise NotImplementedError."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle.incubate.nn import memory_efficient_attention as attention
from oarlock.paddle.incubate.nn.refusing import refuse
from oarlock.paddle.nn import functional as F

Maybe = Tensor | None
swiglu = F.swiglu
masked_multihead_attention = attention.masked_multihead_attention
variable_length_memory_efficient_attention = attention.variable_length_memory_efficient_attention


def _plus(x: Tensor, y: Maybe) -> Tensor:
    return x if y is None else x + y


def _activate(x: Tensor, name: str | None) -> Tensor:
    if name == "geglu":
        gate, value = x.chunk(2, -1)
        return F.gelu(gate) * value
    if name not in (None, "none", "relu", "gelu", "swiglu"):
        raise ValueError(f"the activation must be 'relu', 'gelu', 'geglu', 'swiglu' or 'none', not {name!r}.")
    return x if name is None or name == "none" else getattr(F, name)(x)


def fused_matmul_bias(
    x: Tensor, y: Tensor, bias: Maybe = None, transpose_x: bool = False, transpose_y: bool = False, name: Any = None
) -> Tensor:
    """Return `x @ y + bias`."""
    return F.linear(x.mT if transpose_x else x, y.mT if transpose_y else y, bias)


def fused_linear(
    x: Tensor, weight: Tensor, bias: Maybe = None, transpose_weight: bool = False, name: Any = None
) -> Tensor:
    """Return `x @ weight + bias`."""
    return fused_matmul_bias(x, weight, bias, False, transpose_weight)


def fused_linear_activation(
    x: Tensor, y: Tensor, bias: Maybe, trans_x: bool = False, trans_y: bool = False, activation: str | None = None
) -> Tensor:
    """Return `activation(x @ y + bias)`."""
    return _activate(fused_matmul_bias(x, y, bias, trans_x, trans_y), activation)


def fused_bias_act(
    x: Tensor,
    bias: Maybe = None,
    dequant_scales: Maybe = None,
    shift: Maybe = None,
    smooth: Maybe = None,
    act_method: str = "gelu",
    compute_dtype: str = "default",
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> Tensor:
    """Return `(activation(x + bias) + shift) * smooth`."""
    refuse("fused_bias_act", dequant_scales=dequant_scales, quant_scale=quant_scale > 0)
    y = _plus(_activate(_plus(x, bias), act_method), shift)
    return y if smooth is None else y * smooth


def fused_dropout_add(
    x: Tensor, y: Tensor, p: float = 0.5, training: bool = True, mode: str = "upscale_in_train", name: Any = None
) -> Tensor:
    """Return `dropout(x) + y`."""
    return F.dropout(x, p, training=training, mode=mode) + y


def fused_rms_norm_ext(x: Tensor, scale: Tensor, epsilon: float = 1e-5, name: Any = None) -> tuple[Tensor, Tensor]:
    """Return `x` over its root mean square along the last axis, times `scale`; and one over that root."""
    wide = x if x.dtype.itemsize > 2 else x.astype("float32")
    inverse = (wide.square().mean(-1, keepdim=True) + epsilon).rsqrt()
    return (wide * inverse * scale).astype(scale.dtype), inverse.squeeze(-1)


def fused_rms_norm(
    x: Tensor,
    norm_weight: Tensor,
    norm_bias: Maybe,
    epsilon: float,
    begin_norm_axis: int = 1,
    bias: Maybe = None,
    residual: Maybe = None,
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the RMS norm of `x + bias + residual`, that sum, and one over its root mean square."""
    refuse("fused_rms_norm", quant_scale=quant_scale > 0)
    total = _plus(_plus(x, bias), residual)
    y, inverse = fused_rms_norm_ext(total.flatten(begin_norm_axis), norm_weight, epsilon)
    return _plus(y, norm_bias).astype(x.dtype).reshape(x._shape), total, inverse


def fused_layer_norm(
    x: Tensor,
    norm_weight: Maybe,
    norm_bias: Maybe,
    epsilon: float,
    residual_alpha: float = 1.0,
    begin_norm_axis: int = 1,
    bias: Maybe = None,
    residual: Maybe = None,
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> tuple[Tensor, ...]:
    """Return the layer norm of `x + bias + residual_alpha * residual`, that sum, and its mean and variance.

    With neither a weight nor a bias for the norm, the first result is the sum too.
    """
    refuse("fused_layer_norm", quant_scale=quant_scale > 0)
    y = total = _plus(_plus(x, bias), None if residual is None else residual * residual_alpha)
    if norm_weight is not None or norm_bias is not None:
        y = F.layer_norm(total, x._shape[begin_norm_axis:], norm_weight, norm_bias, epsilon)
    rows = total.flatten(begin_norm_axis)
    return y, total, rows.mean(-1).flatten(), rows.var(-1, unbiased=False).flatten()


def _rotate(x: Tensor, sin: Tensor, cos: Tensor, adjacent: bool) -> Tensor:
    if adjacent:
        turned = paddle.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    else:
        first, second = x.chunk(2, -1)
        turned = paddle.concat([-second, first], -1)
    return (x * cos + turned * sin).astype(x.dtype)


def fused_rotary_position_embedding(
    q: Tensor,
    k: Maybe = None,
    v: Maybe = None,
    sin: Maybe = None,
    cos: Maybe = None,
    position_ids: Maybe = None,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    rotary_emb_base: float = 10000.0,
) -> tuple[Maybe, ...]:
    """Turn [batch, length, heads, width] by position: adjacent pairs with `use_neox_rotary_style`, or else halves."""
    length, width = q._shape[0 if time_major else 1], q._shape[-1]
    if q.ndim != 4 or width % 2 or (sin is None) != (cos is None):
        raise ValueError(
            f"rotary embedding needs 4 axes, an even width, and both sin and cos or neither: q is {q.shape}."
        )
    positions = paddle.arange(length).unsqueeze(0) if position_ids is None else position_ids
    if sin is None or cos is None:
        pair = paddle.arange(width) // 2 if use_neox_rotary_style else paddle.arange(width) % (width // 2)
        angles = positions.unsqueeze(-1).astype("float32") * rotary_emb_base ** (pair.astype("float32") * (-2 / width))
        tables = [angles.sin(), angles.cos()]
    else:
        tables = [table.reshape([-1, width])[positions] for table in (sin, cos)]
    sines, cosines = ((table.transpose([1, 0, 2]) if time_major else table).unsqueeze(2) for table in tables)
    return tuple(None if x is None else _rotate(x, sines, cosines, use_neox_rotary_style) for x in (q, k, v))


def fused_partial_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn the halves of the last `cos.shape[-1]` channels, and keep those before them."""
    start = x._shape[-1] - cos._shape[-1]
    return paddle.concat([x[..., :start], _rotate(x[..., start:], sin, cos, False)], -1)


def int_bincount(x: Tensor, low: int, high: int, dtype: Any = None, name: Any = None) -> Tensor:
    """Count each integer from `low` up to, but not including, `high`."""
    return paddle.bincount(x[(x >= low) & (x < high)] - low, minlength=high - low).astype(dtype or x.dtype)


def fused_bias_dropout_residual_layer_norm(
    x: Tensor,
    residual: Tensor,
    bias: Maybe = None,
    ln_scale: Maybe = None,
    ln_bias: Maybe = None,
    dropout_rate: float = 0.5,
    ln_epsilon: float = 1e-5,
    training: bool = True,
    mode: str = "upscale_in_train",
    name: Any = None,
) -> Tensor:
    """Return `layer_norm(residual + dropout(x + bias))`."""
    total = fused_dropout_add(_plus(x, bias), residual, dropout_rate, training, mode)
    return F.layer_norm(total, x._shape[-1:], ln_scale, ln_bias, ln_epsilon)


def fused_feedforward(
    x: Tensor,
    linear1_weight: Tensor,
    linear2_weight: Tensor,
    linear1_bias: Maybe = None,
    linear2_bias: Maybe = None,
    ln1_scale: Maybe = None,
    ln1_bias: Maybe = None,
    ln2_scale: Maybe = None,
    ln2_bias: Maybe = None,
    dropout1_rate: float = 0.5,
    dropout2_rate: float = 0.5,
    activation: str = "relu",
    ln1_epsilon: float = 1e-5,
    ln2_epsilon: float = 1e-5,
    pre_layer_norm: bool = False,
    training: bool = True,
    mode: str = "upscale_in_train",
    ring_id: int = -1,
    add_residual: bool = True,
    name: Any = None,
) -> Tensor:
    """A transformer's feed-forward block, with its residual connection and a norm before or after."""
    refuse("fused_feedforward", ring_id=ring_id != -1)
    y = F.layer_norm(x, x._shape[-1:], ln1_scale, ln1_bias, ln1_epsilon) if pre_layer_norm else x
    y = F.dropout(_activate(F.linear(y, linear1_weight, linear1_bias), activation), dropout1_rate, None, training, mode)
    y = F.dropout(F.linear(y, linear2_weight, linear2_bias), dropout2_rate, None, training, mode)
    y = y + x if add_residual else y
    return y if pre_layer_norm else F.layer_norm(y, x._shape[-1:], ln2_scale, ln2_bias, ln2_epsilon)


def fused_multi_head_attention(
    x: Tensor,
    qkv_weight: Tensor,
    linear_weight: Tensor,
    pre_layer_norm: bool = False,
    pre_ln_scale: Maybe = None,
    pre_ln_bias: Maybe = None,
    ln_scale: Maybe = None,
    ln_bias: Maybe = None,
    pre_ln_epsilon: float = 1e-5,
    qkv_bias: Maybe = None,
    linear_bias: Maybe = None,
    cache_kv: Maybe = None,
    attn_mask: Maybe = None,
    dropout_rate: float = 0.5,
    attn_dropout_rate: float = 0.5,
    ln_epsilon: float = 1e-5,
    training: bool = True,
    mode: str = "upscale_in_train",
    ring_id: int = -1,
    add_residual: bool = True,
    num_heads: int = -1,
    transpose_qkv_wb: bool = False,
    name: Any = None,
) -> Any:
    """A transformer's self-attention block. `qkv_weight` is [3, heads, width, size], or transposed [size, 3 * size].

    Given earlier keys and values as `cache_kv`, it also returns them with this call's added.
    """
    refuse("fused_multi_head_attention", ring_id=ring_id != -1)
    y = F.layer_norm(x, x._shape[-1:], pre_ln_scale, pre_ln_bias, pre_ln_epsilon) if pre_layer_norm else x
    heads, weight = (num_heads, qkv_weight) if transpose_qkv_wb else (qkv_weight._shape[1], qkv_weight.flatten(0, 2).mT)
    parts = F.linear(y, weight, None if qkv_bias is None else qkv_bias.flatten())
    parts = parts.reshape([*x._shape[:2], 3, heads, weight._shape[1] // 3 // heads]).transpose([2, 0, 3, 1, 4])
    memory = parts[1:] if cache_kv is None else paddle.concat([cache_kv, parts[1:]], 3)
    y = attention.attend(parts[0], memory[0], memory[1], attn_mask, dropout_p=attn_dropout_rate, training=training)
    y = y if mode == "upscale_in_train" else y * (1 - attn_dropout_rate)
    y = F.linear(y.transpose([0, 2, 1, 3]).flatten(2), linear_weight, linear_bias)
    y = _plus(F.dropout(y, dropout_rate, None, training, mode), x if add_residual else None)
    y = y if pre_layer_norm else F.layer_norm(y, x._shape[-1:], ln_scale, ln_bias, ln_epsilon)
    return y if cache_kv is None else (y, memory)


def moe_combine(x: Tensor, combine_weights: Tensor, scatter_index: Tensor, name: Any = None) -> Tensor:
    """Return, for each token, the weighted sum of the experts' rows of `x` that `scatter_index` names."""
    return (x[scatter_index] * combine_weights.unsqueeze(-1)).sum(1)


def embedding_grad_add_to_(token_indices: Tensor, main_grad_: Tensor, out_grad: Tensor, name: Any = None) -> Tensor:
    """Add an embedding's gradient to `main_grad_`, in place."""
    return main_grad_.index_add_(token_indices.flatten(), 0, out_grad.flatten(0, -2).astype(main_grad_.dtype))
