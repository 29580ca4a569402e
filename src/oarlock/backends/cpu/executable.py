"""A plan: a table of launches that runs in one native call, outside the GIL."""

from __future__ import annotations

import array
import struct
import time
from collections.abc import Sequence
from typing import Any

from oarlock.backends.allocator import Buffer, size_class
from oarlock.backends.array import Array
from oarlock.backends.base import CheckFailed, Options
from oarlock.backends.cpu import isa, pool, runner, timing
from oarlock.backends.cpu.launch import FIRST_OPERAND
from oarlock.backends.cpu.planner import Draft, Planner
from oarlock.backends.cpu.pool import Pool
from oarlock.backends.cpu.timing import Timer
from oarlock.ir.graph import Graph
from oarlock.passes.schedule import Storage

# The runner's own slots come first, then one for each input, and then one for each new buffer.
_FIRST_INPUT = 3


class CpuExecutable:
    def __init__(self, graph: Graph, donated: tuple[int, ...], options: Options, target: isa.Isa | None = None) -> None:
        planner = Planner(target or isa.chosen(), Pool.threads, options)
        draft, self._failures = planner.draft(graph, donated), planner.failures
        roots = [draft.hosts.get(output.storage, output.storage) for output in draft.outputs]
        fresh = {root: at for at, root in enumerate(dict.fromkeys(root for root in roots if root.position is None))}
        sizes = [root.nbytes for root in fresh] + ([draft.arena_bytes] if draft.offsets else [])
        self._sizes = [size_class(size) for size in sizes]
        # What a run allocates: its outputs and its arena.
        self.peak_bytes, self.launch_count = sum(sizes), len(draft.launches)
        # Each output is a spec, a new buffer or the complement of an input's position, and an offset.
        self._outputs = [
            (
                output.spec,
                fresh[root] if root.position is None else ~root.position,
                output.offset * output.storage.dtype.itemsize,
            )
            for output, root in zip(draft.outputs, roots)
        ]
        self._launches = [launch._replace(operands=(), words=()) for launch in draft.launches]
        self._table = _encode(draft, len(graph.inputs), fresh)
        self._address = self._table.buffer_info()[0]
        kinds = "".join(["d" if x.prim == "scalar" and x.dtype.is_floating else "q" for x in graph.inputs])
        self._pack = struct.Struct(f"{_FIRST_INPUT}q{kinds}{len(sizes)}q").pack
        self._enter = pool.entry() if draft.launches else None

    def run(self, operands: Sequence[Any]) -> list[Array]:
        buffers = list(map(Buffer, self._sizes))
        addresses = [buffer.block[1] for buffer in buffers]
        if self._enter is not None:
            given = [getattr(x, "address", x) for x in operands]
            slots = self._pack(self._address, Pool.address or Pool.start(), Pool.caller.address, *given, *addresses)
            if failure := self._enter(slots) if Timer.samples is None else self._run_timed(slots, Timer.samples):
                raise CheckFailed(self._failures[failure - 1], Pool.caller.failed_value)
        return [
            Array(spec, buffers[at], addresses[at] + offset)
            if at >= 0
            else Array(spec, operands[~at].buffer, operands[~at].address + offset)
            for spec, at, offset in self._outputs
        ]

    def _run_timed(self, slots: bytes, samples: list[timing.Sample]) -> int:
        starts = [0]
        groups: list[tuple[int, int]] = []
        for at, launch in enumerate(self._launches):
            starts.append(starts[-1] + self._table[starts[-1] + runner.Record._fields.index("length")])
            first = at + 1 - max(launch.repeats[0], 1)
            groups[len(groups) - (at - first) :] = [(first, at + 1)]
        for first, end in groups:
            table = self._table[starts[first] : starts[end]] + array.array("q", [0])
            own_slots, start = struct.pack("q", table.buffer_info()[0]) + slots[8:], time.perf_counter()
            if failure := pool.entry()(own_slots):
                return failure
            samples.append(timing.sample(self._launches[first:end], time.perf_counter() - start))
        return 0


def _encode(draft: Draft, inputs: int, fresh: dict[Storage, int]) -> array.array[int]:
    words: list[Any] = []
    starts, first_buffer = [], _FIRST_INPUT + inputs
    for launch in draft.launches:
        assert FIRST_OPERAND + len(launch.operands) <= runner.FRAME_WORDS
        starts.append(len(words))
        length, (count, times) = (
            len(runner.Record._fields) + 3 * len(launch.operands) + len(launch.words),
            launch.repeats,
        )
        rewind = len(words) + length - starts[-count] if count else 0
        words += runner.Record(launch.kernel, launch.tasks, len(launch.operands), length, rewind, times)
        for storage, offset, step in launch.operands:
            storage = draft.hosts.get(storage, storage)
            if storage.position is not None:
                words += _FIRST_INPUT + storage.position, offset, step
            elif storage in fresh:
                words += first_buffer + fresh[storage], offset, step
            else:
                words += first_buffer + len(fresh), draft.offsets[storage] + offset, step
        words += launch.words
    return array.array("q", [*words, 0])
