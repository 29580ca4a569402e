"""Loaders that read from generators, for dygraph and for Programs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.paddle import io, static
from oarlock.paddle.base.core import EOFException
from oarlock.paddle.io import generator_loader
from oarlock.paddle.io.generator_loader import Reader
from oarlock.paddle.static.feeding import DataFeeder
from oarlock.paddle.static.lod import LoDTensor, holding, plain_tensor


class GeneratorLoader(generator_loader.GeneratorLoader):
    """In dygraph it yields lists of tensors. In static mode it yields a feed for each place, as one list.

    One that is not `iterable` feeds the Program itself, from `start` until a run raises `EOFException`.
    """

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
        self._is_static = not paddle.in_dynamic_mode()
        if self._is_static and not feed_list:
            raise ValueError("in static mode a loader needs a feed_list.")
        super().__init__(feed_list, return_list=return_list or not self._is_static)
        self.iterable, self._drop_last, self._places = iterable or not self._is_static, drop_last, 1
        self._started: Iterator[Any] | None = None
        if not self.iterable:
            static.default_main_program().readers.append(self._next_feed)

    def set_batch_generator(self, reader: Reader, places: Any = None) -> GeneratorLoader:
        """Read from `reader`, which yields one array or LoDTensor for each field of a batch."""
        self._batches, self._places = reader, len(places) if isinstance(places, list | tuple) else 1
        return self

    def set_sample_list_generator(self, reader: Reader, places: Any = None) -> GeneratorLoader:
        """Read from `reader`, which yields lists of samples, as `paddle.batch` does."""
        return self.set_batch_generator(lambda: map(self._stack, reader()), places)

    def set_sample_generator(
        self, reader: Reader, batch_size: int, drop_last: bool = True, places: Any = None
    ) -> GeneratorLoader:
        """Read from `reader`, which yields single samples."""
        return self.set_sample_list_generator(paddle.batch(reader, batch_size, drop_last), places)

    decorate_batch_generator = decorate_tensor_provider = set_batch_generator
    decorate_sample_list_generator = decorate_paddle_reader = set_sample_list_generator

    def decorate_sample_generator(self, sample_generator: Reader, *args: Any, **keywords: Any) -> GeneratorLoader:
        """The older name of `set_sample_generator`."""
        return self.set_sample_generator(sample_generator, *args, **keywords)

    def _stack(self, samples: Sequence[Any]) -> list[Any]:
        if not self._is_static:
            return super()._stack(samples)
        return list(DataFeeder(self._variables).feed(samples).values())

    def _feeds(self) -> Iterator[dict[str, LoDTensor]]:
        if self._batches is None:
            raise RuntimeError("The loader has no reader yet. Call set_batch_generator or set_sample_generator first.")
        return map(self._feed, self._batches())

    def _feed(self, batch: Any) -> dict[str, LoDTensor]:
        fields = generator_loader._fields(batch)
        if len(fields) != len(self._variables):
            raise ValueError(f"feed_list has {len(self._variables)} variables, but a batch has {len(fields)} fields.")
        return {variable.name: _held(field, variable) for variable, field in zip(self._variables, fields)}

    def __iter__(self) -> Iterator[Any]:
        if not self._is_static:
            return super().__iter__()
        if not self.iterable:
            raise RuntimeError(
                "This loader was made with iterable=False. Call start, and run the Program with no feed."
            )
        feeds = (feed if self._names else list(feed.values()) for feed in self._feeds())
        return iter(io.sampler.in_groups(feeds, self._places, self._drop_last))

    def start(self) -> None:
        """Begin a pass over the data."""
        if self.iterable:
            raise RuntimeError("Only a loader made with iterable=False is started. Loop over this one.")
        self._started = self._feeds()

    def reset(self) -> None:
        """End the pass."""
        self._started = None

    def _next_feed(self) -> dict[str, LoDTensor]:
        feed = {} if self._started is None else next(self._started, None)
        if feed is None:
            raise EOFException("The reader has no more batches. Call reset, and start for another pass.")
        return feed


def _held(field: Any, variable: Any) -> LoDTensor:
    if isinstance(field, LoDTensor):
        return field
    return holding(plain_tensor(field if hasattr(field, "dtype") else np.asarray(field, variable.dtype.numpy)))


PyReader = GeneratorLoader


class DataLoader(io.DataLoader):
    """Batches from a dataset. `from_generator` makes a loader that reads from a generator instead."""

    from_generator = GeneratorLoader

    def __init__(
        self,
        dataset: Any,
        feed_list: Any = None,
        places: Any = None,
        return_list: bool = False,
        *args: Any,
        **keywords: Any,
    ) -> None:
        super().__init__(dataset, feed_list, places, return_list or paddle.in_dynamic_mode(), *args, **keywords)
