"""Rules for elementwise operators, reductions and products."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle.nn import functional as F

from .known import Known, as_tensor, whole_number
from .table import Dtype, Function, Number, Numbers, Tensors, rule

_UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log10 log1p log2 logical_not
bitwise_not reciprocal rsqrt sign sin sinh sqrt square tan tanh trunc isnan isinf 3:isfinite"""
_ACTIVATIONS = {name: name for name in ("relu", "sigmoid", "silu", "softsign", "mish")}
_ACTIVATIONS |= {"logsigmoid": "log_sigmoid", "tanh_shrink": "tanhshrink"}


def _add_unary(types: str, home: Any, name: str) -> None:
    @rule(types)
    def unary(x: Tensor) -> Tensor:
        return getattr(home, name)(x)


for _type in _UNARY.split():
    _add_unary(_type, paddle, _type.removeprefix("3:"))
for _name in ("isnan", "isinf", "isfinite"):
    _add_unary(f"{_name}_v2", paddle, _name)
for _type, _name in _ACTIVATIONS.items():
    _add_unary(_type, F, _name)


def _add_activation(types: str, function: Function, *defaults: Any, **spellings: Any) -> None:
    @rule(types, **spellings)
    def activation(x: Tensor, first: Any = None, second: Any = None) -> Tensor:
        return function(x, *[usual if given is None else given for given, usual in zip((first, second), defaults)])


_add_activation("leaky_relu", F.leaky_relu, 0.02, first="alpha negative_slope")
_add_activation("elu", F.elu, 1.0, first="alpha")
_add_activation("celu", F.celu, 1.0, first="alpha")
_add_activation("selu", F.selu, 1.0507009873554805, 1.6732632423543772, first="scale", second="alpha")
_add_activation("gelu", F.gelu, False, first="approximate")
_add_activation("softplus", F.softplus, 1.0, 20.0, first="beta", second="threshold")
_add_activation("softshrink", F.softshrink, 0.5, first="lambda threshold")
_add_activation("hard_shrink hardshrink", F.hardshrink, 0.5, first="threshold")
_add_activation("hard_sigmoid hardsigmoid", F.hardsigmoid, 0.2, 0.5, first="slope", second="offset")
_add_activation("brelu hardtanh", F.hardtanh, 0.0, 24.0, first="t_min", second="t_max")
_add_activation("thresholded_relu", F.thresholded_relu, 1.0, 0.0, first="threshold", second="value")
_add_activation("stanh", paddle.stanh, 0.67, 1.7159, first="scale_a", second="scale_b")
_add_activation("relu6", lambda x, top: F.relu6(x) if top == 6 else x.clip(0, top), 6, first="threshold")
_add_activation("swish", lambda x, beta: F.silu(x) if beta == 1 else x * F.sigmoid(x * beta), 1, first="beta")
_add_activation("soft_relu", lambda x, top: F.softplus(x.clip(-top, top), threshold=top), 40.0, first="threshold")
_add_activation("maxout", F.maxout, 1, 1, first="groups", second="axis")
_add_activation("softmax", F.softmax, -1, first="axis")
_add_activation("log_softmax", F.log_softmax, -1, first="axis")


@rule("hard_swish hardswish")
def hard_swish(x: Tensor, threshold: float = 6, scale: float = 6, offset: float = 3) -> Tensor:
    return F.hardswish(x) if (threshold, scale, offset) == (6, 6, 3) else x * (x + offset).clip(0, threshold) / scale


@rule("round")
def round_(x: Tensor, decimals: int = 0, release: Any = None) -> Tensor:
    # Before PIR, halves were rounded away from zero.
    return paddle.round(x, decimals) if release >= (3,) else x.sign() * (x.abs() + 0.5).floor()


def _aligned(x: Any, y: Any, axis: int) -> tuple[Any, Any]:
    """Line up the operand with fewer axes from `axis` of the other, as operators before PIR could."""
    if axis < 0 or x.ndim == y.ndim:
        return x, y
    if x.ndim < y.ndim:
        return _aligned(y, x, axis)[::-1]
    return x, y.reshape((*y._shape, *[1] * x.ndim)[: x.ndim - axis])


def _add_binary(types: str, function: Function, folds: bool = False) -> None:
    @rule(types, folds=folds, x="X1", y="X2 Vec")
    def binary(x: Tensor, y: Tensor, axis: int = -1) -> Tensor:
        return function(*_aligned(x, y, axis))


def _quotient(x: Tensor, y: Tensor) -> Tensor:
    return paddle.divide(x, y, rounding_mode="trunc" if x.dtype.is_integer else None)


for _types, _function in (("add", operator.add), ("sub subtract", operator.sub), ("mul multiply", operator.mul)):
    _add_binary(f"elementwise_{_types.split()[0]} 3:{_types.split()[-1]}", _function, folds=True)
_add_binary("elementwise_div divide", _quotient)
_add_binary("elementwise_max maximum", paddle.maximum)
_add_binary("elementwise_min minimum", paddle.minimum)
_add_binary("elementwise_mod remainder", paddle.remainder)
_add_binary("elementwise_pow", paddle.pow)
_add_binary("elementwise_heaviside", paddle.heaviside)
_add_binary("trunc_divide", lambda x, y: paddle.divide(x, y, rounding_mode="trunc"))
_add_binary("cos_sim", lambda x, y: F.cosine_similarity(x.flatten(1), y.flatten(1), 1, 0.0).unsqueeze(1))
for _name in """equal not_equal less_than less_equal greater_than greater_equal logical_and logical_or logical_xor
bitwise_and bitwise_or bitwise_xor atan2 bmm dot mv copysign nextafter heaviside""".split():
    _add_binary(_name, getattr(paddle, _name))


@rule("elementwise_floordiv floor_divide", folds=True)
def floor_divide(x: Tensor, y: Tensor, axis: int = -1, release: Any = None) -> Tensor:
    x, y = _aligned(x, y, axis)
    is_size = isinstance(x, Known) and all(value >= 0 for value in (*x.tolist(), *y.tolist()))
    return x // y if is_size or release >= (2, 6) else paddle.divide(as_tensor(x), as_tensor(y), rounding_mode="trunc")


@rule("scale", folds=True)
def scale(x: Tensor, scale: Number = 1.0, bias: Number = 0.0, bias_after_scale: bool = True) -> Tensor:
    if x.dtype.is_integer:
        scale, bias = (int(number) if isinstance(number, float) else number for number in (scale, bias))
    if isinstance(scale, Tensor):
        x, scale = as_tensor(x), scale.astype(x.dtype)
    x = x if bias_after_scale or not bias else x + bias
    x = x if isinstance(scale, int | float) and scale == 1 else x * scale
    return x + bias if bias_after_scale and bias else x


@rule("increment", folds=True, value="step")
def increment(x: Tensor, value: float = 1.0) -> Tensor:
    return x + (int(value) if x.dtype.is_integer else value)


@rule("pow", y="factor")
def power(x: Tensor, y: Number = 1.0) -> Tensor:
    return paddle.pow(x, y).astype(x.dtype)


@rule("clip")
def clip(x: Tensor, min: Number, max: Number) -> Tensor:
    if x.dtype.is_integer:  # Its bounds are floats all the same.
        min, max = (n.astype(x.dtype) if isinstance(n, Tensor) else whole_number(n, x.dtype) for n in (min, max))
    return paddle.clip(x, min, max)


@rule("cast", folds=True, dtype="out_dtype")
def cast(x: Tensor, dtype: Dtype) -> Tensor:
    return x if x.dtype is dtype else x.astype(dtype)


@rule("where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return paddle.where(condition, x, y)


@rule("2:sum add_n")
def add_n(x: Tensors) -> Tensor:
    return functools.reduce(operator.add, x)


def _add_reduction(types: str, function: Function) -> None:
    @rule(types, axis="dim", dtype="out_dtype")
    def reduction(
        x: Tensor, axis: Numbers = None, keepdim: bool = False, reduce_all: bool = False, dtype: Dtype = None
    ) -> Tensor:
        axes = None if reduce_all or (isinstance(axis, list) and not axis) else axis
        return function(x if dtype is None else x.astype(dtype), axis=axes, keepdim=keepdim)


for _name in "sum mean max min prod all any amax amin".split():
    _add_reduction(f"reduce_{_name} {'' if _name == 'mean' else '3:'}{_name}", getattr(paddle, _name))
_add_reduction("logsumexp", paddle.logsumexp)
_add_reduction("nansum", paddle.nansum)
_add_reduction("mean_all", paddle.mean)
_add_reduction("squared_l2_norm", lambda x, **_: x.square().sum().reshape([1]))
_add_reduction("frobenius_norm", lambda x, **options: x.square().sum(**options).sqrt())


def _add_search(types: str, function: Function) -> None:
    @rule(types)
    def search(x: Tensor, axis: Number = -1, keepdims: bool = False, flatten: bool = False) -> Tensor:
        return function(x, None if flatten else axis, keepdims)


_add_search("arg_max argmax", paddle.argmax)
_add_search("arg_min argmin", paddle.argmin)


@rule("argsort", "Out Indices")
def argsort(x: Tensor, axis: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    order = paddle.argsort(x, axis, descending, stable=True)
    return paddle.take_along_axis(x, order, axis), order


@rule("top_k top_k_v2 topk", "Out Indices")
def topk(x: Tensor, k: Number = 1, axis: int = -1, largest: bool = True) -> tuple[Tensor, ...]:
    return tuple(paddle.topk(x, k, axis, largest))


_NEUTRAL = {"cumsum": 0, "cumprod": 1, "logcumsumexp": -math.inf}


@rule(" ".join(_NEUTRAL), axis="dim")
def accumulate(
    x: Tensor, axis: Number = -1, *, type: str, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    x, axis = (x.flatten(), 0) if flatten else (x, axis)
    totals = getattr(paddle, type)(x.flip(axis) if reverse else x, axis)
    if exclusive:
        first = paddle.full_like(paddle.slice(totals, [axis], [0], [1]), _NEUTRAL[type])
        totals = paddle.slice(paddle.concat([first, totals], axis), [axis], [0], [-1])
    return totals.flip(axis) if reverse else totals


@rule("p_norm")
def p_norm(x: Tensor, porder: float = 2, axis: int = -1, keepdim: bool = False, asvector: bool = False) -> Tensor:
    return paddle.linalg.vector_norm(x, porder, None if asvector else axis, keepdim)


@rule("norm", "Out Norm")
def l2_normalize(x: Tensor, axis: int = 1, epsilon: float = 1e-10) -> tuple[Tensor, Tensor]:
    norm = (x.square().sum(axis, keepdim=True) + epsilon).sqrt()
    return x / norm, norm


@rule("matmul matmul_v2", transpose_x="trans_x", transpose_y="trans_y")
def matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1.0) -> Tensor:
    product = paddle.matmul(x, y, transpose_x, transpose_y)
    return product if alpha == 1 else product * alpha


@rule("2:mul matmul_with_flatten")
def mul(x: Tensor, y: Tensor, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Tensor:
    rows = x if x_num_col_dims == x.ndim - 1 else x.flatten(x_num_col_dims)
    if y.ndim == 2:
        return F.linear(rows, y)
    product = F.linear(rows, y.flatten(y_num_col_dims).flatten(0, -2))
    return product.reshape(x._shape[:x_num_col_dims] + y._shape[y_num_col_dims:])


@rule("addmm baddbmm", x="x")
def addmm(input: Tensor, x: Tensor, y: Tensor, *, type: str, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    return getattr(paddle, type)(input, x, y, beta, alpha)


@rule("linear_v2")
def linear(x: Tensor, weight: Tensor, bias: Tensor, transpose_weight: bool = False) -> Tensor:
    return F.linear(x, weight.t() if transpose_weight else weight, bias)


@rule("einsum")
def einsum(operands: Tensors, equation: str) -> Tensor:
    return paddle.einsum(equation, *operands)
