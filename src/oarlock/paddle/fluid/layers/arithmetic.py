"""Elementwise arithmetic, comparisons, reductions and products."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.ops import legacy
from oarlock.paddle.nn.activation_names import activated

from ._common import listed, scalar, stored


def _named(function: Callable[..., Tensor], name: str, doc: str) -> Callable[..., Tensor]:
    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return function


def _elementwise(suffix: str, combine: Callable[[Any, Any], Tensor]) -> Callable[..., Tensor]:
    def function(x: Tensor, y: Tensor, axis: int = -1, act: str | None = None, name: Any = None) -> Tensor:
        if axis != -1 and x.ndim > y.ndim:
            y = legacy.align_from_axis(y, axis=axis, rank=x.ndim)
        elif axis != -1 and x.ndim < y.ndim:
            x = legacy.align_from_axis(x, axis=axis, rank=y.ndim)
        elif axis > 0 and all(size == 1 for size in y.shape[-axis:]):
            y = legacy.align_from_axis(y, axis=axis, rank=x.ndim)
        return activated(combine(x, y), act)

    doc = f"Apply {suffix} to each pair of elements. The operand with fewer axes is aligned from `axis`."
    return _named(function, f"elementwise_{suffix}", doc)


def _truncating_divide(x: Tensor, y: Any) -> Tensor:
    return paddle.divide(x, y, rounding_mode="trunc" if x.dtype.is_integer else "floor")


def _divide(x: Tensor, y: Tensor) -> Tensor:
    return _truncating_divide(x, y) if x.dtype.is_integer and y.dtype.is_integer else paddle.divide(x, y)


elementwise_add = _elementwise("add", paddle.add)
elementwise_sub = _elementwise("sub", paddle.subtract)
elementwise_mul = _elementwise("mul", paddle.multiply)
elementwise_div = _elementwise("div", _divide)
elementwise_max = _elementwise("max", paddle.maximum)
elementwise_min = _elementwise("min", paddle.minimum)
elementwise_pow = _elementwise("pow", paddle.pow)
elementwise_mod = _elementwise("mod", paddle.mod)
elementwise_floordiv = _elementwise("floordiv", _truncating_divide)


def _comparison(relation: str) -> Callable[..., Tensor]:
    def function(x: Tensor, y: Any, cond: Tensor | None = None, name: Any = None) -> Tensor:
        return stored(getattr(paddle, relation)(x, y), cond)

    return _named(function, relation, "Compare each pair of elements. The result is also written to `cond`.")


equal, not_equal, less_equal = map(_comparison, ("equal", "not_equal", "less_equal"))
greater_than, greater_equal = map(_comparison, ("greater_than", "greater_equal"))


def less_than(x: Tensor, y: Any, force_cpu: Any = None, cond: Tensor | None = None, name: Any = None) -> Tensor:
    """Compare each pair of elements. The result is also written to `cond`."""
    return stored(paddle.less_than(x, y), cond)


def _logical(operation: str) -> Callable[..., Tensor]:
    def function(x: Tensor, y: Tensor, out: Tensor | None = None, name: Any = None) -> Tensor:
        return stored(getattr(paddle, operation)(x, y), out)

    return _named(function, operation, "Combine each pair of bools. The result is also written to `out`.")


logical_and, logical_or, logical_xor = map(_logical, ("logical_and", "logical_or", "logical_xor"))


def logical_not(x: Tensor, out: Tensor | None = None, name: Any = None) -> Tensor:
    """Negate each bool. The result is also written to `out`."""
    return stored(paddle.logical_not(x), out)


def _reduction(suffix: str) -> Callable[..., Tensor]:
    def function(input: Tensor, dim: Any = None, keep_dim: bool = False, name: Any = None) -> Tensor:
        axis = None if isinstance(dim, list | tuple) and not dim else dim
        result = getattr(paddle, suffix)(input, axis, keepdim=keep_dim)
        return scalar(result if result.dtype is input.dtype or not input.dtype.is_integer else result.cast(input.dtype))

    return _named(function, f"reduce_{suffix}", f"Return the {suffix} along `dim`, or of all elements with shape [1].")


reduce_sum, reduce_mean, reduce_prod = map(_reduction, ("sum", "mean", "prod"))
reduce_max, reduce_min, reduce_all, reduce_any = map(_reduction, ("max", "min", "all", "any"))


def mean(x: Tensor, name: Any = None) -> Tensor:
    """Return the mean of all elements, with shape [1]."""
    return reduce_mean(x)


def sums(input: Any, out: Tensor | None = None) -> Tensor:
    """Add up a list of tensors."""
    first, *rest = listed(input)
    return stored(functools.reduce(paddle.add, rest, first) if rest else paddle.clone(first), out)


def sum(x: Any) -> Tensor:
    """Add up a list of tensors."""
    return sums(x)


def cumsum(
    x: Tensor, axis: int | None = None, exclusive: bool | None = None, reverse: bool | None = None, name: Any = None
) -> Tensor:
    """Return running sums along `axis`, by default the last. With `exclusive`, each leaves its own element out."""
    axis = -1 if axis is None else axis
    if reverse:
        return paddle.flip(cumsum(paddle.flip(x, axis), axis, exclusive), axis)
    if exclusive:
        shifted = [paddle.zeros_like(paddle.slice(x, [axis], [0], [1])), paddle.slice(x, [axis], [0], [-1])]
        x = paddle.concat(shifted, axis)
    return paddle.cumsum(x, axis, x.dtype)


def pow(x: Tensor, factor: Any = 1.0, name: Any = None) -> Tensor:
    """Raise each element to the power `factor`."""
    return paddle.pow(x, factor)


def round(x: Tensor, name: Any = None) -> Tensor:
    """Round each element to a whole number."""
    return paddle.round(x)


def scale(
    x: Tensor, scale: Any = 1.0, bias: float = 0.0, bias_after_scale: bool = True, act: Any = None, name: Any = None
) -> Tensor:
    """Return `scale * x + bias`, or `scale * (x + bias)`."""
    return activated(paddle.scale(x, scale, bias, bias_after_scale), act)


def clip_by_norm(x: Tensor, max_norm: float, name: Any = None) -> Tensor:
    """Shrink `x` until its L2 norm is at most `max_norm`."""
    # Clipping before the root keeps the gradient finite where `x` is all zeros.
    return x * (max_norm / paddle.sum(x * x).clip(min=max_norm**2).sqrt())


def l2_normalize(x: Tensor, axis: int, epsilon: float = 1e-12, name: Any = None) -> Tensor:
    """Return `x / sqrt(sum(x ** 2) + epsilon)` along `axis`."""
    return legacy.l2_normalize(x, epsilon, axis=0 if x.ndim == 1 else 1 if axis is None else axis)


def cos_sim(X: Tensor, Y: Tensor) -> Tensor:
    """Return the cosine between each pair of rows, with shape [N, 1]. `Y` may have one row."""
    return legacy.cos_sim(X, Y)


def matmul(
    x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1.0, name: Any = None
) -> Tensor:
    """Return `alpha` times the matrix product."""
    if x.ndim == 1 and transpose_x:
        x, transpose_x = x.unsqueeze(1), False
    if y.ndim == 1 and transpose_y:
        y, transpose_y = y.unsqueeze(0), False
    product = scalar(paddle.matmul(x, y, transpose_x, transpose_y))
    return product if alpha == 1 else product * alpha


def mul(x: Tensor, y: Tensor, x_num_col_dims: int = 1, y_num_col_dims: int = 1, name: Any = None) -> Tensor:
    """Multiply two tensors as matrices whose rows are their first `num_col_dims` axes."""
    return legacy.flat_matmul(x, y, x_axis=x_num_col_dims, y_axis=y_num_col_dims)


def isfinite(x: Tensor) -> Tensor:
    """Tell whether every element is finite."""
    return reduce_all(paddle.isfinite(x))


def has_inf(x: Tensor) -> Tensor:
    """Tell whether any element is infinite."""
    return reduce_any(paddle.isinf(x))


def has_nan(x: Tensor) -> Tensor:
    """Tell whether any element is NaN."""
    return reduce_any(paddle.isnan(x))


def increment(x: Tensor, value: float = 1.0, in_place: bool = True) -> Tensor:
    """Add `value` to a counter."""
    return stored(x + (int(value) if x.dtype.is_integer else value), x if in_place else None)
