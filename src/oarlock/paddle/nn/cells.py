"""Recurrent cells: one step of a recurrent network."""

from __future__ import annotations

import math
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ops import recurrent as ops
from oarlock.paddle import tensor
from oarlock.paddle.nn.base import Held, Layer
from oarlock.paddle.nn.initializer import Constant, Uniform
from oarlock.paddle.nn.parameters import ParamAttr
from oarlock.paddle.utils.structures import flatten, is_sequence, pack_sequence_as


def _shapes_in(nest: Any) -> Any:
    """Return nested shapes with each one wrapped, so that it counts as a leaf."""
    if isinstance(nest, dict):
        return {key: _shapes_in(item) for key, item in nest.items()}
    if any(map(is_sequence, nest)):
        return type(nest)(map(_shapes_in, nest))
    return iter(nest)


class RNNCellBase(Layer):
    """A layer that maps `(inputs, states)` to `(outputs, next states)`."""

    def get_initial_states(
        self, batch_ref: Any, shape: Any = None, dtype: Any = None, init_value: float = 0.0, batch_dim_idx: int = 0
    ) -> Any:
        """Return states filled with `init_value`, for the batch of `batch_ref`."""
        like = flatten(batch_ref)[0]
        shapes = _shapes_in(self.state_shape if shape is None else shape)
        if dtype is None:
            try:
                dtype = self.state_dtype
            except NotImplementedError:
                dtype = like.dtype if like.dtype.is_floating else None
        types, states = flatten(dtype), []
        for at, leaf in enumerate(flatten(shapes)):
            sizes = list(leaf)
            sizes = [like._shape[batch_dim_idx], *(sizes[1:] if sizes[:1] == [-1] else sizes)]
            states.append(tensor.full(sizes, init_value, types[at % len(types)]))
        return pack_sequence_as(shapes, states)

    @property
    def state_shape(self) -> Any:
        """The shape of the state without its batch axis, or nested shapes if there are several states."""
        raise NotImplementedError(f"{type(self).__name__} must define state_shape.")

    @property
    def state_dtype(self) -> Any:
        """The dtype of every state, or of each."""
        raise NotImplementedError(f"{type(self).__name__} must define state_dtype.")


class NativeCell(RNNCellBase):
    """A cell whose whole loop over time can run as one operator."""

    weight_ih, weight_hh, bias_ih, bias_hh = Held(), Held(), Held(), Held()
    _kernel: ops.Cell

    def __init__(
        self, input_size: int, hidden_size: int, gates: int, attrs: tuple[Any, ...], proj_size: int = 0
    ) -> None:
        super().__init__()
        if hidden_size <= 0 or not 0 <= proj_size < hidden_size:
            raise ValueError(
                f"{type(self).__name__}: hidden_size ({hidden_size}) must be positive"
                + (f", and more than proj_size ({proj_size})." if proj_size else ".")
            )
        self.input_size, self.hidden_size, self.proj_size = input_size, hidden_size, proj_size
        width, bound = gates * hidden_size, 1 / math.sqrt(hidden_size)

        def make(shape: list[int], attr: Any) -> Any:
            is_bias = len(shape) == 1
            # Paddle keeps a parameter that is turned off, as a constant.
            attr = ParamAttr(None, Constant(0.0 if is_bias else 1.0), trainable=False) if attr is False else attr
            return self.create_parameter(shape, attr, None, is_bias, Uniform(-bound, bound))

        self.weight_ih = make([width, input_size], attrs[0])
        self.weight_hh = make([width, proj_size or hidden_size], attrs[1])
        self.bias_ih, self.bias_hh = make([width], attrs[2]), make([width], attrs[3])
        if proj_size:
            self.weight_ho = make([hidden_size, proj_size], attrs[1])

    @property
    def state_shape(self) -> Any:
        return (self.hidden_size,)

    def _rows(self, inputs: Tensor, batch_major: bool = False) -> Tensor:
        return ops.rnn_rows(inputs, self.weight_ih, self.bias_ih, self.bias_hh, batch_major=batch_major)

    def _operands(self) -> tuple[list[Tensor], dict[str, Any]]:
        return [self.weight_hh], {}

    def forward(self, inputs: Tensor, states: Any = None) -> tuple[Tensor, Any]:
        """Return one step's output and the next states. The first states are zeros by default."""
        states = self.get_initial_states(inputs, self.state_shape) if states is None else states
        weights, options = self._operands()
        new = self._kernel.step(*flatten(states), self._rows(inputs), *weights, **options)
        return new[0], new if len(new) > 1 else new[0]

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


class SimpleRNNCell(NativeCell):
    """Elman's cell: tanh or ReLU of a linear map of the input and the state."""

    _kernel = ops.simple_rnn

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        activation: str = "tanh",
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        if activation not in ("tanh", "relu"):
            raise ValueError(f"SimpleRNNCell: the activation must be 'tanh' or 'relu', not {activation!r}.")
        super().__init__(input_size, hidden_size, 1, (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr))
        self.activation = activation

    def _operands(self) -> tuple[list[Tensor], dict[str, Any]]:
        return [self.weight_hh], {"activation": self.activation}


class LSTMCell(NativeCell):
    """A long short-term memory, whose state is `(h, c)`. Its gates are stacked as input, forget, candidate, output."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(input_size, hidden_size, 4, attrs, proj_size or 0)

    @property
    def _kernel(self) -> ops.Cell:  # type: ignore[override]
        return ops.projected_lstm if self.proj_size else ops.lstm

    @property
    def state_shape(self) -> Any:
        return (self.proj_size or self.hidden_size,), (self.hidden_size,)

    def _operands(self) -> tuple[list[Tensor], dict[str, Any]]:
        return [self.weight_hh, *([self.weight_ho.t()] if self.proj_size else [])], {}


class GRUCell(NativeCell):
    """A gated recurrent unit. Its gates are stacked as reset, update, candidate."""

    _kernel = ops.gru

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, 3, (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr))

    def _rows(self, inputs: Tensor, batch_major: bool = False) -> Tensor:
        return ops.rnn_rows(inputs, self.weight_ih, self.bias_ih, None, batch_major=batch_major)

    def _operands(self) -> tuple[list[Tensor], dict[str, Any]]:
        return [self.weight_hh, self.bias_hh], {}
