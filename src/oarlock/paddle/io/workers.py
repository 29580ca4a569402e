"""Worker processes. Each answers its own tasks in order, so batches need no sorting."""

from __future__ import annotations

import contextlib
import multiprocessing
import multiprocessing.util
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import Any

from oarlock.backends.cpu.pool import set_threads

from .fetch import Fetcher, Task
from .seeding import seed_all
from .transport import Failure, decode, encode, new_slot, read_slot, write_slot

WATCH_SECONDS = 0.2  # How often each side checks that the other is alive, when no closed pipe has told it.


@dataclass(frozen=True)
class WorkerInfo:
    """What a worker knows of itself."""

    id: int
    num_workers: int
    dataset: Any
    seed: int


_worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Return this worker's `id`, `num_workers`, `dataset` and `seed`, or None in the training process."""
    return _worker_info


@dataclass
class _Worker:
    process: Any
    pipe: Connection
    slots: list[Connection] = field(default_factory=list)
    asked: int = 0
    answered: int = 0


class WorkerPool:
    """Processes that run a Fetcher. They end when the pool is closed or dropped, or its process dies."""

    def __init__(
        self, fetcher: Fetcher, count: int, shared_slots: int, init: Callable[[int], Any] | None, key: int
    ) -> None:
        # Forking lets scripts use lambdas and skip the `__main__` guard, as they do with Paddle.
        method = multiprocessing.get_start_method(allow_none=True) or ("fork" if sys.platform == "linux" else "spawn")
        context: Any = multiprocessing.get_context(method)
        self.owner = os.getpid()
        self._workers: list[_Worker] = []
        self.close = multiprocessing.util.Finalize(self, _stop, [self._workers], exitpriority=0)
        try:
            for number in range(count):
                ours, theirs = context.Pipe()
                slots = [slot for _ in range(shared_slots) if (slot := new_slot())]
                slots = slots if len(slots) == shared_slots else []
                info = WorkerInfo(number, count, fetcher.dataset, (key + number) % 2**31)
                parent = None if method == "forkserver" else self.owner
                arguments = fetcher, info, init, theirs, slots, parent
                process = context.Process(target=_serve, args=arguments, daemon=True)
                process.start()
                theirs.close()
                self._workers.append(_Worker(process, ours, slots))
        except BaseException:
            self.close()
            raise

    def ask(self, number: int, task: Task) -> None:
        """Give a worker a task. At most as many may be unanswered as it has slots."""
        worker = self._workers[number]
        with contextlib.suppress(ConnectionError):  # `answer` reports a dead worker.
            worker.pipe.send(task)
        worker.asked += 1

    def answer(self, number: int, timeout: float) -> Any:
        """Return a worker's oldest unread result: a batch or a Failure."""
        worker, started = self._workers[number], time.monotonic()
        while True:
            ready = wait([worker.pipe, *(each.process.sentinel for each in self._workers)], WATCH_SECONDS)
            for other, each in enumerate(self._workers):
                if not each.process.is_alive():
                    raise _death(other, each.process)
            if worker.pipe in ready:
                break
            if timeout and time.monotonic() - started > timeout:
                raise TimeoutError(f"DataLoader worker {number} gave no batch within the timeout of {timeout} s.")
        try:
            in_slot, parts = worker.pipe.recv()
        except (EOFError, OSError):
            worker.process.join(1)
            raise _death(number, worker.process) from None
        if in_slot:
            parts = read_slot(worker.slots[worker.answered % len(worker.slots)], parts)
        worker.answered += 1
        return decode(parts)

    def drain(self, timeout: float) -> None:
        """Discard what was prefetched for a pass that was abandoned."""
        for number, worker in enumerate(self._workers):
            while worker.answered < worker.asked:
                self.answer(number, timeout)


def _death(number: int, process: Any) -> RuntimeError:
    code = process.exitcode
    how = f"exited with status {code}"
    if code is not None and code < 0:
        how = f"was killed by {next((each.name for each in signal.Signals if each == -code), f'signal {-code}')}"
    hint = " It may have run out of memory: try fewer workers or smaller batches." if how.endswith("KILL") else ""
    return RuntimeError(f"DataLoader worker {number} (pid {process.pid}) {how}.{hint}")


def _stop(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.process.kill()
    for worker in workers:
        worker.process.join()
        for handle in (worker.pipe, *worker.slots):
            handle.close()


def _serve(
    fetcher: Fetcher,
    info: WorkerInfo,
    init: Callable[[int], Any] | None,
    pipe: Connection,
    slots: list[Connection],
    parent: int | None,
) -> None:
    global _worker_info
    _worker_info, fetcher.worker = info, info.id
    # Terminals and job schedulers signal the whole group. The training process decides when to stop.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    # Threads tend the pipe, so that neither side blocks on it and a stuck dataset cannot outlive its parent.
    tasks: queue.SimpleQueue[Task] = queue.SimpleQueue()
    replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=(pipe, tasks, parent or os.getppid()), daemon=True).start()
    threading.Thread(target=_send, args=(pipe, replies), daemon=True).start()
    seed_all(info.seed)
    set_threads(1)  # A pool in each worker would spin on the cores that training needs.
    served = 0
    while True:
        task = tasks.get()
        try:
            if init:
                init(info.id)
                init = None
            parts = encode(fetcher(task))
            reply = (True, write_slot(slots[served % len(slots)], parts)) if slots else _inline(parts)
        except BaseException as error:
            reply = _inline(encode(Failure(error, info.id)))
        # Workers are killed, so nothing may stay buffered.
        with contextlib.suppress(AttributeError, OSError, ValueError):
            sys.stdout.flush()
        replies.put(reply)
        served += 1


def _inline(parts: list[memoryview]) -> tuple[bool, Any]:
    return False, [bytearray(part) for part in parts]


def _receive(pipe: Connection, tasks: queue.SimpleQueue[Task], parent: int) -> None:
    try:
        while os.getppid() == parent:
            if pipe.poll(WATCH_SECONDS):
                tasks.put(pipe.recv())
    finally:
        os._exit(1)


def _send(pipe: Connection, replies: queue.SimpleQueue[Any]) -> None:
    try:
        while True:
            pipe.send(replies.get())
    finally:
        os._exit(1)
