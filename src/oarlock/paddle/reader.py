"""Readers, which are functions that return an iterator of samples, and ways to combine them."""

from __future__ import annotations

import itertools
import queue
import random
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from .io import DataLoader, IterableDataset, get_worker_info
from .io.sampler import checked_count, in_groups

Reader = Callable[[], Iterable[Any]]
_END = object()


class ComposeNotAligned(ValueError):
    """The readers given to `compose` differ in length."""


def batch(reader: Reader, batch_size: int, drop_last: bool = False) -> Reader:
    """Return a reader of lists of `batch_size` samples."""
    size = checked_count("batch", "batch_size", int(batch_size))
    return lambda: in_groups(reader(), size, drop_last)


def shuffle(reader: Reader, buf_size: int) -> Reader:
    """Return a reader that shuffles each run of `buf_size` samples, drawing from `random`."""

    def shuffled() -> Iterator[Any]:
        for run in in_groups(reader(), max(1, int(buf_size)), drop_last=False):
            random.shuffle(run)
            yield from run

    return shuffled


def cache(reader: Reader) -> Reader:
    """Read everything now, and return a reader of the copy."""
    return tuple(reader()).__iter__


def map_readers(func: Callable[..., Any], *readers: Reader) -> Reader:
    """Return a reader of `func` applied to one sample from each reader."""
    return lambda: map(func, *(reader() for reader in readers))


def chain(*readers: Reader) -> Reader:
    """Return a reader of each reader's samples in turn."""
    return lambda: (sample for reader in readers for sample in reader())


def firstn(reader: Reader, n: int) -> Reader:
    """Return a reader of the first `n` samples."""
    return lambda: itertools.islice(reader(), n)


def compose(*readers: Reader, check_alignment: bool = True) -> Reader:
    """Return a reader of flat tuples that join one sample from each reader."""

    def composed() -> Iterator[tuple[Any, ...]]:
        for parts in itertools.zip_longest(*(reader() for reader in readers), fillvalue=_END):
            if any(part is _END for part in parts):
                if check_alignment:
                    raise ComposeNotAligned("compose: one reader ended before the others.")
                return
            yield tuple(field for part in parts for field in (part if isinstance(part, tuple) else [part]))

    return composed


def buffered(reader: Reader, size: int) -> Reader:
    """Return a reader that keeps up to `size` samples ready on a thread."""

    def read_ahead() -> Iterator[Any]:
        ready: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(size)
        stopped = threading.Event()

        def fill() -> None:
            try:
                for sample in itertools.chain(reader(), [_END]):
                    ready.put((sample, None))
                    if stopped.is_set():
                        return
            except BaseException as error:
                ready.put((_END, error))

        threading.Thread(target=fill, daemon=True).start()
        try:
            while (item := ready.get())[0] is not _END:
                yield item[0]
            if item[1] is not None:
                raise item[1]
        finally:
            stopped.set()
            if ready.full():  # Frees the thread if it is waiting for room.
                ready.get()

    return read_ahead


def xmap_readers(
    mapper: Callable[[Any], Any], reader: Reader, process_num: int, buffer_size: int, order: bool = False
) -> Reader:
    """Return a reader of `mapper` applied to each sample on `process_num` threads. The order is always kept."""

    def mapped() -> Iterator[Any]:
        pool = ThreadPoolExecutor(process_num)
        pending: deque[Future[Any]] = deque()
        try:
            for sample in reader():
                pending.append(pool.submit(mapper, sample))
                if len(pending) > max(buffer_size, process_num):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    return mapped


class _Sealed:
    """Keeps a DataLoader from turning a sample's arrays into tensors."""

    def __init__(self, sample: Any) -> None:
        self.sample = sample


class _ReaderPerWorker(IterableDataset):
    def __init__(self, readers: Sequence[Reader]) -> None:
        self.readers = readers

    def __iter__(self) -> Iterator[_Sealed]:
        worker = get_worker_info()
        return map(_Sealed, self.readers[worker.id if worker else 0]())


def multiprocess_reader(readers: Sequence[Reader], use_pipe: bool = True, queue_size: int = 1000) -> Reader:
    """Return a reader that runs each reader in its own process and takes a sample from each in turn."""
    if not readers:
        raise ValueError("multiprocess_reader needs at least one reader.")
    loader = DataLoader(
        _ReaderPerWorker(readers),
        batch_size=None,
        num_workers=len(readers),
        prefetch_factor=max(1, queue_size // len(readers)),
        use_shared_memory=False,
    )
    return lambda: (sealed.sample for sealed in loader)
