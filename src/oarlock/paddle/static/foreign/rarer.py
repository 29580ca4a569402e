"""Rules for operators that few models use, and that are each one of Paddle's functions."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle.nn import functional as F

from .table import Number, Numbers, Tensors, rule


@rule("erfinv inverse is_empty lgamma digamma i0 i0e i1 i1e real imag conj angle as_real as_complex")
def of_one(x: Tensor, *, type: str) -> Tensor:
    return getattr(paddle, type)(x)


@rule("fmax fmin elementwise_fmax elementwise_fmin kron equal_all")
def of_two(x: Tensor, y: Tensor, *, type: str) -> Tensor:
    return getattr(paddle, type.removeprefix("elementwise_"))(x, y)


@rule("diagonal trace")
def diagonal(x: Tensor, *, type: str, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return getattr(paddle, type)(x, offset, axis1, axis2)


@rule("polygamma")
def polygamma(x: Tensor, n: int) -> Tensor:
    return paddle.polygamma(x, n)


@rule("logcumsumexp")
def logcumsumexp(x: Tensor, axis: int = -1, flatten: bool = False) -> Tensor:
    return paddle.logcumsumexp(x, None if flatten else axis)


@rule("lerp")
def lerp(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    return paddle.lerp(x, y, weight)


@rule("masked_fill")
def masked_fill(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    return paddle.where(mask, value.astype(x.dtype), x)


@rule("cumprod")
def cumprod(x: Tensor, dim: int) -> Tensor:
    return paddle.cumprod(x, dim)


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


@rule("crop_tensor 3:crop")
def crop(x: Tensor, shape: Numbers, offsets: Numbers) -> Tensor:
    return paddle.crop(x, shape, offsets)


@rule("bilinear_tensor_product bilinear")
def bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.bilinear(x, y, weight, bias)


@rule("fold")
def fold(
    x: Tensor, output_sizes: Numbers, kernel_sizes: Numbers, strides: Numbers, paddings: Numbers, dilations: Numbers
) -> Tensor:
    return F.fold(x, output_sizes, kernel_sizes, strides, paddings, dilations)


@rule("unpool")
def unpool(
    x: Tensor,
    indices: Tensor,
    output_size: Numbers,
    ksize: Numbers,
    strides: Numbers,
    paddings: Numbers = 0,
    padding: Any = None,
) -> Tensor:
    return F.max_unpool2d(x, indices, ksize, strides, padding or paddings, output_size=output_size)


@rule("softmax_with_cross_entropy cross_entropy_with_softmax", "Softmax Loss")
def cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    use_softmax: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Tensor, Tensor]:
    options = {"ignore_index": ignore_index, "soft_label": soft_label, "axis": axis, "use_softmax": use_softmax}
    loss = F.cross_entropy(logits, label, reduction="none", **options)
    return F.softmax(logits, axis) if use_softmax else logits, loss if loss.ndim == logits.ndim else loss.unsqueeze(
        axis
    )
