"""The DataLoader: its options, its workers between passes, and its saved position."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oarlock.core.random import default_generator

from .dataset import IterableDataset
from .fetch import Fetcher
from .generator_loader import GeneratorLoader
from .passes import Pass, Position, WorkerPass, sampled_tasks
from .sampler import BatchSampler, checked_count, count_groups
from .workers import WorkerPool


class DataLoader:
    """Batches of tensors from a dataset. `paddle.seed` fixes them, whatever the number of workers."""

    from_generator = GeneratorLoader

    def __init__(
        self,
        dataset: Any,
        feed_list: Sequence[Any] | None = None,
        places: Any = None,
        return_list: bool = True,
        batch_sampler: Any = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        reader_buffer_size: int = 2,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        persistent_workers: bool = False,
    ) -> None:
        if not hasattr(dataset, "__getitem__"):
            raise TypeError(f"DataLoader cannot index a {type(dataset).__name__}. Wrap a stream in an IterableDataset.")
        if timeout < 0:
            raise ValueError(f"DataLoader: timeout must be 0 or more, but is {timeout}.")
        if isinstance(dataset, IterableDataset) and (shuffle or batch_sampler is not None):
            raise ValueError("DataLoader: an IterableDataset decides its own order: drop shuffle and batch_sampler.")
        if batch_sampler is not None:
            if batch_size not in (1, None) or shuffle or drop_last:
                raise ValueError("DataLoader: with a batch_sampler, set batch_size, shuffle and drop_last on that.")
            batch_size = None
        elif batch_size is not None:
            batch_size = checked_count("DataLoader", "batch_size", batch_size)
            if not isinstance(dataset, IterableDataset):
                batch_sampler = BatchSampler(dataset, shuffle=shuffle, batch_size=batch_size, drop_last=drop_last)
        self.dataset, self.batch_sampler, self.collate_fn = dataset, batch_sampler, collate_fn
        self.batch_size, self.shuffle, self.drop_last = batch_size, shuffle, drop_last
        self.auto_collate_batch = batch_sampler is not None or batch_size is not None
        self.feed_list, self.places, self.return_list = feed_list, places, return_list
        self.feed_names = None if return_list or not feed_list else [variable.name for variable in feed_list]
        self.num_workers = checked_count("DataLoader", "num_workers", num_workers, least=0)
        self.prefetch_factor = checked_count("DataLoader", "prefetch_factor", prefetch_factor)
        self.use_buffer_reader, self.reader_buffer_size = use_buffer_reader, reader_buffer_size
        self.use_shared_memory, self.timeout, self.worker_init_fn = use_shared_memory, timeout, worker_init_fn
        self._persistent_workers = persistent_workers
        self._idle_pool: WorkerPool | None = None
        self._position: Position | None = None
        self._resuming = False

    def __len__(self) -> int:
        if self.batch_sampler is not None:
            return len(self.batch_sampler)
        try:
            return count_groups(len(self.dataset), self.batch_size or 1, self.drop_last)
        except TypeError:
            raise UnknownLength("DataLoader: the dataset has no length, so the number of batches is unknown.") from None

    def __iter__(self) -> Pass:
        if not (self._resuming and self._position):
            self._position = Position(default_generator.next_key(), self._sampler_epoch())
        position, self._resuming = self._position, False
        fetcher = Fetcher(self.dataset, self.collate_fn, self.auto_collate_batch, self.batch_size, self.drop_last)
        tasks = None
        if not isinstance(self.dataset, IterableDataset):
            order = self.batch_sampler
            if order is None:
                order = BatchSampler(self.dataset, shuffle=self.shuffle).sampler
            tasks = sampled_tasks(order, position.key, self.auto_collate_batch)
        if not self.num_workers:
            return Pass(self, fetcher, position, tasks)
        batches = WorkerPass(self, fetcher, position, tasks)
        batches.start(self._take_pool(fetcher, position.key), self._release_pool)
        return batches

    def __call__(self) -> Pass:
        return self.__iter__()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle_pool": None}

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch that was handed out, as plain numbers."""
        position = self._position
        if position is None or position.finished:
            return {"key": None, "batches": 0, "sampler_epoch": self._sampler_epoch(), "layout": self._layout()}
        saved = {"key": position.key, "batches": position.batches, "sampler_epoch": position.sampler_epoch}
        return {**saved, "layout": self._layout()}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next iteration give the rest of the saved pass, with its order and its augmentation."""
        if missing := [name for name in ("key", "batches", "sampler_epoch", "layout") if name not in state_dict]:
            raise ValueError(f"DataLoader.set_state_dict: this is not a loader's state, as it has no {missing}.")
        key, epoch, layout = state_dict["key"], state_dict["sampler_epoch"], dict(state_dict["layout"])
        if key is not None and layout != self._layout():
            raise ValueError(
                f"DataLoader.set_state_dict: the state was saved with {layout}, but this loader has {self._layout()}."
            )
        if epoch is not None and (sampler := self._epoch_sampler()) is not None:
            sampler.epoch = epoch
        self._position = None if key is None else Position(int(key), epoch, int(state_dict["batches"]))
        self._resuming = True

    def _layout(self) -> dict[str, int | None]:
        """The settings that give a count of batches its meaning."""
        if isinstance(self.dataset, IterableDataset):
            return {"batch_size": self.batch_size, "streams": self.num_workers or 1}
        try:
            samples = len(self.dataset)
        except (TypeError, NotImplementedError):
            samples = None
        return {"batch_size": getattr(self.batch_sampler, "batch_size", None), "samples": samples}

    def _epoch_sampler(self) -> Any:
        samplers = self.batch_sampler, getattr(self.batch_sampler, "sampler", None)
        return next((sampler for sampler in samplers if isinstance(getattr(sampler, "epoch", None), int)), None)

    def _sampler_epoch(self) -> int | None:
        return getattr(self._epoch_sampler(), "epoch", None)

    def _take_pool(self, fetcher: Fetcher, key: int) -> WorkerPool:
        pool, self._idle_pool = self._idle_pool, None
        if pool and pool.owner == os.getpid():
            try:
                pool.drain(self.timeout)
            except BaseException:
                pool.close()
                raise
            return pool
        slots = self.prefetch_factor if self.use_shared_memory else 0
        return WorkerPool(fetcher, self.num_workers, slots, self.worker_init_fn, key)

    def _release_pool(self, pool: WorkerPool) -> None:
        if self._persistent_workers and self._idle_pool is None:
            self._idle_pool = pool
        else:
            pool.close()


class UnknownLength(ValueError, TypeError):
    """Paddle raises ValueError here, but `list()` and progress bars only carry on after a TypeError."""
