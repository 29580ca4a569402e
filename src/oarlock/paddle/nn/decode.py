"""Generating sequences one step at a time."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle import tensor
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn import stepping
from oarlock.paddle.utils.structures import flatten, map_structure

# The log-probability of what cannot happen. It is finite, so that sums of it can still be ranked.
_IMPOSSIBLE = -1e9


class Decoder:
    """What `dynamic_decode` drives."""

    def initialize(self, inits: Any) -> tuple[Any, Any, Tensor]:
        """Return the first inputs, the first states, and which sequences are finished already."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize.")

    def step(self, time: Tensor, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any, Any, Tensor]:
        """Return the outputs, the next states, the next inputs, and which sequences are finished."""
        raise NotImplementedError(f"{type(self).__name__} must define step.")

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Tensor) -> tuple[Any, Any]:
        """Return the final outputs and states, given the steps' outputs stacked by time."""
        return outputs, final_states

    @property
    def tracks_own_finished(self) -> bool:
        """Whether `step` reorders the sequences, and so keeps their ends and lengths itself."""
        return False


class BeamSearchDecoder(Decoder):
    """Keeps the `beam_size` most likely sequences of a cell's tokens."""

    OutputWrapper = namedtuple("OutputWrapper", ("scores", "predicted_ids", "parent_ids"))
    StateWrapper = namedtuple("StateWrapper", ("cell_states", "log_probs", "finished", "lengths"))

    def __init__(
        self,
        cell: Any,
        start_token: int,
        end_token: int,
        beam_size: int,
        embedding_fn: Callable[[Tensor], Any] | None = None,
        output_fn: Callable[[Any], Tensor] | None = None,
    ) -> None:
        self.cell, self.start_token, self.end_token, self.beam_size = cell, start_token, end_token, beam_size
        self.embedding_fn, self.output_fn = embedding_fn, output_fn

    @staticmethod
    def tile_beam_merge_with_batch(x: Tensor, beam_size: int) -> Tensor:
        """Repeat each sample `beam_size` times."""
        return tensor.repeat_interleave(x, beam_size, 0)

    def _split_batch_beams(self, x: Tensor) -> Tensor:
        return x.reshape([x._shape[0] // self.beam_size, self.beam_size, *x._shape[1:]])

    def _merge_batch_beams(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1)

    def _expand_to_beam_size(self, x: Tensor) -> Tensor:
        return x.unsqueeze(1).tile([1, self.beam_size, *[1] * (x.ndim - 1)])

    def _gather(self, x: Tensor, indices: Tensor, batch_size: Any = None) -> Tensor:
        samples = tensor.arange(indices._shape[0]).unsqueeze(1).expand_as(indices)
        return tensor.gather_nd(x, tensor.stack([samples, indices], 2))

    def _embedded(self, ids: Tensor) -> Any:
        return self.embedding_fn(ids) if self.embedding_fn else ids

    def initialize(self, initial_cell_states: Any) -> tuple[Any, Any, Tensor]:
        self.batch_size = flatten(initial_cell_states)[0]._shape[0]
        shape = [self.batch_size, self.beam_size]
        # The beams start out alike, so only the first may be extended.
        log_probs = tensor.zeros(shape) + (tensor.arange(self.beam_size) > 0) * _IMPOSSIBLE
        finished, lengths = tensor.zeros(shape, "bool"), tensor.zeros(shape, "int64")
        states = map_structure(self._expand_to_beam_size, initial_cell_states)
        first = self._embedded(tensor.full(shape, self.start_token, "int64"))
        return first, self.StateWrapper(states, log_probs, finished, lengths), finished

    def _beam_search_step(self, time: Tensor, logits: Tensor, next_cell_states: Any, beam_state: Any) -> Any:
        vocabulary = logits._shape[-1]
        only_end = (tensor.arange(vocabulary) != self.end_token).astype(logits.dtype) * _IMPOSSIBLE
        log_probs = tensor.where(beam_state.finished.unsqueeze(2), only_end, F.log_softmax(logits))
        scores, best = tensor.topk((log_probs + beam_state.log_probs.unsqueeze(2)).flatten(1), self.beam_size)
        parents, tokens = best // vocabulary, best % vocabulary
        states, finished, lengths = map_structure(
            lambda x: self._gather(x, parents), (next_cell_states, beam_state.finished, beam_state.lengths)
        )
        lengths, finished = lengths + (~finished).astype(lengths.dtype), finished | (tokens == self.end_token)
        return self.OutputWrapper(scores, tokens, parents), self.StateWrapper(states, scores, finished, lengths)

    def step(self, time: Tensor, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any, Any, Tensor]:
        merged = map_structure(self._merge_batch_beams, (inputs, states.cell_states))
        outputs, cell_states = map_structure(self._split_batch_beams, self.cell(*merged, **kwargs))
        logits = self.output_fn(outputs) if self.output_fn else outputs
        outputs, states = self._beam_search_step(time, logits, cell_states, states)
        return outputs, states, self._embedded(outputs.predicted_ids), states.finished

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Tensor) -> tuple[Any, Any]:
        return F.gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states

    @property
    def tracks_own_finished(self) -> bool:
        return True


def dynamic_decode(
    decoder: Decoder,
    inits: Any = None,
    max_step_num: Any = None,
    output_time_major: bool = False,
    impute_finished: bool = False,
    is_test: bool = False,
    return_length: bool = False,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Step a decoder until every sequence is finished, or through step `max_step_num`, counting from 0.

    Return the outputs and the final states, and with `return_length` the lengths, which count the end token.
    """

    def step(time: Tensor, carried: Any) -> tuple[Any, Any]:
        inputs, states, finished, lengths = carried
        outputs, after, inputs, ends = decoder.step(time, inputs, states, **kwargs)
        if decoder.tracks_own_finished:
            return outputs, (inputs, after, ends, getattr(after, "lengths", lengths))
        after = stepping.choose_rows(finished, states, after) if impute_finished else after
        return outputs, (inputs, after, ends | finished, lengths + (~finished).astype("int64"))

    def goes_on(time: Tensor, carried: Any) -> Tensor:
        unfinished = ~carried[2].all()
        return unfinished if max_step_num is None else unfinished & (time <= max_step_num)

    inputs, states, finished = decoder.initialize(inits)
    first = inputs, states, finished, tensor.zeros_like(finished, "int64")
    outputs, (_, states, _, lengths) = stepping.while_steps(goes_on, step, first)
    outputs, states = decoder.finalize(outputs, states, lengths)
    outputs = outputs if output_time_major else stepping.swap_time_and_batch(outputs)
    return (outputs, states, lengths) if return_length else (outputs, states)
