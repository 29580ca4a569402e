"""Finds the work that depends only on inputs that do not change, so that it can be done once."""

from __future__ import annotations

from collections.abc import Iterable

from oarlock.ir.graph import Graph, is_check
from oarlock.ir.value import SOURCES, VIEWS, Value, placeholder


def invariant_values(graph: Graph, fixed: Iterable[Value]) -> set[Value]:
    found = set(fixed)
    for node in graph.nodes:
        if found.issuperset(node.inputs) and node.prim != "scan" and not is_check(node):
            found.add(node)
    return found


def root_of(x: Value) -> Value:
    while x.prim in VIEWS:
        x = x.inputs[0]
    return x


def split(graph: Graph, count: int) -> tuple[Graph, Graph]:
    """Take the last `count` inputs as fixed. Return a graph of them alone, and one that takes its outputs instead."""
    moving, fixed = graph.inputs[: len(graph.inputs) - count], graph.inputs[len(graph.inputs) - count :]
    invariant = invariant_values(graph, fixed)
    # What is made of numbers alone costs nothing where it is used.
    free = invariant_values(graph, ())
    used = [x for node in graph.nodes if node not in invariant for x in node.inputs] + list(graph.outputs)
    roots = list(dict.fromkeys([root_of(x) for x in used if x in invariant and x not in free]))
    stand_ins = [root.with_inputs(()) if root.prim in SOURCES else placeholder(root.spec) for root in roots]
    rest = Graph([*moving, *roots], graph.outputs, graph.checks)
    copies = rest.inline([*moving, *stand_ins])
    main = Graph([*moving, *stand_ins], [copies[y] for y in rest.outputs], [copies[check] for check in rest.checks])
    return Graph(fixed, roots), main
