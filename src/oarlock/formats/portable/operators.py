"""The operators that become one node, which runtimes know better than its parts.

Each rule has its operator's signature after `y`, the shape and dtype of the first output. One that returns None leaves
the work to the operator's own body.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.capture import sizes
from oarlock.ir import dtypes, layout, prims
from oarlock.ir.dtypes import DType
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value
from oarlock.ops.spatial import to_channels_first, to_format

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}
# The rules that get Python numbers as they are, and not as Values.
TAKE_NUMBERS = {"leaky_relu", "hardsigmoid"}


def rule(name: str, table: dict[str, Rule] = RULES) -> Callable[[Rule], Rule]:
    return lambda function: table.setdefault(name, function)


class Call(NamedTuple):
    """The attribute of a primitive that stands for a node. One that `is_loose` may not have the shape that it says."""

    kind: str
    more_inputs: tuple[Any, ...]
    attrs: tuple[tuple[str, Any], ...]
    is_loose: bool = False
    results: int = 0


def _primitive(call: Call, inputs: Sequence[Value], shape: Sequence[Any]) -> Value:
    return Value("node", tuple(inputs), (call,), tuple(shape), inputs[0].dtype, layout.dense_strides(shape))


def node(kind: str, inputs: Sequence[Value], shape: Sequence[Any], *more: Any, **attrs: Any) -> Value:
    """`more` are further inputs: lists of sizes, or "" for one that is left out."""
    return _primitive(Call(kind, more, tuple(attrs.items())), inputs, shape)


def loose_node(kind: str, inputs: Sequence[Value], shape: Sequence[Any], *more: Any, **attrs: Any) -> Value:
    """Return a node whose shape nothing reads."""
    return _primitive(Call(kind, more, tuple(attrs.items()), True), inputs, shape)


def results(
    kind: str, inputs: Sequence[Value], outputs: Sequence[tuple[Sequence[Any], DType]], /, *more: Any, **attrs: Any
) -> list[Value]:
    """Return a node's outputs, given each one's shape and dtype. A size of None is read off the output."""
    whole, found = _primitive(Call(kind, more, tuple(attrs.items()), results=len(outputs)), inputs, ()), []
    for at, (given, dtype) in enumerate(outputs):
        shape = tuple(sizes.fresh() if size is None else size for size in given)
        measured = [axis for axis, size in enumerate(given) if size is None]
        found.append(Value("result", (whole,), (at, *measured), shape, dtype, layout.dense_strides(shape)))
    return found


def are_float32(*values: Value | None) -> bool:
    return all(x is None or x.dtype is dtypes.float32 for x in values)


def _plain(kind: str) -> Rule:
    return lambda y, x, **attrs: node(kind, [x], y.shape, **attrs) if are_float32(x) and x.ndim else None


RULES |= {"relu": _plain("Relu"), "sigmoid": _plain("Sigmoid"), "hardswish": _plain("HardSwish")}
RULES |= {"softmax": _plain("Softmax"), "log_softmax": _plain("LogSoftmax")}


def _with_settings(kind: str, *names: str) -> Rule:
    def apply(y: Spec, x: Value, *numbers: Any) -> Value | None:
        is_fixed = all(isinstance(number, int | float) for number in numbers)
        return _plain(kind)(y, x, **dict(zip(names, map(float, numbers)))) if is_fixed else None

    return apply


RULES |= {"leaky_relu": _with_settings("LeakyRelu", "alpha")}
RULES |= {"hardsigmoid": _with_settings("HardSigmoid", "alpha", "beta")}


@rule("gelu")
def _gelu(y: Spec, x: Value, *, approximate: bool) -> Value | None:
    """Runtimes know this spelling, and make one node of it."""
    return x * (prims.erf(x / math.sqrt(2)) + 1.0) * 0.5 if are_float32(x) and not approximate else None


@rule("matmul")
def _matmul(y: Spec, a: Value, b: Value, *, transpose_x: bool = False, transpose_y: bool = False) -> Value | None:
    # onnxruntime fuses a transpose into a product with a vector wrongly.
    if not are_float32(a, b) or min(a.ndim, b.ndim) < 2:
        return None
    a, b = (x.moveaxis(-1, -2) if flip else x for x, flip in ((a, transpose_x), (b, transpose_y)))
    return node("MatMul", [a, b], y.shape)


@rule("linear")
def _linear(y: Spec, x: Value, weight: Value, bias: Value | None) -> Value | None:
    if not are_float32(x, weight, bias):
        return None
    product = node("MatMul", [x, weight], y.shape)
    return product if bias is None else product + bias


@rule("frozen_batch_norm")
def _batch_norm(y: Spec, x: Value, *settings: Any, epsilon: float, data_format: str) -> Value | None:
    if any(given is None or given.ndim != 1 for given in settings) or not are_float32(x, *settings):
        return None
    x = to_channels_first(x, data_format)
    return to_format(node("BatchNormalization", [x, *settings], x.shape, epsilon=float(epsilon)), data_format)


@rule("layer_norm")
def _layer_norm(y: Spec, x: Value, weight: Any, bias: Any, *, shape: Any, epsilon: float) -> Value | None:
    if weight is None or not are_float32(x, weight, bias):
        return None
    settings = [given.reshape(shape) for given in (weight, bias) if given is not None]
    return node("LayerNormalization", [x, *settings], x.shape, axis=-len(shape), epsilon=float(epsilon))
