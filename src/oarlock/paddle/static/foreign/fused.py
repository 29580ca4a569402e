"""Rules for the fused operators that Paddle's optimizer writes. Each is taken apart again."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle.nn import functional as F

from . import arithmetic, layers, shapes
from .table import Numbers, Tensors, apply, find_rule, rule

# What `fuse_alpha` and `fuse_beta` are to each activation that reads them.
_FUSED_SETTINGS = {"leaky_relu": "alpha", "hard_sigmoid": "slope offset", "clip": "min max", "swish": "beta"}


def activated(x: Tensor, name: str, *settings: float) -> Tensor:
    if name in ("", "none", "identity"):
        return x
    if name.startswith("gelu"):
        return F.gelu(x, name == "gelu_tanh")
    if (entry := find_rule(name)) is None:
        raise NotImplementedError(f"its activation is {name!r}.")
    return apply(entry, {"X": [x]}, dict(zip(_FUSED_SETTINGS.get(name, "").split(), settings)))[0]


def _require_floats(data_type: str) -> None:
    if data_type.endswith("int8"):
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
    y = activated(y if bias is None else y + bias.flatten(), activation_type)
    y = activated(y if residual_data is None else y + residual_data, fuse_activation, fuse_alpha, fuse_beta)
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
    split_channels: Numbers = None,
) -> Tensor:
    _require_floats(mkldnn_data_type)
    if split_channels:
        raise NotImplementedError("it has several outputs.")
    window = {"strides": strides, "paddings": paddings, "dilations": dilations, "groups": groups}
    options = {"padding_algorithm": padding_algorithm, "data_format": data_format, "type": f"conv{x.ndim - 2}d"}
    y = layers.convolution(x, filter, bias=None if bias is None else bias.flatten(), **window, **options)
    return activated(y if residual_data is None else y + residual_data, fuse_activation, fuse_alpha, fuse_beta)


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
    z = activated(z if residual_data is None else z + residual_data, fuse_activation, fuse_alpha, fuse_beta)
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
    z = activated(entry.function(x, y, axis), fuse_activation, fuse_alpha, fuse_beta)
    z = arithmetic.scale(z, fused_output_scale)
    return z.unsqueeze(fused_unsqueeze2_axes) if fused_unsqueeze2_axes else z


@rule("fused_transpose")
def fused_transpose(
    x: Tensor,
    axis: Numbers,
    fused_squeeze2_axes: Numbers = None,
    fused_unsqueeze2_axes: Numbers = None,
    fused_reshape2_shape: Numbers = None,
    output_data_type: str = "",
) -> Tensor:
    _require_floats(output_data_type)
    y = (x.squeeze(fused_squeeze2_axes) if fused_squeeze2_axes else x).transpose(axis)
    y = y.unsqueeze(fused_unsqueeze2_axes) if fused_unsqueeze2_axes else y
    return y.reshape(fused_reshape2_shape) if fused_reshape2_shape else y


@rule("fused_gemm_epilogue")
def fused_linear(
    x: Tensor, y: Tensor, bias: Tensor, trans_x: bool = False, trans_y: bool = False, activation: str = "none"
) -> Tensor:
    product = paddle.matmul(x, y, trans_x, trans_y) + bias
    return activated(product, "gelu_tanh" if activation == "gelu" else activation)


@rule("fused_softplus")
def fused_softplus(
    x: Tensor,
    *,
    beta: float = 1.0,
    threshold: float = 20.0,
    fuse_activation: str = "",
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
) -> Tensor:
    return activated(F.softplus(x, beta, threshold), fuse_activation, fuse_alpha, fuse_beta)


@rule("fusion_repeated_fc_relu", "ReluOut Out")
def repeated_fc(x: Tensor, w: Tensors, bias: Tensors) -> tuple[None, Tensor]:
    for weight, shift in zip(w, bias):
        x = F.relu(F.linear(x, weight, shift.flatten()))
    return None, x


@rule("fusion_transpose_flatten_concat")
def flattened_heads(x: Tensors, *, trans_axis: Numbers, flatten_axis: int, concat_axis: int) -> Tensor:
    return paddle.concat(
        [shapes.flatten_to_matrix(part.transpose(trans_axis), flatten_axis) for part in x], concat_axis
    )
