"""Recurrent cells that make their weights on first use, and stacks of them over padded batches."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle.nn import Layer, ParamAttr
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.rnn import rnn
from oarlock.paddle.utils.structures import flatten, pack_sequence_as

from .nn import dropout
from .tensor import fill_constant_batch_size_like

Activation = Callable[[Tensor], Tensor] | None


class RNNCell:
    """One step of a recurrence. Subclasses define `call(inputs, states)`, which returns the output and new states."""

    def call(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        """Return one step's output and new states."""
        raise NotImplementedError(f"{type(self).__name__} must define call(inputs, states).")

    def __call__(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        return self.call(inputs, states, **kwargs)

    @property
    def state_shape(self) -> Any:
        """The shape of each state, without the batch."""
        raise NotImplementedError(f"{type(self).__name__} must define state_shape, or be given its initial states.")

    def get_initial_states(
        self, batch_ref: Any, shape: Any = None, dtype: Any = "float32", init_value: float = 0, batch_dim_idx: int = 0
    ) -> Any:
        """Return constant states of `shape`, by default `state_shape`, with the batch size of `batch_ref`."""

        def filled(shapes: Any) -> Any:
            if isinstance(shapes, dict):
                return {key: filled(inner) for key, inner in shapes.items()}
            if not all(isinstance(size, int) for size in shapes):
                return type(shapes)(map(filled, shapes))
            sizes = list(shapes) if shapes[0] == -1 else [-1, *shapes]
            return fill_constant_batch_size_like(
                flatten(batch_ref)[0], sizes, dtype or "float32", init_value, batch_dim_idx
            )

        return filled(self.state_shape if shape is None else shape)


def _with_suffix(attr: Any, suffix: str) -> Any:
    attr = copy.copy(ParamAttr._to_attr(attr))
    if attr and attr.name:
        attr.name += suffix
    return attr


class _Unit(Layer):
    def __init__(self, name_scope: str, hidden_size: int, attrs: Any, activations: Any, dtype: Any) -> None:
        super().__init__(f"{name_scope}/{type(self).__name__}", dtype)
        self._hidden_size, (self._param_attr, self._bias_attr) = hidden_size, attrs
        self._gate_activation, self._activation = activations[0] or F.sigmoid, activations[1] or paddle.tanh

    def _project(self, name: str, suffix: str, x: Tensor, state: Tensor, gates: int) -> Tensor:
        joined, width = paddle.concat([x, state], 1), gates * self._hidden_size
        if f"{name}_weight" not in self._parameters:
            weight_attr, bias_attr = (_with_suffix(attr, suffix) for attr in (self._param_attr, self._bias_attr))
            self.add_parameter(
                f"{name}_weight", self.create_parameter([joined.shape[1], width], weight_attr, self._dtype)
            )
            self.add_parameter(f"{name}_bias", self.create_parameter([width], bias_attr, self._dtype, is_bias=True))
        return F.linear(joined, self._parameters[f"{name}_weight"], self._parameters[f"{name}_bias"])


class BasicLSTMUnit(_Unit):
    """One step of an LSTM with no peepholes. It returns the new hidden and cell states."""

    def __init__(
        self,
        name_scope: str,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation = None,
        activation: Activation = None,
        forget_bias: float = 1.0,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(name_scope, hidden_size, (param_attr, bias_attr), (gate_activation, activation), dtype)
        self._forget_bias = forget_bias

    def forward(self, input: Tensor, pre_hidden: Tensor, pre_cell: Tensor) -> tuple[Tensor, Tensor]:
        write, new, keep, read = paddle.split(self._project("", "", input, pre_hidden, 4), 4, -1)
        gate, squash = self._gate_activation, self._activation
        cell = pre_cell * gate(keep + self._forget_bias) + gate(write) * squash(new)
        return squash(cell) * gate(read), cell


class BasicGRUUnit(_Unit):
    """One step of a GRU. It returns the new hidden state."""

    def __init__(
        self,
        name_scope: str,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation = None,
        activation: Activation = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(name_scope, hidden_size, (param_attr, bias_attr), (gate_activation, activation), dtype)

    def forward(self, input: Tensor, pre_hidden: Tensor) -> Tensor:
        gates = self._gate_activation(self._project("_gate", "_gate", input, pre_hidden, 2))
        reset, keep = paddle.split(gates, 2, 1)
        new = self._activation(self._project("_candidate", "_candidate", input, reset * pre_hidden, 1))
        return (pre_hidden - new) * keep + new


class LSTMCell(RNNCell):
    """`BasicLSTMUnit` as a cell, whose states are [hidden, cell]."""

    def __init__(self, hidden_size: int, *options: Any, name: str = "LSTMCell", **keywords: Any) -> None:
        self.hidden_size, self.lstm_unit = hidden_size, BasicLSTMUnit(name, hidden_size, *options, **keywords)

    def call(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        hidden, cell = self.lstm_unit(inputs, *states)
        return hidden, [hidden, cell]

    @property
    def state_shape(self) -> Any:
        return [[self.hidden_size], [self.hidden_size]]


class GRUCell(RNNCell):
    """`BasicGRUUnit` as a cell."""

    def __init__(self, hidden_size: int, *options: Any, name: str = "GRUCell", **keywords: Any) -> None:
        self.hidden_size, self.gru_unit = hidden_size, BasicGRUUnit(name, hidden_size, *options, **keywords)

    def call(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        hidden = self.gru_unit(inputs, states)
        return hidden, hidden

    @property
    def state_shape(self) -> Any:
        return [self.hidden_size]


def _stacked(
    make_cell: Callable[[str, Any, Any], RNNCell],
    input: Tensor,
    initial: list[Tensor | None],
    num_layers: int,
    sequence_length: Tensor | None,
    dropout_prob: float,
    bidirectional: bool,
    batch_first: bool,
    attrs: tuple[Any, Any],
) -> list[Tensor]:
    """Each direction is a whole stack of layers, and only their top outputs are joined."""
    directions, outputs, finals = 1 + bidirectional, [], {}
    for direction in range(directions):
        x, side = input, "bw" if direction else "fw"
        for layer in range(num_layers):
            named = [_with_suffix(attr, f"_{side}_{kind}_{layer}") for attr, kind in zip(attrs, "wb")]
            cell = make_cell(f"{'_reverse' if direction else ''}_layers_{layer}", *named)
            states = zeros = cell.get_initial_states(x, dtype=x.dtype, batch_dim_idx=int(not batch_first))
            if initial[0] is not None:
                given = [first.reshape([num_layers, directions, -1, cell.hidden_size]) for first in initial]  # type: ignore[attr-defined, union-attr]
                states = pack_sequence_as(zeros, [first[layer, direction] for first in given])
            x, last = _masked_layer(cell, x, states, sequence_length, not batch_first, bool(direction))
            x = dropout(x, dropout_prob, dropout_implementation="upscale_in_train") if dropout_prob else x
            finals[layer, direction] = flatten(last)
        outputs.append(x)
    return [paddle.concat(outputs, -1), *map(paddle.stack, zip(*[finals[key] for key in sorted(finals)]))]


def _masked_layer(cell: Any, x: Tensor, states: Any, lengths: Any, time_major: bool, reverse: bool) -> tuple[Any, Any]:
    """Run a cell whose output, beyond a sequence's length, is the hidden state that it kept."""
    outputs, last = rnn(cell, x, states, lengths, time_major, reverse)
    if lengths is None:
        return outputs, last
    axis = int(not time_major)
    is_real = paddle.arange(x._shape[axis]).unsqueeze(1 - axis) < lengths.flatten().unsqueeze(axis)
    kept = flatten(states if reverse else last)[0].unsqueeze(axis)
    return paddle.where(is_real.unsqueeze(-1), outputs, kept), last


def basic_lstm(
    input: Tensor,
    init_hidden: Tensor | None,
    init_cell: Tensor | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Tensor | None = None,
    dropout_prob: float = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: Any = None,
    bias_attr: Any = None,
    gate_activation: Activation = None,
    activation: Activation = None,
    forget_bias: float = 1.0,
    dtype: Any = "float32",
    name: str = "basic_lstm",
) -> tuple[Tensor, ...]:
    """Run stacked LSTMs. Return the top outputs, and the last hidden and cell states of each layer and direction."""

    def make_cell(suffix: str, *attrs: Any) -> RNNCell:
        return LSTMCell(hidden_size, *attrs, gate_activation, activation, forget_bias, dtype, name=name + suffix)

    layout = num_layers, sequence_length, dropout_prob, bidirectional, batch_first
    return tuple(_stacked(make_cell, input, [init_hidden, init_cell], *layout, (param_attr, bias_attr)))


def basic_gru(
    input: Tensor,
    init_hidden: Tensor | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Tensor | None = None,
    dropout_prob: float = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: Any = None,
    bias_attr: Any = None,
    gate_activation: Activation = None,
    activation: Activation = None,
    dtype: Any = "float32",
    name: str = "basic_gru",
) -> tuple[Tensor, ...]:
    """Run stacked GRUs. Return the top outputs, and the last hidden state of each layer and direction."""

    def make_cell(suffix: str, *attrs: Any) -> RNNCell:
        return GRUCell(hidden_size, *attrs, gate_activation, activation, dtype, name=name + suffix)

    layout = num_layers, sequence_length, dropout_prob, bidirectional, batch_first
    return tuple(_stacked(make_cell, input, [init_hidden], *layout, (param_attr, bias_attr)))
