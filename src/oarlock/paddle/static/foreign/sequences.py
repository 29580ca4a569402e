"""Rules for the operators on ragged batches."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.ops import tagging
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.parameters import ParamAttr

from ..nn import sequence
from .table import Numbers, Tensors, rule


@rule("sequence_pool")
def sequence_pool(x: Tensor, pooltype: str = "AVERAGE", pad_value: float = 0.0) -> Tensor:
    return sequence.sequence_pool(x, pooltype, pad_value=pad_value)


@rule("sequence_conv")
def sequence_conv(
    x: Tensor, filter: Tensor, context_length: int, context_start: int = 0, padding_trainable: bool = False
) -> Tensor:
    if padding_trainable:
        raise NotImplementedError("its padding is learned.")
    return F.linear(sequence.windows(x, context_start, context_length).flatten(1), filter)


@rule("sequence_softmax sequence_reverse")
def within_sequences(x: Tensor, type: str) -> Tensor:
    return getattr(sequence, type)(x)


@rule("sequence_expand")
def sequence_expand(x: Tensor, y: Tensor, ref_level: int = -1) -> Tensor:
    return sequence.sequence_expand(x, y, ref_level)


@rule("sequence_expand_as sequence_unpad", y="Length")
def reshaped_by(x: Tensor, y: Tensor, type: str) -> Tensor:
    return getattr(sequence, type)(x, y)


@rule("sequence_concat")
def sequence_concat(x: Tensors) -> Tensor:
    return sequence.sequence_concat(x)


@rule("sequence_pad", "Out Length")
def sequence_pad(x: Tensor, pad_value: Tensor, padded_length: int = -1) -> tuple[Tensor, Tensor]:
    return sequence.sequence_pad(x, pad_value, padded_length)


@rule("sequence_slice")
def sequence_slice(x: Tensor, offset: Tensor, length: Tensor) -> Tensor:
    return sequence.sequence_slice(x, offset, length)


@rule("sequence_reshape")
def sequence_reshape(x: Tensor, new_dim: int) -> Tensor:
    return sequence.sequence_reshape(x, new_dim)


@rule("sequence_enumerate")
def sequence_enumerate(x: Tensor, win_size: int, pad_value: int = 0) -> Tensor:
    return sequence.sequence_enumerate(x, win_size, pad_value)


@rule("lod_reset")
def lod_reset(x: Tensor, y: Tensor | None = None, target_lod: Numbers = None, append: bool = False) -> Tensor:
    return sequence.lod_append(x, target_lod if y is None else y) if append else sequence.lod_reset(x, y, target_lod)


@rule("crf_decoding", "ViterbiPath")
def crf_decoding(
    emission: Tensor, transition: Tensor, length: Tensor | None = None, label: Tensor | None = None
) -> Tensor:
    extent = sequence.offsets_of(emission, "crf_decoding")[-1] if length is None else length
    path = tagging.crf_decoding(emission, transition, extent, padded=length is not None)
    return path if label is None else (path == label.reshape(path._shape)).astype("int64")


def fluid_layers() -> Any:
    from oarlock.paddle import fluid  # It is slow to import, and only its own models need it.

    return fluid.layers


class _Held(ParamAttr):
    """Makes a layer use this parameter instead of a new one."""

    def __init__(self, weight: Tensor | None) -> None:
        super().__init__()
        self.weight = weight

    def _make(self, *description: Any) -> Tensor | None:
        return self.weight


@rule("lstm", "Hidden Cell")
def lstm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    h0: Tensor | None = None,
    c0: Tensor | None = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
) -> tuple[Tensor, Tensor]:
    options = use_peepholes, is_reverse, gate_activation, cell_activation, candidate_activation
    return fluid_layers().dynamic_lstm(x, weight.shape[1], h0, c0, _Held(weight), _Held(bias), *options, name="lstm")


_ACTIVATIONS = ("identity", "sigmoid", "tanh", "relu")


@rule("gru_unit", "Hidden ResetHiddenPrev Gate")
def gru_unit(
    x: Tensor,
    hidden_prev: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: int = 2,
    gate_activation: int = 1,
    origin_mode: bool = False,
) -> tuple[Tensor, ...]:
    options = _ACTIVATIONS[activation], _ACTIVATIONS[gate_activation], origin_mode
    return fluid_layers().gru_unit(x, hidden_prev, weight.shape[1], _Held(weight), _Held(bias), *options)


@rule("lstm_unit", "H C")
def lstm_unit(x: Tensor, c_prev: Tensor, forget_bias: float = 0.0) -> tuple[Tensor, Tensor]:
    write, keep, read, new = x.split(4, 1)
    cell = F.sigmoid(keep + forget_bias) * c_prev + F.sigmoid(write) * new.tanh()
    return F.sigmoid(read) * cell.tanh(), cell


@rule("gru", "Hidden")
def gru(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    h0: Tensor | None = None,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    activation: str = "tanh",
    origin_mode: bool = False,
) -> Tensor:
    options = is_reverse, gate_activation, activation, h0, origin_mode
    return fluid_layers().dynamic_gru(x, weight.shape[0], _Held(weight), _Held(bias), *options)


@rule("fusion_gru", "Hidden")
def projected_gru(
    x: Tensor,
    h0: Tensor | None = None,
    *,
    weight_x: Tensor,
    weight_h: Tensor,
    bias: Tensor | None = None,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    activation: str = "tanh",
    origin_mode: bool = False,
) -> Tensor:
    return gru(x @ weight_x, weight_h, bias, h0, is_reverse, gate_activation, activation, origin_mode)


@rule("fusion_lstm", "Hidden Cell")
def projected_lstm(
    x: Tensor,
    weight_x: Tensor,
    weight_h: Tensor,
    bias: Tensor,
    h0: Tensor | None = None,
    c0: Tensor | None = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
) -> tuple[Tensor, Tensor]:
    options = use_peepholes, is_reverse, gate_activation, cell_activation, candidate_activation
    return lstm(x @ weight_x, weight_h, bias, h0, c0, *options)


@rule("fusion_seqconv_eltadd_relu")
def activated_sequence_conv(
    x: Tensor, filter: Tensor, bias: Tensor, context_length: int, context_start: int = 0
) -> Tensor:
    return F.relu(sequence_conv(x, filter, context_length, context_start) + bias.flatten())


@rule("row_conv")
def row_conv(x: Tensor, filter: Tensor) -> Tensor:
    return paddle.static.nn.row_conv(x, filter.shape[0] - 1, _Held(filter))


@rule("im2sequence")
def im2sequence(
    x: Tensor,
    y: Tensor | None = None,
    *,
    kernels: Numbers,
    strides: Numbers,
    paddings: Numbers,
    out_stride: Numbers = 1,
) -> Tensor:
    return fluid_layers().im2sequence(x, kernels, strides, paddings, y, out_stride)


@rule("ctc_align", "Output OutputLength")
def ctc_align(
    x: Tensor,
    input_length: Tensor | None = None,
    *,
    blank: int = 0,
    merge_repeated: bool = True,
    padding_value: int = 0,
) -> Any:
    if not merge_repeated:
        raise NotImplementedError("it keeps repeats.")
    is_padded = input_length is not None
    extent = input_length if is_padded else sequence.offsets_of(x, "ctc_align")[-1]
    tokens = x.reshape([0, -1] if is_padded else [-1])
    tokens, extent = tagging.ctc_align(tokens, extent, padded=is_padded, blank=blank, fill=padding_value)
    return (tokens, extent) if is_padded else sequence.with_offsets(tokens, [extent])


@rule("add_position_encoding")
def add_position_encoding(x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return fluid_layers().add_position_encoding(x, alpha, beta)


@rule("cvm")
def continuous_value_model(x: Tensor, cvm: Tensor, *, use_cvm: bool = True) -> Tensor:
    return fluid_layers().continuous_value_model(x, cvm, use_cvm)
