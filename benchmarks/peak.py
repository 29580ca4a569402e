"""Measures the machine's float32 multiply-add peak, through the same compiler and thread pool as the kernels."""

import array
import struct
import time

from oarlock.backends.cpu import functions, isa, launch, pool, runner

_ROUNDS, _CHAINS = 50_000, 12


@launch.compiled
def _multiply_adds(target):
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


def peak_flops(trials=10):
    """Return the best rate of all threads together."""
    target, tasks = isa.chosen(), 8 * pool.Pool.threads
    record = runner.Record(_multiply_adds(target), tasks, 0, len(runner.Record._fields), 0, 0)
    table = array.array("q", [*record, 0])
    slots = struct.pack("3q", table.buffer_info()[0], pool.Pool.start(), pool.Pool.caller.address)
    laps = []
    for _ in range(trials):
        start = time.perf_counter()
        pool.entry()(slots)
        laps.append(time.perf_counter() - start)
    return tasks * _ROUNDS * 2 * _CHAINS * 2 * target.lanes / min(laps)


if __name__ == "__main__":
    print(f"{peak_flops() / 1e9:.1f} GFLOP/s on {pool.Pool.threads} threads with {isa.chosen().name}")
