"""Lowers one call of an operator, making sure that its graph holds for every value of its unknown sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.capture import nest, sizes
from oarlock.core.host import HostOperator
from oarlock.formats.portable import hosts, operators, positions, primitives  # noqa: F401  (two only add rules)
from oarlock.formats.portable.scope import Scope, Unsupported
from oarlock.ir import dims, layout
from oarlock.ir.graph import Graph
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value, placeholder

# A body may choose its method by a size. These differ in magnitude, and in what divides them.
_OTHER_EXAMPLES = (96, 6733)


def lower_call(
    scope: Scope,
    operator: Any,
    arguments: Sequence[Any],
    specs: Sequence[Any],
    attrs: dict[str, Any],
    wanted: Sequence[Spec | None],
) -> list[str | None]:
    """Return a name for each output that is `wanted`. An argument is a name, a Python number or None."""
    rule = scope.target.rules.get(operator.name) or operators.RULES.get(operator.name)
    is_host = isinstance(operator, HostOperator)
    if is_host and rule is None:
        raise Unsupported("it runs in NumPy, and has no counterpart here")
    if operator.name not in scope.target.take_complex and any(
        isinstance(x, Spec) and x.dtype.is_complex for x in specs
    ):
        if is_host:
            raise Unsupported("it has no counterpart here for complex numbers")
        rule = None
    if operator.is_random:
        arguments, specs = [0, *arguments], [int, *specs]

    def trace(example: int) -> Graph:
        def resized(item: Any) -> Any:
            if isinstance(item, Spec):
                return layout.dense_spec([sizes.with_example(size, example) for size in item.shape], item.dtype)
            return item

        inputs = [None if spec is None else placeholder(resized(spec)) for spec in specs]
        settings = nest.map_leaves(lambda x: sizes.with_example(x, example), attrs)
        direct = None
        if rule and wanted[0] and (is_host or not any(wanted[len(wanted) - operator.auxiliary :])):
            given = [x if isinstance(argument, str | None) else argument for x, argument in zip(inputs, arguments)]
            direct = rule(
                resized(wanted[0]), *(given if operator.name in operators.TAKE_NUMBERS else inputs), **settings
            )
        outputs = operator.trace(inputs, settings)[0] if direct is None else nest.leaves(direct)
        return Graph(
            [x for x in inputs if x is not None], [y for y, spec in zip(outputs, wanted) if spec and y is not None]
        )

    is_open = any(isinstance(x, dims.Dim) for x in nest.leaves([[getattr(spec, "shape", ()) for spec in specs], attrs]))
    graph = _for_all_sizes(trace) if is_open and not is_host else trace(dims.UNKNOWN_EXAMPLE)
    names = iter(primitives.lower(scope, graph, [x for x in arguments if x is not None]))
    return [next(names) if spec else None for spec in wanted]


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
