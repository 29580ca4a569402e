"""Rules for the fused operators that Paddle's optimizer and its `incubate` layers write. Each is taken apart again."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle.nn import functional as F

from . import arithmetic, layers
from .table import Numbers, apply, find_rule, rule

# What `fuse_alpha` and `fuse_beta` are to each activation that reads them.
_FUSED_SETTINGS = {"leaky_relu": "alpha", "hard_sigmoid": "slope offset", "clip": "min max", "swish": "beta"}


def _activated(x: Tensor, name: str, *settings: float) -> Tensor:
    if name in ("", "none", "identity"):
        return x
    if name.startswith("gelu"):
        return F.gelu(x, name == "gelu_tanh")
    if (entry := find_rule(name)) is None:
        raise NotImplementedError(f"its activation is {name!r}.")
    return apply(entry, {"X": [x]}, dict(zip(_FUSED_SETTINGS.get(name, "").split(), settings)))[0]


def _require_floats(data_type: str) -> None:
    if data_type == "int8":
        raise NotImplementedError("it computes in int8.")


@rule("fc", x="Input")
def fc(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    in_num_col_dims: int = 1,
    activation_type: str = "",
    padding_weights: bool = False,
    fuse_activation: str = "",
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
    fused_output_scale: float = 1.0,
    fused_reshape2_shape: Numbers = None,
    mkldnn_data_type: str = "",
    *,
    residual_data: Tensor | None = None,
) -> Tensor:
    _require_floats(mkldnn_data_type)
    y = arithmetic.mul(x, w[:-4, :-4] if padding_weights else w, in_num_col_dims)
    y = _activated(y if bias is None else y + bias.flatten(), activation_type)
    y = _activated(y if residual_data is None else y + residual_data, fuse_activation, fuse_alpha, fuse_beta)
    y = arithmetic.scale(y, fused_output_scale)
    return y.reshape(fused_reshape2_shape) if fused_reshape2_shape else y


@rule("fused_conv2d fused_conv3d conv2d_fusion fused_conv2d_add_act", fuse_activation="activation")
def fused_convolution(
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    residual_data: Tensor | None = None,
    *,
    strides: Numbers = 1,
    paddings: Numbers = 0,
    dilations: Numbers = 1,
    groups: int = 1,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
    fuse_activation: str = "",
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
    mkldnn_data_type: str = "",
) -> Tensor:
    _require_floats(mkldnn_data_type)
    window = {"strides": strides, "paddings": paddings, "dilations": dilations, "groups": groups}
    options = {"padding_algorithm": padding_algorithm, "data_format": data_format, "type": f"conv{x.ndim - 2}d"}
    y = layers.convolution(x, filter, bias=None if bias is None else bias.flatten(), **window, **options)
    return _activated(y if residual_data is None else y + residual_data, fuse_activation, fuse_alpha, fuse_beta)


@rule("fused_matmul")
def fused_matmul(
    x: Tensor,
    y: Tensor,
    residual_data: Tensor | None = None,
    *,
    trans_x: bool = False,
    trans_y: bool = False,
    matmul_alpha: float = 1.0,
    fuse_activation: str = "",
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
    fused_output_scale: float = 1.0,
    fused_reshape_x: Numbers = None,
    fused_transpose_x: Numbers = None,
    fused_reshape_y: Numbers = None,
    fused_transpose_y: Numbers = None,
    fused_reshape_out: Numbers = None,
    fused_transpose_out: Numbers = None,
    mkldnn_data_type: str = "",
) -> Tensor:
    _require_floats(mkldnn_data_type)
    x = x.reshape(fused_reshape_x).transpose(fused_transpose_x) if fused_reshape_x else x
    y = y.reshape(fused_reshape_y).transpose(fused_transpose_y) if fused_reshape_y else y
    z = arithmetic.matmul(x, y, trans_x, trans_y, matmul_alpha)
    z = _activated(z if residual_data is None else z + residual_data, fuse_activation, fuse_alpha, fuse_beta)
    z = arithmetic.scale(z, fused_output_scale)
    return z.transpose(fused_transpose_out).reshape(fused_reshape_out) if fused_reshape_out else z


@rule(" ".join(f"fused_elementwise_{name}" for name in ("add", "sub", "mul", "div")))
def fused_elementwise(
    x: Tensor,
    y: Tensor,
    *,
    type: str,
    axis: int = -1,
    fuse_activation: str = "",
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
    fused_output_scale: float = 1.0,
    fused_unsqueeze2_axes: Numbers = None,
) -> Tensor:
    entry: Any = find_rule(type.removeprefix("fused_"))
    z = _activated(entry.function(x, y, axis), fuse_activation, fuse_alpha, fuse_beta)
    z = arithmetic.scale(z, fused_output_scale)
    return z.unsqueeze(fused_unsqueeze2_axes) if fused_unsqueeze2_axes else z


@rule("fused_transpose")
def fused_transpose(
    x: Tensor,
    axis: Numbers,
    fused_squeeze2_axes: Numbers = None,
    fused_unsqueeze2_axes: Numbers = None,
    fused_reshape2_shape: Numbers = None,
) -> Tensor:
    y = (x.squeeze(fused_squeeze2_axes) if fused_squeeze2_axes else x).transpose(axis)
    y = y.unsqueeze(fused_unsqueeze2_axes) if fused_unsqueeze2_axes else y
    return y.reshape(fused_reshape2_shape) if fused_reshape2_shape else y


@rule("fused_gemm_epilogue")
def fused_linear(
    x: Tensor, y: Tensor, bias: Tensor, trans_x: bool = False, trans_y: bool = False, activation: str = "none"
) -> Tensor:
    product = paddle.matmul(x, y, trans_x, trans_y) + bias
    return _activated(product, "gelu_tanh" if activation == "gelu" else activation)


@rule("swiglu")
def swiglu(x: Tensor, y: Tensor | None = None) -> Tensor:
    x, y = x.chunk(2, -1) if y is None else (x, y)
    return F.silu(x) * y


def _normalized(x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float) -> Tensor:
    return layers.layer_norm(x, scale, bias, epsilon, x.ndim - 1)


def _attended(packed: Tensor, heads: int, mask: Tensor | None) -> Tensor:
    """`packed` is [batch, length, 3 * width]: the queries, keys and values."""
    q, k, v = packed.reshape([0, 0, 3, heads, packed.shape[2] // 3 // heads]).transpose([2, 0, 3, 1, 4]).unbind(0)
    scores = paddle.matmul(q, k, transpose_y=True) * q.shape[3] ** -0.5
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
    y = _activated(F.linear(y, linear1_weight, linear1_bias), act_method)
    y = F.linear(
        layers.dropout(y, None, dropout1_rate, dropout1_implementation, training), linear2_weight, linear2_bias
    )
    y = layers.dropout(y, None, dropout2_rate, dropout2_implementation, training)
    y = x + y if add_residual else y
    return y if pre_layer_norm else _normalized(y, ln2_scale, ln2_bias, ln2_epsilon)
