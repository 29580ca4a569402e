"""Finds the work that depends only on inputs that do not change, so that it can be done once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from oarlock.ir.dims import Symbolic
from oarlock.ir.graph import Graph, is_check
from oarlock.ir.value import VIEWS, Value, placeholder


def _varies(node: Value) -> bool:
    return any(isinstance(size, Symbolic) for size in (*node.shape, *node.attrs))


def keeps_still(node: Value, unchanging: set[Value]) -> bool:
    return unchanging.issuperset(node.inputs) and node.prim != "scan" and not is_check(node) and not _varies(node)


def invariant_values(graph: Graph, fixed: Iterable[Value]) -> set[Value]:
    found = set(fixed)
    for node in graph.nodes:
        if keeps_still(node, found):
            found.add(node)
    return found


def root_of(x: Value) -> Value:
    while x.prim in VIEWS:
        x = x.inputs[0]
    return x


def split(graph: Graph, fixed: Sequence[Value]) -> tuple[Graph, Graph]:
    """Return a graph of the `fixed` inputs alone, and the rest, which takes its outputs after the original inputs."""
    # What is made of numbers alone costs nothing where it is used.
    hoisted = invariant_values(graph, fixed) - invariant_values(graph, ())
    used = [x for node in graph.nodes if node not in hoisted for x in node.inputs] + list(graph.outputs)
    roots = list(dict.fromkeys([root for x in used if x in hoisted and (root := root_of(x)).prim != "input"]))
    inputs = [*graph.inputs, *[placeholder(root.spec) for root in roots]]
    rest = Graph([*graph.inputs, *roots], graph.outputs, graph.checks)
    return Graph(fixed, roots), rest.rewrite(lambda node: node, inputs)
