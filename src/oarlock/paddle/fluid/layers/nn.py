"""Layers as functions. Those with parameters make new ones at each call, as a static program expects."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import Any

from oarlock import paddle
from oarlock.capture import evaluation
from oarlock.core.state import state
from oarlock.core.tensor import Tensor
from oarlock.ops import legacy, resizing
from oarlock.ops.spatial import is_channels_last
from oarlock.paddle.nn import Layer, ParamAttr
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.activation_names import activated
from oarlock.paddle.static import nn as static_nn

from ._common import offsets_of

# A clone for testing drops this as it does any other dropout.
evaluation._FORMS[legacy.seeded_dropout.name] = evaluation._FORMS["dropout"]


def fc(
    input: Any,
    size: int,
    num_flatten_dims: int = 1,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
    is_test: bool = False,
) -> Tensor:
    """Return a linear map of the axes from `num_flatten_dims` on. Several inputs each get a weight, and add up."""
    return static_nn.fc(input, size, num_flatten_dims, param_attr, bias_attr, act, name)


def embedding(
    input: Tensor,
    size: Any,
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Tensor:
    """Look up ids of shape [..., 1] in a new table, and return [..., size[1]]."""
    ids = input.squeeze(-1) if input.ndim > 1 and input.shape[-1] == 1 else input
    return static_nn.embedding(ids, size, is_sparse, is_distributed, padding_idx, param_attr, dtype)


def instance_norm(
    input: Tensor, epsilon: float = 1e-5, param_attr: Any = None, bias_attr: Any = None, name: str | None = None
) -> Tensor:
    """Normalise each channel of each sample. There is a scale and a bias unless its attribute is False."""
    param_attr, bias_attr = ParamAttr._to_attr([param_attr, bias_attr])
    return static_nn.instance_norm(input, epsilon, param_attr, bias_attr, name)


def inplace_abn(input: Tensor, act: str | None = None, *args: Any, act_alpha: float = 1.0, **keywords: Any) -> Tensor:
    """Apply `batch_norm`, and then 'leaky_relu' or 'elu' with `act_alpha`."""
    if act not in (None, "identity", "leaky_relu", "elu"):
        raise ValueError(f"inplace_abn: act must be None, 'identity', 'leaky_relu' or 'elu', not {act!r}.")
    if len(args) < 7 and not keywords.get("name"):
        keywords["name"] = paddle.utils.unique_name.generate("inplace_abn")
    y = static_nn.batch_norm(input, None, *args, **keywords)
    return y if act in (None, "identity") else getattr(F, act)(y, act_alpha)


def deformable_conv(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    num_filters: int,
    filter_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int | None = None,
    deformable_groups: int | None = None,
    im2col_step: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    modulated: bool = True,
    name: str | None = None,
) -> Tensor:
    """Convolve with taps that `offset` moves and, if `modulated`, that `mask` weighs."""
    window = num_filters, filter_size, stride, padding, dilation, groups or 1, deformable_groups or 1, im2col_step or 1
    return static_nn.deform_conv2d(input, offset, mask if modulated else None, *window, param_attr, bias_attr, name)


def _pool(rank: int, default_format: str) -> Callable[..., Tensor]:
    def function(
        input: Tensor,
        pool_size: Any = -1,
        pool_type: str = "max",
        pool_stride: Any = 1,
        pool_padding: Any = 0,
        global_pooling: bool = False,
        use_cudnn: bool = True,
        ceil_mode: bool = False,
        name: Any = None,
        exclusive: bool = True,
        data_format: str = default_format,
    ) -> Tensor:
        """Return the largest ("max") or the mean ("avg") of each window, or with `global_pooling` of each channel."""
        _check_pool_type(pool_type)
        if global_pooling and pool_type == "avg":
            return getattr(F, f"adaptive_avg_pool{rank}d")(input, 1, data_format)
        if global_pooling:
            first = 1 if is_channels_last(data_format) else 2
            return paddle.max(input, list(range(first, first + rank)), keepdim=True)
        if pool_size == -1:
            raise ValueError(f"pool{rank}d: give a pool_size, or pass global_pooling=True.")
        options = {"ceil_mode": ceil_mode, "data_format": data_format}
        options |= {"exclusive": exclusive} if pool_type == "avg" else {}
        return getattr(F, f"{pool_type}_pool{rank}d")(input, pool_size, pool_stride, pool_padding, **options)

    function.__name__ = function.__qualname__ = f"pool{rank}d"
    return function


def _adaptive_pool(rank: int) -> Callable[..., Any]:
    def function(
        input: Tensor, pool_size: Any, pool_type: str = "max", require_index: bool = False, name: Any = None
    ) -> Any:
        """Pool to the size `pool_size`. With `require_index`, also return where each largest element was."""
        _check_pool_type(pool_type)
        if require_index and pool_type != "max":
            raise ValueError(f"adaptive_pool{rank}d: only the pool_type 'max' has indices.")
        return getattr(F, f"adaptive_{pool_type}_pool{rank}d")(input, pool_size, *[True] * bool(require_index))

    function.__name__ = function.__qualname__ = f"adaptive_pool{rank}d"
    return function


def _check_pool_type(pool_type: str) -> None:
    if pool_type not in ("max", "avg"):
        raise ValueError(f"pool_type must be 'max' or 'avg', not {pool_type!r}.")


pool2d, pool3d = _pool(2, "NCHW"), _pool(3, "NCDHW")
adaptive_pool2d, adaptive_pool3d = _adaptive_pool(2), _adaptive_pool(3)


def dropout(
    x: Tensor,
    dropout_prob: Any,
    is_test: bool | None = None,
    seed: int | None = None,
    name: Any = None,
    dropout_implementation: str = "downgrade_in_infer",
) -> Tensor:
    """Zero elements with probability `dropout_prob`. A `seed` gives the same choice on every call.

    Outside static mode it also follows the latest `train()` or `eval()` of any layer.
    """
    follows_layers = state.tracer is None or not isinstance(state.tracer.program, paddle.static.Program)
    training = not is_test and (Layer._latest_mode or not follows_layers)
    return _dropout(x, dropout_prob, training, seed, dropout_implementation)


def _dropout(x: Tensor, rate: Any, training: bool, seed: int | None, mode: str) -> Tensor:
    if training and seed and mode in ("downgrade_in_infer", "upscale_in_train"):
        return legacy.seeded_dropout(x, rate, seed=seed, upscale=mode == "upscale_in_train")
    return F.dropout(x, rate, None, training, mode=mode)


def lrn(
    input: Tensor,
    n: int = 5,
    k: float = 1.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    name: Any = None,
    data_format: str = "NCHW",
) -> Tensor:
    """Divide by (k + alpha s) ** beta, where s is the sum of squares of `n` neighbouring channels."""
    return F.local_response_norm(input, n, alpha * n, beta, k, data_format)


def affine_channel(
    x: Tensor, scale: Any = None, bias: Any = None, data_layout: str = "NCHW", name: Any = None, act: Any = None
) -> Tensor:
    """Scale and shift each channel."""
    shape = [-1] if is_channels_last(data_layout) else [-1, *[1] * (x.ndim - 2)]
    x = x if scale is None else x * scale.reshape(shape)
    return activated(x if bias is None else x + bias.reshape(shape), act)


def image_resize(
    input: Tensor,
    out_shape: Any = None,
    scale: Any = None,
    name: Any = None,
    resample: str = "BILINEAR",
    actual_shape: Tensor | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    """Resize images or volumes to `out_shape`, or by the factor `scale`."""
    first = 1 if is_channels_last(data_format) else 2
    size = out_shape if actual_shape is None else actual_shape
    if size is None:
        if scale is None:
            raise ValueError("image_resize: give either out_shape or scale.")
        size = [_scaled(extent, scale) for extent in input._shape[first : first + input.ndim - 2]]
    options = {"align_corners": align_corners, "align_mode": align_mode, "data_format": data_format}
    return resizing.interpolate(input, size=size, scale=None, mode=resample.lower(), recompute=False, **options)


interpolate = image_resize


def _scaled(extent: Any, scale: Any) -> Any:
    if isinstance(scale, Tensor):
        return (scale * extent).cast("int32")
    if not scale > 0:
        raise ValueError(f"image_resize: scale must be above 0, not {scale}.")
    ratio = Fraction(scale).limit_denominator(10**6)
    return extent * ratio.numerator // ratio.denominator


def _linear_resize(resample: str, default_format: str) -> Callable[..., Tensor]:
    def function(
        input: Tensor,
        out_shape: Any = None,
        scale: Any = None,
        name: Any = None,
        actual_shape: Tensor | None = None,
        align_corners: bool = True,
        align_mode: int = 1,
        data_format: str = default_format,
    ) -> Tensor:
        """Resize by interpolating linearly along each axis."""
        return image_resize(
            input, out_shape, scale, name, resample, actual_shape, align_corners, align_mode, data_format
        )

    function.__name__ = function.__qualname__ = f"resize_{resample}"
    return function


resize_bilinear, resize_trilinear = _linear_resize("bilinear", "NCHW"), _linear_resize("trilinear", "NCDHW")
resize_linear = _linear_resize("linear", "NCW")


def resize_nearest(
    input: Tensor,
    out_shape: Any = None,
    scale: Any = None,
    name: Any = None,
    actual_shape: Tensor | None = None,
    align_corners: bool = True,
    data_format: str = "NCHW",
) -> Tensor:
    """Resize images by picking the nearest pixel."""
    return image_resize(input, out_shape, scale, name, "nearest", actual_shape, align_corners, 1, data_format)


def image_resize_short(input: Tensor, out_short_len: int, resample: str = "BILINEAR") -> Tensor:
    """Resize images so that their shorter side is `out_short_len`."""
    sides = input.shape[2:]
    return image_resize(input, [int(side * out_short_len / min(sides) + 0.5) for side in sides], resample=resample)


def shuffle_channel(x: Tensor, group: int, name: Any = None) -> Tensor:
    """Deal the channels of `group` groups out in turn."""
    return F.channel_shuffle(x, group)


def grid_sampler(x: Tensor, grid: Tensor, name: Any = None) -> Tensor:
    """Sample images bilinearly at coordinates from -1 to 1."""
    return F.grid_sample(x, grid)


def affine_grid(theta: Tensor, out_shape: Any, name: Any = None) -> Tensor:
    """Return the coordinates that a batch of affine maps sends an image's pixels to."""
    return F.affine_grid(theta, out_shape)


def fsp_matrix(x: Tensor, y: Tensor) -> Tensor:
    """Return the mean product of each channel of `x` with each channel of `y`."""
    return legacy.fsp_matrix(x, y)


def add_position_encoding(input: Tensor, alpha: float, beta: float, name: Any = None) -> Tensor:
    """Return `alpha * input + beta * encoding`, for padded batches or for sequences."""
    position = None
    if levels := offsets_of(input):
        rows = paddle.arange(input._shape[0])
        position = rows - paddle.gather(levels[-1], paddle.searchsorted(levels[-1], rows, right=True) - 1)
    return legacy.add_position_encoding(input, position, alpha, beta)
