"""Rewrites a graph of complex numbers as one of real numbers on the same memory, which the CPU's kernels can run.

A complex array is read as a real one with a last axis of size 2. Whatever only moves elements works on that form, and
arithmetic works on the two parts.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.backends.array import Array
from oarlock.backends.base import Executable
from oarlock.ir import dtypes, layout, origins, prims
from oarlock.ir.complex_parts import FORMULAS, Parts, multiply
from oarlock.ir.graph import Graph
from oarlock.ir.prims import where
from oarlock.ir.value import Value, as_value, placeholder

_WHOLE = (0, 1)


def _by_size(x: Parts) -> tuple[Value, Value, Value]:
    """Return whether the real part is the larger, the larger part, and the other one as a share of it."""
    is_real = abs(x[0]) >= abs(x[1])
    large, small = where(is_real, *x), where(is_real, x[1], x[0])
    return is_real, large, where(small.eq(0), 0, small / large)


def _divide(x: Parts, y: Parts) -> Parts:
    """Smith's method, which squares nothing and so cannot overflow on the way."""
    is_real, _, share = _by_size(y)
    re, im = where(is_real, 1, share), where(is_real, share, 1)
    size = y[0] * re + y[1] * im
    return (x[0] * re + x[1] * im) / size, (x[1] * re - x[0] * im) / size


def _magnitude(x: Parts) -> Value:
    _, large, share = _by_size(x)
    is_infinite = abs(x[0]).eq(float("inf")) | abs(x[1]).eq(float("inf"))
    return where(is_infinite, float("inf"), abs(large) * prims.sqrt(1 + share * share))


def _exp(x: Parts) -> Parts:
    size = prims.exp(x[0])
    return size * prims.cos(x[1]), where(x[1].eq(0), x[1], size * prims.sin(x[1]))


def _log(x: Parts) -> Parts:
    return prims.log(_magnitude(x)), prims.atan2(x[1], x[0])


def _sqrt(x: Parts) -> Parts:
    """Only the larger part is a root, since the other one would be that of a difference that cancels."""
    large = prims.sqrt(_magnitude(x) / 2 + abs(x[0]) / 2)
    small = where(large.eq(0), 0, abs(x[1]) / (2 * large))
    return where(x[0] < 0, small, large), prims.copysign(where(x[0] < 0, large, small), x[1])


def _power(x: Parts, y: Parts) -> Parts:
    is_zero, is_one = x[0].eq(0) & x[1].eq(0) & (y[0] > 0), y[0].eq(0) & y[1].eq(0)
    re, im = _exp(multiply(_log(x), y))
    return where(is_one, 1, where(is_zero, 0, re)), where(is_one | is_zero, 0, im)


_FORMULAS: dict[str, Callable[..., Any]] = {
    **FORMULAS,
    "neg": lambda x: (-x[0], -x[1]),
    "add": lambda x, y: (x[0] + y[0], x[1] + y[1]),
    "sub": lambda x, y: (x[0] - y[0], x[1] - y[1]),
    "div": _divide,
    "abs": _magnitude,
    "exp": _exp,
    "log": _log,
    "sqrt": _sqrt,
    "pow": _power,
    "where": lambda chosen, x, y: (where(chosen, x[0], y[0]), where(chosen, x[1], y[1])),
}
_MOVES = frozenset("reshape permute broadcast slice stop_gradient copy assemble place gather scatter".split())


def _can_split(node: Value) -> bool:
    if node.prim in ("reduce", "scatter"):
        return node.attrs[0] in ("add", "set")
    return node.prim in _FORMULAS or node.prim in _MOVES or node.prim in ("constant", "cast", "contract")


def _with_last_axis(prim: str, inputs: Sequence[Value], attrs: Any, like: Value) -> Value:
    shape = (*like.shape, 2)
    strides = layout.canonical(shape, [*[2 * stride for stride in like.strides], 1])
    return Value(prim, tuple(inputs), attrs, shape, dtypes.real_type(like.dtype), strides)


class _Pair:
    """A complex value, given in one of its two forms. The other is made if it is asked for."""

    def __init__(self, value: Value, form: Value | Parts) -> None:
        self.value = value
        vars(self)["packed" if isinstance(form, Value) else "parts"] = form

    @functools.cached_property
    def packed(self) -> Value:
        shape, dtype = self.value.shape, dtypes.real_type(self.value.dtype)
        pieces = [part.astype(dtype).broadcast_to(shape).unsqueeze(-1) for part in self.parts]
        regions = tuple((*[_WHOLE] * len(shape), (at, 1)) for at in range(2))
        return _with_last_axis("assemble", pieces, regions, self.value)

    @functools.cached_property
    def parts(self) -> Parts:
        return self.stored_parts()

    def stored_parts(self) -> Parts:
        """Sums read these, whose layout is the same in every mode, so that their order is too."""
        return self.packed.select(-1, 0), self.packed.select(-1, 1)


def _moved(node: Value, operands: list[Any]) -> Value:
    attrs = node.attrs
    if node.prim == "permute":
        attrs = (*attrs, node.ndim)
    elif node.prim in ("assemble", "place"):
        attrs = tuple((*region, _WHOLE) for region in attrs)
    inputs = [x.packed if isinstance(x, _Pair) else x.unsqueeze(-1) for x in operands]
    return _with_last_axis(node.prim, inputs, attrs, node)


def _computed(node: Value, operands: list[Any]) -> Any:
    """Return the two parts of a complex node, or the value of a real one that reads complex numbers."""
    dtype = dtypes.real_type(node.dtype)

    def on_parts(*inputs: Value) -> Value:
        return Value(node.prim, inputs, node.attrs, node.shape, dtype, node.strides)

    if node.prim == "constant":
        return as_value(node.attrs[0].real), as_value(node.attrs[0].imag)
    if node.prim == "reduce":
        return tuple(map(on_parts, operands[0].stored_parts()))
    if node.prim == "contract":
        return multiply(operands[0].stored_parts(), operands[1].stored_parts(), on_parts)
    forms = [x.parts if isinstance(x, _Pair) else x for x in operands]
    if node.prim != "cast":
        return _FORMULAS[node.prim](*forms)
    re, im = (forms[0], as_value(0.0)) if isinstance(forms[0], Value) else forms[0]
    if node.dtype.is_complex:
        return re.astype(dtype), im.astype(dtype)
    return re.ne(0) | im.ne(0) if dtype is dtypes.bool_ else re


class Split(NamedTuple):
    """A real graph. The imaginary parts of the Python numbers at the positions `numbers` are its last inputs."""

    graph: Graph
    numbers: tuple[int, ...]


def split(graph: Graph) -> Split | None:
    """Return `graph` in real numbers, or None if it holds a function that has no formula here."""
    new: dict[Value, Any] = {x: x for x in graph.inputs}
    inputs, numbers = list(graph.inputs), []
    for at, x in enumerate(graph.inputs):
        if x.dtype.is_complex and x.prim == "scalar":
            inputs[at] = placeholder(float)
            inputs.append(placeholder(float))
            numbers.append(at)
            new[x] = _Pair(x, (inputs[at], inputs[-1]))
        elif x.dtype.is_complex:
            inputs[at] = _with_last_axis("input", (), (), x)
            new[x] = _Pair(x, inputs[at])
    touched = {node for node in graph.nodes if any(x.dtype.is_complex for x in (node, *node.inputs))}
    if not all(map(_can_split, touched)):
        return None
    for node in graph.nodes:
        origins.follow(node)
        operands = [new[x] for x in node.inputs]
        if node not in touched:
            new[node] = node.with_inputs(tuple(operands))
        elif node.dtype.is_complex:
            new[node] = _Pair(node, (_moved if node.prim in _MOVES else _computed)(node, operands))
        else:
            value = _computed(node, operands).astype(node.dtype).broadcast_to(node.shape)
            new[node] = Value("copy", (value,), (), *node.spec, node.weak)
    outputs = [new[y].packed if y.dtype.is_complex else new[y] for y in graph.outputs]
    origins.begin(None)
    return Split(Graph(inputs, outputs, [new[check] for check in graph.checks]), tuple(numbers))


def real_operands(operands: Sequence[Any], numbers: tuple[int, ...]) -> list[Any]:
    """Return the operands with the real parts of the complex `numbers` in their places, and the imaginary ones last."""
    real = [x.real if at in numbers else x for at, x in enumerate(operands)]
    return [*real, *[operands[at].imag for at in numbers]]


class WithComplexNumbers:
    """Runs a split graph that takes complex Python numbers."""

    def __init__(self, executable: Executable, numbers: tuple[int, ...]) -> None:
        self._executable, self._numbers = executable, numbers

    def __getattr__(self, name: str) -> Any:
        return getattr(self._executable, name)

    def run(self, operands: Sequence[Any]) -> list[Array]:
        return self._executable.run(real_operands(operands, self._numbers))
