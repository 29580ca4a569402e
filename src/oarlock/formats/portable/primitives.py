"""Lowers a graph of primitives to nodes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.backends import reference
from oarlock.capture import nest, sizes
from oarlock.formats.portable import complexes, elementwise
from oarlock.formats.portable.scope import COUNT, FLAG, Kind, Scope, Unsupported
from oarlock.ir import dims, dtypes
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Graph
from oarlock.ir.value import ELEMENTWISE, Value

# Larger constants are left for the runtime to work out, which keeps the file small.
_MOST_FOLDED = 256
# These only move elements, but onnxruntime lacks a 16-bit kernel for one of their nodes.
_WITHOUT_HALVES = ("broadcast", "assemble", "place", "scatter", "gather")
Rule = Callable[..., Any]
_RULES: dict[str, Rule] = {}


def lower(scope: Scope, graph: Graph, arguments: Sequence[Any]) -> list[str]:
    """Return the names of the outputs. An argument is a name or a Python number."""
    if any(x.dtype.is_complex for x in (*graph.inputs, *graph.nodes)):
        graph = complexes.split(graph)
    values: dict[Value, Any] = {
        x: given if isinstance(given, str) else np.asarray(given, x.dtype.numpy)
        for x, given in zip(graph.inputs, arguments)
    }

    def name_of(value: Value) -> Any:
        return scope.constant(values[value]) if isinstance(values[value], np.ndarray) else values[value]

    for node in graph.nodes:
        operands = [values[x] for x in node.inputs]
        if _can_fold(node, operands):
            with np.errstate(all="ignore"):
                [values[node]] = reference.evaluate(Graph(node.inputs, [node]), operands)
            continue
        rule = _RULES.get(node.prim) or (elementwise.lower if node.prim in ELEMENTWISE else None)
        if rule is None:
            raise Unsupported(f"the format has nothing like the primitive {node.prim}")
        if node.dtype.is_half and node.prim in _WITHOUT_HALVES:
            wide = [scope.cast(name_of(x), dtypes.float32) if x.dtype.is_half else name_of(x) for x in node.inputs]
            values[node] = name = scope.cast(rule(scope, node, *wide), node.dtype)
        else:
            values[node] = name = rule(scope, node, *map(name_of, node.inputs))
        if isinstance(name, str) and not (node.prim == "node" and node.attrs[0].is_loose):
            scope.kinds[name] = Kind(node.dtype, node.shape)
    return list(map(name_of, graph.outputs))


def _can_fold(node: Value, operands: Sequence[Any]) -> bool:
    if node.prim in ("philox", "scan", "repeat", "node", "require") or not all(
        isinstance(x, np.ndarray) for x in operands
    ):
        return False
    return not any(isinstance(x, Dim) for x in nest.leaves([node.shape, node.attrs])) and node.size <= _MOST_FOLDED


def _rule(*prims: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(prims, rule))
        return rule

    return register


def _is_one(size: Any) -> bool:
    return dims.same(size, 1)


def _same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(map(dims.same, a, b))


def _reshaped(scope: Scope, x: str, before: Sequence[Any], after: Sequence[Any]) -> str:
    return x if _same_shape(before, after) else scope.reshape(x, after)


def _permuted(scope: Scope, x: str, order: Sequence[int]) -> str:
    return x if list(order) == sorted(order) else scope.op("Transpose", x, perm=order)


def _counter(scope: Scope, length: Any) -> str:
    return scope.op("Range", scope.scalar(0), scope.scalar(length), scope.scalar(1))


_rule("copy", "stop_gradient", "require")(lambda scope, node, x, *_: x)
_rule("cast", "widen")(lambda scope, node, x: x if node.inputs[0].dtype is node.dtype else scope.cast(x, node.dtype))
_rule("constant")(lambda scope, node: scope.scalar(node.attrs[0]))
_rule("iota")(lambda scope, node: _counter(scope, node.shape[0]))
_rule("reshape")(lambda scope, node, x: scope.reshape(x, node.shape))
_rule("permute")(lambda scope, node, x: _permuted(scope, x, node.attrs))
_rule("broadcast")(lambda scope, node, x: scope.op("Expand", x, node.shape))


@_rule("result")
def _result(scope: Scope, node: Value, results: list[str]) -> str:
    for axis in node.attrs[1:]:
        scope.measure(sizes.bare_symbol(node.shape[axis]) or "", results[node.attrs[0]], axis)
    return results[node.attrs[0]]


@_rule("node")
def _node(scope: Scope, node: Value, *inputs: str) -> str | list[str]:
    [call] = node.attrs
    names = scope.many(call.kind, call.results or 1, *inputs, *call.more_inputs, **dict(call.attrs))
    return names if call.results else names[0]


@_rule("philox")
def _random_bits(scope: Scope, node: Value, counter: str, key: str) -> str:
    drawn = scope.op("RandomUniformLike", scope.cast(counter, dtypes.float64), low=-(2.0**31), high=2.0**31)
    return scope.cast(drawn, dtypes.int32)


def _cut(scope: Scope, x: str, size: Any, axis: int, start: Any, step: int, length: Any) -> str:
    # Going backwards, the end may lie before the first element, which only a position from the end can say.
    return scope.op("Slice", x, [start], [start + length * step - (size if step < 0 else 0)], [axis], [step])


@_rule("slice")
def _slice(scope: Scope, node: Value, x: str) -> str:
    axis, start, step = node.attrs
    return _cut(scope, x, node.inputs[0].shape[axis], axis, start, step, node.shape[axis])


@_rule("reduce")
def _reduce(scope: Scope, node: Value, x: str) -> str:
    combine, axes, _ = node.attrs
    kind = {"add": "ReduceSum", "mul": "ReduceProd", "maximum": "ReduceMax", "minimum": "ReduceMin"}[combine]
    return elementwise.widened(scope, node.dtype, lambda wide: scope.op(kind, wide, axes), x)


@_rule("contract")
def _contract(scope: Scope, node: Value, *operands: str) -> str:
    """Each axis is the left operand's, the right one's, or common to both, and then summed or not."""
    left, right = ({axis for axis, size in enumerate(x.shape) if not _is_one(size)} for x in node.inputs)
    summed = set(node.attrs[0])
    batch, inner = sorted(left & right - summed), sorted(left & right & summed)
    rows, columns = sorted(left - right - summed), sorted(right - left - summed)

    def stack(x: str, value: Value, *groups: list[int]) -> str:
        order = [axis for group in groups for axis in group]
        if alone := [axis for axis in summed if axis not in order and not _is_one(value.shape[axis])]:
            x = scope.op("ReduceSum", x, alone)
        x = _permuted(scope, scope.reshape(x, [value.shape[axis] for axis in sorted(order)]), _ranks(order))
        return scope.reshape(x, [math.prod(value.shape[axis] for axis in group) for group in groups])

    (a, b), leading, order = node.inputs, [batch] * bool(batch), batch + rows + columns
    matrices = stack(operands[0], a, *leading, rows, inner), stack(operands[1], b, *leading, inner, columns)
    product = scope.reshape(scope.op("MatMul", *matrices), [node.shape[axis] for axis in order])
    return scope.reshape(_permuted(scope, product, [order.index(axis) for axis in sorted(order)]), node.shape)


def _ranks(axes: Sequence[int]) -> list[int]:
    return [sorted(axes).index(axis) for axis in axes]


def _flat_positions(scope: Scope, source: Value, indices: Sequence[str]) -> str:
    """Return where a gather or a scatter meets the row-major elements of `source`."""
    terms = []
    for axis, size in enumerate(source.shape):
        if axis < len(indices):
            position = _clamped(scope, indices[axis], size)
        elif _is_one(size):
            continue
        else:
            position = scope.reshape(_counter(scope, size), [size] + [1] * (source.ndim - axis - 1))
        terms.append(scope.op("Mul", position, scope.scalar(math.prod(source.shape[axis + 1 :]))))
    return functools.reduce(functools.partial(scope.op, "Add"), terms or [scope.scalar(0)])


def _clamped(scope: Scope, index: str, size: Any) -> str:
    return scope.op("Clip", index, scope.scalar(0), scope.scalar(size - 1))


@_rule("gather")
def _gather(scope: Scope, node: Value, x: str, *indices: str) -> str:
    source, index = node.inputs[:2]
    walked = [axis for axis, size in enumerate(index.shape, node.ndim - index.ndim) if not _is_one(size)]
    kept = [axis for axis, size in enumerate(source.shape[1:]) if not _is_one(size)]
    if len(indices) > 1 or set(walked) & set(kept):
        found = scope.op("Gather", scope.reshape(x, [source.size]), _flat_positions(scope, source, indices))
        return scope.op("Expand", found, node.shape)
    # Whole rows are taken, as in an embedding.
    rows = _reshaped(scope, x, source.shape, [source.shape[0], *[node.shape[axis] for axis in kept]])
    chosen = _reshaped(scope, indices[0], index.shape, [node.shape[axis] for axis in walked])
    # An index that the operator checks stays as it is, so that the runtime's own check reports it.
    is_checked = any(value.prim == "require" for value in Graph([], [index]).nodes)
    found = scope.op("Gather", rows, chosen if is_checked else _clamped(scope, chosen, source.shape[0]))
    axes = walked + kept
    found = _permuted(scope, found, [axes.index(axis) for axis in sorted(axes)])
    return _reshaped(scope, found, [node.shape[axis] for axis in sorted(axes)], node.shape)


def _put(scope: Scope, shape: Any, base: str, positions: str, updates: str, reduction: str = "none") -> str:
    flat = [scope.reshape(x, [-1]) for x in (base, positions, updates)]
    return scope.reshape(scope.op("ScatterElements", *flat, reduction=reduction), shape)


@_rule("scatter")
def _scatter(scope: Scope, node: Value, base: str, updates: str, *indices: str) -> str:
    positions = scope.op("Expand", _flat_positions(scope, node.inputs[0], indices), node.inputs[1].shape)
    reduction = {"set": "none", "maximum": "max", "minimum": "min"}.get(node.attrs[0], node.attrs[0])
    return _put(scope, node.shape, base, positions, updates, reduction)


def _placed(scope: Scope, node: Value, base: str, piece: str, shape: Any, region: Any) -> str:
    positions = scope.reshape(_counter(scope, node.size), node.shape)
    for axis, (start, step) in enumerate(region):
        if step != 1 or not dims.same(shape[axis], node.shape[axis]):
            positions = _cut(scope, positions, node.shape[axis], axis, start, step, shape[axis])
    return _put(scope, node.shape, base, positions, piece)


@_rule("place")
def _place(scope: Scope, node: Value, base: str, piece: str) -> str:
    return _placed(scope, node, base, piece, node.inputs[1].shape, node.attrs[0])


def _fill_of(piece: Value) -> Any:
    """Return what a piece repeats, if it is one number."""
    while piece.prim in ("broadcast", "cast", "reshape"):
        piece = piece.inputs[0]
    return repr(piece.attrs) if piece.prim == "constant" else piece if piece.prim == "scalar" else None


@_rule("assemble")
def _assemble(scope: Scope, node: Value, *pieces: str) -> str:
    filled = [at for at, x in enumerate(node.inputs) if not any(dims.same(size, 0) for size in x.shape)] or [0]
    values, regions = [node.inputs[at] for at in filled], [node.attrs[at] for at in filled]
    pieces = tuple(pieces[at] for at in filled)
    first, *others = values
    if not others:
        return pieces[0]
    is_dense = all(step == 1 for region in regions for _, step in region)
    cut = {axis for region in regions for axis, (start, _) in enumerate(region) if not dims.same(start, 0)}
    if is_dense and len(cut) == 1:
        [axis] = cut
        order = sorted(range(len(pieces)), key=lambda at: dims.example(regions[at][axis][0]))
        return scope.op("Concat", *[pieces[at] for at in order], axis=axis)
    if is_dense and len(fills := set(map(_fill_of, others))) == 1 and None not in fills:
        before = [start for start, _ in regions[0]]
        after = [whole - start - size for whole, start, size in zip(node.shape, before, first.shape)]
        fill = scope.op("Gather", scope.reshape(pieces[1], [-1]), scope.scalar(0))
        return scope.op("Pad", pieces[0], before + after, fill)
    result = scope.op("Expand", scope.constant(0, dtypes.compute_type(node.dtype)), node.shape)
    for piece, value, region in zip(pieces, values, regions):
        result = _placed(scope, node, result, piece, value.shape, region)
    return result


def _window(window: Any) -> dict[str, Any]:
    pads = [pair[side] for side in (0, 1) for pair in window.padding]
    return {"strides": window.stride, "dilations": window.dilation, "group": window.groups, "pads": pads}


@_rule("conv")
def _conv(scope: Scope, node: Value, x: str, weight: str) -> str:
    attrs, rank = _window(node.attrs[0]), node.ndim - 2
    if any(isinstance(width, Dim) for width in attrs["pads"]):
        pads = attrs.pop("pads")
        x = scope.op("Pad", x, [0, 0, *pads[:rank], 0, 0, *pads[rank:]])
    return scope.op("Conv", x, weight, **attrs)


@_rule("conv_input_grad")
def _conv_transpose(scope: Scope, node: Value, x: str, weight: str) -> str:
    (window,), (given, taps) = node.attrs, (value.shape[2:] for value in node.inputs)
    extra = [
        size - ((count - 1) * stride + dilation * (width - 1) + 1 - sum(pair))
        for size, count, width, stride, pair, dilation in zip(node.shape[2:], given, taps, *window[:3])
    ]
    attrs = _window(window) | {"output_padding": extra}
    if any(isinstance(size, Dim) for size in nest.leaves(attrs)):
        raise Unsupported("its padding depends on a size that is unknown")
    return scope.op("ConvTranspose", x, weight, **attrs)


@_rule("scan")
def _scan(scope: Scope, node: Value, *operands: str) -> list[str]:
    step, _, carried, sliced, reverse = node.attrs
    inner, moving = Scope(scope), carried + sliced
    inputs = scope.ports([Kind(x.dtype, x.shape) for x in step.inputs[:moving]])
    results = lower(inner, step, [*[x.name for x in inputs], *operands[moving:]])
    outputs = [(name, Kind(y.dtype, y.shape)) for name, y in zip(results, step.outputs)]
    stacks = scope.many(
        "Scan",
        carried + len(outputs),
        *operands[:moving],
        body=inner.body(inputs, outputs[:carried] + outputs),
        num_scan_inputs=sliced,
        scan_input_directions=[int(reverse)] * sliced,
        scan_output_directions=[int(reverse)] * len(outputs),
    )[carried:]
    for at, initial in enumerate(operands[:carried]):
        parts = [scope.op("Unsqueeze", initial, [0]), stacks[at]]
        stacks[at] = scope.op("Concat", *(parts[::-1] if reverse else parts), axis=0)
    return stacks


@_rule("repeat")
def _repeat(scope: Scope, node: Value, going: str, *operands: str) -> list[str]:
    [step], inner = node.attrs, Scope(scope)
    kinds = [Kind(y.dtype, y.shape) for y in step.outputs]
    inputs, carried = scope.ports([COUNT, FLAG, *kinds[1:]]), len(kinds) - 1
    results = lower(inner, step, [*[x.name for x in inputs[2:]], *operands[carried:]])
    return scope.many(
        "Loop", carried, "", going, *operands[:carried], body=inner.body(inputs, list(zip(results, kinds)))
    )
