"""Measures what this machine can do, through the same compiler and thread pool as the kernels."""

from __future__ import annotations

import array
import struct
import timeit

from oarlock.backends.array import Array
from oarlock.backends.base import Options
from oarlock.backends.cpu import functions, isa, launch, pool, runner
from oarlock.backends.cpu.blueprint import draw_up
from oarlock.backends.cpu.builder import Function
from oarlock.backends.cpu.executable import CpuExecutable
from oarlock.ir import dtypes, layout
from oarlock.ir.graph import Graph
from oarlock.ir.value import placeholder

_ROUNDS, _CHAINS = 50_000, 12


@launch.compiled
def _multiply_adds(target: isa.Isa) -> Function:
    code = launch.new_kernel()
    scratch = code.parameters[3]
    factor = scratch.at(8).load("float", target.lanes) * 0
    chains = [code.variable(factor + chain) for chain in range(_CHAINS)]
    with code.loop(0, _ROUNDS):
        for chain in chains * 2:
            chain.set(functions.fma(factor, factor, chain.get(), target))
    for at, chain in enumerate(chains):
        scratch.at(16 + 8 * at).store(chain.get())
    return code


def peak_flops(trials: int = 10) -> float:
    """Return the best rate of float32 operations a second, for all threads together."""
    target, tasks = isa.chosen(), 8 * pool.Pool.threads
    table = array.array("q", [*runner.Record(_multiply_adds(target), tasks, 0, len(runner.Record._fields), 0, 0), 0])
    slots = struct.pack("3q", table.buffer_info()[0], pool.Pool.start(), pool.Pool.caller.address)
    best = min(timeit.repeat(lambda: pool.entry()(slots), number=1, repeat=trials))
    return tasks * _ROUNDS * 2 * _CHAINS * 2 * target.lanes / best


def peak_bandwidth(trials: int = 5) -> float:
    """Return the bytes read and written a second by a loop that updates 128 MiB in place."""
    x = placeholder(layout.dense_spec((1 << 25,), dtypes.float32))
    plan, values = CpuExecutable(draw_up(Graph([x], [-x]), (0,), Options())), Array.empty(x.spec)
    return 2 * values.nbytes / min(timeit.repeat(lambda: plan.run([values]), number=1, repeat=trials))
