"""Rewrites that never change a result. Each rule states one fact about one primitive."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.ir import dtypes, prims
from oarlock.ir.dtypes import DType
from oarlock.ir.value import VIEWS, Value

_RULES: dict[str, Callable[[Value], Value | None]] = {}


def simplify(node: Value) -> Value:
    """Return `node`, or a simpler value with the same spec."""
    rule = _RULES.get(node.prim)
    replacement = rule(node) if rule else None
    return node if replacement is None else replacement


def _rule(*prim_names: str) -> Callable[[Any], Any]:
    return lambda rule: _RULES.update(dict.fromkeys(prim_names, rule))


def identity_of(combine: str, dtype: DType) -> Any:
    """Return the value that `combine` leaves every other unchanged with."""
    return {"add": 0, "mul": 1, "maximum": dtypes.lowest(dtype), "minimum": dtypes.highest(dtype)}[combine]


@_rule("reduce")
def reducing_nothing_gives_the_identity(node: Value) -> Value | None:
    if 0 not in node.inputs[0].shape:
        return None
    return prims.full(node.shape, identity_of(node.attrs[0], node.dtype), node.dtype).copy(node.order)


@_rule("contract", "conv", "conv_input_grad", "conv_weight_grad")
def a_sum_of_no_products_is_zero(node: Value) -> Value | None:
    if not any(0 in x.shape for x in (node, *node.inputs)):
        return None
    return prims.full(node.shape, 0, node.dtype).copy(node.order)


def is_zero(x: Value) -> bool:
    """Tell whether `x` is known to hold nothing but the integer 0, in whatever type."""
    while x.prim in VIEWS or x.prim == "cast":
        x = x.inputs[0]
    return x.prim == "constant" and type(x.attrs[0]) is int and x.attrs[0] == 0


def _slabs(x: Value, axis: int) -> list[tuple[Any, Value]] | None:
    """Return the start and value of each piece that is not zero, if `x` is assembled along `axis` alone."""
    if x.prim != "assemble":
        return None
    for piece, region in zip(x.inputs, x.attrs):
        if region[axis][1] != 1 or any(piece.shape[a] != x.shape[a] for a in range(x.ndim) if a != axis):
            return None
    return [(region[axis][0], piece) for piece, region in zip(x.inputs, x.attrs) if not is_zero(piece)]


@_rule("add")
def adding_slices_that_do_not_overlap_joins_them(node: Value) -> Value | None:
    """This is the gradient of a tensor that was cut into parts."""
    a, b = node.inputs
    if a.prim != "assemble" or a.shape != b.shape:
        return None
    axis = next((at for at, size in enumerate(a.inputs[0].shape) if size != a.shape[at]), None)
    if axis is None or (left := _slabs(a, axis)) is None or (right := _slabs(b, axis)) is None:
        return None
    pieces, end = [], 0
    for start, piece in [*sorted(left + right, key=lambda slab: slab[0]), (node.shape[axis], None)]:
        if start < end:
            return None
        if start > end:
            pieces.append((end, prims.full((*node.shape[:axis], start - end, *node.shape[axis + 1 :]), 0, node.dtype)))
        if piece is not None:
            # Adding zero turns -0 into 0, as the addition would have.
            pieces.append((start, piece if piece.prim == "add" and is_zero(piece.inputs[1]) else piece + 0))
            end = start + piece.shape[axis]
    regions = [(piece, tuple((start if at == axis else 0, 1) for at in range(node.ndim))) for start, piece in pieces]
    return prims.assemble(node.shape, regions, node.order)
