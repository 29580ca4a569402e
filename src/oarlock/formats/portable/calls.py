"""Lowers one call of an operator, making sure that its graph holds for every value of its unknown sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.capture import nest, sizes
from oarlock.core.host import HostOperator
from oarlock.formats.portable import operators, primitives
from oarlock.formats.portable.operators import Rule
from oarlock.formats.portable.scope import Scope, Unsupported
from oarlock.ir import dims, dtypes, layout, prims
from oarlock.ir.graph import Graph
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value, placeholder

# A body may choose its method by a size. These differ in magnitude, and in what divides them.
_OTHER_EXAMPLES = (96, 6733)
# These treat the two parts of a complex number alike.
_LINEAR = frozenset("reshape getitem slice narrow crop resize_axes setitem slice_scatter split cumsum".split())


def lower_call(
    scope: Scope,
    operator: Any,
    arguments: Sequence[Any],
    specs: Sequence[Any],
    attrs: dict[str, Any],
    wanted: Sequence[Spec | None],
) -> list[str | None]:
    """Return a name for each output that is `wanted`. An argument is a name, a Python number or None."""
    rules = [table[operator.name] for table in (scope.target.rules, operators.RULES) if operator.name in table]
    is_host = isinstance(operator, HostOperator)
    if is_host and not rules:
        raise Unsupported("it runs in NumPy, and has no counterpart here")
    is_complex = any(isinstance(x, Spec) and x.dtype.is_complex for x in specs)
    if is_complex and operator.name not in scope.target.take_complex:
        rules = list(map(_on_each_part, rules)) if operator.name in _LINEAR else []
        if is_host and not rules:
            raise Unsupported("it has no counterpart here for complex numbers")
    if operator.is_random:
        arguments, specs = [0, *arguments], [int, *specs]

    def trace(example: int) -> Graph:
        def resized(item: Any) -> Any:
            if isinstance(item, Spec):
                return layout.dense_spec([sizes.with_example(size, example) for size in item.shape], item.dtype)
            return item

        inputs = [None if spec is None else placeholder(resized(spec)) for spec in specs]
        settings = nest.map_leaves(lambda x: sizes.with_example(x, example), attrs)
        given = [x if isinstance(argument, str | None) else argument for x, argument in zip(inputs, arguments)]
        given = given if operator.name in operators.TAKE_NUMBERS else inputs
        attempts = (_apply(rule, list(map(resized, wanted)), given, settings) for rule in rules)
        outputs = next(filter(None, attempts), None) or operator.trace(inputs, settings)[0]
        return Graph(
            [x for x in inputs if x is not None], [y for y, spec in zip(outputs, wanted) if spec and y is not None]
        )

    is_open = any(isinstance(x, dims.Dim) for x in nest.leaves([[getattr(spec, "shape", ()) for spec in specs], attrs]))
    graph = _for_all_sizes(trace) if is_open and not is_host else trace(dims.UNKNOWN_EXAMPLE)
    names = iter(primitives.lower(scope, graph, [x for x in arguments if x is not None]))
    return [next(names) if spec else None for spec in wanted]


def _apply(rule: Rule, wanted: Sequence[Any], inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Value] | None:
    """Call a rule, in float32 for 16-bit floats as its operator is. Return None if it cannot give all."""
    first = layout.dense_spec(wanted[0].shape, dtypes.compute_type(wanted[0].dtype))
    widened = [x.astype(dtypes.float32) if isinstance(x, Value) and x.dtype.is_half else x for x in inputs]
    found = rule(first, *widened, **attrs)
    if found is None or any(wanted[len(nest.leaves(found)) :]):
        return None
    return [y.astype(spec.dtype) if spec and spec.dtype.is_half else y for y, spec in zip(nest.leaves(found), wanted)]


def _on_each_part(rule: Rule) -> Rule:
    def apply(y: Spec, *inputs: Value, **attrs: Any) -> list[Value] | None:
        spec = layout.dense_spec(y.shape, dtypes.real_type(y.dtype))
        re, im = (rule(spec, *map(part, inputs), **attrs) for part in (prims.real, prims.imag))
        return None if re is None else list(map(prims.complex_from, nest.leaves(re), nest.leaves(im)))

    return apply


def _for_all_sizes(trace: Callable[[int], Graph]) -> Graph:
    graphs = []
    for example in (dims.UNKNOWN_EXAMPLE, *_OTHER_EXAMPLES):
        try:
            graphs.append(trace(example))
        except (ValueError, IndexError, TypeError):
            continue  # No run could have that size either.
    if not graphs or any(_fingerprint(graph) != _fingerprint(graphs[0]) for graph in graphs[1:]):
        raise Unsupported("how it works depends on a size that is unknown. Give that size in the input_spec")
    return graphs[0]


def _fingerprint(graph: Graph) -> list[Any]:
    """Return what a graph computes, apart from its layouts."""
    numbers: dict[Value, int] = {x: ~at for at, x in enumerate(graph.inputs)}
    found: list[Any] = []

    def plain(item: Any) -> Any:
        if isinstance(item, Graph):
            return _fingerprint(item)
        return (
            item.terms if isinstance(item, dims.Dim) else item.tolist() if isinstance(item, np.ndarray) else repr(item)
        )

    for node in graph.nodes:
        if node.prim in ("copy", "require"):
            numbers[node] = numbers[node.inputs[0]]
            continue
        numbers[node] = len(found)
        attrs = node.attrs[:2] if node.prim == "reduce" else node.attrs
        found.append((node.prim, [numbers[x] for x in node.inputs], list(map(plain, nest.leaves([node.shape, attrs])))))
    return found
