"""Chooses the back end for a graph. `OARLOCK_DEVICE=reference` runs everything on NumPy."""

from __future__ import annotations

import os

from oarlock.backends.base import Executable, Options
from oarlock.backends.cpu.blueprint import Blueprint, draw_up
from oarlock.backends.cpu.executable import CpuExecutable
from oarlock.backends.reference import ReferenceExecutable
from oarlock.ir import debug
from oarlock.ir.graph import Graph

device = os.environ.get("OARLOCK_DEVICE") or "cpu"
if device not in ("cpu", "reference"):
    raise ValueError(f"OARLOCK_DEVICE is {device!r}, but it must be 'cpu' or 'reference'.")


def prepare(graph: Graph, donated: tuple[int, ...], options: Options) -> Blueprint | None:
    """Plan `graph`, whose sizes may be Dims, as plain data. Return None if its back end has no such form."""
    debug.after_pass("tracing", graph)
    if device != "cpu" or any(value.dtype.is_complex for value in (*graph.inputs, *graph.nodes)):
        return None
    return draw_up(graph, donated, options)


def load(blueprint: Blueprint) -> Executable:
    return CpuExecutable(blueprint)


def compile_graph(graph: Graph, donated: tuple[int, ...] = (), options: Options = Options()) -> Executable:  # noqa: B008
    """Make `graph` ready to run. It may overwrite the inputs whose positions are `donated`."""
    blueprint = prepare(graph, donated, options)
    return ReferenceExecutable(graph) if blueprint is None else load(blueprint)
