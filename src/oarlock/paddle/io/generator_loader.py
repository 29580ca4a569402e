"""`DataLoader.from_generator`: the loader of fluid programs, fed by reader functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .collate import deliver, stack_samples
from .sampler import checked_count, in_groups

Reader = Callable[[], Iterable[Any]]


class GeneratorLoader:
    """Batches from a reader, given the dtypes and shapes of the variables in `feed_list` if there is one."""

    def __init__(
        self,
        feed_list: Sequence[Any] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        use_multiprocess: bool = False,
        drop_last: bool = True,
    ) -> None:
        if not iterable:
            raise NotImplementedError(
                "DataLoader.from_generator: pass iterable=True, and feed each batch to the Executor."
            )
        self._variables = list(feed_list or [])
        self._names = None if return_list or not feed_list else [variable.name for variable in feed_list]
        self._batches: Reader | None = None

    def set_batch_generator(self, reader: Reader, places: Any = None) -> GeneratorLoader:
        """Read from `reader`, which yields one array per field of each batch."""
        self._batches = reader
        return self

    def set_sample_list_generator(self, reader: Reader, places: Any = None) -> GeneratorLoader:
        """Read from `reader`, which yields lists of samples, as `paddle.batch` does."""
        return self.set_batch_generator(lambda: map(self._stack, reader()))

    def set_sample_generator(
        self, reader: Reader, batch_size: int, drop_last: bool = True, places: Any = None
    ) -> GeneratorLoader:
        """Read from `reader`, which yields single samples."""
        checked_count("set_sample_generator", "batch_size", batch_size)
        return self.set_sample_list_generator(lambda: in_groups(reader(), batch_size, drop_last))

    def __iter__(self) -> Iterator[Any]:
        if self._batches is None:
            raise RuntimeError("The loader has no reader yet. Call set_batch_generator or set_sample_generator first.")
        return (deliver([_as_array(field) for field in _fields(batch)], self._names) for batch in self._batches())

    def __call__(self) -> Iterator[Any]:
        return iter(self)

    def _stack(self, samples: Sequence[Any]) -> list[np.ndarray]:
        if any(getattr(variable, "lod_level", 0) for variable in self._variables):
            raise NotImplementedError("from_generator cannot stack ragged fields. Feed them through a DataFeeder.")
        fields = stack_samples([[np.asarray(field) for field in _fields(sample)] for sample in samples])
        return [*map(_conform, fields, self._variables), *fields[len(self._variables) :]]


def _fields(sample: Any) -> Sequence[Any]:
    return sample if isinstance(sample, (list, tuple)) else [sample]


def _as_array(field: Any) -> Any:
    return field if hasattr(field, "numpy") else np.asarray(field)


def _conform(array: np.ndarray, variable: Any) -> np.ndarray:
    """Readers yield flat images and Python numbers, and leave the shape and dtype to the variable."""
    row = list(variable.shape)[1:]
    if all(size > 0 for size in row) and math.prod(row) == math.prod(array.shape[1:]):
        array = array.reshape(len(array), *row)
    return array.astype(str(variable.dtype).removeprefix("paddle."))
