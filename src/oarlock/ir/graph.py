"""Graphs: values in running order between inputs and outputs, with a printer and a checker."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from oarlock.ir import dtypes, layout, origins
from oarlock.ir.value import COMPARISONS, ELEMENTWISE, VIEWS, Value


def is_check(value: Value) -> bool:
    """Tell whether `value` can make a run fail, and so must run even if nothing uses it."""
    return value.prim == "require" and value.attrs[0] is not None


def ancestors(roots: Iterable[Value], stop: Iterable[Value] = ()) -> list[Value]:
    """Return the roots and all that they depend on, short of `stop`, in the order in which they were made."""
    boundary = set(stop)
    seen = set(roots) - boundary
    pending = list(seen)
    while pending:
        for operand in pending.pop().inputs:
            if operand not in seen and operand not in boundary:
                seen.add(operand)
                pending.append(operand)
    return sorted(seen, key=lambda value: value.serial)


class Graph:
    """A pure function. `nodes` lists what the outputs and checks need, operands first."""

    __slots__ = ("inputs", "nodes", "outputs", "checks")

    def __init__(self, inputs: Sequence[Value], outputs: Sequence[Value], checks: Sequence[Value] = ()) -> None:
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self.nodes = ancestors([*outputs, *checks], inputs)
        self.checks = tuple(filter(is_check, self.nodes))

    def inline(self, arguments: Sequence[Value]) -> dict[Value, Value]:
        """Copy the graph onto `arguments`, which have its inputs' specs, and return each value's copy."""
        copies = dict(zip(self.inputs, arguments))
        for node in self.nodes:
            copies[node] = node.with_inputs(tuple([copies[operand] for operand in node.inputs]))
        return copies

    def rewrite(self, rule: Callable[[Value], Value], inputs: Sequence[Value] | None = None) -> Graph:
        """Return a graph in which each node is replaced by `rule(node)`, which must keep its spec."""
        inputs = self.inputs if inputs is None else inputs
        copies = dict(zip(self.inputs, inputs))
        for node in self.nodes:
            origins.follow(node)
            copies[node] = rule(node.with_inputs(tuple([copies[operand] for operand in node.inputs])))
        origins.begin(None)
        return Graph(inputs, [copies[value] for value in self.outputs], [copies[value] for value in self.checks])

    def __str__(self) -> str:
        names = {value: f"x{index}" for index, value in enumerate(self.inputs)}
        lines = [f"def graph({', '.join(f'{names[value]}: {_describe(value)}' for value in self.inputs)}):"]
        for index, node in enumerate(self.nodes):
            names[node] = f"v{index}"
            attrs = node.attrs[:1] if node.prim == "constant" else node.attrs
            arguments = [names[operand] for operand in node.inputs] + [_show(attr) for attr in attrs]
            lines.append(f"    v{index}: {_describe(node)} = {node.prim}({', '.join(arguments)})")
        lines.append(f"    return {', '.join(names[value] for value in self.outputs)}")
        return "\n".join(lines)

    def check(self) -> None:
        """Raise AssertionError, naming the node, if the graph breaks a rule of the IR."""
        defined = set(self.inputs)
        for node in self.nodes:
            problem = "uses a value that is not defined" if not defined.issuperset(node.inputs) else _problem(node)
            if problem:
                raise AssertionError(f"{node} {problem} in\n{self}")
            defined.add(node)


def _describe(value: Value) -> str:
    row_major = value.strides == layout.dense_strides(value.shape)
    return f"{value.dtype.name}{list(value.shape)}" + ("" if row_major else f" @ {list(value.strides)}")


def _show(attr: Any) -> str:
    return "graph" if isinstance(attr, Graph) else repr(attr)


def _problem(node: Value) -> str | None:
    if node.prim in ("input", "scalar"):
        return "is an input that the graph does not list"
    if len(node.strides) != node.ndim or node.strides != layout.canonical(node.shape, node.strides):
        return "has strides that do not fit its shape"
    if node.prim not in VIEWS and not layout.is_dense(node.shape, node.strides):
        return "is computed, but not dense"
    if node.prim not in ELEMENTWISE:
        return None
    if node.shape != layout.broadcast_shapes(*[operand.shape for operand in node.inputs]):
        return "does not have its operands' shape"
    if node.prim in ("cast", "bitcast", "copy", "require", "philox", "real", "imag", "complex", "abs"):
        return None
    types = {operand.dtype for operand in node.inputs[node.prim == "where" :]}
    if len(types) != 1 or node.dtype is not (dtypes.bool_ if node.prim in COMPARISONS else next(iter(types))):
        return "mixes types"
    return "does arithmetic in 16 bits" if types.pop().is_half else None
