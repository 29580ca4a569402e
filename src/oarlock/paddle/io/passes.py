"""One pass of a DataLoader over its data, in this process or on workers."""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from oarlock.paddle.profiler import TracerEventType, note_region

from .collate import deliver
from .fetch import EndOfStream, Fetcher, Task
from .sampler import draws_only_at_start
from .seeding import borrowed_generators, restore, seed_all, snapshot
from .transport import Failure
from .workers import WorkerPool

if TYPE_CHECKING:
    from .loader import DataLoader


@dataclass
class Position:
    """How far a pass has gone: all that is needed to run the rest of it again."""

    key: int
    sampler_epoch: int | None
    batches: int = 0
    finished: bool = False


def sampled_tasks(sampler: Any, key: int, batched: bool) -> Iterator[Task]:
    """Yield a task per batch. The sampler draws from its own random stream, so prefetching cannot change it."""
    with borrowed_generators():
        seed_all(key, "order")
        order = iter(sampler)
        ahead = list(itertools.islice(order, 1))
        states = None if draws_only_at_start(sampler) else snapshot()
    start = 0
    while ahead:
        indices = list(ahead[0]) if batched else ahead[0]
        yield Task(key, start, indices)
        start += len(indices) if batched else 1
        if states is None:
            ahead = list(itertools.islice(order, 1))
            continue
        with borrowed_generators():
            restore(states)
            ahead = list(itertools.islice(order, 1))
            states = snapshot()


class Pass:
    """The iterator of a DataLoader. After a dataset's exception, it goes on with the next batch."""

    def __init__(self, loader: DataLoader, fetcher: Fetcher, position: Position, tasks: Iterator[Task] | None) -> None:
        self._loader, self._fetcher, self._position = loader, fetcher, position
        # Indexed batches are skipped unread; a stream can only be wound forward by reading it.
        self._to_replay = 0 if tasks else position.batches
        self._tasks = tasks and itertools.islice(tasks, position.batches, None)
        self._stream_tasks = [_stream_tasks(position.key) for _ in range(loader.num_workers or 1)]

    def __iter__(self) -> Pass:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        began = time.perf_counter()
        while not self._position.finished:
            result = self._fetch()
            if result is EndOfStream:
                self._position.finished = True
            elif self._to_replay:
                self._to_replay -= 1
            else:
                self._position.batches += 1
                if isinstance(result, Failure):
                    raise result.rebuild()
                batch = deliver(result, self._loader.feed_names)
                note_region("DataLoader", TracerEventType.Dataloader, began, time.perf_counter())
                return batch
        raise StopIteration

    def next(self) -> Any:
        """Return the next batch."""
        return next(self)

    def _next_task(self, worker: int) -> Task | None:
        return next(self._tasks or self._stream_tasks[worker], None)

    def _fetch(self) -> Any:
        task = self._next_task(0)
        if task is None:
            return EndOfStream
        try:
            with borrowed_generators():
                return self._fetcher(task)
        except Exception:
            self._position.batches += 1
            raise


def _stream_tasks(key: int) -> Iterator[Task]:
    return (Task(key, number) for number in itertools.count())


class WorkerPass(Pass):
    """A pass whose batches come from each worker in turn."""

    _pool: WorkerPool | None = None

    def start(self, pool: WorkerPool, release: Callable[[WorkerPool], None]) -> None:
        """Start prefetching on `pool`, which is handed to `release` when the pass ends or is dropped."""
        self._pool, self._release = pool, release
        self._waiting: deque[int] = deque()
        self._sampler_error: Exception | None = None
        for worker in list(range(self._loader.num_workers)) * self._loader.prefetch_factor:
            self._ask(pool, worker)

    def __del__(self) -> None:
        self._let_go()

    def _let_go(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            self._release(pool)

    def _ask(self, pool: WorkerPool, worker: int) -> None:
        try:
            task = self._next_task(worker)
        except Exception as error:  # It is due only after the batches that are already on their way.
            self._sampler_error, task = error, None
        if task:
            pool.ask(worker, task)
            self._waiting.append(worker)

    def _fetch(self) -> Any:
        pool = self._pool
        if pool is None:
            raise RuntimeError("DataLoader: this pass has lost its workers. Iterate over the loader again.")
        while self._waiting:
            worker = self._waiting.popleft()
            try:
                result = pool.answer(worker, self._loader.timeout)
                if result is not EndOfStream:
                    self._ask(pool, worker)
                    return result
            except BaseException:  # A message may be half read, so the pool cannot be trusted again.
                self._pool = None
                pool.close()
                raise
        self._let_go()
        if self._sampler_error:
            raise self._sampler_error
        return EndOfStream
