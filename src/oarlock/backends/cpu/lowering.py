"""Rewrites a graph into the primitives that the CPU has kernels for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.backends.cpu import contraction
from oarlock.backends.cpu.convolution import Convolutions
from oarlock.backends.cpu.isa import Isa
from oarlock.ir import dims, dtypes, prims
from oarlock.ir.graph import Graph
from oarlock.ir.value import Value
from oarlock.passes import invariants
from oarlock.passes.simplify import is_zero, simplify

# Gives the extra attributes for a scan, from its lowered step and the number of its states.
PlanStep = Callable[[Graph, int], tuple[Any, ...]]


def lower(graph: Graph, isa: Isa, plan_step: PlanStep, fixed: Sequence[Value] = ()) -> Graph:
    """The `fixed` inputs serve many runs, so products read them from a packed copy."""
    convolutions = Convolutions(isa)

    def rule(node: Value) -> Value:
        if (simpler := simplify(node)) is not node or 0 in node.shape:
            return simpler
        match node.prim:
            case "reduce":
                return contraction.in_stages(node)
            case "contract":
                return contraction.contract_once(node.inputs[0], node.inputs[1], node.attrs[0], node.order)
            case "conv" | "conv_input_grad" | "conv_weight_grad":
                return getattr(convolutions, node.prim)(node)
            case "scatter":
                return _by_touched_rows(node)
            case "scan":
                return _lower_scan(node, isa, plan_step)
        return node

    lowered = graph.rewrite(rule)
    if not fixed:
        return lowered

    unchanging = set(fixed)

    def pack_once(node: Value) -> Value:
        if node.prim == "tiles" and node.inputs[1] in unchanging:
            node = contraction.with_panels(node, isa)
        if invariants.keeps_still(node, unchanging):
            unchanging.add(node)
        return node

    return lowered.rewrite(pack_once)


def _lower_scan(node: Value, isa: Isa, plan_step: PlanStep) -> Value:
    step, _, carried, sliced, _ = node.attrs
    moving = carried + sliced
    fixed = step.inputs[moving:]
    before, step = invariants.split(lower(step, isa, plan_step, fixed), fixed)
    copies = before.inline(node.inputs[moving:])
    # A step's results each need storage of their own.
    results = [y.copy() if invariants.root_of(y) in step.inputs else y for y in step.outputs]
    step = Graph(step.inputs, results, step.checks)
    inputs = *node.inputs, *[copies[y] for y in before.outputs]
    return Value("scan", inputs, (step, *node.attrs[1:], *plan_step(step, carried)), (), node.dtype, ())


def _by_touched_rows(node: Value) -> Value:
    """Keep a sum of a few rows into a large table of zeros, such as an embedding's gradient, as those rows alone.

    The table becomes a gather from them, which fuses into the optimizer and is never stored. Sums keep their order.
    """
    base, updates, *indices = node.inputs
    if node.attrs[0] != "add" or len(indices) != 1 or not is_zero(base):
        return node
    (index,), rows, width = indices, node.shape[0], node.shape[-1]
    is_table = node.size == rows * width and node.strides[-1] == 1 and width >= 16 and node.size >= 1 << 18
    if not is_table or index.shape != (*updates.shape[:-1], 1) or 3 * dims.hint(index.size) > dims.hint(rows):
        return node
    count, flat = index.size, index.reshape((-1,))
    # Each row's slot is the last position that names it. Rows that none names share one that stays zero.
    slots = prims.scatter(prims.full((rows,), count, dtypes.int64), prims.iota(count), flat, combine="set")
    zeros = prims.full((count + 1, width), 0, node.dtype)
    touched = prims.scatter(zeros, updates, prims.gather(slots, index))
    return prims.gather(touched, slots.unsqueeze(-1)).reshape(node.shape)
