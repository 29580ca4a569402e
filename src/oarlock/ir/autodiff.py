"""Reverse-mode differentiation of primitives. An operator with no gradient of its own gets one from here."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from oarlock.ir import dtypes, layout, prims
from oarlock.ir.graph import ancestors
from oarlock.ir.prims import where
from oarlock.ir.value import ELEMENTWISE, Value

# A rule takes the result's cotangent, the node and the position of the operand whose cotangent is wanted.
Rule = Callable[[Value, Value, int], "Value | None"]


def vjp(outputs: Sequence[Value], cotangents: Sequence[Value | None], inputs: Sequence[Value]) -> list[Value | None]:
    """Return the cotangent of each of `inputs`, or None where no output depends on it."""
    nodes = ancestors(outputs, inputs)
    active = set(inputs)
    for node in nodes:
        if node.dtype.is_inexact and node.prim != "stop_gradient" and not active.isdisjoint(node.inputs):
            active.add(node)
    totals: dict[Value, Value] = {}

    def accumulate(value: Value, cotangent: Value | None) -> None:
        if cotangent is not None and value in active:
            cotangent = cotangent if value.dtype.is_complex else prims.real(cotangent)
            # Cotangents of 16-bit values stay float32 until the operator's result is rounded.
            cotangent = sum_to(cotangent, value.shape).astype(dtypes.compute_type(value.dtype))
            totals[value] = totals[value] + cotangent if value in totals else cotangent

    for output, cotangent in zip(outputs, cotangents):
        accumulate(output, cotangent)
    for node in reversed(nodes):
        if node in totals:
            for position, operand in enumerate(node.inputs):
                if operand in active:
                    accumulate(operand, _operand_cotangent(totals[node], node, position))
    return [totals.get(value) for value in inputs]


def sum_to(cotangent: Value, shape: layout.Shape) -> Value:
    """Undo broadcasting, by summing over the axes that `shape` lacks or has at size 1."""
    cotangent = cotangent.broadcast_to(layout.broadcast_shapes(cotangent.shape, shape))
    padded = (1,) * (cotangent.ndim - len(shape)) + shape
    axes = [axis for axis, size in enumerate(padded) if size == 1]
    return cotangent.sum(axes, keepdim=True).reshape(shape)


def _operand_cotangent(g: Value, node: Value, position: int) -> Value | None:
    if node.prim in _BY_NODE:
        rule = _BY_NODE[node.prim]
    else:
        if node.prim not in ELEMENTWISE:
            raise NotImplementedError("recurrent layers and CTC have no second derivative. A loop over a cell has.")
        rule = lambda g, node, position: _ELEMENTWISE[node.prim][position](g, node, *node.inputs)  # noqa: E731
    if node.dtype.is_complex and node.prim not in ("conj", "complex"):
        result = rule(prims.conj(g), node, position)
        return None if result is None else prims.conj(result)
    return rule(g, node, position)


def _flat(g: Value, *_: Value) -> Value:
    return prims.full(g.shape, 0, g.dtype)


def _sign(x: Value) -> Value:
    if x.dtype.is_complex:
        return where(x.eq(0), 0, x / abs(x))
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)

# For each operand: (cotangent, result, *operands) -> its cotangent.
_ELEMENTWISE: dict[str, tuple[Callable[..., Value | None], ...]] = {
    "add": (lambda g, *_: g, lambda g, *_: g),
    "sub": (lambda g, *_: g, lambda g, *_: -g),
    "mul": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "div": (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g * y) / b),
    "fma": (lambda g, y, a, b, c: g * b, lambda g, y, a, b, c: g * a, lambda g, *_: g),
    "neg": (lambda g, *_: -g,),
    "abs": (lambda g, y, x: g * _sign(x),),
    "maximum": (lambda g, y, a, b: where(a > b, g, 0), lambda g, y, a, b: where(a > b, 0, g)),
    "minimum": (lambda g, y, a, b: where(a < b, g, 0), lambda g, y, a, b: where(a < b, 0, g)),
    "where": (_flat, lambda g, y, c, a, b: where(c, g, 0), lambda g, y, c, a, b: where(c, 0, g)),
    "pow": (
        lambda g, y, a, b: where(b.eq(0), 0, g * b * prims.power(a, b - 1)),
        lambda g, y, a, b: where(a.eq(0), 0, g * y * prims.log(a)),
    ),
    "mod": (lambda g, *_: g, lambda g, y, a, b: -g * (a // b)),
    "fmod": (lambda g, *_: g, lambda g, y, a, b: -g * prims.trunc(a / b)),
    "floordiv": (_flat, _flat),
    "sqrt": (lambda g, y, x: g * 0.5 / y,),
    "exp": (lambda g, y, x: g * y,),
    "expm1": (lambda g, y, x: g * (y + 1),),
    "log": (lambda g, y, x: g / x,),
    "log1p": (lambda g, y, x: g / (x + 1),),
    "log2": (lambda g, y, x: g / (x * math.log(2)),),
    "log10": (lambda g, y, x: g / (x * math.log(10)),),
    "tanh": (lambda g, y, x: g * (1 - y * y),),
    "erf": (lambda g, y, x: g * _TWO_OVER_ROOT_PI * prims.exp(-x * x),),
    "erfc": (lambda g, y, x: g * -_TWO_OVER_ROOT_PI * prims.exp(-x * x),),
    "sin": (lambda g, y, x: g * prims.cos(x),),
    "cos": (lambda g, y, x: -g * prims.sin(x),),
    "tan": (lambda g, y, x: g * (1 + y * y),),
    "asin": (lambda g, y, x: g / prims.sqrt(1 - x * x),),
    "acos": (lambda g, y, x: -g / prims.sqrt(1 - x * x),),
    "atan": (lambda g, y, x: g / (1 + x * x),),
    "sinh": (lambda g, y, x: g * prims.cosh(x),),
    "cosh": (lambda g, y, x: g * prims.sinh(x),),
    "asinh": (lambda g, y, x: g / prims.sqrt(x * x + 1),),
    "acosh": (lambda g, y, x: g / prims.sqrt(x * x - 1),),
    "atanh": (lambda g, y, x: g / (1 - x * x),),
    "atan2": (lambda g, y, a, b: g * b / (a * a + b * b), lambda g, y, a, b: -g * a / (a * a + b * b)),
    "copysign": (lambda g, y, a, b: g * _sign(a) * _sign(y), _flat),
    "nextafter": (lambda g, *_: g, _flat),
    "real": (lambda g, *_: g,),
    "imag": (lambda g, *_: g * 1j,),
    "conj": (lambda g, *_: prims.conj(g),),
    "complex": (lambda g, *_: prims.real(g), lambda g, *_: prims.imag(g)),
    "bitcast": (lambda *_: None,),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), (_flat,)),
}


def _copy(g: Value, node: Value, position: int) -> Value:
    # A copy is how an image gets flattened, and the layers before it want their own layout back.
    x = node.inputs[0]
    return g.laid_out_like(x) if x.ndim > 3 and x.strides[1] == 1 and layout.is_dense(x.shape, x.strides) else g


def _slice(g: Value, node: Value, position: int) -> Value:
    (x,), (axis, start, step) = node.inputs, node.attrs
    if step == 1:
        after = x.shape[axis] - start - g.shape[axis]
        return prims.pad(g, [(start, after) if a == axis else (0, 0) for a in range(x.ndim)], order=x.order_to_keep)
    region = tuple((start, step) if a == axis else (0, 1) for a in range(x.ndim))
    return prims.place(prims.full(x.shape, 0, g.dtype), g, region, x.order_to_keep)


def _reduce(g: Value, node: Value, position: int) -> Value:
    (x,), (combine, axes, _) = node.inputs, node.attrs
    if combine == "add":
        return g.broadcast_to(x.shape)
    if combine != "mul":
        return where(x.eq(node), g, 0)
    # The product of the others, without dividing by a zero.
    zero = x.eq(0)
    nonzero = where(zero, 1, x)
    other_zeros = zero.sum(axes, keepdim=True) - zero.astype(dtypes.int64)
    return where(other_zeros.eq(0), g * nonzero.prod(axes, keepdim=True) / nonzero, 0)


def _gather(g: Value, node: Value, position: int) -> Value:
    source, *indices = node.inputs
    return prims.scatter(prims.full(source.shape, 0, g.dtype), g, *indices, order=source.order_to_keep)


def _scatter(g: Value, node: Value, position: int) -> Value:
    (base, updates, *indices), (combine,) = node.inputs, node.attrs

    def at_updates(x: Value) -> Value:
        return prims.gather(x, *indices).broadcast_to(updates.shape)

    if combine == "add":
        return at_updates(g) if position else g
    if combine == "set":
        if not position:
            return prims.scatter(g, prims.full(updates.shape, 0, g.dtype), *indices, combine="set")
        # Of several updates to one place, only the last has any effect.
        turn = prims.iota(updates.size).reshape(updates.shape)
        last = prims.scatter(prims.full(base.shape, -1, turn.dtype), turn, *indices, combine="set")
        return where(at_updates(last).eq(turn), at_updates(g), 0)
    if combine == "mul":
        if not position:
            return prims.scatter(g, updates, *indices, combine="mul")
        zero = updates.eq(0).astype(dtypes.int64)
        nonzero = where(updates.eq(0), 1, updates)
        other_zeros = at_updates(prims.scatter(prims.full(base.shape, 0, zero.dtype), zero, *indices)) - zero
        return where(
            other_zeros.eq(0), at_updates(g * prims.scatter(base, nonzero, *indices, combine="mul")) / nonzero, 0
        )
    kept, won = base.eq(node), updates.eq(at_updates(node))
    share = g / prims.scatter(kept.astype(g.dtype), won.astype(g.dtype), *indices)
    return where(won, at_updates(share), 0) if position else where(kept, share, 0)


def _place(g: Value, node: Value, position: int) -> Value:
    piece, (region,) = node.inputs[1], node.attrs
    if position:
        return prims.region_of(g, region, piece.shape)
    return prims.place(g, prims.full(piece.shape, 0, g.dtype), region)


def _contract(g: Value, node: Value, position: int) -> Value:
    x, other = node.inputs[position], node.inputs[1 - position]
    axes = [axis for axis, size in enumerate(x.shape) if size == 1]
    return prims.contract(g, other, axes, x.order_to_keep).broadcast_to(x.shape)


def _conv(g: Value, node: Value, position: int) -> Value:
    (x, weight), (window,) = node.inputs, node.attrs
    if position:
        return prims.conv_weight_grad(x, g, weight.shape[2:], window)
    return prims.conv_input_grad(g, weight, x.shape[2:], window)


def _conv_input_grad(g: Value, node: Value, position: int) -> Value:
    (dy, weight), (window,) = node.inputs, node.attrs
    return prims.conv_weight_grad(g, dy, weight.shape[2:], window) if position else prims.conv(g, weight, window)


def _conv_weight_grad(g: Value, node: Value, position: int) -> Value:
    (x, dy), (window,) = node.inputs, node.attrs
    return prims.conv(x, g, window) if position else prims.conv_input_grad(dy, g, x.shape[2:], window)


_BY_NODE: dict[str, Rule] = {
    **dict.fromkeys(("cast", "widen", "broadcast"), lambda g, node, position: g),
    "copy": _copy,
    "reshape": lambda g, node, position: g.reshape(node.inputs[0].shape),
    "permute": lambda g, node, position: g.permute(layout.inverse_order(node.attrs)),
    "slice": _slice,
    "reduce": _reduce,
    "gather": _gather,
    "scatter": _scatter,
    "assemble": lambda g, node, position: prims.region_of(g, node.attrs[position], node.inputs[position].shape),
    "place": _place,
    "contract": _contract,
    "conv": _conv,
    "conv_input_grad": _conv_input_grad,
    "conv_weight_grad": _conv_weight_grad,
}
