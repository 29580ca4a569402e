"""Messages between ranks, over MPI. Importing this module joins the job.

MPI's own waits spin, ignore signals and never end if the other rank has. So every wait here polls, and sleeps between.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import faulthandler
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import mpi4py

from oarlock.backends.cpu import pool

mpi4py.rc.initialize = mpi4py.rc.finalize = False

from mpi4py import MPI  # noqa: E402
from mpi4py.util import pkl5  # noqa: E402

_FAREWELL = 0
_SPIN_SECONDS, _SHORTEST_NAP, _LONGEST_NAP = 5e-5, 5e-5, 2e-3
_TIMEOUT = float(os.environ.get("OARLOCK_TIMEOUT") or 1800)

if not MPI.Is_initialized():
    # MPI waits for ever for a rank that never joins, and only this timer can end a wait in native code.
    faulthandler.dump_traceback_later(_TIMEOUT, exit=True, file=2)
    MPI.Init_thread(MPI.THREAD_MULTIPLE)
    faulthandler.cancel_dump_traceback_later()
_world = pkl5.Intracomm(MPI.COMM_WORLD.Dup())
rank, size = _world.Get_rank(), _world.Get_size()
allows_threads = MPI.Query_thread() == MPI.THREAD_MULTIPLE
_process = os.getpid()
_lock = threading.RLock()
_sending: list[Any] = []
# Counts of messages by rank and tag. A rank that ends says how many it sent, so that nobody waits for more.
_sent: collections.Counter[tuple[int, int]] = collections.Counter()
_received: collections.Counter[tuple[int, int]] = collections.Counter()
_farewells: dict[int, Any] = {}


class Traffic:
    """The bytes that this rank has received."""

    received = 0


def _naps() -> Iterator[float]:
    """Yield the time waited so far, with pauses that grow with it."""
    start = time.monotonic()
    while True:
        waited = time.monotonic() - start
        yield waited
        if waited > _SPIN_SECONDS:
            time.sleep(min(max(waited / 100, _SHORTEST_NAP), _LONGEST_NAP))


def _progress() -> None:
    with _lock:
        _sending[:] = [request for request in _sending if not request.test()[0]]
        status = MPI.Status()
        while message := _world.improbe(MPI.ANY_SOURCE, _FAREWELL, status):
            _farewells[status.Get_source()] = message.recv()


def send(item: Any, destination: int, tag: int) -> None:
    """Start to send any object. Arrays in it are read where they lie, so they must not change until it arrives."""
    if os.getpid() != _process:
        raise RuntimeError("a forked process, such as a data loader's worker, cannot take part in a collective.")
    with _lock:
        _sending.append(_world.isend(item, destination, tag))
        _sent[destination, tag] += 1


def receive(sources: list[int], tag: int) -> list[Any]:
    """Return the next object with this tag from each of `sources`."""
    requests: dict[int, Any] = {}
    arrived: dict[int, Any] = {}
    status = MPI.Status()
    for waited in _naps():
        _progress()
        for source in sources:
            if source not in requests and (message := _world.improbe(source, tag, status)):
                requests[source] = message.irecv()
                _received[source, tag] += 1
                Traffic.received += status.Get_count(MPI.BYTE)
            if source not in requests:
                if source in _farewells and _farewells[source].get(tag, 0) <= _received[source, tag]:
                    raise RuntimeError(f"rank {source} has ended, but rank {rank} is still waiting for it.")
            elif source not in arrived and (outcome := requests[source].test())[0]:
                arrived[source] = outcome[1]
        if len(arrived) == len(sources):
            break
        if waited > _TIMEOUT:
            late = [source for source in sources if source not in arrived]
            raise TimeoutError(f"rank {rank} has waited {_TIMEOUT:g} s for rank {late[0]}. OARLOCK_TIMEOUT sets that.")
    return [arrived[source] for source in sources]


def cores() -> list[int]:
    """Return the CPUs that this process may use, with the threads of each core side by side."""

    def core_of(cpu: int) -> tuple[int, ...]:
        with contextlib.suppress(OSError, ValueError):
            folder = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology")
            return *[int((folder / name).read_text()) for name in ("physical_package_id", "core_id")], cpu
        return (cpu,)

    return sorted(
        os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1), key=core_of
    )


def take_cores(gather: Callable[[Any], list[Any]]) -> None:
    """Divide the cores among the ranks that were all given the same ones."""
    cpus = cores()
    own = socket.gethostname(), cpus
    rivals = [at for at, theirs in enumerate(gather(own)) if theirs == own]
    share, allowed = len(cpus) // len(rivals), pool.default_threads()
    if share and len(rivals) > 1 and hasattr(os, "sched_setaffinity"):
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(OSError):
                os.sched_setaffinity(int(thread), cpus[rivals.index(rank) * share :][:share])
    # Without OMP_NUM_THREADS the limit is the container's, which the ranks share.
    limit = allowed if os.environ.get("OMP_NUM_THREADS") else allowed // len(rivals)
    pool.set_threads(max(min(pool.Pool.threads, share, limit), 1))


def _abort(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    _report_error(kind, error, traceback)
    if os.getpid() == _process:
        print(f"oarlock: rank {rank} on {socket.gethostname()} failed: {kind.__name__}: {error}", file=sys.stderr)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        time.sleep(0.1)  # mpiexec drops what it has not yet passed on.
        MPI.COMM_WORLD.Abort(1)


def _leave() -> None:
    if os.getpid() != _process or MPI.Is_finalized():
        return
    for other in set(range(size)) - {rank}:
        send({tag: count for (to, tag), count in _sent.items() if to == other}, other, _FAREWELL)
    for _ in _naps():
        _progress()
        if len(_farewells) == size - 1:
            break
    MPI.Finalize()


_report_error, sys.excepthook = sys.excepthook, _abort
atexit.register(_leave)
