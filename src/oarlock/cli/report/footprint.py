"""The memory that a plan holds at each of its kernels."""

from __future__ import annotations

import itertools
from typing import Any

from oarlock.backends.base import Options
from oarlock.backends.cpu import isa
from oarlock.backends.cpu.planner import Planner, run_passes
from oarlock.core import recording
from oarlock.passes import memory


def footprints(key: Any) -> tuple[list[int], list[int]]:
    """Return the bytes beyond the plan's inputs over its course: with the passes, and with none."""
    steps, wanted, donated, *_ = key
    graph = Planner(isa.chosen(), 1, Options()).lower(recording.graph_of(steps, wanted), ())
    curves = []
    for enabled in (True, False):
        schedule, hosts = run_passes(graph, donated, Options(fuse=enabled, reuse_in_place=enabled))
        kept = {hosts.get(output.storage, output.storage) for output in schedule.outputs}
        changes = [0] * (len(schedule.steps) + 1)
        for storage, (first, last) in memory.lifetimes(schedule, hosts).items():
            if storage.position is None:
                changes[first] += storage.nbytes
                changes[last + 1] -= storage.nbytes if enabled and storage not in kept else 0
        curves.append(list(itertools.accumulate(changes)))
    return curves[0], curves[1]
