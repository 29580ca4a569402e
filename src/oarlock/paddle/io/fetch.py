"""Making one batch. The same code runs in the training process and in workers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from .collate import default_collate_fn, stack_samples
from .dataset import IterableDataset, whole_batch
from .sampler import in_groups
from .seeding import next_draws, seed_all


class Task(NamedTuple):
    """A request for one batch."""

    key: int  # Drawn once per pass; every seed in the pass follows from it.
    start: int  # The samples before this batch in the pass or, for a stream, the batches before it in that stream.
    indices: Any = None


class EndOfStream:
    """Stands in for a batch when an IterableDataset has run out."""


@dataclass
class Fetcher:
    """Reads and collates the samples of a task, with the global generators seeded for them."""

    dataset: Any
    collate_fn: Callable[[Any], Any] | None
    batched: bool
    batch_size: int | None
    drop_last: bool
    worker: int = 0
    stream: Iterator[Any] | None = None

    def __call__(self, task: Task) -> Any:
        try:
            return self._from_stream(task) if isinstance(self.dataset, IterableDataset) else self._by_index(task)
        except StopIteration as error:  # It would end the training loop as if the pass were complete.
            raise RuntimeError("DataLoader: the dataset or collate_fn raised StopIteration.") from error

    def _by_index(self, task: Task) -> Any:
        indices = task.indices if self.batched else [task.indices]
        if not indices:
            raise ValueError("DataLoader: the batch sampler gave an empty batch.")
        each = partial(_each_sample, task, indices)
        if self.batched and self._stacks and (batch := whole_batch(self.dataset, indices, each)) is not None:
            return batch
        samples = each(lambda place: self.dataset[indices[place]])
        if self.collate_fn:
            seed_all(task.key, "collate", task.start, _label(indices[0]))
        return self._collate(samples)

    def _from_stream(self, task: Task) -> Any:
        seed_all(task.key, "stream", self.worker, task.start)
        if task.start == 0 or self.stream is None:
            # `chain` delays the dataset's `__iter__` and stays exhausted once it has ended.
            samples = itertools.chain.from_iterable([self.dataset])
            self.stream = in_groups(samples, self.batch_size or 1, self.drop_last)
        group = next(self.stream, None)
        return EndOfStream if group is None else self._collate(group)

    @property
    def _stacks(self) -> bool:
        return self.collate_fn is None or self.collate_fn is default_collate_fn

    def _collate(self, samples: list[Any]) -> Any:
        if self.batched and self._stacks:
            return stack_samples(samples)
        batch = samples if self.batched else samples[0]
        return self.collate_fn(batch) if self.collate_fn else batch


def _each_sample(task: Task, indices: Sequence[Any], read: Callable[[int], Any]) -> list[Any]:
    def seed(place: int) -> None:
        seed_all(task.key, task.start + place, _label(indices[place]))

    seed(0)
    samples = [read(0)]
    # Seeding costs 10 us, more than reading a row. If the first sample draws nothing, the rest share one seed.
    after = next_draws()
    seed(0)
    draws = after != next_draws()
    for place in range(1, len(indices)):
        if draws:
            seed(place)
        samples.append(read(place))
    return samples


def _label(index: Any) -> int:
    """The index is part of a seed so that ranks with one `paddle.seed` augment their shares differently."""
    return int(index) if hasattr(type(index), "__index__") and not getattr(index, "shape", ()) else 0
