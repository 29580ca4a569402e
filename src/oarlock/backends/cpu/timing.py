"""Timing of single kernels. While it is on, plans run one launch at a time, which costs a microsecond each."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from oarlock.backends.cpu.loop_kernel import Program

_PLUMBING = frozenset(("load", "constant", "word", "scalar", "copy"))


class Sample(NamedTuple):
    kernel: str
    seconds: float
    # The multiplications and additions of a product, and the bytes that a loop reads and writes.
    flops: int
    traffic: int
    # The steps of the recording that it computes, if `ir.origins` kept them.
    origins: tuple[int, ...]


class Subject(NamedTuple):
    """What a plan remembers of a launch."""

    kind: Any
    sizes: tuple[Any, ...]
    repeats: tuple[int, Any]
    origins: tuple[int, ...]


class Timer(threading.local):
    samples: Any = None


timer = Timer()


@contextmanager
def timed() -> Iterator[list[Sample]]:
    """Collect a sample for each kernel that runs in this block. A scan counts as one."""
    outer, timer.samples = timer.samples, []
    try:
        yield timer.samples
    finally:
        timer.samples = outer


def sample(launches: list[Subject], seconds: float) -> Sample:
    names, flops, traffic = zip(*[_describe(launch.kind, launch.sizes) for launch in launches])
    times = launches[-1].repeats[1] or 1
    name = " + ".join(names) if times == 1 else f"scan of {times}: " + " + ".join(names)
    return Sample(name, seconds, sum(flops) * times, sum(traffic) * times, launches[0].origins)


def _describe(kind: Any, sizes: tuple[int, ...]) -> tuple[str, int, int]:
    shape = "x".join(map(str, sizes))
    if not isinstance(kind, Program):
        flops, traffic = (2, 0) if kind.endswith("product") else (0, 4)
        return f"{kind} {shape}", flops * math.prod(sizes), traffic * math.prod(sizes)
    moved = [
        walk.dtype.itemsize * math.prod([size for size, moves in zip(sizes, walk.kinds) if moves or walk.indexed])
        for walk in kind.walks
        if walk.dtype
    ]
    work = [step.op for step in kind.body if step.op not in _PLUMBING]
    work += [("scatter_" if store.indices else "reduce_") + store.combine for store in kind.stores if store.combine]
    return f"loop {shape} {' '.join(dict.fromkeys(work)) or 'copy'}", 0, sum(moved)
