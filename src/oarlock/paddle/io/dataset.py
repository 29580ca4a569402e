"""Datasets, and ways to combine and split them."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from oarlock.core.tensor import Tensor

from .seeding import fresh_rng

Sample = TypeVar("Sample")
# Calls a function with each place in a batch, with the random generators seeded for that sample, and lists the results.
EachSample = Callable[[Callable[[int], Any]], list[Any]]


class Dataset(Generic[Sample]):
    """Samples found by index. Subclasses define `__getitem__` and `__len__`."""

    def __init__(self) -> None:
        pass

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__.")


class IterableDataset(Dataset[Sample]):
    """A stream of samples. Subclasses define `__iter__`."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")

    def __getitem__(self, idx: Any) -> Any:
        raise RuntimeError(f"{type(self).__name__} is an IterableDataset, which cannot be indexed.")

    def __len__(self) -> int:
        raise NoLength(f"{type(self).__name__} is an IterableDataset without __len__, so its length is unknown.")


class NoLength(RuntimeError, TypeError):
    """Paddle raises RuntimeError here, but `list()` and progress bars only carry on after a TypeError."""


def shortcut(owner: Any, name: str, *replaced: str) -> Callable[..., Any] | None:
    """Return the method `name`, unless a subclass has since overridden a method that it stands in for."""
    for cls in type(owner).__mro__:
        if name in vars(cls):
            return getattr(owner, name)
        if any(method in vars(cls) for method in replaced):
            break
    return None


def whole_batch(dataset: Any, indices: Sequence[Any], each: EachSample) -> Any:
    """Return the collated samples from the dataset's `__getbatch__`, or None if they must be read one by one."""
    read = shortcut(dataset, "__getbatch__", "__getitem__")
    return read(indices, each) if read else None


class TensorDataset(Dataset):
    """Sample `i` is row `i` of each tensor or array."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        lengths = [len(tensor) for tensor in tensors]
        if len(set(lengths)) != 1:
            raise ValueError(f"TensorDataset: the tensors must have one length, but have lengths {lengths}.")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __getbatch__(self, indices: Sequence[int], each: EachSample) -> list[np.ndarray] | None:
        if not all(isinstance(field, Tensor) or _is_numeric(field) for field in self.tensors):
            return None
        rows = np.asarray(indices)
        return [(field._array.view() if isinstance(field, Tensor) else field)[rows] for field in self.tensors]

    def __len__(self) -> int:
        return len(self.tensors[0])


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufc"


class ComposeDataset(Dataset):
    """Sample `i` has the fields of sample `i` of each dataset."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        lengths = [len(dataset) for dataset in self.datasets]
        if len(set(lengths)) != 1:
            raise ValueError(f"ComposeDataset: the datasets must have one length, but have lengths {lengths}.")

    def __getitem__(self, idx: Any) -> tuple[Any, ...]:
        parts = (dataset[idx] for dataset in self.datasets)
        return tuple(field for part in parts for field in (part if isinstance(part, (list, tuple)) else [part]))

    def __len__(self) -> int:
        return len(self.datasets[0])


class ChainDataset(IterableDataset):
    """Streams, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not all(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise TypeError("ChainDataset joins IterableDatasets. To join indexed datasets, use ConcatDataset.")

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.datasets)


class ConcatDataset(Dataset):
    """Indexed datasets, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise ValueError("ConcatDataset needs at least one dataset.")
        if any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise TypeError("ConcatDataset joins indexed datasets. To join IterableDatasets, use ChainDataset.")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, idx: int) -> Any:
        if not -len(self) <= idx < len(self):
            raise IndexError(f"ConcatDataset: index {idx} is out of range for {len(self)} samples.")
        idx %= len(self)
        part = bisect.bisect_right(self.cumulative_sizes, idx)
        return self.datasets[part][idx - self.cumulative_sizes[part - 1] if part else idx]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class Subset(Dataset):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: int) -> Any:
        return self.dataset[self.indices[idx]]

    def __getbatch__(self, indices: Sequence[int], each: EachSample) -> Any:
        return whole_batch(self.dataset, [self.indices[index] for index in indices], each)

    def __len__(self) -> int:
        return len(self.indices)


def random_split(dataset: Any, lengths: Sequence[Any], generator: Any = None) -> list[Subset]:
    """Split into disjoint random subsets. `lengths` are counts, or fractions that add up to 1."""
    total, counts = len(dataset), list(lengths)
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        for extra in range(total - sum(counts)):
            counts[extra % len(counts)] += 1
    if sum(counts) != total or any(count < 0 or count % 1 for count in counts):
        raise ValueError(
            f"random_split: lengths {list(lengths)} must add up to the dataset's {total} samples, or to 1."
        )
    if generator is not None and not hasattr(generator, "permutation"):
        generator = np.random.default_rng(generator.next_key())
    order = iter((generator or fresh_rng()).permutation(total).tolist())
    return [Subset(dataset, list(itertools.islice(order, int(count)))) for count in counts]
