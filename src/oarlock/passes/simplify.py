"""Rewrites that never change a result. Each rule states one fact about one primitive."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.ir import dtypes, prims
from oarlock.ir.dtypes import DType
from oarlock.ir.value import Value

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
