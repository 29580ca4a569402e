"""`spawn`: runs a function on several ranks."""

from __future__ import annotations

import multiprocessing.spawn
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.backends import launcher, select

_IS_RANK = "OARLOCK_SPAWNED"


class Job:
    """The ranks that `spawn` started."""

    def __init__(self, process: subprocess.Popen[bytes] | None = None) -> None:
        self._process = process

    def join(self, timeout: float | None = None) -> bool:
        """Wait for the ranks and tell whether they have finished. Raise if one failed."""
        try:
            status = self._process and self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return False
        if status:
            raise RuntimeError(f"spawn: a rank failed, with status {status}. Its error is printed above.")
        return True


def spawn(
    func: Callable[..., Any], args: Sequence[Any] = (), nprocs: int = -1, join: bool = True, **options: Any
) -> Job:
    """Run `func(*args)` on `nprocs` ranks, by default one for each GPU. A single rank is this process."""
    if os.environ.get(_IS_RANK):
        raise RuntimeError("spawn: each rank imports the script again. Call spawn under `if __name__ == '__main__':`.")
    environment = os.environ | {_IS_RANK: "1"}
    if gpus := options.get("gpus") or options.get("selected_gpus"):
        environment["CUDA_VISIBLE_DEVICES"] = gpus
    if nprocs == -1:
        nprocs = len(gpus.split(",")) if gpus else max(len(select.accelerators()), 1)
    if nprocs == 1:
        func(*args)
        return Job()
    try:
        work = pickle.dumps((func, tuple(args)))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(f"spawn: the function and its arguments must be picklable: {error}") from None
    setting = multiprocessing.spawn.get_preparation_data("rank")
    del setting["authkey"]
    command = launcher.command(["-c", f"import {__name__} as rank; rank.serve()"], nprocs)
    with tempfile.NamedTemporaryFile(prefix="oarlock-spawn-", delete=False) as file:
        file.write(pickle.dumps(setting) + work)
    process = subprocess.Popen([*command, file.name], env=environment)
    # Python waits for this thread at exit, so the ranks finish even if nobody keeps the job or joins it.
    threading.Thread(target=_remove_after, args=(process, file.name), name="oarlock-spawn").start()
    job = Job(process)
    if join:
        job.join()
    return job


def _remove_after(process: subprocess.Popen[bytes], path: str) -> None:
    process.wait()
    os.unlink(path)


def serve() -> None:
    """Run, as one rank, the function in the file that the command line names."""
    with open(sys.argv[1], "rb") as file:
        multiprocessing.spawn.prepare(pickle.load(file))
        func, args = pickle.load(file)
    func(*args)
