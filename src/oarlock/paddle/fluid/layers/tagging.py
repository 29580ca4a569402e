"""Sequence labelling. Each function takes ragged sequences, or a padded batch with its lengths."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.ops import tagging
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.parameters import ParamAttr, make_parameter
from oarlock.paddle.static.modes import default_main_program
from oarlock.paddle.utils import unique_name

from ._common import offsets_of, sequence_offsets, with_offsets


def _extent(function: str, length: Tensor | None, *sequences: Tensor) -> Tensor:
    if length is not None:
        return length
    return sequence_offsets(next((x for x in sequences if offsets_of(x)), sequences[0]), function)


def linear_chain_crf(input: Tensor, label: Tensor, param_attr: Any = None, length: Tensor | None = None) -> Tensor:
    """Return each sequence's negative log-likelihood under a CRF with new transition weights."""
    extent, tags = _extent("linear_chain_crf", length, input, label), input.shape[-1]
    transition = make_parameter(unique_name.generate("linear_chain_crf"), [tags + 2, tags], param_attr, input.dtype)
    return tagging.linear_chain_crf(input, transition, label, extent, padded=length is not None)


def crf_decoding(input: Tensor, param_attr: Any, label: Tensor | None = None, length: Tensor | None = None) -> Tensor:
    """Return the likeliest tags under the transitions that `param_attr` names. With `label`, 1 where they match."""
    name = ParamAttr._to_attr(param_attr).name
    transition = default_main_program().persistables.get(name)
    if transition is None:
        raise ValueError(f"crf_decoding: the program has no parameter {name!r}. Name that of linear_chain_crf.")
    path = tagging.crf_decoding(input, transition, _extent("crf_decoding", length, input), padded=length is not None)
    if label is None:
        return path
    is_right = path == (label if length is None else label.flatten(1))
    if length is not None:
        is_right &= paddle.arange(path._shape[1]) < length.reshape([-1, 1])
    return is_right.cast("int64")


def chunk_eval(
    input: Tensor,
    label: Tensor,
    chunk_scheme: str,
    num_chunk_types: int,
    excluded_chunk_types: Any = None,
    seq_length: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """Return precision, recall and F1, and the numbers of predicted, labelled and matching chunks."""
    options = {"scheme": chunk_scheme, "types": num_chunk_types, "excluded": excluded_chunk_types or ()}
    extent = _extent("chunk_eval", seq_length, label, input)
    return tagging.chunk_eval(input, label, extent, padded=seq_length is not None, **options)


def edit_distance(
    input: Tensor,
    label: Tensor,
    normalized: bool = True,
    ignored_tokens: Any = None,
    input_length: Tensor | None = None,
    label_length: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return each pair's Levenshtein distance, if `normalized` over the label's length, and the number of pairs."""
    extents = _extent("edit_distance", input_length, input), _extent("edit_distance", label_length, label)
    options = {"padded": input_length is not None, "normalized": normalized, "ignored": ignored_tokens or ()}
    return tagging.edit_distance(input, label, *extents, **options)


def ctc_greedy_decoder(
    input: Tensor, blank: int, input_length: Tensor | None = None, padding_value: int = 0, name: Any = None
) -> Any:
    """Take each step's best class, merge repeats and drop blanks. A padded batch also gives the new lengths."""
    padded, extent = input_length is not None, _extent("ctc_greedy_decoder", input_length, input)
    tokens, extent = tagging.ctc_align(input.argmax(-1), extent, padded=padded, blank=blank, fill=padding_value)
    return (tokens, extent) if padded else with_offsets(tokens, [extent])


def im2sequence(
    input: Tensor,
    filter_size: Any = 1,
    stride: Any = 1,
    padding: Any = 0,
    input_image_size: Any = None,
    out_stride: Any = 1,
    name: Any = None,
) -> Tensor:
    """Turn each image into the sequence of its patches. Four paddings are top, left, bottom and right."""
    if input_image_size is not None:
        raise NotImplementedError("im2sequence: images must all have one size. Leave input_image_size out.")
    patches = F.unfold(input, filter_size, stride, padding).transpose([0, 2, 1])
    return with_offsets(patches.flatten(0, 1), [paddle.arange(patches._shape[0] + 1) * patches._shape[1]])
