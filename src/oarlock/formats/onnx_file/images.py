"""ONNX's own nodes for pooling and resizing."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.formats.portable.operators import Rule, are_float32, node, rule
from oarlock.formats.portable.pooling import channels_first
from oarlock.ir import prims
from oarlock.ir.dims import Dim
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value
from oarlock.ops import pooling, resizing
from oarlock.ops.spatial import resolve_padding, to_channels_first, to_format

RULES: dict[str, Rule] = {}


def _pool(kind: str, y: Spec, x: Value, geometry: Any, **attrs: Any) -> Value | None:
    rank, data_format, *options = geometry
    shape = channels_first(y, data_format)
    x, axes = pooling._axes(x, geometry)
    if not are_float32(x):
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


@rule("max_pool", RULES)
def _max_pool(y: Spec, x: Value, *, geometry: Any) -> Value | None:
    return _pool("MaxPool", y, x, geometry)


@rule("avg_pool", RULES)
def _avg_pool(y: Spec, x: Value, *, geometry: Any, exclusive: bool = True, divisor: Any = None) -> Value | None:
    rank, data_format, *options = geometry
    direct = None if divisor else _pool("AveragePool", y, x, geometry, count_include_pad=int(not exclusive))
    x, counts = to_channels_first(x, data_format), channels_first(y, data_format)[2:]
    if len(options) > 1 or not any(isinstance(size, Dim) for size in x.shape[2:]) or not are_float32(x):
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


@rule("interpolate", RULES)
def _interpolate(
    y: Spec, x: Value, *, data_format: str, size: Any, scale: Any, mode: str, **options: Any
) -> Value | None:
    if options.get("antialias") or not are_float32(x):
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


@rule("grid_sample", RULES)
def _grid_sample(y: Spec, x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: bool) -> Value | None:
    if x.ndim != 4 or not are_float32(x, grid):
        return None
    attrs = {"mode": mode} if mode == "nearest" else {}  # Opset 20 renamed the default.
    return node("GridSample", [x, grid], y.shape, padding_mode=padding_mode, align_corners=int(align_corners), **attrs)
