"""Rewrites complex arithmetic on real and imaginary parts, since runtimes have few kernels for complex numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.formats.portable.scope import Unsupported
from oarlock.ir import dtypes, prims
from oarlock.ir.complex_parts import FORMULAS, Parts, multiply
from oarlock.ir.graph import Graph
from oarlock.ir.value import Value

# These treat both parts alike. So do `reduce` and `scatter`, when they add or set.
_LINEAR = "add sub neg where copy stop_gradient require reshape permute broadcast slice gather assemble place".split()


def _scaled(z: Parts) -> tuple[Value, Parts]:
    """Return a scale, and `z` over it, whose squares neither overflow nor vanish."""
    larger = prims.maximum(abs(z[0]), abs(z[1]))
    scale = prims.where((larger > 0) & (larger < math.inf), larger, 1)
    return scale, (z[0] / scale, z[1] / scale)


def _size(z: Parts) -> Value:
    scale, (re, im) = _scaled(z)
    return scale * prims.sqrt(re * re + im * im)


def _over(a: Parts, b: Parts) -> Parts:
    scale, (re, im) = _scaled(b)
    above, below = multiply(a, (re, -im)), scale * (re * re + im * im)
    return above[0] / below, above[1] / below


def _polar(size: Value, angle: Value) -> Parts:
    return size * prims.cos(angle), size * prims.sin(angle)


def _power(z: Parts, exponent: Parts) -> Parts:
    size, (re, im) = _size(z), exponent
    angle, logarithm = prims.atan2(z[1], z[0]), prims.log(prims.where(size > 0, size, 1))
    return _polar(size**re * prims.exp(-im * angle), re * angle + im * logarithm)


def _tanh(z: Parts) -> Parts:
    a, b = prims.tanh(z[0]), prims.tan(z[1])
    return _over((a, b), (prims.full((), 1, a.dtype), a * b))


_FORMULAS: dict[str, Callable[..., Any]] = {
    **FORMULAS,
    "abs": _size,
    "div": _over,
    "pow": _power,
    "exp": lambda z: _polar(prims.exp(z[0]), z[1]),
    "log": lambda z: (prims.log(_size(z)), prims.atan2(z[1], z[0])),
    "log1p": lambda z: _FORMULAS["log"]((z[0] + 1, z[1])),
    "expm1": lambda z: (_FORMULAS["exp"](z)[0] - 1, _FORMULAS["exp"](z)[1]),
    "tan": lambda z: _tanh(z[::-1])[::-1],
    "tanh": _tanh,
    "sqrt": lambda z: _polar(prims.sqrt(_size(z)), prims.atan2(z[1], z[0]) / 2),
}


def _converted(x: Any, dtype: dtypes.DType) -> Any:
    re, im = x if isinstance(x, tuple) else (x, prims.full((), 0, x.dtype))
    if dtype.is_complex:
        return re.astype(dtypes.real_type(dtype)), im.astype(dtypes.real_type(dtype))
    return re.ne(0) | im.ne(0) if dtype is dtypes.bool_ else re.astype(dtype)


def _on_parts(node: Value, operands: Sequence[Any]) -> Any:
    real = dtypes.real_type(node.dtype)

    def on_reals(*inputs: Value) -> Value:
        return Value(node.prim, inputs, node.attrs, node.shape, real, node.strides)

    if node.prim in _LINEAR or (node.prim in ("reduce", "scatter") and node.attrs[0] in ("add", "set")):
        return tuple(on_reals(*[x[at] if isinstance(x, tuple) else x for x in operands]) for at in (0, 1))
    match node.prim:
        case "constant":
            return tuple(prims.full((), part, real) for part in (node.attrs[0].real, node.attrs[0].imag))
        case "cast":
            return _converted(operands[0], node.dtype)
        case "contract":
            return multiply(operands[0], operands[1], on_reals)
        case prim if prim in _FORMULAS:
            return _FORMULAS[prim](*operands)
    raise Unsupported(f"the format has nothing like the primitive {node.prim} for complex numbers")


def split(graph: Graph) -> Graph:
    """Return a graph in which only `real`, `imag`, `complex` and the format's own nodes meet complex numbers."""
    found: dict[Value, Any] = {x: x for x in graph.inputs}

    def parts(x: Value) -> Any:
        held = found[x]
        return (prims.real(held), prims.imag(held)) if x.dtype.is_complex and isinstance(held, Value) else held

    def whole(x: Value) -> Value:
        return prims.complex_from(*found[x]) if isinstance(found[x], tuple) else found[x]

    for node in graph.nodes:
        if node.prim in ("node", "result") or not any(x.dtype.is_complex for x in (node, *node.inputs)):
            found[node] = node.with_inputs(tuple(map(whole, node.inputs)))
        else:
            y = _on_parts(node, list(map(parts, node.inputs)))
            found[node] = tuple(part.broadcast_to(node.shape) for part in y) if isinstance(y, tuple) else y
    return Graph(graph.inputs, list(map(whole, graph.outputs)))
