"""Recurrent cells, each as one step and as a native loop over time.

A step takes the input's share of its gates as `row`, so that a whole sequence needs one product for it. Weights are
[outputs, inputs]. See `looped` for how the loops are called.
"""

from __future__ import annotations

from typing import Any

from oarlock.core.operator import Operator, operator
from oarlock.ir import prims
from oarlock.ir.dtypes import DType
from oarlock.ir.value import Value
from oarlock.ops.attributes import integer
from oarlock.ops.checks import require_floats
from oarlock.ops.looping import Activation, Maybe, Step, Tools, looped

# In this form the derived gradient of a single step cannot overflow.
_SIGMOID = Activation(lambda x: prims.tanh(x * 0.5) * 0.5 + 0.5, lambda dy, y: dy * (y - y * y))
_TANH = Activation(prims.tanh, lambda dy, y: dy * (1 - y * y))
_RELU = Activation(lambda x: prims.maximum(x, 0), lambda dy, y: prims.where(y > 0, dy, 0))
_IDENTITY = Activation(lambda x: x, lambda dy, y: dy)
_ACTIVATIONS = {"sigmoid": _SIGMOID, "tanh": _TANH, "relu": _RELU, "identity": _IDENTITY}


def _activation(name: str) -> Activation:
    if name not in _ACTIVATIONS:
        raise ValueError(f"the activation must be one of {', '.join(_ACTIVATIONS)}, not {name!r}.")
    return _ACTIVATIONS[name]


def _limited(x: Value, limit: float | None) -> Value:
    return prims.clip(x, -limit, limit) if limit else x


def _simple(tools: Tools, h: Value, row: Value, weight: Value, *, activation: str = "tanh") -> tuple[Value]:
    return (tools.gate(_activation(activation), tools.product(h, weight, row)),)


def _lstm(
    tools: Tools,
    h: Value,
    c: Value,
    row: Value,
    weight: Value,
    peepholes: Maybe = None,
    *,
    order: str = "ifco",
    activations: tuple[str, str, str] = ("sigmoid", "tanh", "tanh"),
    forget_bias: float = 0.0,
    cell_clip: float | None = None,
) -> tuple[Value, Value]:
    """`order` places the input, forget and output gates and the candidate. The peepholes are those gates', joined.

    The activations are those of the gates, the candidate and the cell.
    """
    squash, propose, emit = map(_activation, activations)
    parts = dict(zip(order, tools.split(tools.product(h, weight, row), 4)))
    write, keep, read = parts["i"], parts["f"] + forget_bias if forget_bias else parts["f"], parts["o"]
    peeks = [] if peepholes is None else tools.split(peepholes, 3)
    if peeks:
        write, keep = write + c * peeks[0], keep + c * peeks[1]
    c = tools.gate(squash, keep) * c + tools.gate(squash, write) * tools.gate(propose, parts["c"])
    c = _limited(c, cell_clip)
    return tools.gate(squash, read + c * peeks[2] if peeks else read) * emit.function(c), c


def _projected_lstm(
    tools: Tools,
    h: Value,
    c: Value,
    row: Value,
    weight: Value,
    projection: Value,
    peepholes: Maybe = None,
    *,
    projection_activation: str = "identity",
    projection_clip: float | None = None,
    **options: Any,
) -> tuple[Value, Value]:
    h, c = _lstm(tools, h, c, row, weight, peepholes, **options)
    return _limited(tools.gate(_activation(projection_activation), tools.product(h, projection)), projection_clip), c


def _gru(tools: Tools, h: Value, row: Value, weight: Value, bias: Maybe = None) -> tuple[Value]:
    """The gates are reset, update and candidate. The reset gate scales the state's product."""
    (reset, keep, new), hidden = tools.split(row, 3), tools.split(tools.product(h, weight, bias), 3)
    reset, keep = tools.gate(_SIGMOID, reset + hidden[0]), tools.gate(_SIGMOID, keep + hidden[1])
    new = tools.gate(_TANH, new + reset * tools.gate(_IDENTITY, hidden[2]))
    return ((h - new) * keep + new,)


def _reset_first_gru(
    tools: Tools,
    h: Value,
    row: Value,
    gate_weight: Value,
    candidate_weight: Value,
    *,
    activations: tuple[str, str] = ("sigmoid", "tanh"),
    origin_mode: bool = False,
) -> tuple[Value]:
    """The gates are update, reset and candidate. The reset gate scales the state before its product.

    The update gate is the candidate's share, or with `origin_mode` the old state's.
    """
    squash, propose = map(_activation, activations)
    gates, new = tools.split(row, [2 * h.shape[-1], h.shape[-1]])
    update, reset = (tools.gate(squash, x) for x in tools.split(tools.product(h, gate_weight, gates), 2))
    new = tools.gate(propose, tools.product(reset * h, candidate_weight, new))
    return ((h - new) * update + new if origin_mode else (new - h) * update + h,)


class Cell:
    """`step(*state, row, *weights, *constants)` gives the next state, and `loop` runs it over time."""

    def __init__(self, name: str, step: Step, states: int, weights: int) -> None:
        self.loop = looped(step, name, states, weights)
        self.step = Operator(lambda *inputs, **attrs: step(Tools(), *inputs, **attrs), name=f"{name}_step")


simple_rnn = Cell("simple_rnn", _simple, states=1, weights=1)
lstm = Cell("lstm", _lstm, states=2, weights=1)
projected_lstm = Cell("projected_lstm", _projected_lstm, states=2, weights=2)
gru = Cell("gru", _gru, states=1, weights=1)
reset_first_gru = Cell("reset_first_gru", _reset_first_gru, states=1, weights=2)


@operator
def rnn_rows(x: Value, weight: Value, bias: Maybe, more_bias: Maybe, *, batch_major: bool = False) -> Value:
    """Return `x @ weight.T` plus the biases. With `batch_major`, the first two axes change places."""
    require_floats(x, "the input")
    if x.ndim < 2 or x.shape[-1] != weight.shape[1]:
        raise ValueError(f"the input has shape {list(x.shape)}, but the input size is {weight.shape[1]}.")
    y = prims.matmul(x.moveaxis(0, 1).copy() if batch_major else x, weight.permute((1, 0)))
    biases = [each for each in (bias, more_bias) if each is not None]
    return y + sum(biases[1:], biases[0]) if biases else y


@operator
def rnn_outputs(history: Value, lengths: Maybe, *, reverse: bool = False, batch_major: bool = False) -> Value:
    """Return the state after each step, with zeros beyond each sequence's length."""
    steps = history.shape[0] - 1
    y = history.narrow(0, int(not reverse), steps)
    if lengths is not None:
        y = prims.where(prims.iota(steps, 0, 3) < lengths.reshape((-1, 1)), y, 0)
    return (y.moveaxis(0, 1) if batch_major else y).copy()


@operator
def rnn_final_state(history: Value, *, reverse: bool = False) -> Value:
    return history.select(0, 0 if reverse else history.shape[0] - 1).copy()


@operator
def gather_tree(ids: Value, parents: Value) -> Value:
    if ids.ndim != 3 or ids.shape != parents.shape:
        raise ValueError(f"ids {list(ids.shape)} and parents {list(parents.shape)} must both be [time, batch, beam].")
    _, batch, width = ids.shape

    def step(beam: Value, tokens: Value, origins: Value) -> list[Value]:
        return [prims.gather(row, prims.iota(batch, 0, 2), beam) for row in (origins, tokens)]

    parents = prims.checked_index(parents, width, "parent", negatives=False)
    return prims.scan(step, [prims.iota(width).broadcast_to((batch, width))], [ids, parents], reverse=True)[1]


@operator(narrow=False)
def sequence_mask(lengths: Value, *, width: Any, dtype: DType) -> Value:
    return (prims.iota(integer(width)) < lengths.unsqueeze(-1)).astype(dtype)
