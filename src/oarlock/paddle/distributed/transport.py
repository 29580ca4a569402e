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
import numpy as np

from oarlock.backends.cpu import pool

mpi4py.rc.initialize = mpi4py.rc.finalize = False

from mpi4py import MPI  # noqa: E402
from mpi4py.util import pkl5  # noqa: E402

_FAREWELL = 0
# Before MPI 4, a count is a 32-bit integer.
_LONGEST_MESSAGE = 1 << 30
_SPIN_SECONDS, _SHORTEST_NAP, _LONGEST_NAP = 5e-5, 5e-5, 2e-3
# A rank's farewell can overtake the last bytes that it sent.
_LAST_WORDS_SECONDS = 60
_TIMEOUT = float(os.environ.get("OARLOCK_TIMEOUT") or 1800)

if not MPI.Is_initialized():
    # MPI waits for ever for a rank that never joins, and only this timer can end a wait in native code.
    faulthandler.dump_traceback_later(_TIMEOUT, exit=True, file=2)
    MPI.Init_thread(MPI.THREAD_MULTIPLE)
    faulthandler.cancel_dump_traceback_later()
_world, _bulk = pkl5.Intracomm(MPI.COMM_WORLD.Dup()), MPI.COMM_WORLD.Dup()
rank, size = _world.Get_rank(), _world.Get_size()
allows_threads = MPI.Query_thread() == MPI.THREAD_MULTIPLE
_process = os.getpid()
_lock = threading.RLock()
_sending: list[Any] = []
_abandoned: list[Any] = []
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


def _ended(other: int) -> Exception:
    return RuntimeError(f"rank {other} has ended, but rank {rank} is still waiting for it.")


def _late(other: int) -> Exception:
    return TimeoutError(f"rank {rank} has waited {_TIMEOUT:g} s for rank {other}. OARLOCK_TIMEOUT sets that.")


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
                    raise _ended(source)
            elif source not in arrived and (outcome := requests[source].test())[0]:
                arrived[source] = outcome[1]
        if len(arrived) == len(sources):
            break
        if waited > _TIMEOUT:
            raise _late(min(set(sources) - set(arrived)))
    return [arrived[source] for source in sources]


def swap(peers: list[int], outgoing: list[np.ndarray], incoming: list[np.ndarray], tag: int, owner: Any = None) -> None:
    """Send an array to each peer, and fill one from each. All have agreed to this. `owner` holds the memory filled."""
    with _lock:
        requests = {peer: [_bulk.Irecv(part, peer, tag) for part in _pieces(x)] for peer, x in zip(peers, incoming)}
        for peer, x in zip(peers, outgoing):
            requests[peer] += [_bulk.Isend(part, peer, tag) for part in _pieces(x)]
    Traffic.received += sum(x.nbytes for x in incoming)
    try:
        for waited in _naps():
            requests = {peer: own for peer, own in requests.items() if not MPI.Request.Testall(own)}
            if not requests:
                return
            _progress()
            if waited > _LAST_WORDS_SECONDS and (gone := requests.keys() & _farewells.keys()):
                raise _ended(min(gone))
            if waited > _TIMEOUT:
                raise _late(min(requests))
    except BaseException:
        _abandoned.append((requests, owner))  # MPI may yet write to their memory.
        raise


def _pieces(array: np.ndarray) -> list[np.ndarray]:
    data = array.view(np.uint8)
    return [data[start : start + _LONGEST_MESSAGE] for start in range(0, data.size, _LONGEST_MESSAGE)]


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
        is_interrupted = issubclass(kind, KeyboardInterrupt)
        how = "was interrupted." if is_interrupted else f"failed: {kind.__name__}: {error}"
        sys.stderr.write(f"oarlock: rank {rank} on {socket.gethostname()} {how}\n")  # One write, as ranks share it.
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        time.sleep(0.1)  # mpiexec drops what it has not yet passed on.
        MPI.COMM_WORLD.Abort(130 if is_interrupted else 1)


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
