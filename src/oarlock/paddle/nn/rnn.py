"""Recurrent networks: cells run over sequences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ops import recurrent as ops
from oarlock.paddle import tensor
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn import stepping
from oarlock.paddle.nn.base import Layer
from oarlock.paddle.nn.cells import GRUCell, LSTMCell, NativeCell, SimpleRNNCell
from oarlock.paddle.nn.containers import LayerList
from oarlock.paddle.utils.structures import flatten, map_structure


def _is_native(cell: Any) -> bool:
    """Tell whether calling `cell` would do nothing but its operator's step."""
    is_plain = type(cell).forward is NativeCell.forward and "forward" not in vars(cell)
    return is_plain and not cell._forward_pre_hooks and not cell._forward_post_hooks


def _run_natively(
    cell: Any, inputs: Tensor, states: Any, lengths: Any, time_major: bool, reverse: bool, zero_padding: bool = True
) -> Any:
    """Return the outputs and the final states. Beyond a length the outputs are zeros, or else what the cell gives."""
    if inputs.ndim != 3:
        raise ValueError(f"a recurrent network takes a batch of sequences of vectors, not the shape {inputs.shape}.")
    weights, options = cell._operands()
    states = flatten(states)
    if len(states) != (count := 2 if isinstance(cell, LSTMCell) else 1):
        raise ValueError(f"{type(cell).__name__} has {count} state(s), but {len(states)} were given.")
    rows = cell._rows(inputs, not time_major)
    histories = cell._kernel.loop(rows, lengths, *states, *weights, reverse=reverse, **options)[:count]
    finals = tuple(ops.rnn_final_state(history, reverse=reverse) for history in histories)
    if zero_padding or lengths is None:
        outputs = ops.rnn_outputs(histories[0], lengths, reverse=reverse, batch_major=not time_major)
    else:
        before = [history[1:] if reverse else history[:-1] for history in histories]
        outputs = cell._kernel.step(*before, rows, *weights, **options)[0]
        outputs = outputs if time_major else stepping.swap_time_and_batch(outputs)
    return outputs, finals if count > 1 else finals[0]


def rnn(
    cell: Any,
    inputs: Any,
    initial_states: Any = None,
    sequence_length: Tensor | None = None,
    time_major: bool = False,
    is_reverse: bool = False,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """Run any cell over nested sequences. Beyond its length, a sequence's state stays as it is."""
    if initial_states is None:
        initial_states = cell.get_initial_states(batch_ref=inputs, batch_dim_idx=int(time_major))
    if not kwargs and isinstance(cell, NativeCell) and _is_native(cell):
        return _run_natively(cell, inputs, initial_states, sequence_length, time_major, is_reverse, zero_padding=False)
    inputs = inputs if time_major else stepping.swap_time_and_batch(inputs)
    count = flatten(inputs)[0]._shape[0]

    def step(time: Any, states: Any) -> tuple[Any, Any]:
        time = time.reshape([]) if isinstance(time, Tensor) else time
        time = -time + (count - 1) if is_reverse else time
        outputs, after = cell(map_structure(lambda x: x[time], inputs), states, **kwargs)
        if sequence_length is not None:
            after = stepping.choose_rows(sequence_length.reshape([-1]) > time, after, states)
        return outputs, after

    if not isinstance(count, int):
        outputs, states = stepping.while_steps(lambda time, _: time < count, step, initial_states)
    elif count:
        outputs, states = stepping.for_steps(count, step, initial_states)
    else:
        raise ValueError("rnn: the sequences have no steps.")
    outputs = map_structure(lambda x: x.flip(0), outputs) if is_reverse else outputs
    return outputs if time_major else stepping.swap_time_and_batch(outputs), states


def birnn(
    cell_fw: Any,
    cell_bw: Any,
    inputs: Any,
    initial_states: Any = None,
    sequence_length: Tensor | None = None,
    time_major: bool = False,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """Run one cell forwards and another backwards. Return their joined outputs and the pair of final states."""
    if initial_states is not None and len(initial_states) != 2:
        raise ValueError(f"birnn: expected the states of 2 directions, but got {len(initial_states)}.")
    first, second = (None, None) if initial_states is None else initial_states
    forwards, first = rnn(cell_fw, inputs, first, sequence_length, time_major, False, **kwargs)
    backwards, second = rnn(cell_bw, inputs, second, sequence_length, time_major, True, **kwargs)
    return map_structure(lambda *both: tensor.concat(both, -1), forwards, backwards), (first, second)


class RNN(Layer):
    """Runs a cell over sequences."""

    def __init__(self, cell: Any, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(self, inputs: Any, initial_states: Any = None, sequence_length: Any = None, **kwargs: Any) -> Any:
        """Return each step's outputs, and the final states."""
        return rnn(self.cell, inputs, initial_states, sequence_length, self.time_major, self.is_reverse, **kwargs)


class BiRNN(Layer):
    """Runs two cells over sequences, in opposite directions."""

    def __init__(self, cell_fw: Any, cell_bw: Any, time_major: bool = False) -> None:
        super().__init__()
        sizes = [getattr(cell, "input_size", None) for cell in (cell_fw, cell_bw)]
        if sizes[0] != sizes[1]:
            raise ValueError(f"BiRNN: the cells have different input sizes, {sizes[0]} and {sizes[1]}.")
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major

    def forward(self, inputs: Any, initial_states: Any = None, sequence_length: Any = None, **kwargs: Any) -> Any:
        """Return both directions' outputs joined, and the pair of final states."""
        return birnn(self.cell_fw, self.cell_bw, inputs, initial_states, sequence_length, self.time_major, **kwargs)


class RNNBase(LayerList):
    """A stack of recurrent layers. Each state is [layers * directions, batch, size]."""

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        proj_size: int = 0,
    ) -> None:
        super().__init__()
        if direction not in ("forward", "bidirect", "bidirectional") or num_layers < 1 or not 0 <= dropout <= 1:
            raise ValueError(
                f"{type(self).__name__}: expected the direction 'forward' or 'bidirect', at least one layer and a "
                f"dropout from 0 to 1, but got {direction!r}, {num_layers} and {dropout}."
            )
        self.mode, self.input_size, self.hidden_size, self.proj_size = mode, input_size, hidden_size, proj_size
        self.num_layers, self.num_directions = num_layers, 1 if direction == "forward" else 2
        self.time_major, self.dropout, self.state_components = time_major, dropout, 2 if mode == "LSTM" else 1
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        makers: dict[str, Callable[[int], NativeCell]] = {
            "LSTM": lambda size: LSTMCell(size, hidden_size, *attrs, proj_size),
            "GRU": lambda size: GRUCell(size, hidden_size, *attrs),
            "RNN_TANH": lambda size: SimpleRNNCell(size, hidden_size, "tanh", *attrs),
            "RNN_RELU": lambda size: SimpleRNNCell(size, hidden_size, "relu", *attrs),
        }
        turned_off = [name for name, attr in (("bias_ih", bias_ih_attr), ("bias_hh", bias_hh_attr)) if attr is False]
        for depth in range(num_layers):
            size = self.num_directions * (proj_size or hidden_size) if depth else input_size
            cells = [makers[mode](size) for _ in range(self.num_directions)]
            self.append(BiRNN(cells[0], cells[1], time_major) if cells[1:] else RNN(cells[0], False, time_major))
            # Checkpoints hold each parameter under these names too.
            for cell, suffix in zip(cells, ("", "_reverse")):
                for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
                    if name not in turned_off:
                        setattr(self, f"{name}_l{depth}{suffix}", getattr(cell, name))

    def flatten_parameters(self) -> None:
        """Accepted for cuDNN's sake. The loops read each parameter where it is."""

    def _split_states(self, states: Any) -> Sequence[Any]:
        count = self.num_layers * self.num_directions
        if states is None:
            return [None] * count
        parts = flatten(states)
        if any(part.ndim != 3 or part._shape[0] != count for part in parts):
            shapes = [part.shape for part in parts]
            raise ValueError(f"{type(self).__name__}: each state must be [{count}, batch, size], not {shapes}.")
        return list(zip(*[tensor.unbind(part) for part in parts]))

    def forward(self, inputs: Tensor, initial_states: Any = None, sequence_length: Tensor | None = None) -> Any:
        """Return the last layer's outputs, with zeros beyond `sequence_length`, and the final states of all layers."""
        starts, finals = iter(self._split_states(initial_states)), []
        for depth, layer in enumerate(self):
            inputs = F.dropout(inputs, self.dropout, training=self.training) if depth else inputs
            outputs = []
            for reverse, cell in enumerate(layer.children()):
                states = next(starts) or cell.get_initial_states(inputs, batch_dim_idx=int(self.time_major))
                output, final = _run_natively(cell, inputs, states, sequence_length, self.time_major, bool(reverse))
                outputs.append(output)
                finals.append(final)
            inputs = tensor.concat(outputs, -1) if outputs[1:] else outputs[0]
        return inputs, map_structure(lambda *parts: tensor.stack(parts), *finals)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}, num_layers={self.num_layers}"


class SimpleRNN(RNNBase):
    """Layers of `SimpleRNNCell`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        activation: str = "tanh",
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        if activation not in ("tanh", "relu"):
            raise ValueError(f"SimpleRNN: the activation must be 'tanh' or 'relu', not {activation!r}.")
        mode, attrs = f"RNN_{activation.upper()}", (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        super().__init__(mode, input_size, hidden_size, num_layers, direction, time_major, dropout, *attrs)
        self.activation = activation


class LSTM(RNNBase):
    """Layers of `LSTMCell`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        options = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr, proj_size
        super().__init__("LSTM", input_size, hidden_size, num_layers, direction, time_major, dropout, *options)


class GRU(RNNBase):
    """Layers of `GRUCell`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__("GRU", input_size, hidden_size, num_layers, direction, time_major, dropout, *attrs)
