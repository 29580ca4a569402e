"""Turns the offsets of subscripts into run-time arguments, so that `x[i]` compiles once and not for each `i`."""

from __future__ import annotations

from oarlock.ir import prims
from oarlock.ir.graph import Graph
from oarlock.ir.value import VIEWS, Value, placeholder
from oarlock.passes.simplify import is_zero


def with_run_time_offsets(graph: Graph, is_step: bool) -> tuple[Graph, list[int]]:
    """Return a graph with more inputs, and the numbers to give them.

    That goes for each slice of an input and, in a lone operator, for a write into a region and the zeros around a
    slice's gradient. What a step computes for itself keeps fixed offsets, which XLA fuses better.
    """
    offsets: dict[Value, int] = {}

    def argument(number: int) -> Value:
        offsets[scalar := placeholder(int)] = number
        return scalar

    def rule(node: Value) -> Value:
        if not _can_move(node, is_step):
            return node
        if node.prim == "slice":
            axis, start, step = node.attrs
            lowest = min(start, start + (node.shape[axis] - 1) * step)
            return Value("slice", (*node.inputs, argument(lowest)), (axis, None, step), *node.spec)
        pieces = node.inputs if node.prim == "place" else (prims.full(node.shape, 0, node.dtype), node.inputs[0])
        corner = [argument(start) for start, _ in node.attrs[0]]
        return Value("place", (*pieces, *corner), (), *node.spec)

    if not any(_can_move(node, is_step) for node in graph.nodes):
        return graph, []
    general = graph.rewrite(rule)
    return Graph([*general.inputs, *offsets], general.outputs, general.checks), list(offsets.values())


def _can_move(node: Value, is_step: bool) -> bool:
    if node.prim == "slice":
        source = node
        while source.prim in VIEWS:
            source = source.inputs[0]
        return source.prim == "input"
    is_write = node.prim == "place" or (node.prim == "assemble" and all(map(is_zero, node.inputs[1:])))
    return is_write and not is_step and all(step == 1 for _, step in node.attrs[0])
