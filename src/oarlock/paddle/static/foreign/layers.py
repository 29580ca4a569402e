"""Rules for convolutions, pooling, normalization, resizing, embeddings and recurrent networks."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.backends.array import Array
from oarlock.core.tensor import Parameter, Tensor
from oarlock.ir import layout
from oarlock.ops import recurrent, resizing
from oarlock.paddle.nn import functional as F

from .table import Dtype, Number, Numbers, Tensors, rule

_FORMATS = {3: ("NCL", "NLC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}


def _format(x: Tensor, spelled: str) -> str:
    """Files say NCHW or AnyLayout whatever the rank."""
    return _FORMATS.get(x.ndim, _FORMATS[4])[spelled.endswith("C") and x.ndim > 2]


def _padding(paddings: Any, algorithm: str) -> Any:
    return paddings if algorithm == "EXPLICIT" else algorithm


@rule("conv2d depthwise_conv2d conv3d conv2d_transpose depthwise_conv2d_transpose conv3d_transpose")
def convolution(
    x: Tensor,
    filter: Tensor,
    output_size: Numbers = None,
    *,
    type: str,
    bias: Tensor | None = None,
    strides: Numbers = 1,
    paddings: Numbers = 0,
    dilations: Numbers = 1,
    groups: int = 1,
    output_padding: Numbers = None,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Tensor:
    spec = layout.dense_spec(filter._shape, filter.dtype, layout.filter_order(filter.ndim))
    if isinstance(filter, Parameter) and filter._array.spec != spec:
        filter._array = Array.from_numpy(filter._array.view(), spec)
    options = {"stride": strides, "padding": _padding(paddings, padding_algorithm), "dilation": dilations}
    if type.endswith("transpose"):
        is_sized = isinstance(output_size, Tensor) or bool(output_size)
        options |= {"output_size": output_size} if is_sized else {"output_padding": output_padding or 0}
    function = getattr(F, type.removeprefix("depthwise_"))
    return function(x, filter, bias, groups=groups or 1, data_format=_format(x, data_format), **options)


@rule("pool2d pool3d", kernel_size="ksize")
def pool(
    x: Tensor,
    kernel_size: Numbers,
    pooling_type: str,
    strides: Numbers = 1,
    paddings: Numbers = 0,
    global_pooling: bool = False,
    adaptive: bool = False,
    exclusive: bool = True,
    ceil_mode: bool = False,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Tensor:
    name, data_format = f"{pooling_type}_pool{x.ndim - 2}d", _format(x, data_format)
    if not (global_pooling or adaptive):
        options = {"ceil_mode": ceil_mode} | ({"exclusive": exclusive} if pooling_type == "avg" else {})
        padding = _padding(paddings, padding_algorithm)
        return getattr(F, name)(x, kernel_size, strides, padding, data_format=data_format, **options)
    function, size = getattr(F, f"adaptive_{name}"), 1 if global_pooling else kernel_size
    return function(x.moveaxis(-1, 1), size).moveaxis(1, -1) if data_format.endswith("C") else function(x, size)


@rule("max_pool2d_with_index max_pool3d_with_index", "Out Mask", kernel_size="ksize")
def max_pool_with_index(
    x: Tensor,
    kernel_size: Numbers,
    strides: Numbers = 1,
    paddings: Numbers = 0,
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> tuple[Tensor, ...]:
    name = f"max_pool{x.ndim - 2}d"
    if global_pooling or adaptive:
        return tuple(getattr(F, f"adaptive_{name}")(x, 1 if global_pooling else kernel_size, return_mask=True))
    return tuple(getattr(F, name)(x, kernel_size, strides, paddings, return_mask=True, ceil_mode=ceil_mode))


@rule("fractional_max_pool2d fractional_max_pool3d")
def fractional_max_pool(
    x: Tensor, *, type: str, output_size: Numbers, kernel_size: Numbers, random_u: float = 0.0
) -> Any:
    return tuple(getattr(F, type)(x, output_size, kernel_size if any(kernel_size) else None, random_u or None, True))


@rule("batch_norm sync_batch_norm", data_format="data_layout")
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    momentum: Number = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool = False,
    fuse_with_relu: bool = False,
    training: bool = False,
) -> Tensor:
    mean.stop_gradient = variance.stop_gradient = True
    training = training and not use_global_stats
    y = F.batch_norm(x, mean, variance, scale, bias, training, momentum, epsilon, _format(x, data_format))
    return F.relu(y) if fuse_with_relu else y


@rule("layer_norm")
def layer_norm(
    x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None, epsilon: float = 1e-5, begin_norm_axis: int = 1
) -> Tensor:
    shape = x._shape[begin_norm_axis:]
    return F.layer_norm(x, scale._shape if scale is not None and len(shape) == 1 else shape, scale, bias, epsilon)


@rule("group_norm", data_format="data_layout")
def group_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    groups: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    return F.group_norm(x, groups, epsilon, scale, bias, _format(x, data_format))


@rule("instance_norm")
def instance_norm(x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None, epsilon: float = 1e-5) -> Tensor:
    return F.instance_norm(x, weight=scale, bias=bias, eps=epsilon, data_format=_format(x, "NCHW"))


@rule("lrn")
def lrn(
    x: Tensor, n: int = 5, k: float = 2.0, alpha: float = 1e-4, beta: float = 0.75, data_format: str = "NCHW"
) -> Tensor:
    return F.local_response_norm(x, n, alpha * n, beta, k, _format(x, data_format))


def _by_channel(values: Tensor, x: Tensor, data_format: str) -> Tensor:
    return values.reshape([-1] + [1] * (0 if data_format.endswith("C") else x.ndim - 2))


@rule("affine_channel")
def affine_channel(x: Tensor, scale: Tensor, bias: Tensor, data_layout: str = "NCHW") -> Tensor:
    return x * _by_channel(scale, x, data_layout) + _by_channel(bias, x, data_layout)


@rule("prelu")
def prelu(x: Tensor, alpha: Tensor, mode: str = "all", data_format: str = "NCHW") -> Tensor:
    slope = alpha.reshape(x._shape[1:]) if mode == "element" else _by_channel(alpha, x, data_format)
    return paddle.where(x > 0, x, x * slope)


@rule("dropout", p="dropout_prob", mode="dropout_implementation", seed="SeedTensor")
def dropout(
    x: Tensor, seed: Any = None, p: Number = 0.5, mode: str = "downgrade_in_infer", training: bool = False
) -> Tensor:
    return F.dropout(x, p, training=training, mode=mode if mode == "upscale_in_train" else "downscale_in_infer")


@rule("dropout_nd")
def dropout_along(
    x: Tensor, *, dropout_prob: float, dropout_implementation: str, axis: Numbers, training: bool = False
) -> Tensor:
    is_upscaled = dropout_implementation == "upscale_in_train"
    return F.dropout(x, dropout_prob, axis, training, dropout_implementation if is_upscaled else "downscale_in_infer")


@rule("data_norm")
def data_norm(
    x: Tensor,
    batch_size: Tensor,
    batch_sum: Tensor,
    batch_square_sum: Tensor,
    *,
    scale_w: Tensor | None = None,
    bias: Tensor | None = None,
    slot_dim: int = -1,
) -> Tensor:
    if slot_dim > 0:
        raise NotImplementedError("it leaves out the slots that were never shown.")
    y = (x - batch_sum / batch_size) * (batch_size / batch_square_sum).sqrt()
    return y if scale_w is None else y * scale_w + bias


@rule("lookup_table lookup_table_v2 embedding", x="Ids", weight="W")
def embedding(x: Tensor, weight: Tensor, type: str, padding_idx: int = -1) -> Tensor:
    ids = x.squeeze(-1) if type == "lookup_table" else x
    return F.embedding(ids, weight, padding_idx=None if padding_idx == -1 else padding_idx)


_MODES = ("nearest", "linear", "bilinear", "bicubic", "trilinear")


@rule(
    " ".join(f"{mode}_interp {mode}_interp_v2" for mode in _MODES) + " interp_antialias",
    data_format="data_layout",
    sizes="SizeTensor",
)
def interpolate(
    x: Tensor,
    out_size: Numbers = None,
    sizes: Numbers = None,
    scale: Numbers = None,
    *,
    type: str,
    release: Any,
    interp_method: str = "",
    out_d: int = -1,
    out_h: int = -1,
    out_w: int = -1,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    is_scaled = isinstance(scale, Tensor) or (bool(scale) and scale[0] > 0)
    fixed = None if is_scaled else [out_d, out_h, out_w][5 - x.ndim :]
    size = next((given for given in (sizes, out_size) if given is not None), fixed)
    if size is None and isinstance(scale, list):
        scale = scale * (x.ndim - 2) if len(scale) == 1 else scale
    # The first version of these operators took its ratio from the sizes, and not from the scale.
    options = {"align_corners": align_corners, "recompute": release < (3,) and not type.endswith("v2")}
    options |= {"size": size, "scale": scale if size is None else None, "align_mode": align_mode}
    options |= (
        {"mode": interp_method, "antialias": True} if type.endswith("antialias") else {"mode": type.partition("_")[0]}
    )
    return resizing.interpolate(x, data_format=_format(x, data_format), **options)


@rule("pad")
def pad(x: Tensor, pad_value: Number = 0.0, paddings: Numbers = None) -> Tensor:
    return F.pad(x, paddings, value=pad_value)


@rule("pad2d pad3d", pad_value="value")
def pad_image(
    x: Tensor, paddings: Numbers, mode: str = "constant", pad_value: float = 0.0, data_format: str = "NCHW"
) -> Tensor:
    widths = [paddings[at] for at in ((2, 3, 0, 1) if x.ndim == 4 else range(6))]
    return F.pad(x, widths, mode.replace("edge", "replicate"), pad_value, _format(x, data_format))


def _add_shuffle(types: str, name: str) -> None:
    @rule(types, factor="upscale_factor downscale_factor groups group")
    def shuffle(x: Tensor, factor: int, data_format: str = "NCHW") -> Tensor:
        return getattr(F, name)(x, factor, data_format)


_add_shuffle("pixel_shuffle", "pixel_shuffle")
_add_shuffle("pixel_unshuffle", "pixel_unshuffle")
_add_shuffle("channel_shuffle shuffle_channel", "channel_shuffle")


@rule("unfold")
def unfold(x: Tensor, kernel_sizes: Numbers, strides: Numbers, paddings: Numbers, dilations: Numbers) -> Tensor:
    return F.unfold(x, kernel_sizes, strides, paddings, dilations)


@rule("grid_sampler grid_sample")
def grid_sample(
    x: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool = True
) -> Tensor:
    return F.grid_sample(x, grid, mode, padding_mode, align_corners)


@rule("affine_grid")
def affine_grid(theta: Tensor, output_shape: Numbers, align_corners: bool = True) -> Tensor:
    return F.affine_grid(theta, output_shape, align_corners)


@rule("temporal_shift")
def temporal_shift(x: Tensor, seg_num: int, shift_ratio: float = 0.25, data_format: str = "NCHW") -> Tensor:
    return F.temporal_shift(x, seg_num, shift_ratio, data_format=data_format)


@rule("sequence_mask", maxlen="max_len")
def sequence_mask(x: Tensor, maxlen: Number, out_dtype: Dtype) -> Tensor:
    return F.sequence_mask(x, None if isinstance(maxlen, int) and maxlen < 0 else maxlen, out_dtype)


@rule("gather_tree")
def gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    return F.gather_tree(ids, parents)


@rule("viterbi_decode", "Scores Path")
def viterbi_decode(x: Tensor, transition: Tensor, length: Tensor, include_bos_eos_tag: bool = True) -> Any:
    return paddle.text.viterbi_decode(x, transition, length, include_bos_eos_tag)


@rule("rnn", "Out DropoutState State")
def rnn(
    x: Tensor,
    pre_state: Tensors,
    weight_list: Tensors,
    sequence_length: Tensor | None = None,
    *,
    mode: str,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
    training: bool = False,
) -> tuple[Tensor, None, Tensors]:
    """The list has each layer's and direction's two weights, and then all their biases."""
    weights, biases = weight_list[: len(weight_list) // 2], weight_list[len(weight_list) // 2 :]
    cell = {"LSTM": recurrent.lstm, "GRU": recurrent.gru}.get(mode, recurrent.simple_rnn)
    options = {"activation": mode[4:].lower()} if cell is recurrent.simple_rnn else {}
    finals, outputs = [], []
    for at in range(len(weights) // 2):
        (from_input, from_state), (bias, state_bias) = weights[2 * at : 2 * at + 2], biases[2 * at : 2 * at + 2]
        reverse, is_gru = is_bidirec and at % 2 == 1, cell is recurrent.gru
        if at and not reverse:
            x = F.dropout(x, dropout_prob, training=training)
        rows = recurrent.rnn_rows(x, from_input, bias, None if is_gru else state_bias)
        start, fixed = [state[at] for state in pre_state], [from_state, state_bias][: 1 + is_gru]
        histories = cell.loop(rows, sequence_length, *start, *fixed, reverse=reverse, **options)[: len(start)]
        finals.append([recurrent.rnn_final_state(history, reverse=reverse) for history in histories])
        outputs.append(recurrent.rnn_outputs(histories[0], sequence_length, reverse=reverse))
        if reverse or not is_bidirec:
            x, outputs = paddle.concat(outputs, -1) if reverse else outputs[0], []
    return x, None, [paddle.stack(list(states)) for states in zip(*finals)]
