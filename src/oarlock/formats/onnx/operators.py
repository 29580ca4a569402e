"""The operators that become one ONNX node, which runtimes know better than its parts, and the host operators.

Each rule has its operator's signature after `y`, the shape and dtype of the first output. One that returns None leaves
the work to the operator's own body.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.formats.onnx.scope import Scope
from oarlock.ir import dtypes, layout, prims
from oarlock.ir.dims import Dim
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value
from oarlock.ops import pooling, resizing
from oarlock.ops.attributes import integer, one_axis
from oarlock.ops.spatial import is_channels_last, resolve_padding, to_channels_first, to_format

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}
# These take a Scope, and the name of each input beside its Spec.
HOST_RULES: dict[str, Callable[..., str]] = {}


def rule(name: str, table: dict[str, Any] = RULES) -> Callable[[Any], Any]:
    return lambda function: table.setdefault(name, function)


def node(kind: str, inputs: Sequence[Value], shape: Sequence[Any], *sizes: Any, **attrs: Any) -> Value:
    """`sizes` are further inputs: lists of sizes, or "" for one that is left out."""
    settings = kind, sizes, tuple(attrs.items())
    return Value("onnx", tuple(inputs), settings, tuple(shape), inputs[0].dtype, layout.dense_strides(shape))


def _are_float32(*values: Value | None) -> bool:
    return all(x is None or x.dtype is dtypes.float32 for x in values)


def _plain(kind: str) -> Rule:
    return lambda y, x, **attrs: node(kind, [x], y.shape, **attrs) if _are_float32(x) and x.ndim else None


RULES |= {"relu": _plain("Relu"), "sigmoid": _plain("Sigmoid"), "hardswish": _plain("HardSwish")}
RULES |= {"softmax": _plain("Softmax"), "log_softmax": _plain("LogSoftmax")}


@rule("matmul")
def _matmul(y: Spec, a: Value, b: Value, *, transpose_x: bool = False, transpose_y: bool = False) -> Value | None:
    # onnxruntime fuses a transpose into a product with a vector wrongly.
    if not _are_float32(a, b) or min(a.ndim, b.ndim) < 2:
        return None
    a, b = (x.moveaxis(-1, -2) if flip else x for x, flip in ((a, transpose_x), (b, transpose_y)))
    return node("MatMul", [a, b], y.shape)


@rule("linear")
def _linear(y: Spec, x: Value, weight: Value, bias: Value | None) -> Value | None:
    if not _are_float32(x, weight, bias):
        return None
    product = node("MatMul", [x, weight], y.shape)
    return product if bias is None else product + bias


@rule("frozen_batch_norm")
def _batch_norm(y: Spec, x: Value, *settings: Any, epsilon: float, data_format: str) -> Value | None:
    if any(given is None or given.ndim != 1 for given in settings) or not _are_float32(x, *settings):
        return None
    x = to_channels_first(x, data_format)
    return to_format(node("BatchNormalization", [x, *settings], x.shape, epsilon=float(epsilon)), data_format)


@rule("layer_norm")
def _layer_norm(y: Spec, x: Value, weight: Any, bias: Any, *, shape: Any, epsilon: float) -> Value | None:
    if weight is None or not _are_float32(x, weight, bias):
        return None
    settings = [given.reshape(shape) for given in (weight, bias) if given is not None]
    return node("LayerNormalization", [x, *settings], x.shape, axis=-len(shape), epsilon=float(epsilon))


def _channels_first(y: Spec, data_format: str) -> tuple[Any, ...]:
    return (y.shape[0], y.shape[-1], *y.shape[1:-1]) if is_channels_last(data_format) else y.shape


def _pool(kind: str, y: Spec, x: Value, geometry: Any, **attrs: Any) -> Value | None:
    rank, data_format, *options = geometry
    shape = _channels_first(y, data_format)
    x, axes = pooling._axes(x, geometry)
    if not _are_float32(x):
        return None
    if len(options) == 1 and not any(isinstance(size, Dim) or size != 1 for size in shape[2:]):
        return to_format(node(f"Global{kind}", [x], shape), data_format)
    if not all(isinstance(axis, pooling.Sliding) and not isinstance(axis.taps, Dim) for axis in axes):
        return None
    taps, strides = ([getattr(axis, field) for axis in axes] for field in ("taps", "stride"))
    padding, rounds_up = options[2:] or (0, False)
    widths = resolve_padding(padding, x.shape[2:], tuple(taps), tuple(strides), data_format)
    # Rounding up is more padding at the end, which is how every runtime is sure to agree on it.
    pads = [before for before, _ in widths] + [after + rounds_up * (s - 1) for (_, after), s in zip(widths, strides)]
    if any(isinstance(width, Dim) for width in pads):
        attrs["auto_pad"] = "SAME_UPPER"
    elif any(width >= count for width, count in zip(pads, taps * 2)) or (rounds_up and attrs.get("count_include_pad")):
        return None
    else:
        attrs["pads"] = tuple(pads)
    if any(
        not isinstance(size, Dim) and size + pads[at] + pads[rank + at] < taps[at]
        for at, size in enumerate(x.shape[2:])
    ):
        return None
    return to_format(node(kind, [x], shape, kernel_shape=tuple(taps), strides=tuple(strides), **attrs), data_format)


@rule("max_pool")
def _max_pool(y: Spec, x: Value, *, geometry: Any) -> Value | None:
    return _pool("MaxPool", y, x, geometry)


@rule("avg_pool")
def _avg_pool(y: Spec, x: Value, *, geometry: Any, exclusive: bool = True, divisor: Any = None) -> Value | None:
    rank, data_format, *options = geometry
    direct = None if divisor else _pool("AveragePool", y, x, geometry, count_include_pad=int(not exclusive))
    x, counts = to_channels_first(x, data_format), _channels_first(y, data_format)[2:]
    if len(options) > 1 or not any(isinstance(size, Dim) for size in x.shape[2:]) or not _are_float32(x):
        return direct
    if not any(isinstance(count, Dim) or count != 1 for count in counts):
        return direct
    # Adaptive windows on an open size are a matrix of shares for each axis.
    wanted = options[0] if isinstance(options[0], tuple) else (options[0],) * rank
    for axis, count in enumerate(wanted * (rank // len(wanted)), 2):
        if count is not None:
            windows = pooling.Adaptive(x.shape[axis], count)
            window, at = prims.iota(count), prims.iota(windows.size, 0, 2)
            start, end = windows.start(window), windows.end(window)
            shares = ((at >= start) & (at < end)).astype(x.dtype) / (end - start).astype(x.dtype)
            rows = x.moveaxis(axis, -1)
            x = node("MatMul", [rows, shares], (*rows.shape[:-1], count)).moveaxis(-1, axis)
    return to_format(x, data_format)


@rule("interpolate")
def _interpolate(
    y: Spec, x: Value, *, data_format: str, size: Any, scale: Any, mode: str, **options: Any
) -> Value | None:
    if options.get("antialias") or not _are_float32(x):
        return None
    x = to_channels_first(x, data_format)
    shape = (*x.shape[:2], *resizing.target_sizes(x.shape[2:], size, scale))
    is_centred = mode == "bicubic" or (mode != "nearest" and not options.get("align_mode"))
    coordinates = (
        "align_corners" if options.get("align_corners") else "pytorch_half_pixel" if is_centred else "asymmetric"
    )
    target: Any = "", "", shape
    if size is None and not options.get("recompute") and not options.get("align_corners"):
        target = "", np.array([1, 1, *resizing._factors(scale, x.ndim - 2)], np.float32)
    resized = node(
        "Resize",
        [x],
        shape,
        *target,
        mode={"nearest": "nearest", "bicubic": "cubic"}.get(mode, "linear"),
        coordinate_transformation_mode=coordinates,
        nearest_mode="round_prefer_ceil" if options.get("align_corners") else "floor",
    )
    return to_format(resized, data_format)


def _best(scope: Scope, x: str, spec: Spec, count: Any, axis: Any, largest: bool) -> str:
    if not spec.shape:
        return scope.scalar(0)
    return scope.many("TopK", 2, x, [count], axis=one_axis(axis, len(spec.shape)), largest=int(largest))[1]


@rule("topk", HOST_RULES)
def _topk(scope: Scope, x: str, spec: Spec, *, k: Any, axis: Any, largest: bool) -> str:
    return _best(scope, x, spec, integer(k), axis, largest)


@rule("argsort", HOST_RULES)
def _argsort(scope: Scope, x: str, spec: Spec, *, axis: Any, descending: bool) -> str:
    return _best(scope, x, spec, (spec.shape or (1,))[one_axis(axis, len(spec.shape))], axis, descending)


@rule("cumsum", HOST_RULES)
def _cumsum(scope: Scope, x: str, spec: Spec, *, axis: Any, reverse: bool = False) -> str:
    return (
        scope.op("CumSum", x, scope.scalar(one_axis(axis, len(spec.shape))), reverse=int(reverse)) if spec.shape else x
    )


@rule("nonzero", HOST_RULES)
def _nonzero(scope: Scope, x: str, spec: Spec) -> str:
    return scope.op("Transpose", scope.op("NonZero", scope.cast(x, dtypes.bool_)))
