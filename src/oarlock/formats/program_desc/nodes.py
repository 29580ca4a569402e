"""Paddle's operators for each kind of node that holds no graph and no list."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from oarlock.formats.portable.scope import Unsupported
from oarlock.formats.program_desc.builder import Builder, Ref, broadcast, code, unknown
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType

# Each takes a Builder, the node's inputs and its attributes, and returns a variable or a list of them.
RULES: dict[str, Callable[..., Any]] = {}


def rule(kind: str) -> Callable[[Any], Any]:
    return lambda function: RULES.setdefault(kind, function)


def _unary(kind: str, **fixed: Any) -> Callable[..., Ref]:
    def apply(b: Builder, x: Ref, **attrs: Any) -> Ref:
        # Paddle fails trying to fuse these with the arithmetic before them, unless that is in float32.
        is_guarded = kind in ("abs", "sqrt", "tanh") and x.dtype is not dtypes.float32
        return b.op(kind, b.binary("elementwise_max", x, x) if is_guarded else x, **fixed, **attrs)

    return apply


def _binary(kind: str, dtype: DType | None = None) -> Callable[..., Ref]:
    return lambda b, x, y: b.binary(kind, x, y, dtype)


def _reduction(kind: str) -> Callable[..., Ref]:
    def reduce(b: Builder, x: Ref, axes: Ref, keepdims: int = 1) -> Ref:
        gone = b.items_of(axes)
        shape = [1 if axis in gone else size for axis, size in enumerate(x.shape) if keepdims or axis not in gone]
        attrs = {"dim": gone, "keep_dim": bool(keepdims), "reduce_all": False, "in_dtype": -1}
        return b.op(kind, x, (x.dtype, shape), out_dtype=code(x.dtype) if kind == "reduce_sum" else -1, **attrs)

    return reduce


def _part(kind: str, at: int) -> Callable[..., Ref]:
    return lambda b, x: x.parts[at] if x.parts else b.op(kind, x, (dtypes.real_type(x.dtype), x.shape))


_SAME_NAME = "abs sqrt exp log tanh erf sin cos tan asin acos atan sinh cosh asinh acosh atanh floor ceil sign relu"
RULES |= {name.title(): _unary(name) for name in f"{_SAME_NAME} sigmoid softmax".split()}
RULES |= {"LogSoftmax": _unary("log_softmax"), "Not": _unary("logical_not"), "BitwiseNot": _unary("bitwise_not")}
rule("LeakyRelu")(lambda b, x, *, alpha: b.op("leaky_relu", x, alpha=alpha))
rule("HardSigmoid")(lambda b, x, *, alpha, beta: b.op("hard_sigmoid", x, slope=alpha, offset=beta))
RULES |= {"HardSwish": _unary("hard_swish", threshold=6.0, scale=6.0, offset=3.0)}
RULES |= {name.title(): _binary(f"elementwise_{name}") for name in ("sub", "pow", "max", "min")}
RULES |= {name.title(): _binary(f"logical_{name}") for name in ("and", "or", "xor")}
RULES |= {f"Bitwise{name.title()}": _binary(f"bitwise_{name}") for name in ("and", "or", "xor")}
RULES |= {f"Reduce{name.title()}": _reduction(f"reduce_{name}") for name in ("sum", "prod", "max", "min")}
for _kind, _type in {"Equal": "equal", "Less": "less_than", "LessOrEqual": "less_equal"}.items():
    RULES[_kind] = _binary(_type, dtypes.bool_)

RULES |= {"Real": _part("real", 0), "Imag": _part("imag", 1), "Complex": Builder.complex}
rule("Identity")(lambda b, x: x)
# A 16-bit float is held as the float32 that it rounds to.
rule("Cast")(lambda b, x, *, to: b.cast(b.cast(x, to), dtypes.compute_type(to)))
rule("Where")(Builder.where)
rule("Neg")(lambda b, x: RULES["Mul"](b, x, b.constant(-1, x.dtype)))
rule("Clip")(lambda b, x, low, high: b.binary("elementwise_min", b.binary("elementwise_max", x, low), high))
# Integers are only ever divided exactly.
rule("Div")(lambda b, x, y: b.binary("elementwise_floordiv" if x.dtype.is_integer else "elementwise_div", x, y))
rule("Reshape")(lambda b, x, shape, allowzero=0: b.reshape(x, b.items_of(shape)))
rule("Expand")(lambda b, x, shape: b.expand(x, b.items_of(shape)))
rule("Unsqueeze")(lambda b, x, axes: b.unsqueeze(x, axes.items))
rule("Squeeze")(lambda b, x, axes: b.squeeze(x, axes.items))


def _scaled(b: Builder, kind: str, role: str, x: Ref, y: Ref) -> Ref:
    x, y = (y, x) if x.ndim < y.ndim or (x.fill is not None and not x.ndim) else (x, y)
    if y.ndim or y.fill is None or x.dtype is not dtypes.float32:
        return b.binary(kind, x, y)
    return b.op("scale", x, **{"scale": 1.0, "bias": 0.0, "bias_after_scale": True, role: y.fill})


@rule("Add")
def _add(b: Builder, x: Ref, y: Ref) -> Ref:
    return _scaled(b, "elementwise_add", "bias", x, y)


@rule("Mul")
def _multiply(b: Builder, x: Ref, y: Ref) -> Ref:
    return _scaled(b, "elementwise_mul", "scale", x, y)


@rule("Mod")
def _remainder(b: Builder, x: Ref, y: Ref, fmod: int = 0) -> Ref:
    if not fmod:
        return b.binary("elementwise_mod", x, y)
    return _multiply(b, b.binary("elementwise_mod", RULES["Abs"](b, x), RULES["Abs"](b, y)), b.op("sign", x))


@rule("Round")
def _round_to_even(b: Builder, x: Ref) -> Ref:
    """Paddle's releases round halves in different ways."""
    below = b.op("floor", x)
    rest, is_odd = b.binary("elementwise_sub", x, below), b.cast(b.binary("elementwise_mod", below, 2), dtypes.bool_)
    is_half, is_over = (b.binary(kind, rest, 0.5, dtypes.bool_) for kind in ("equal", "greater_than"))
    return _add(b, below, b.cast(b.binary("logical_or", is_over, b.binary("logical_and", is_half, is_odd)), x.dtype))


@rule("Transpose")
def _transpose(b: Builder, x: Ref, *, perm: Any) -> Ref:
    y = b.op("transpose2", x, (x.dtype, [x.shape[axis] for axis in perm]), "Out XShape", axis=list(perm))
    y.swapped = x if list(perm) == [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2] else None
    return y


@rule("Shape")
def _shape(b: Builder, x: Ref, start: int = 0, end: int | None = None) -> Ref:
    sizes = [b.vector(b.size_of(x, axis)) for axis in range(x.ndim)[start:end]]
    return _concat(b, *sizes) if sizes else b.constant([], dtypes.int64)


@rule("Concat")
def _concat(b: Builder, *parts: Ref, axis: int = 0) -> Ref:
    if len(parts) == 1:
        return parts[0]
    lengths = [x.shape[axis] for x in parts]
    shape = (*parts[0].shape[:axis], -1 if -1 in lengths else sum(lengths), *parts[0].shape[axis + 1 :])
    y = b.op("concat", {"X": parts}, (parts[0].dtype, shape), axis=axis)
    if y.ndim == 1 and all(x.items is not None or x.shape == (1,) for x in parts):
        y.items = [item for x in parts for item in b.items_of(x)]
    return y


@rule("Slice")
def _slice(b: Builder, x: Ref, start: Any, end: Any, axes: Ref, steps: Ref | None = None) -> Ref:
    [start], [end], [axis], [step] = *map(b.items_of, (start, end, axes)), b.items_of(steps) if steps else [1]
    if isinstance(step, Ref):
        raise Unsupported("a slice has a step that is found at run time")
    if step < 0:
        x, last = b.op("flip", x, axis=[axis]), b.vector(-1)
        start, end = (b.binary("elementwise_sub", last, n) if isinstance(n, Ref) else -1 - n for n in (start, end))
    return b.slice(x, axis, start, end, abs(step))


@rule("Gather")
def _gather(b: Builder, x: Ref, index: Ref, axis: int = 0) -> Ref:
    if index.shape == (1,) and (index.fill is None or index.fill < 0):
        is_negative = b.cast(b.binary("less_than", index, 0, dtypes.bool_), index.dtype)
        index = _add(b, index, _multiply(b, is_negative, b.vector(b.size_of(x, axis))))
    elif index.fill is None:
        index = b.binary("elementwise_max", index, 0)  # A -1 here marks a row whose value is not used.
    y = b.gather(x, index, axis)
    y.fill = x.fill
    return y


@rule("ScatterElements")
def _scatter(b: Builder, x: Ref, index: Ref, updates: Ref, reduction: str = "none") -> Ref:
    if not x.dtype.is_inexact and x.dtype.itemsize < 4:
        wide = _scatter(b, b.cast(x, dtypes.int32), index, b.cast(updates, dtypes.int32), reduction)
        return b.cast(wide, x.dtype)
    if reduction == "none":
        return b.op("scatter", {"X": x, "Ids": index, "Updates": updates}, overwrite=True)
    if reduction == "add":
        return b.op("scatter_nd_add", {"X": x, "Index": b.unsqueeze(index, [1]), "Updates": updates})
    attrs = {"Axis": 0, "Reduce": {"mul": "mul", "max": "amax", "min": "amin"}[reduction], "Include_self": True}
    return b.op("put_along_axis", {"Input": x, "Index": index, "Value": updates}, None, "Result", **attrs)


@rule("Range")
def _range(b: Builder, *bounds: Ref) -> Ref:
    inputs = {slot: b.reshape(x, [1]) for slot, x in zip(("Start", "End", "Step"), bounds)}
    return b.op("range", inputs, (dtypes.int64, (-1,)))


@rule("Pad")
def _pad(b: Builder, x: Ref, pads: Ref, fill: Ref | None = None) -> Ref:
    """Paddle's own operator corrupts memory under oneDNN."""
    widths, fill = b.items_of(pads), fill or b.constant(0, x.dtype)
    pairs = list(zip(widths[: x.ndim], widths[x.ndim :]))
    if not any(isinstance(width, Ref) for width in widths):
        for axis, pair in enumerate(pairs):
            sizes = [b.size_of(x, at) for at in range(x.ndim)] if any(pair) else []
            first, last = ([b.expand(fill, [*sizes[:axis], n, *sizes[axis + 1 :]])] if n else [] for n in pair)
            x = _concat(b, *first, x, *last, axis=axis)
        return x
    dtype = x.dtype
    x, fill = (b.cast(each, dtype if dtype.itemsize >= 4 else dtypes.int32) for each in (x, fill))
    for axis, pair in enumerate(pairs):
        if pair != (0, 0):
            (before, after), size, zero = map(b.vector, pair), b.vector(b.size_of(x, axis)), b.vector(0)
            places = _range(b, b.binary("elementwise_sub", zero, before), _add(b, size, after), b.vector(1))
            inside = RULES["Clip"](b, places, zero, b.binary("elementwise_sub", size, 1))
            is_inside = b.unsqueeze(b.binary("equal", places, inside, dtypes.bool_), range(1, x.ndim - axis))
            x = b.where(is_inside, b.gather(x, inside, axis), fill)
    return b.cast(x, dtype)


@rule("MatMul")
def _matmul(b: Builder, x: Ref, y: Ref) -> Ref:
    if not x.dtype.is_floating:
        return b.cast(_matmul(b, b.cast(x, dtypes.float64), b.cast(y, dtypes.float64)), x.dtype)
    leading = broadcast(*[Ref("", each.dtype, each.shape[:-2]) for each in (x, y)])
    shape = (*leading, *x.shape[-2:-1], *y.shape[1:][-1:])
    # Besides saving a copy, this keeps Paddle from fusing the transpose itself, which it does wrongly after a reshape.
    inputs = {"X": x.swapped or x, "Y": y.swapped or y}
    return b.op("matmul_v2", inputs, (x.dtype, shape), trans_x=bool(x.swapped), trans_y=bool(y.swapped))


def _convolution(b: Builder, suffix: str, x: Ref, weight: Ref, *, group: int, pads: Any = None, **window: Any) -> Ref:
    rank = x.ndim - 2
    pairs = [[pads[at], pads[rank + at]] if pads else [0, 0] for at in range(rank)]
    if rank == 1:
        window = {name: [int(name != "output_padding"), *values] for name, values in window.items()}
        flat = [b.unsqueeze(each, [2]) for each in (x, weight)]
        return b.squeeze(
            _convolution(b, suffix, *flat, group=group, pads=[0, pairs[0][0], 0, pairs[0][1]], **window), [2]
        )
    is_even = all(before == after for before, after in pairs)
    attrs: dict[str, Any] = {name: list(values) for name, values in window.items()} | (
        {"output_size": []} if suffix else {}
    )
    attrs |= {"paddings": [width for pair in pairs for width in pair[is_even:]], "padding_algorithm": "EXPLICIT"}
    attrs |= {
        "groups": group,
        "data_format": "NCHW" if rank == 2 or suffix else "NCDHW",
        "use_cudnn": True,
        "is_test": True,
    }
    shape = (x.shape[0], weight.shape[1] * group if suffix else weight.shape[0], *unknown(rank))
    is_depthwise = rank == 2 and not suffix and group > 1 and weight.shape[1] == 1
    kind = f"{'depthwise_' * is_depthwise}conv{rank}d{suffix}"
    return b.op(kind, {"Input": x, "Filter": weight}, (x.dtype, shape), "Output", **attrs)


rule("Conv")(lambda b, *inputs, **attrs: _convolution(b, "", *inputs, **attrs))
rule("ConvTranspose")(lambda b, *inputs, **attrs: _convolution(b, "_transpose", *inputs, **attrs))


@rule("BatchNormalization")
def _batch_norm(b: Builder, x: Ref, scale: Ref, bias: Ref, mean: Ref, variance: Ref, *, epsilon: float) -> Ref:
    y, saved = b.like("batch_norm", x), {slot: b.like("batch_norm", mean) for slot in ("SavedMean", "SavedVariance")}
    inputs = {"X": x, "Scale": scale, "Bias": bias, "Mean": mean, "Variance": variance}
    attrs = {"is_test": True, "momentum": 0.9, "use_global_stats": True, "trainable_statistics": False}
    outputs = {"Y": y, "MeanOut": mean, "VarianceOut": variance, **saved}
    b.add("batch_norm", inputs, outputs, epsilon=epsilon, data_layout="NCHW", **attrs)
    return y


@rule("LayerNormalization")
def _layer_norm(b: Builder, x: Ref, scale: Ref, bias: Ref | None = None, *, axis: int, epsilon: float) -> Ref:
    scale, bias = (given and b.reshape(given, [math.prod(given.shape)]) for given in (scale, bias))  # type: ignore[assignment]
    inputs = {"X": x, "Scale": scale, "Bias": bias}
    return b.op("layer_norm", inputs, None, "Y Mean Variance", epsilon=epsilon, begin_norm_axis=x.ndim + axis)


@rule("TopK")
def _topk(b: Builder, x: Ref, count: Ref, *, axis: int, largest: int) -> list[Ref]:
    [k], given = b.sizes(b.items_of(count), "K")
    shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
    outputs = {"Out": b.variable("top_k", x.dtype, shape), "Indices": b.variable("top_k", dtypes.int64, shape)}
    b.add("top_k_v2", {"X": x, **given}, outputs, k=max(k, 1), axis=axis, largest=bool(largest), sorted=True)
    return list(outputs.values())


@rule("CumSum")
def _cumsum(b: Builder, x: Ref, axis: Ref, *, reverse: int) -> Ref:
    return b.op("cumsum", x, axis=axis.fill, flatten=False, exclusive=False, reverse=bool(reverse))


@rule("NonZero")
def _nonzero(b: Builder, x: Ref) -> Ref:
    return _transpose(b, b.op("where_index", {"Condition": x}, (dtypes.int64, (-1, x.ndim))), perm=[1, 0])


@rule("RandomUniformLike")
def _uniform(b: Builder, x: Ref, *, low: float, high: float) -> Ref:
    shape = b.op("shape", {"Input": x}, (dtypes.int32, (x.ndim,)))
    attrs = {"min": low, "max": high, "seed": 0, "dtype": code(x.dtype), "diag_num": 0, "diag_step": 0, "diag_val": 1.0}
    return b.op("uniform_random", {"ShapeTensor": shape}, (x.dtype, x.shape), **attrs)


@rule("Paddle")
def _as_it_is(b: Builder, *inputs: Ref, type: str, slots: Any, outputs: Any, attrs: Any) -> list[Ref]:
    """An operator that a rule of `operators` chose.

    An input whose slot ends in a star is a vector to pass as a list. Outputs with the same first word share a slot.
    """
    given: dict[str, Any] = {}
    for slot, x in zip(slots, inputs):
        given |= b.sizes(b.items_of(x), slot[:-1])[1] if slot.endswith("*") else {slot: x}
    results = {slot: b.variable(type, dtype, unknown(rank)) for slot, dtype, rank in outputs}
    grouped: dict[str, list[Ref]] = {}
    for slot, y in results.items():
        grouped.setdefault(slot.split()[0], []).append(y)
    b.add(type, given, grouped, **dict(attrs))
    return list(results.values())
