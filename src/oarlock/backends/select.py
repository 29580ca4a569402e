"""Chooses the back end for a graph. `OARLOCK_DEVICE=reference` runs everything on NumPy."""

from __future__ import annotations

import os
from typing import NamedTuple

from oarlock.backends.base import Executable
from oarlock.backends.reference import ReferenceExecutable
from oarlock.ir import debug
from oarlock.ir.graph import Graph

device = os.environ.get("OARLOCK_DEVICE") or "cpu"
if device not in ("cpu", "reference"):
    raise ValueError(f"OARLOCK_DEVICE is {device!r}, but it must be 'cpu' or 'reference'.")


class Options(NamedTuple):
    """Switches for the passes. None of them changes a result."""

    fuse: bool = True
    reuse_in_place: bool = True
    share_buffers: bool = True


def compile_graph(graph: Graph, donated: tuple[int, ...] = (), options: Options = Options()) -> Executable:  # noqa: B008
    """Prepare `graph` to run. It may overwrite the inputs whose positions are `donated`."""
    debug.after_pass("tracing", graph)
    return ReferenceExecutable(graph)
