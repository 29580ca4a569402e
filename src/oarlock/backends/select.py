"""Chooses the back end for a graph. Work goes to the device that holds its operands.

`OARLOCK_DEVICE` says where tensors start: `cpu`, `gpu[:N]`, `xla:cpu` (XLA's CPU device then stands for the CPU
throughout), or `reference`, which runs everything on NumPy.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import re
from collections.abc import Sequence
from typing import Any

from oarlock.backends import complex_pairs, world
from oarlock.backends.array import Array, Placement, placement
from oarlock.backends.base import Executable, Options
from oarlock.backends.cpu.blueprint import Blueprint
from oarlock.backends.cpu.executable import CpuExecutable, FoldingExecutable
from oarlock.backends.cpu.plan_cache import draw_up
from oarlock.backends.reference import ReferenceExecutable
from oarlock.ir import debug
from oarlock.ir.graph import Graph


def _xla() -> Any:
    if importlib.util.find_spec("jax") is None:
        raise ValueError("XLA's devices need jax. Install it with: pip install 'oarlock[xla]'")
    return importlib.import_module("oarlock.backends.xla.device")


@functools.cache
def accelerators() -> Sequence[Any]:
    """Return this machine's GPUs or TPUs. Unless a driver for one is installed, jax is not even imported."""
    find = importlib.util.find_spec
    return _xla().accelerators() if find("jax") and (find("jax_plugins") or find("libtpu")) else []


def accelerator(index: int) -> Any:
    found = accelerators()
    if not found:
        raise ValueError(
            f"there is no 'gpu:{index}': XLA finds no accelerator here. For an NVIDIA GPU, install "
            "`pip install 'oarlock[xla]' 'jax[cuda12]'`. Otherwise use 'cpu' or paddle.CPUPlace()."
        )
    if not isinstance(index, int) or not 0 <= index < len(found):
        raise ValueError(f"there is no 'gpu:{index}': this machine's GPUs are numbered from 0 to {len(found) - 1}.")
    return found[index]


def preferred_index() -> int:
    """Return the accelerator that plain "gpu" names: the current one, or else this rank's share of the machine's."""
    if (index := getattr(placement.current, "index", None)) is not None:
        return index
    return world.from_environment().local_rank % max(len(accelerators()), 1)


def device_for(operands: Sequence[Any]) -> Any:
    """Return the XLA device of the first operand that is on one. With no array to go by, it is the current one."""
    found = placement.current
    for operand in operands:
        if isinstance(operand, Array):
            if operand.address is None:
                return operand.buffer.device
            found = host
    return found


device = os.environ.get("OARLOCK_DEVICE") or "cpu"
if not re.fullmatch(r"cpu|reference|xla:cpu|gpu(:\d+)?", device):
    raise ValueError(f"OARLOCK_DEVICE is {device!r}, but it must be 'cpu', 'gpu', 'gpu:N', 'xla:cpu' or 'reference'.")
# The XLA device that stands for the CPU, if one does.
host = Placement.current = _xla().host() if device == "xla:cpu" else None
if device.startswith("gpu"):
    Placement.current = accelerator(int(device[4:] or preferred_index()))


def prepare(graph: Graph, donated: tuple[int, ...], options: Options) -> Blueprint | None:
    """Plan `graph`, whose sizes may be Dims, as plain data. Return None if its back end has no such form."""
    debug.after_pass("tracing", graph)
    if device == "reference":
        return None
    if not any(value.dtype.is_complex for value in (*graph.inputs, *graph.nodes)):
        return draw_up(graph, donated, options)
    if (split := complex_pairs.split(graph)) is None:
        return None
    debug.after_pass("splitting complex numbers", split.graph)
    blueprint = draw_up(split.graph, donated, options)
    outputs = [(y.spec, at, offset) for y, (_, at, offset) in zip(graph.outputs, blueprint.outputs)]
    return blueprint._replace(outputs=outputs, complex_numbers=split.numbers)


def load(blueprint: Blueprint) -> Executable:
    plan = FoldingExecutable(blueprint) if blueprint.fixed else CpuExecutable(blueprint)
    return complex_pairs.WithComplexNumbers(plan, blueprint.complex_numbers) if blueprint.complex_numbers else plan


def compile_graph(graph: Graph, donated: tuple[int, ...] = (), options: Options = Options()) -> Executable:  # noqa: B008
    """Make `graph` ready to run. It may overwrite the inputs whose positions are `donated`."""
    blueprint = prepare(graph, donated, options)
    return ReferenceExecutable(graph) if blueprint is None else load(blueprint)
