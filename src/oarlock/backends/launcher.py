"""Starts a job's ranks through mpiexec. Run as a program, this is the small parent that watches one rank."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Sequence

from oarlock.backends import world

INSTALL = "jobs of several ranks need MPI. Install it with: pip install 'oarlock[mpi]'"


def _mpiexec() -> str:
    search = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    found = shutil.which("mpiexec", path=search)
    if found is None or importlib.util.find_spec("mpi4py") is None:
        raise RuntimeError(INSTALL)
    return found


def _slots(hosts: Sequence[str], count: int) -> str:
    """Return `host:ranks,...`, sharing the ranks evenly among the hosts that do not say."""
    matches = [re.fullmatch(r"(\w[\w.-]*)(?::([1-9]\d*))?", host) for host in hosts]
    named = [(match[1], int(match[2] or 0)) for match in matches if match]
    if len(named) != len(hosts):
        raise ValueError(f"each host must be a name or name:ranks, but they are {list(hosts)}.")
    left, open_hosts = count - sum(ranks for _, ranks in named), sum(not ranks for _, ranks in named)
    if (left < open_hosts or left % open_hosts) if open_hosts else left:
        raise ValueError(f"{count} ranks cannot be divided among the hosts {','.join(hosts)}.")
    return ",".join(f"{name}:{ranks or left // open_hosts}" for name, ranks in named)


def command(
    python_arguments: Sequence[str], count: int, hosts: Sequence[str] = (), extra: Sequence[str] = ()
) -> list[str]:
    """Return the command line that runs this Python `count` times. `extra` goes to mpiexec."""
    if count < 1:
        raise ValueError(f"the number of ranks must be at least 1, not {count}.")
    placing, mpiexec = ["-host", _slots(hosts, count)] if hosts else [], _mpiexec()
    version = subprocess.run([mpiexec, "--version"], capture_output=True, text=True, check=False).stdout
    if "HYDRA" in version:
        placing = placing or ["-localhost", "127.0.0.1"]
    elif "Open" in version:
        placing += ["--oversubscribe", "--bind-to", "none"]
        shared = [name for name in os.environ if name.startswith(("OARLOCK_", "FLAGS_", "PYTHONPATH"))]
        placing += [word for name in shared for word in ("-x", name)]
    return [mpiexec, *extra, *placing, "-n", str(count), sys.executable, "-m", __name__, *python_arguments]


def _watch(python_arguments: Sequence[str]) -> None:
    """Run a rank. If it fails, say which it was and how, and make mpiexec end the others."""
    here = world.from_environment()
    # mpiexec signals the whole process group, so the rank hears these itself. It may want to save first.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    environment = os.environ | here.as_paddle_variables()
    status = subprocess.call([sys.executable, *python_arguments], env=environment, close_fds=False)
    if status:
        how = f"exited with status {status}" if status > 0 else f"was killed by {signal.Signals(-status).name}"
        print(f"oarlock: rank {here.rank} on {socket.gethostname()} {how}.", file=sys.stderr, flush=True)
        _end_job(status if status > 0 else 128 - status)


def _end_job(status: int) -> None:
    """MPICH's mpiexec overlooks a rank that fails before it has joined, so it is told in its own protocol, PMI."""
    if descriptor := os.environ.get("PMI_FD"):
        time.sleep(0.1)  # mpiexec drops the output that it has not yet passed on.
        with contextlib.suppress(OSError):
            os.write(int(descriptor), f"cmd=abort exitcode={status}\n".encode())
    sys.exit(status)


if __name__ == "__main__":
    _watch(sys.argv[1:])
