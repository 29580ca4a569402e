"""Rewrites a graph into the primitives that the CPU has kernels for."""

from __future__ import annotations

from oarlock.backends.cpu import contraction
from oarlock.backends.cpu.convolution import Convolutions
from oarlock.backends.cpu.isa import Isa
from oarlock.ir.graph import Graph
from oarlock.ir.value import Value
from oarlock.passes.simplify import simplify


def lower(graph: Graph, isa: Isa) -> Graph:
    convolutions = Convolutions(isa)

    def rule(node: Value) -> Value:
        if (simpler := simplify(node)) is not node or 0 in node.shape:
            return simpler
        match node.prim:
            case "reduce":
                return contraction.in_stages(node)
            case "contract":
                return contraction.contract(node.inputs[0], node.inputs[1], node.attrs[0], node.order)
            case "conv" | "conv_input_grad" | "conv_weight_grad":
                return getattr(convolutions, node.prim)(node)
        return node

    return graph.rewrite(rule)
