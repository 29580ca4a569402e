"""Layers and operators that divide a weight, or a sequence, among a group. A group of one has it whole."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from oarlock.core.random import Generator, default_generator
from oarlock.core.tensor import Tensor
from oarlock.paddle import nn
from oarlock.paddle.distributed.groups import require_one

MODEL_PARALLEL_RNG = "model_parallel_rng"


def _alone(group: Any) -> None:
    """With no group it is fleet's model-parallel one, which has one rank however many the job has."""
    require_one("the size of the model-parallel group", 1 if group is None else group.nranks)


class _ParallelLinear(nn.Linear):
    is_mp, world_size = False, 1

    def __init__(self, sizes: tuple[int, int], weight_attr: Any, has_bias: Any, group: Any, name: str | None) -> None:
        _alone(group)
        super().__init__(*sizes, weight_attr, None if has_bias else False, name)
        self.model_parallel_group = group


class ColumnParallelLinear(_ParallelLinear):
    """A linear layer whose output features are divided."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        has_bias: bool | None = None,
        gather_output: bool = True,
        fuse_matmul_bias: bool = False,
        mp_group: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__((in_features, out_features), weight_attr, has_bias, mp_group, name)
        self.gather_output, self.output_size_per_partition = gather_output, out_features


class RowParallelLinear(_ParallelLinear):
    """A linear layer whose input features are divided."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        has_bias: bool = True,
        input_is_parallel: bool = False,
        fuse_matmul_bias: bool = False,
        mp_group: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__((in_features, out_features), weight_attr, has_bias, mp_group, name)
        self.input_is_parallel, self.input_size_per_partition = input_is_parallel, in_features


class ColumnSequenceParallelLinear(ColumnParallelLinear):
    """The same, for an input whose sequence is divided."""


class RowSequenceParallelLinear(RowParallelLinear):
    """The same, for an output whose sequence is divided."""


class VocabParallelEmbedding(nn.Embedding):
    """An embedding whose rows are divided."""

    is_mp, world_size, vocab_start_index = False, 1, 0

    def __init__(
        self, num_embeddings: int, embedding_dim: int, weight_attr: Any = None, mp_group: Any = None, name: Any = None
    ) -> None:
        _alone(mp_group)
        super().__init__(num_embeddings, embedding_dim, weight_attr=weight_attr, name=name)
        self.model_parallel_group, self.origin_num_embeddings = mp_group, num_embeddings


def _c_softmax_with_cross_entropy(
    logits: Tensor, label: Tensor, group: Any = None, return_softmax: bool = False, ignore_index: int = -100
) -> Any:
    _alone(group)
    classes = label if label.ndim == logits.ndim else label.unsqueeze(-1)
    loss = nn.functional.cross_entropy(logits, classes, ignore_index=ignore_index, reduction="none")
    return (loss, nn.functional.softmax(logits)) if return_softmax else loss


class ParallelCrossEntropy(nn.Layer):
    """Each position's cross-entropy, for logits whose classes are divided."""

    def __init__(self, mp_group: Any = None, name: str | None = None, ignore_index: int = -100) -> None:
        super().__init__()
        self.model_parallel_group, self.ignore_index = mp_group, ignore_index

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return _c_softmax_with_cross_entropy(input, label, self.model_parallel_group, False, self.ignore_index)


def _c_identity(tensor: Tensor, group: Any = None, *args: Any, **kwargs: Any) -> Tensor:
    _alone(group)
    return tensor


_c_concat = _c_split = _c_identity


def _mp_allreduce(tensor: Tensor, op: int = 0, group: Any = None, *args: Any, **kwargs: Any) -> Tensor:
    return _c_identity(tensor, group)


def scatter(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Move a sequence between its whole and its divided form."""
    return input.clone()


all_gather = reduce_scatter = scatter


class ScatterOp:
    """`apply` moves a sequence between its whole and its divided form, and its gradient the other way."""

    apply = staticmethod(scatter)


GatherOp = AllGatherOp = ReduceScatterOp = ScatterOp


def mark_as_sequence_parallel_parameter(parameter: Tensor) -> None:
    """Note that each rank sees only a part of this parameter's gradient."""
    parameter.sequence_parallel = True


def is_sequence_parallel_parameter(parameter: Tensor) -> bool:
    """Tell whether the parameter was marked."""
    return getattr(parameter, "sequence_parallel", False)


def register_sequence_parallel_allreduce_hooks(model: Any, accumulation_steps: int, *args: Any, **kwargs: Any) -> None:
    """Do nothing: this rank sees the whole sequence, so the marked parameters' gradients are whole too."""


class RNGStatesTracker:
    """Named streams of random numbers, so that ranks can choose where they agree."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget every stream."""
        self.states_: dict[str, Any] = {}
        self.seeds_: set[int] = set()

    def add(self, name: str, seed: int) -> None:
        """Start a stream, whose name and seed must both be new."""
        if name in self.states_ or seed in self.seeds_:
            raise ValueError(f"there is already a random stream called {name!r} or seeded with {seed}.")
        self.states_[name] = Generator(seed).state
        self.seeds_.add(seed)

    def get_states_tracker(self) -> dict[str, Any]:
        """Return each stream's state, by name."""
        return dict(self.states_)

    def set_states_tracker(self, states: dict[str, Any]) -> None:
        """Put back what `get_states_tracker` returned."""
        self.states_ = dict(states)

    @contextlib.contextmanager
    def rng_state(self, name: str = MODEL_PARALLEL_RNG) -> Iterator[None]:
        """Draw from that stream inside a block."""
        if name not in self.states_:
            raise ValueError(f"there is no random stream called {name!r}. Add it first.")
        outer, default_generator.state = default_generator.state, self.states_[name]
        try:
            yield
        finally:
            self.states_[name], default_generator.state = default_generator.state, outer


_tracker = RNGStatesTracker()


def get_rng_state_tracker() -> RNGStatesTracker:
    """Return the process's tracker."""
    return _tracker


def model_parallel_random_seed(seed: int | None = None) -> None:
    """Seed the shared stream and the model-parallel one."""
    seed = Generator(seed).initial_seed()
    default_generator.manual_seed(seed)
    _tracker.reset()
    _tracker.add(MODEL_PARALLEL_RNG, seed + 1)
