"""Forked processes to do harm to."""

import multiprocessing
import os
import time
from collections.abc import Callable
from typing import Any

_FORK = multiprocessing.get_context("fork")
_PATIENCE = 300


def interrupt(work: Callable[[Callable[[], None]], Any], delay: float, number: int) -> tuple[int | None, float]:
    """Run `work(ready)` in a child, and signal it `delay` seconds after it calls `ready`.

    Return its exit code, and the seconds that it lived on for.
    """
    reader, writer = os.pipe()
    child = _FORK.Process(target=work, args=[lambda: os.write(writer, b".")])
    child.start()
    os.close(writer)
    os.read(reader, 1)
    time.sleep(delay)
    signalled = time.monotonic()
    os.kill(child.pid, number)
    code = _wait(child)
    os.close(reader)
    return code, time.monotonic() - signalled


def finish(work: Callable[..., Any], *arguments: Any) -> int | None:
    """Run `work` in a child to its end, and return its exit code."""
    child = _FORK.Process(target=work, args=arguments)
    child.start()
    return _wait(child)


def _wait(child: Any) -> int | None:
    child.join(_PATIENCE)
    code = child.exitcode
    child.kill()
    return code


def result_of(work: Callable[[], Any]) -> Any:
    """Run `work` in a child, and return its result."""
    ours, theirs = _FORK.Pipe(duplex=False)
    child = _FORK.Process(target=lambda: theirs.send(work()))
    child.start()
    theirs.close()
    try:
        return ours.recv()
    finally:
        _wait(child)
