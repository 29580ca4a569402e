"""Samplers choose the order of indices; batch samplers group them."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from oarlock.backends import world

from .dataset import IterableDataset
from .seeding import fresh_rng

Index = TypeVar("Index")


def checked_count(caller: str, name: str, value: Any, least: int = 1) -> int:
    """Return `value` as an int, which must be at least `least`."""
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{caller}: {name} must be an integer of at least {least}, but is {value!r}.")
    return int(value)


def in_groups(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    """Yield lists of `size` items, and a shorter last one unless `drop_last`."""
    stream = iter(items)
    while group := list(itertools.islice(stream, size)):
        if len(group) == size or not drop_last:
            yield group


def count_groups(total: int, size: int, drop_last: bool) -> int:
    """Return how many lists `in_groups` makes of `total` items."""
    return total // size if drop_last else -(-total // size)


class Sampler(Generic[Index]):
    """An order of indices. Subclasses define `__iter__`."""

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")


class SequenceSampler(Sampler):
    """Every index, in order."""

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler):
    """Indices in random order, or those that the iterator `generator` yields.

    As in Paddle it draws from NumPy's global generator, which a DataLoader seeds for it.
    """

    def __init__(
        self, data_source: Any, replacement: bool = False, num_samples: int | None = None, generator: Any = None
    ) -> None:
        super().__init__(data_source)
        self.replacement, self.generator = replacement, generator
        self._num_samples = None if num_samples is None else checked_count("RandomSampler", "num_samples", num_samples)
        if not replacement and self.num_samples > len(data_source):
            raise ValueError(f"RandomSampler: {num_samples} samples from {len(data_source)} need replacement=True.")

    @property
    def num_samples(self) -> int:
        return self._num_samples or len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        if self.generator is not None:
            return itertools.islice(self.generator, self.num_samples)
        return iter(np.random.choice(len(self.data_source), self.num_samples, self.replacement).tolist())

    def __len__(self) -> int:
        return self.num_samples


class WeightedRandomSampler(Sampler):
    """Indices drawn in proportion to `weights`."""

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        self.weights, self.replacement = weights, replacement
        self.num_samples = checked_count("WeightedRandomSampler", "num_samples", num_samples)

    def __iter__(self) -> Iterator[int]:
        weights = np.asarray(self.weights, "float64")
        if weights.ndim != 1 or not np.isfinite(weights).all() or (weights < 0).any():
            raise ValueError("WeightedRandomSampler: weights must be a flat list of finite numbers, none negative.")
        needed, found = 1 if self.replacement else self.num_samples, np.count_nonzero(weights)
        if found < needed:
            raise ValueError(f"WeightedRandomSampler needs at least {needed} positive weights, but has {found}.")
        return iter(np.random.choice(len(weights), len(self), self.replacement, weights / weights.sum()).tolist())

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler):
    """The given indices, in random order."""

    def __init__(self, indices: Sequence[int]) -> None:
        if not len(indices):
            raise ValueError("SubsetRandomSampler: indices is empty.")
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        return (self.indices[place] for place in fresh_rng().permutation(len(self)).tolist())

    def __len__(self) -> int:
        return len(self.indices)


class BatchSampler(Sampler):
    """Lists of `batch_size` indices, taken from a dataset or from a sampler."""

    def __init__(
        self,
        dataset: Any = None,
        sampler: Any = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        if (dataset is None) == (sampler is None):
            raise ValueError("BatchSampler takes either a dataset or a sampler.")
        if isinstance(dataset, IterableDataset):
            raise ValueError("BatchSampler: an IterableDataset has no indices. Give the DataLoader a batch_size.")
        if sampler is None:
            sampler = RandomSampler(dataset) if shuffle else SequenceSampler(dataset)
        elif shuffle:
            raise ValueError("BatchSampler: the sampler decides the order, so shuffle must be False.")
        self.sampler, self.shuffle, self.drop_last = sampler, shuffle, drop_last
        self.batch_size = checked_count("BatchSampler", "batch_size", batch_size)

    def __iter__(self) -> Iterator[list[int]]:
        return in_groups(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return count_groups(len(self.sampler), self.batch_size, self.drop_last)


class DistributedBatchSampler(BatchSampler):
    """One rank's share of the batches. The first samples repeat so that all shares are equal."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None:
            num_replicas = world.from_environment().size
        if rank is None:
            rank = world.from_environment().rank
        caller = "DistributedBatchSampler"
        self.dataset, self.shuffle, self.drop_last = dataset, shuffle, drop_last
        self.batch_size = checked_count(caller, "batch_size", batch_size)
        self.nranks = checked_count(caller, "num_replicas", num_replicas)
        self.local_rank = checked_count(caller, "rank", rank, least=0)
        if rank >= num_replicas:
            raise ValueError(f"{caller}: rank {rank} does not exist among {num_replicas} replicas.")
        self.epoch = 0
        self.num_samples = count_groups(len(dataset), self.nranks, drop_last=False)
        self.total_size = self.num_samples * self.nranks

    def set_epoch(self, epoch: int) -> None:
        """Choose the shuffle, which depends on the epoch alone so that all ranks agree."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        order = np.resize(np.arange(len(self.dataset)), self.total_size)
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        whole = self.total_size - self.total_size % (self.batch_size * self.nranks)
        full_batches = order[:whole].reshape(-1, self.nranks, self.batch_size)[:, self.local_rank]
        remainder = np.split(order[whole:], self.nranks)[self.local_rank]
        return in_groups(np.append(full_batches, remainder).tolist(), self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return count_groups(self.num_samples, self.batch_size, self.drop_last)


def draws_only_at_start(sampler: Any) -> bool:
    """Tell whether a sampler is known to make all its random choices before it yields anything."""
    if type(sampler) is BatchSampler:
        return draws_only_at_start(sampler.sampler)
    known = (
        list,
        range,
        SequenceSampler,
        RandomSampler,
        WeightedRandomSampler,
        SubsetRandomSampler,
        DistributedBatchSampler,
    )
    return type(sampler) in known and getattr(sampler, "generator", None) is None
