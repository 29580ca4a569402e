"""LSTMs and GRUs over ragged sequences, and their single steps. The input is already projected to the gates' size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock import paddle
from oarlock.capture import stepping
from oarlock.capture.variable import Variable
from oarlock.core.state import state
from oarlock.core.tensor import Tensor
from oarlock.ops import beams, recurrent
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.activation_names import activated
from oarlock.paddle.nn.parameters import ParamAttr, make_parameter
from oarlock.paddle.utils import unique_name

from ._common import offsets_of, sequence_offsets, with_offsets
from .nn import dropout, fc


def _check_width(function: str, input: Tensor, width: int) -> None:
    if input.ndim != 2 or input.shape[1] != width:
        raise ValueError(
            f"{function}: the input must have shape [rows, {width}], not {input.shape}. Project it with fc."
        )


def _run(
    cell: recurrent.Cell, rows: Tensor, offsets: Tensor, initial: Any, fixed: Any, **attrs: Any
) -> Sequence[Tensor]:
    outputs = [Variable([rows._shape[0], width], rows.dtype, False) for width in attrs["widths"]]
    return state.tracer.emit(
        stepping.run_cell, [rows, offsets, initial, fixed], {"cell": cell.loop.name, **attrs}, outputs
    )


def _lstm_rows(input: Tensor, owner: str, size: int, attr: Any, peepholes: bool, dtype: Any) -> tuple[Tensor, Any]:
    """Make the bias, which also holds the peepholes. Return the input with the bias added, and the peepholes."""
    bias = make_parameter(owner, [1, size // 4 * (7 if peepholes else 4)], attr, dtype, is_bias=True)
    if bias is None:
        raise ValueError("a dynamic LSTM needs a bias, so bias_attr cannot be False.")
    return (input + bias[:, :size], bias[:, size:]) if peepholes else (input + bias, None)


def dynamic_lstm(
    input: Tensor,
    size: int,
    h_0: Tensor | None = None,
    c_0: Tensor | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    dtype: Any = "float32",
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the hidden and cell states at each row. `size` is four times the hidden size."""
    offsets, owner = sequence_offsets(input, "dynamic_lstm"), name or unique_name.generate("lstm")
    _check_width("dynamic_lstm", input, size)
    weight = make_parameter(owner, [size // 4, size], param_attr, dtype)
    rows, peepholes = _lstm_rows(input, owner, size, bias_attr, use_peepholes, dtype)
    options = {"order": "cifo", "activations": (gate_activation, candidate_activation, cell_activation)}
    attrs = {"widths": (size // 4,) * 2, "reverse": is_reverse, "options": options}
    hidden, cell = _run(recurrent.lstm, rows, offsets, [h_0, c_0], [weight.t(), peepholes], **attrs)
    return hidden, cell


def dynamic_lstmp(
    input: Tensor,
    size: int,
    proj_size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    proj_activation: str = "tanh",
    dtype: Any = "float32",
    name: str | None = None,
    h_0: Tensor | None = None,
    c_0: Tensor | None = None,
    cell_clip: float | None = None,
    proj_clip: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the projected hidden state, which is what recurs, and the cell state at each row."""
    offsets, owner = sequence_offsets(input, "dynamic_lstmp"), name or unique_name.generate("lstmp")
    _check_width("dynamic_lstmp", input, size)
    weight = make_parameter(owner, [proj_size, size], param_attr, dtype)
    attr = ParamAttr._to_attr(param_attr)
    attr = ParamAttr(**vars(attr) | {"name": attr.name and f"{attr.name}_proj"})
    projection = make_parameter(owner, [size // 4, proj_size], attr, dtype)
    rows, peepholes = _lstm_rows(input, owner, size, bias_attr, use_peepholes, dtype)
    options = {"order": "cifo", "activations": (gate_activation, candidate_activation, cell_activation)}
    options |= {"cell_clip": cell_clip, "projection_activation": proj_activation, "projection_clip": proj_clip}  # type: ignore[dict-item]
    attrs = {"widths": (proj_size, size // 4), "reverse": is_reverse, "options": options}
    fixed = [weight.t(), projection.t(), peepholes]
    projected, cell = _run(recurrent.projected_lstm, rows, offsets, [h_0, c_0], fixed, **attrs)
    return projected, cell


def lstm(
    input: Tensor,
    init_h: Tensor,
    init_c: Tensor,
    max_len: int,
    hidden_size: int,
    num_layers: int,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    is_test: bool = False,
    name: str | None = None,
    default_initializer: Any = None,
    seed: int = -1,
) -> tuple[Tensor, Tensor, Tensor]:
    """Run stacked LSTMs over [steps, batch, features]. Return the top outputs and the last hidden and cell states.

    There is one flat parameter, in cuDNN's order: both matrices of each layer and direction, and then all the biases.
    """
    directions, gates = 1 + bool(is_bidirec), 4 * hidden_size
    if init_h.shape[0] not in (-1, count := num_layers * directions):
        raise ValueError(f"lstm: each initial state must be [{count}, batch, {hidden_size}], not {init_h.shape}.")
    widths = [input.shape[-1]] * directions + [hidden_size * directions] * (count - directions)
    sizes = [gates * width for first in widths for width in (first, hidden_size)] + [gates] * (2 * count)
    owner = name or unique_name.generate("cudnn_lstm")
    parts = paddle.split(make_parameter(owner, [sum(sizes)], None, input.dtype, False, default_initializer), sizes)
    weights, biases, finals = [part.reshape([gates, -1]) for part in parts[: 2 * count]], parts[2 * count :], []
    for layer in range(num_layers):
        if layer and dropout_prob:
            input = dropout(input, dropout_prob, is_test, max(seed, 0), dropout_implementation="upscale_in_train")
        outputs = []
        for reverse in (False, True)[:directions]:
            at = layer * directions + reverse
            rows = recurrent.rnn_rows(input, weights[2 * at], *biases[2 * at : 2 * at + 2])
            histories = recurrent.lstm.loop(rows, None, init_h[at], init_c[at], weights[2 * at + 1], reverse=reverse)
            outputs.append(recurrent.rnn_outputs(histories[0], None, reverse=reverse))
            finals.append([recurrent.rnn_final_state(history, reverse=reverse) for history in histories[:2]])
        input = paddle.concat(outputs, -1)
    return input, paddle.stack([final[0] for final in finals]), paddle.stack([final[1] for final in finals])


def _gru_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The weight's memory holds that of the two gates, and then that of the candidate."""
    size = weight.shape[0]
    gates, candidate = paddle.split(weight.flatten(), [2 * size * size, size * size])
    return gates.reshape([size, 2 * size]), candidate.reshape([size, size])


def dynamic_gru(
    input: Tensor,
    size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    candidate_activation: str = "tanh",
    h_0: Tensor | None = None,
    origin_mode: bool = False,
) -> Tensor:
    """Return the hidden state at each row. The input has three times the hidden `size`."""
    offsets, owner = sequence_offsets(input, "dynamic_gru"), unique_name.generate("gru")
    _check_width("dynamic_gru", input, 3 * size)
    weight = make_parameter(owner, [size, 3 * size], param_attr, input.dtype)
    bias = make_parameter(owner, [1, 3 * size], bias_attr, input.dtype, is_bias=True)
    options = {"activations": (gate_activation, candidate_activation), "origin_mode": origin_mode}
    attrs = {"widths": (size,), "reverse": is_reverse, "options": options}
    rows, weights = input if bias is None else input + bias, [part.t() for part in _gru_weights(weight)]
    return _run(recurrent.reset_first_gru, rows, offsets, [h_0], weights, **attrs)[0]


def gru_step(
    input: Tensor, hidden: Tensor, weight: Tensor, bias: Any, gate_act: str, candidate_act: str, origin_mode: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Return what `gru_unit` does, with the given weights."""
    size, weights = weight.shape[0], _gru_weights(weight)
    gates, new = paddle.split(input if bias is None else input + bias, [2 * size, size], -1)
    gates = activated(gates + hidden @ weights[0], gate_act)
    update, reset = paddle.split(gates, 2, -1)
    kept = reset * hidden
    new = activated(new + kept @ weights[1], candidate_act)
    following = (hidden - new) * update + new if origin_mode else (new - hidden) * update + hidden
    return following, kept, paddle.concat([gates, new], -1)


def gru_unit(
    input: Tensor,
    hidden: Tensor,
    size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    activation: str = "tanh",
    gate_activation: str = "sigmoid",
    origin_mode: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return one step's hidden state, reset state and gates. `size` is three times the hidden size."""
    owner = unique_name.generate("gru_unit")
    weight = make_parameter(owner, [size // 3, size], param_attr, input.dtype)
    bias = make_parameter(owner, [1, size], bias_attr, input.dtype, is_bias=True)
    return gru_step(input, hidden, weight, bias, gate_activation, activation, origin_mode)


def lstm_unit(
    x_t: Tensor,
    hidden_t_prev: Tensor,
    cell_t_prev: Tensor,
    forget_bias: float = 0.0,
    param_attr: Any = None,
    bias_attr: Any = None,
    name: Any = None,
) -> tuple[Tensor, Tensor]:
    """Return one step's hidden and cell states. This one projects its input itself."""
    gates = fc(paddle.concat([x_t, hidden_t_prev], 1), 4 * cell_t_prev.shape[1], 1, param_attr, bias_attr)
    write, keep, read, new = paddle.split(gates, 4, 1)
    cell = F.sigmoid(keep + forget_bias) * cell_t_prev + F.sigmoid(write) * paddle.tanh(new)
    return F.sigmoid(read) * paddle.tanh(cell), cell


def beam_search(
    pre_ids: Tensor,
    pre_scores: Tensor,
    ids: Tensor | None,
    scores: Tensor,
    beam_size: int,
    end_id: int,
    level: int = 0,
    is_accumulated: bool = True,
    name: Any = None,
    return_parent_idx: bool = False,
) -> tuple[Tensor, ...]:
    """Return the ids and scores of each source's best continuations. A source whose beams have all ended has none."""
    levels = next((found for found in map(offsets_of, (scores, ids, pre_ids, pre_scores)) if len(found) == 2), None)
    if levels is None:
        raise ValueError("beam_search: the prefixes need two levels of offsets. Declare the first with lod_level=2.")
    options = {"width": beam_size, "end": end_id, "accumulated": is_accumulated}
    *chosen, parents, outer, inner = beams.beam_search(pre_ids, pre_scores, ids, scores, *levels[level:], **options)
    return (*[with_offsets(x, [outer, inner]) for x in chosen], *[parents] * bool(return_parent_idx))


def beam_search_decode(ids: Any, scores: Any, beam_size: int, end_id: int, name: Any = None) -> tuple[Tensor, Tensor]:
    """Turn the arrays of each step's choices into each source's whole hypotheses, best first, and their scores."""
    outputs = [Variable([-1], dtype) for dtype in (paddle.int64, scores.dtype, paddle.int64, paddle.int64)]
    words, totals, *levels = state.tracer.emit(stepping.beam_search_decode, [ids, scores], {"end": end_id}, outputs)
    return with_offsets(words, levels), with_offsets(totals, levels)
