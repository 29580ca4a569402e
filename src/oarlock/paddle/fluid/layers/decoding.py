"""A decoder for `dynamic_decode` that follows one path. A helper chooses each step's token and the next input."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable
from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn.decode import Decoder
from oarlock.paddle.utils.structures import map_structure

from .tensor import sampling_id


class DecodeHelper:
    """Subclasses define `initialize` and `next_inputs`, and may define `sample`."""

    def initialize(self) -> tuple[Any, Tensor]:
        """Return the first inputs, and which sequences are finished already."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize.")

    def sample(self, time: Tensor, outputs: Tensor, states: Any) -> Tensor:
        """Return each sequence's token: by default the best."""
        return outputs.argmax(-1)

    def next_inputs(self, time: Tensor, outputs: Any, states: Any, sample_ids: Tensor) -> tuple[Tensor, Any, Any]:
        """Return which sequences are finished, the next inputs and the next states."""
        raise NotImplementedError(f"{type(self).__name__} must define next_inputs.")


class TrainingHelper(DecodeHelper):
    """Feeds the steps of a padded batch, whatever is predicted."""

    def __init__(self, inputs: Any, sequence_length: Tensor, time_major: bool = False) -> None:
        self.inputs, self.sequence_length, self._axis = inputs, sequence_length, int(not time_major)

    def _step(self, time: Tensor) -> Any:
        def pick(x: Tensor) -> Tensor:
            last = paddle.full([1], x._shape[self._axis] - 1, time.dtype)
            return paddle.gather(x, paddle.minimum(time.reshape([1]), last), self._axis).squeeze(self._axis)

        return map_structure(pick, self.inputs)

    def initialize(self) -> tuple[Any, Tensor]:
        return self._step(paddle.zeros([1], "int64")), self.sequence_length == 0

    def next_inputs(self, time: Tensor, outputs: Any, states: Any, sample_ids: Tensor) -> tuple[Tensor, Any, Any]:
        return self.sequence_length <= time + 1, self._step(time + 1), states


class GreedyEmbeddingHelper(DecodeHelper):
    """Feeds back the embedding of the best token."""

    def __init__(self, embedding_fn: Callable[[Tensor], Any], start_tokens: Tensor, end_token: int) -> None:
        self.embedding_fn, self.start_tokens, self.end_token = embedding_fn, start_tokens, end_token

    def initialize(self) -> tuple[Any, Tensor]:
        return self.embedding_fn(self.start_tokens), paddle.zeros_like(self.start_tokens, "bool")

    def next_inputs(self, time: Tensor, outputs: Any, states: Any, sample_ids: Tensor) -> tuple[Tensor, Any, Any]:
        return sample_ids == self.end_token, self.embedding_fn(sample_ids), states


class SampleEmbeddingHelper(GreedyEmbeddingHelper):
    """Feeds back the embedding of a token drawn from the softmax of the outputs."""

    def __init__(
        self,
        embedding_fn: Callable[[Tensor], Any],
        start_tokens: Tensor,
        end_token: int,
        softmax_temperature: float | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(embedding_fn, start_tokens, end_token)
        self.softmax_temperature, self.seed = softmax_temperature or 1.0, seed or 0

    def sample(self, time: Tensor, outputs: Tensor, states: Any) -> Tensor:
        return sampling_id(F.softmax(outputs / self.softmax_temperature), seed=self.seed)


class BasicDecoder(Decoder):
    """Runs a cell, and lets a helper choose its inputs."""

    OutputWrapper = namedtuple("OutputWrapper", ("cell_outputs", "sample_ids"))

    def __init__(self, cell: Any, helper: DecodeHelper, output_fn: Callable[[Any], Any] | None = None) -> None:
        self.cell, self.helper, self.output_fn = cell, helper, output_fn

    def initialize(self, initial_cell_states: Any) -> tuple[Any, Any, Tensor]:
        inputs, finished = self.helper.initialize()
        return inputs, initial_cell_states, finished

    def step(self, time: Tensor, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any, Any, Tensor]:
        outputs, states = self.cell(inputs, states, **kwargs)
        outputs = self.output_fn(outputs) if self.output_fn else outputs
        tokens = self.helper.sample(time, outputs, states)
        finished, inputs, states = self.helper.next_inputs(time, outputs, states, tokens)
        return self.OutputWrapper(outputs, tokens), states, inputs, finished
