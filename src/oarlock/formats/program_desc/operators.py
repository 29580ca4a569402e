"""The operators that are written as Paddle's own of the same meaning. See `portable.operators` for how rules work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.capture import nest
from oarlock.formats.portable import detection, pieces
from oarlock.formats.portable.operators import Rule, are_float32, results, rule
from oarlock.formats.portable.pooling import channels_first
from oarlock.formats.portable.scope import Unsupported
from oarlock.formats.program_desc.builder import code
from oarlock.ir import dims, dtypes, prims
from oarlock.ir.dims import Dim
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value
from oarlock.ops import resizing
from oarlock.ops.attributes import integers, one_axis
from oarlock.ops.spatial import per_axis, resolve_padding, to_channels_first, to_format

RULES: dict[str, Rule] = {}


def call(kind: str, inputs: dict[str, Any], outputs: dict[str, tuple[Any, Any]], /, **attrs: Any) -> list[Value]:
    """Each input is a Value, None, or last of all a list of sizes. Each output has its shape and dtype."""
    if any(isinstance(setting, Dim) for setting in nest.leaves(attrs)):
        raise Unsupported("one of its settings is a size that is unknown. Give that size in the input_spec")
    given = {slot: x for slot, x in inputs.items() if x is not None}
    values, lists = ([x for x in given.values() if isinstance(x, Value) is flag] for flag in (True, False))
    described = tuple((slot, dtype, len(shape)) for slot, (shape, dtype) in outputs.items())
    facts = {"type": kind, "slots": tuple(given), "outputs": described, "attrs": tuple(attrs.items())}
    return results("Paddle", values, list(outputs.values()), *lists, **facts)


def _activation(kind: str, **fixed: Any) -> Rule:
    def apply(y: Spec, x: Value, **attrs: Any) -> Value | None:
        return call(kind, {"X": x}, {"Out": (x.shape, x.dtype)}, **fixed, **attrs)[0] if are_float32(x) else None

    return apply


RULES |= {"gelu": _activation("gelu"), "silu": _activation("silu"), "mish": _activation("mish", threshold=20.0)}
RULES |= {"relu6": _activation("relu6", threshold=6.0)}


@rule("group_norm", RULES)
def _group_norm(y: Spec, x: Value, weight: Any, bias: Any, *, groups: Any, epsilon: float, data_format: str) -> Any:
    x = to_channels_first(x, data_format)
    if weight is None or bias is None or x.ndim != 4 or not are_float32(x, weight, bias):
        return None
    inputs = {"X": x, "Scale": weight.reshape((-1,)), "Bias": bias.reshape((-1,))}
    outputs = {"Y": (x.shape, x.dtype), "Mean": ((1, 1), x.dtype), "Variance": ((1, 1), x.dtype)}
    attrs = {"groups": groups or weight.size, "epsilon": float(epsilon), "data_layout": "NCHW"}
    return to_format(call("group_norm", inputs, outputs, **attrs)[0], data_format)


@rule("argmax", RULES)
def _argmax(y: Spec, x: Value, *, axis: Any, keepdim: bool, dtype: dtypes.DType) -> Value | None:
    if axis is None or not x.ndim or not are_float32(x):
        return None
    attrs = {
        "axis": np.int64(one_axis(axis, x.ndim)),
        "keepdims": bool(keepdim),
        "flatten": False,
        "dtype": code(dtypes.int64),
    }
    return call("arg_max", {"X": x}, {"Out": (y.shape, dtypes.int64)}, **attrs)[0].astype(dtype)


@rule("argsort", RULES)
def _argsort(y: Spec, x: Value, *, axis: Any, descending: bool) -> Value:
    if not x.ndim:
        return pieces.number(0)
    attrs = {"axis": one_axis(axis, x.ndim), "descending": bool(descending), "stable": True}
    return call("argsort", {"X": x}, {"Out": (x.shape, x.dtype), "Indices": (x.shape, y.dtype)}, **attrs)[1]


@rule("tile", RULES)
def _tile(y: Spec, x: Value, *, times: Any) -> Value | None:
    repeats = integers(times)
    if not repeats or not x.ndim or x.dtype.itemsize < 4:
        return None
    inputs, known = {"X": x, "repeat_times_tensor*": repeats}, [-1 if isinstance(n, Dim) else n for n in repeats]
    return call("tile", inputs, {"Out": (y.shape, y.dtype)}, repeat_times=known)[0]


@rule("embedding", RULES)
def _embedding(y: Spec, ids: Value, weight: Value, *, padding: int | None = None) -> Value | None:
    inputs, skipped = {"Ids": ids.astype(dtypes.int64), "W": weight}, np.int64(-1 if padding is None else padding)
    return call("lookup_table_v2", inputs, {"Out": (y.shape, y.dtype)}, padding_idx=skipped)[0] if ids.ndim else None


def _pool(kind: str, y: Spec, x: Value, geometry: Any, exclusive: bool = True) -> Value | None:
    rank, data_format, *options = geometry
    x, shape = to_channels_first(x, data_format), channels_first(y, data_format)
    is_adaptive = len(options) == 1
    kernel, stride, padding, ceil_mode = (shape[2:], 1, 0, False) if is_adaptive else options
    kernel = per_axis(kernel, rank, "kernel size")
    stride = kernel if stride is None else per_axis(stride, rank, "stride")
    is_same = isinstance(padding, str) and padding.upper() == "SAME"
    pairs = resolve_padding(0 if is_same else padding, x.shape[2:], kernel, stride, data_format)
    if any(isinstance(size, Dim) for size in nest.leaves([kernel, stride, pairs])):
        return None
    extra, is_even = int(rank == 1), all(before == after for before, after in pairs)
    attrs = {
        "ksize": (1,) * extra + kernel,
        "strides": (1,) * extra + stride,
        "paddings": tuple(width for pair in ((0, 0),) * extra + pairs for width in pair[is_even:]),
        "padding_algorithm": "SAME" if is_same else "EXPLICIT",
        "data_format": "NCDHW" if rank == 3 else "NCHW",
    }
    flags = {"ceil_mode": bool(ceil_mode), "exclusive": exclusive, "global_pooling": False, "adaptive": is_adaptive}
    inputs, outputs = {"X": x.unsqueeze(*[2] * extra)}, {"Out": ((*shape[:2], *[1] * extra, *shape[2:]), x.dtype)}
    [pooled] = call(f"pool{rank + extra}d", inputs, outputs, pooling_type=kind, **attrs, **flags)
    return to_format(pooled.reshape(shape), data_format)


@rule("max_pool", RULES)
def _max_pool(y: Spec, x: Value, *, geometry: Any) -> Value | None:
    if len(geometry) > 3 or all(dims.same(size, 1) for size in channels_first(y, geometry[1])[2:]):
        return _pool("max", y, x, geometry)
    return None


@rule("avg_pool", RULES)
def _avg_pool(y: Spec, x: Value, *, geometry: Any, exclusive: bool = True, divisor: Any = None) -> Value | None:
    return None if divisor else _pool("avg", y, x, geometry, bool(exclusive))


@rule("interpolate", RULES)
def _interpolate(
    y: Spec, x: Value, *, data_format: str, size: Any, scale: Any, mode: str, **options: Any
) -> Value | None:
    x = to_channels_first(x, data_format)
    if options.get("antialias") or not are_float32(x) or (mode == "nearest" and x.ndim == 3):
        return None
    counts = resizing.target_sizes(x.shape[2:], size, scale)
    is_scaled = size is None and not options.get("recompute")
    known: Sequence[int] = [-1 if is_scaled or isinstance(count, Dim) else count for count in counts]
    attrs: dict[str, Any] = dict(zip(("out_w", "out_h", "out_d"), [*known[::-1], -1, -1]))
    attrs["scale"] = np.array(resizing._factors(scale, x.ndim - 2) if is_scaled else (), np.float32)
    attrs |= {"align_corners": bool(options.get("align_corners")), "align_mode": options.get("align_mode", 0)}
    inputs = {"X": x, "SizeTensor*": None if is_scaled else counts}
    outputs = {"Out": ((*x.shape[:2], *counts), x.dtype)}
    [resized] = call(f"{mode}_interp_v2", inputs, outputs, interp_method=mode, data_layout="NCHW", **attrs)
    return to_format(resized, data_format)


@rule("grid_sample", RULES)
def _grid_sample(y: Spec, x: Value, grid: Value, **attrs: Any) -> Value:
    return call("grid_sampler", {"X": x, "Grid": grid}, {"Output": (y.shape, y.dtype)}, **attrs)[0]


@rule("deform_conv2d", RULES)
def _deform_conv2d(
    y: Spec, x: Value, offset: Value, weight: Value, bias: Any, mask: Any, *, padding: Any, groups: int, **window: Any
) -> Value | None:
    pairs = resolve_padding(padding, x.shape[2:], weight.shape[2:], (1, 1), "NCHW")
    if isinstance(padding, str) or any(before != after for before, after in pairs):
        return None
    attrs: dict[str, Any] = {f"{name}s": per_axis(window[name], 2, name) for name in ("stride", "dilation")}
    attrs |= {"paddings": [before for before, _ in pairs], "groups": groups, "im2col_step": 1}
    attrs["deformable_groups"] = offset.shape[1] // (2 * weight.shape[2] * weight.shape[3])
    inputs = {"Input": x, "Offset": offset, "Filter": weight, "Mask": mask}
    [result] = call("deformable_conv" + "_v1" * (mask is None), inputs, {"Output": (y.shape, y.dtype)}, **attrs)
    return result if bias is None else result + bias.reshape((-1, 1, 1))


def _counts(counts: Value | None, boxes: Value) -> Value:
    """Return how many of the boxes each image has."""
    return prims.full((1,), boxes.shape[0], dtypes.int32) if counts is None else counts.astype(dtypes.int32)


@rule("roi_average", RULES)
def _roi_average(y: Spec, x: Value, boxes: Value, counts: Any, *, bins: Any, scale: float, sampling: Any) -> Value:
    counts = _counts(counts, boxes)
    attrs: dict[str, Any] = {"pooled_height": bins[0], "pooled_width": bins[1], "spatial_scale": float(scale)}
    attrs |= dict(zip(("sampling_ratio", "aligned"), sampling)) if sampling else {"output_channels": y.shape[1]}
    inputs = {"X": x, "ROIs": boxes, "RoisNum": counts}
    return call("roi_align" if sampling else "psroi_pool", inputs, {"Out": (y.shape, y.dtype)}, **attrs)[0]


@rule("roi_argmax", RULES)
def _roi_argmax(y: Spec, x: Value, boxes: Value, counts: Any, *, bins: Any, scale: float) -> Value:
    inputs = {"X": x, "ROIs": boxes.astype(x.dtype), "RoisNum": _counts(counts, boxes)}
    outputs = {"Out": (y.shape, x.dtype), "Argmax": (y.shape, y.dtype)}
    attrs = {"pooled_height": bins[0], "pooled_width": bins[1], "spatial_scale": float(scale)}
    in_image = call("roi_pool", inputs, outputs, **attrs)[1]
    images = detection.images_of(boxes, counts)
    return prims.where(in_image < 0, -1, in_image + images.reshape((-1, 1, 1, 1)) * (x.shape[2] * x.shape[3]))


@rule("nms", RULES)
def _nms(y: Spec, *inputs: Any, **attrs: Any) -> Value:
    def suppress(boxes: Value, threshold: float) -> Value:
        return call("nms", {"Boxes": boxes}, {"KeepBoxesIdxs": ([None], y.dtype)}, iou_threshold=float(threshold))[0]

    return detection.suppressed(suppress, *inputs, **attrs)


def _detections(kind: str, inputs: dict[str, Any], counts_slot: str, limits: Any, **attrs: Any) -> list[Value]:
    floor, per_class, per_image, background = limits
    outputs = {"Out": ([None, 6], inputs["BBoxes"].dtype), "Index": ([None, 1], dtypes.int32)}
    attrs |= {"score_threshold": float(floor), "nms_top_k": per_class, "keep_top_k": per_image}
    return call(kind, inputs, outputs | {counts_slot: ([None], dtypes.int32)}, background_label=background, **attrs)


@rule("multiclass_nms", RULES)
def _multiclass_nms(
    y: Spec, boxes: Value, scores: Value, counts: Any, *, limits: Any, threshold: float, eta: float, normalized: bool
) -> list[Value]:
    counts = _counts(counts, boxes) if scores.ndim == 2 or counts is not None else None
    inputs = {"BBoxes": boxes, "Scores": scores, "RoisNum": counts}
    attrs = {"nms_threshold": float(threshold), "nms_eta": float(eta), "normalized": bool(normalized)}
    return _detections("multiclass_nms3", inputs, "NmsRoisNum", limits, **attrs)


@rule("matrix_nms", RULES)
def _matrix_nms(
    y: Spec, boxes: Value, scores: Value, *, limits: Any, threshold: float, sigma: float | None, normalized: bool
) -> list[Value]:
    attrs = {"post_threshold": float(threshold), "use_gaussian": sigma is not None, "normalized": bool(normalized)}
    attrs["gaussian_sigma"] = float(sigma or 0)
    return _detections("matrix_nms", {"BBoxes": boxes, "Scores": scores}, "RoisNum", limits, **attrs)


@rule("generate_proposals", RULES)
def _generate_proposals(
    y: Spec, *inputs: Value, before: int, after: int, threshold: float, **attrs: Any
) -> list[Value]:
    has_scale = dims.same(inputs[2].shape[1], 3)
    slots = "Scores", "BboxDeltas", "ImInfo" if has_scale else "ImShape", "Anchors", "Variances"
    given = {slot: x.astype(y.dtype) for slot, x in zip(slots, inputs)}
    outputs = {"RpnRois": ([None, 4], y.dtype), "RpnRoiProbs": ([None, 1], y.dtype)}
    outputs["RpnRoisNum"] = [None], dtypes.int32
    limits = {"pre_nms_topN": before, "post_nms_topN": after, "pixel_offset": bool(attrs["pixel"])}
    numbers = {"nms_thresh": float(threshold), "min_size": float(attrs["min_size"]), "eta": float(attrs["eta"])}
    return call("generate_proposals" + "_v2" * (not has_scale), given, outputs, **limits, **numbers)


@rule("cumprod", RULES)
def _cumprod(y: Spec, x: Value, *, axis: Any) -> Value:
    return call("cumprod", {"X": x}, {"Out": (y.shape, y.dtype)}, dim=one_axis(axis, x.ndim))[0] if x.ndim else x


def same_meaning(kind: str, slots: str = "X", result: str = "Out", **fixed: Any) -> Rule:
    def apply(y: Spec, *inputs: Value, **attrs: Any) -> Value:
        given = {slot: x.astype(y.dtype) for slot, x in zip(slots.split(), inputs)}
        return call(kind, given, {result: (y.shape, y.dtype)}, **fixed, **attrs)[0]

    return apply


RULES |= {name: same_meaning(name) for name in ("lgamma", "digamma", "erfinv")}
RULES["nextafter"] = same_meaning("nextafter", "x y", "out")
rule("poisson", RULES)(lambda y, key, x: same_meaning("poisson")(y, x))
rule("standard_gamma", RULES)(lambda y, key, x: same_meaning("standard_gamma", "x", "out")(y, x))
RULES |= {name: same_meaning(name, "x", "out") for name in ("i0", "i0e", "i1", "i1e")}
rule("polygamma", RULES)(lambda y, x, *, order: same_meaning("polygamma", "x", "out")(y, x, n=order))


@rule("binomial", RULES)
def _binomial(y: Spec, key: Value, count: Value, probability: Value) -> Value:
    given = {"count": count.astype(probability.dtype), "prob": probability}
    return call("binomial", {slot: x.broadcast_to(y.shape) for slot, x in given.items()}, {"out": (y.shape, y.dtype)})[
        0
    ]


@rule("running_extreme_position", RULES)
def _running_extreme_position(y: Spec, x: Value, *, axis: Any, largest: bool) -> Value | None:
    if not x.ndim or x.dtype.itemsize < 4:
        return None
    outputs = {"out": (x.shape, x.dtype), "indices": (y.shape, y.dtype)}
    return call("cummax" if largest else "cummin", {"x": x}, outputs, axis=one_axis(axis, x.ndim), dtype=code(y.dtype))[
        1
    ]


@rule("logcumsumexp", RULES)
def _logcumsumexp(y: Spec, x: Value, *, axis: Any, reverse: bool = False) -> Value:
    flags = {"flatten": False, "exclusive": False, "reverse": reverse}
    return same_meaning("logcumsumexp")(y, x, axis=one_axis(axis, x.ndim), **flags) if x.ndim else x


@rule("viterbi_decode", RULES)
def _viterbi_decode(y: Spec, potentials: Value, transitions: Value, lengths: Value, *, ends: bool) -> list[Value]:
    inputs = {"Input": potentials, "Transition": transitions, "Length": lengths.astype(dtypes.int64)}
    outputs = {"Scores": (y.shape, y.dtype), "Path": ([*y.shape, None], dtypes.int64)}
    return call("viterbi_decode", inputs, outputs, include_bos_eos_tag=bool(ends))


@rule("distribute_fpn_proposals", RULES)
def _distribute_proposals(
    y: Spec, boxes: Value, counts: Any, *, levels: Sequence[int], level: int, scale: float, pixel: int
) -> list[Value]:
    counts = _counts(counts, boxes)
    outputs = {"RestoreIndex": (y.shape, y.dtype)} | {f"MultiFpnRois {at}": ([None, 4], boxes.dtype) for at in levels}
    outputs |= {f"MultiLevelRoIsNum {at}": (counts.shape, dtypes.int32) for at in levels}
    attrs = {"min_level": levels[0], "max_level": levels[-1], "refer_level": level, "refer_scale": int(scale)}
    inputs = {"FpnRois": boxes, "RoisNum": counts}
    return call("distribute_fpn_proposals", inputs, outputs, pixel_offset=bool(pixel), **attrs)
