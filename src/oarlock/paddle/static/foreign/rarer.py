"""Rules for operators that few models use, and that are each one of Paddle's functions."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle.nn import functional as F

from .table import Dtype, Number, Numbers, Shaped, Tensors, rule


@rule("erfinv inverse is_empty lgamma gammaln digamma i0 i0e i1 i1e real imag conj angle as_real as_complex")
def of_one(x: Tensor, *, type: str) -> Tensor:
    return getattr(paddle, type)(x)


@rule("fmax fmin elementwise_fmax elementwise_fmin kron equal_all gammaincc reduce_as")
def of_two(x: Tensor, y: Tensor, *, type: str) -> Tensor:
    return getattr(paddle, type.removeprefix("elementwise_"))(x, y)


@rule("diagonal trace diag_embed", axis1="dim1", axis2="dim2")
def diagonal(x: Tensor, *, type: str, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return getattr(paddle, type)(x, offset, axis1, axis2)


@rule("polygamma")
def polygamma(x: Tensor, n: int) -> Tensor:
    return paddle.polygamma(x, n)


@rule("lerp")
def lerp(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    return paddle.lerp(x, y, weight)


@rule("masked_fill")
def masked_fill(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    return paddle.where(mask, value.astype(x.dtype), x)


@rule("median")
def median(x: Tensor, axis: Number = None, keepdim: bool = False, mode: str = "avg") -> Any:
    return paddle.median(x, axis, keepdim, mode)


@rule("logit")
def logit(x: Tensor, eps: float = 0.0) -> Tensor:
    return paddle.logit(x, eps or None)


@rule("cross", axis="dim")
def cross(x: Tensor, y: Tensor, axis: int = 9) -> Tensor:
    return paddle.cross(x, y, axis)


@rule("dist")
def dist(x: Tensor, y: Tensor, p: float = 2.0) -> Tensor:
    return paddle.dist(x, y, p)


@rule("isclose allclose", y="Other")
def is_close(
    x: Tensor, y: Tensor, rtol: Number = 1e-5, atol: Number = 1e-8, *, type: str, equal_nan: bool = False
) -> Tensor:
    return getattr(paddle, type)(x, y, float(rtol), float(atol), equal_nan)


@rule("bincount")
def bincount(x: Tensor, weights: Tensor | None = None, minlength: Number = 0) -> Tensor:
    return paddle.bincount(x, weights, minlength)


@rule("searchsorted")
def searchsorted(sorted_sequence: Tensor, values: Tensor, right: bool = False) -> Tensor:
    return paddle.searchsorted(sorted_sequence, values, right=right)


@rule("index_add")
def index_add(x: Tensor, index: Tensor, add_value: Tensor, axis: int = 0) -> Tensor:
    return paddle.index_add(x, index, axis, add_value)


@rule("broadcast_tensors")
def broadcast_tensors(x: Tensors) -> Tensors:
    return list(paddle.broadcast_tensors(x))


@rule("crop crop_tensor")
def crop(x: Tensor, shape: Numbers, offsets: Numbers, *, y: Shaped = None) -> Tensor:
    return paddle.crop(
        x, shape if y is None else list(y._shape), offsets if isinstance(offsets, Tensor) else offsets or None
    )


@rule("bilinear_tensor_product bilinear")
def bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.bilinear(x, y, weight, bias)


@rule("fold")
def fold(
    x: Tensor, output_sizes: Numbers, kernel_sizes: Numbers, strides: Numbers, paddings: Numbers, dilations: Numbers
) -> Tensor:
    return F.fold(x, output_sizes, kernel_sizes, strides, paddings, dilations)


@rule("unpool unpool3d")
def unpool(
    x: Tensor,
    indices: Tensor,
    output_size: Numbers = None,
    *,
    ksize: Numbers,
    strides: Numbers,
    paddings: Numbers = 0,
    padding: Any = None,
) -> Tensor:
    size = None if isinstance(output_size, list) and not any(output_size) else output_size
    return getattr(F, f"max_unpool{x.ndim - 2}d")(x, indices, ksize, strides, padding or paddings, output_size=size)


@rule("2:isfinite")
def is_all_finite(x: Tensor) -> Tensor:
    return x.isfinite().all()


@rule("rint")
def round_to_even(x: Tensor) -> Tensor:
    return paddle.round(x)


@rule("bitwise_left_shift bitwise_right_shift")
def shift(x: Tensor, y: Tensor, *, type: str, is_arithmetic: bool = True) -> Tensor:
    return getattr(paddle, type)(x, y, is_arithmetic)


@rule("var std")
def spread(
    x: Tensor, *, type: str, axis: Numbers = None, keepdim: bool = False, unbiased: bool = True, correction: float = 1
) -> Tensor:
    variance = paddle.var(x, axis or None, keepdim=keepdim, correction=correction if unbiased or correction != 1 else 0)
    return variance.sqrt() if type == "std" else variance


@rule("nanmedian")
def nanmedian(x: Tensor, *, axis: Numbers = None, keepdim: bool = True, mode: str = "avg") -> Any:
    return paddle.nanmedian(x, axis[0] if len(axis or ()) == 1 else axis or None, keepdim, mode)


@rule("histogram")
def histogram(
    x: Tensor, weight: Tensor | None = None, *, bins: int, min: float, max: float, density: bool = False
) -> Tensor:
    return paddle.histogram(x, bins, min, max, weight, density)


@rule("renorm")
def renorm(x: Tensor, *, p: float, axis: int, max_norm: float) -> Tensor:
    return paddle.renorm(x, p, axis, max_norm)


@rule("fill_diagonal")
def fill_diagonal(x: Tensor, *, value: float = 0.0, offset: int = 0, wrap: bool = False) -> Tensor:
    return x.clone().fill_diagonal_(value, offset, wrap)


@rule("fill_diagonal_tensor")
def diagonal_scatter(x: Tensor, y: Tensor, *, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return paddle.diagonal_scatter(x, y.reshape(x.diagonal(offset, dim1, dim2)._shape), offset, dim1, dim2)


@rule("tril_indices triu_indices", rows="row", cols="col")
def triangle_indices(*, type: str, rows: int, cols: int, offset: int = 0) -> Tensor:
    return getattr(paddle, type)(rows, cols, offset)


@rule("logspace")
def logspace(start: Number, stop: Number, num: Number, base: Number, *, dtype: Dtype) -> Tensor:
    return paddle.logspace(start, stop, num, base, dtype)


@rule("pad_constant_like")
def pad_like(x: Shaped, y: Tensor, pad_value: float = 0.0) -> Tensor:
    return F.pad(y, [width for whole, size in zip(x._shape, y._shape) for width in (0, whole - size)], value=pad_value)


@rule("space_to_depth")
def space_to_depth(x: Tensor, blocksize: int = 2) -> Tensor:
    """This is Darknet's `reorg`, which does to memory what depth-to-space would, whatever its name says."""
    batch, channels, height, width = x._shape
    spread = x.reshape([batch, blocksize, blocksize, channels // blocksize**2, height, width]).transpose(
        [0, 3, 4, 1, 5, 2]
    )
    return spread.reshape([batch, channels * blocksize**2, height // blocksize, width // blocksize])


@rule("spectral_norm")
def spectral_norm(
    weight: Tensor, u: Tensor, v: Tensor, *, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Tensor:
    matrix, left, right = weight.moveaxis(dim, 0).flatten(1), u.flatten(), v.flatten()
    for _ in range(power_iters):
        right = F.normalize(left @ matrix, axis=0, epsilon=eps)
        left = F.normalize(matrix @ right, axis=0, epsilon=eps)
    return weight / (left.detach() * (matrix @ right.detach())).sum()


@rule("lp_pool2d")
def lp_pool(
    x: Tensor,
    kernel_size: Numbers,
    *,
    norm_type: float,
    strides: Numbers,
    paddings: Numbers,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
) -> Tensor:
    return F.lp_pool2d(x, norm_type, kernel_size, strides, paddings, ceil_mode, data_format)
