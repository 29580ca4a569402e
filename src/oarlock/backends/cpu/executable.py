"""A plan: a table of launches that runs in one native call, outside the GIL."""

from __future__ import annotations

import array
import itertools
import struct
import time
import weakref
from collections.abc import Sequence
from typing import Any

from oarlock.backends.allocator import Buffer, size_class
from oarlock.backends.array import Array
from oarlock.backends.base import CheckFailed, Partly
from oarlock.backends.cpu import long_plans, overlap, pool, runner, timing
from oarlock.backends.cpu.blueprint import FIRST_INPUT, Blueprint
from oarlock.backends.cpu.pool import Pool
from oarlock.backends.cpu.timing import timer
from oarlock.ir.cache import BoundedCache
from oarlock.passes import memory

_new, _ADDRESS = object.__new__, itertools.repeat("address")


class CpuExecutable:
    def __init__(self, blueprint: Blueprint) -> None:
        self._outputs, self._failures, self._subjects = blueprint.outputs, blueprint.failures, blueprint.subjects
        try:
            self._table, sizes = array.array("q", blueprint.table), list(blueprint.buffers)
        except OverflowError:
            raise MemoryError("cannot allocate a tensor of more than 2**63 bytes.") from None
        if blueprint.blocks:
            offsets, total = memory.pack(blueprint.blocks, blueprint.spans)
            for word, block in blueprint.block_words:
                self._table[word] += offsets[block]
            sizes.append(total)
        self._sizes, self._address = [size_class(size) for size in sizes], self._table.buffer_info()[0]
        # What a run allocates: its outputs and its arena.
        self.peak_bytes = sum(sizes)
        self._pack = struct.Struct(f"{FIRST_INPUT}q{blueprint.input_kinds}{len(sizes)}q").pack
        self._enter = pool.entry() if blueprint.subjects else None
        work, self._first_overwrite = long_plans.work_of(blueprint.subjects), blueprint.first_overwrite
        self._is_long, self._settled = long_plans.is_long(work), blueprint.settled
        self.may_overlap = work >= overlap.LEAST_WORK and self._first_overwrite < len(self._table) - 1

    def run(self, operands: Sequence[Any], urgent: Sequence[int] | None = None) -> list[Array]:
        """If it `may_overlap`, it can be given the positions of `urgent` outputs, and return once those are ready."""
        # Plain loops, since before Python 3.12 a comprehension costs a call.
        words, buffers, results = [*map(getattr, operands, _ADDRESS, operands)], [], []
        for size in self._sizes:
            buffers.append(buffer := Buffer(size))
            words.append(buffer.block[1])
        for spec, at, offset in self._outputs:
            result = _new(Array)
            if at >= 0:
                result.spec, result.buffer, result.address = spec, buffers[at], buffers[at].block[1] + offset
            else:
                result.spec, result.buffer, result.address = spec, operands[~at].buffer, words[~at] + offset
            results.append(result)
        if self._enter is None:
            return results
        slots = self._pack(self._address, Pool.address or Pool.start(), Pool.caller.address, *words)
        if timer.samples is not None:
            failure = self._run_timed(slots, timer.samples)
        elif self._is_long:
            return self._run_long(slots, (operands, buffers), results)
        elif urgent is not None and Pool.threads > 1:
            return self._run_overlapped(slots, (operands, buffers), results, urgent)
        else:
            try:
                failure = self._enter(slots)
            except BaseException as interruption:
                # A signal's handler runs only once the plan is over, by when it may have overwritten its inputs.
                if not Pool.caller.status[0]:
                    interruption.finish = results.copy  # type: ignore[attr-defined]
                raise
        if failure:
            raise CheckFailed(self._failures[failure - 1], int(Pool.caller.status[1]))
        return results

    def _run_long(self, slots: bytes, memory: Any, results: list[Array]) -> list[Array]:
        errand = long_plans.Errand(self._table, self._first_overwrite, slots[8 * FIRST_INPUT :], memory)
        try:
            errand.run()
            failure, value = errand.status.tolist()
        except BaseException as interruption:
            if not errand.cancel():

                def finish() -> list[Array]:
                    errand.wait()
                    return results

                interruption.finish = finish  # type: ignore[attr-defined]
            raise
        if failure:
            raise CheckFailed(self._failures[failure - 1], value)
        return results

    def _run_overlapped(self, slots: bytes, memory: Any, results: list[Array], urgent: Sequence[int]) -> Partly:
        # Every check comes before the first overwrite.
        split = max([self._first_overwrite, *[self._settled[at] for at in urgent]])
        run = overlap.SharedRun(self._table, split, slots[8 * FIRST_INPUT :], memory)
        partly = Partly(results, run.finish)
        try:
            run.begin()
            failure, value = run.status.tolist()
        except BaseException as interruption:
            if run.has_begun and not run.status[0]:
                interruption.finish = partly.finish  # type: ignore[attr-defined]
            raise
        if failure:
            run.finish()
            raise CheckFailed(self._failures[failure - 1], value)
        return partly

    def _run_timed(self, slots: bytes, samples: list[timing.Sample]) -> int:
        starts = [0]
        groups: list[tuple[int, int]] = []
        for at, subject in enumerate(self._subjects):
            starts.append(starts[-1] + self._table[starts[-1] + runner.Record._fields.index("length")])
            first = at + 1 - max(subject.repeats[0], 1)
            groups[len(groups) - (at - first) :] = [(first, at + 1)]
        for first, end in groups:
            table = self._table[starts[first] : starts[end]] + array.array("q", [0])
            own_slots, start = struct.pack("q", table.buffer_info()[0]) + slots[8:], time.perf_counter()
            if failure := pool.entry()(own_slots):
                return failure
            samples.append(timing.sample(self._subjects[first:end], time.perf_counter() - start))
        return 0


# For each model, known by its first fixed array, what its preludes made. Plans for all input sizes share these.
_prepared: weakref.WeakKeyDictionary[Array, BoundedCache[Any, Any]] = weakref.WeakKeyDictionary()


class FoldingExecutable(CpuExecutable):
    """A plan that packs its fixed inputs, and does all else that depends on them alone, only when they change."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self._fixed, self._prelude = blueprint.fixed, CpuExecutable(blueprint.prelude)
        # What tells this prelude from others, and the bytes that it makes. Bytes remember their hash.
        self.packing = (
            self._prelude._table.tobytes() + repr(blueprint.prelude.outputs).encode(),
            sum(blueprint.prelude.buffers),
        )

    def run(self, operands: Sequence[Any], urgent: Sequence[int] | None = None) -> list[Array]:
        first, *others = fixed = [operands[at] for at in self._fixed]
        cache = _prepared.get(first) or _prepared.setdefault(first, BoundedCache(4))
        key = self.packing, *map(id, others)
        # Holding the other arrays keeps their ids from being used again.
        made, _ = cache.get(key) or cache.remember(key, (self._prepare(fixed), others))
        return super().run([*operands, *made], urgent)

    def _prepare(self, fixed: Sequence[Any]) -> list[Array]:
        try:
            return self._prelude.run(fixed)
        except BaseException as interruption:
            vars(interruption).pop("finish", None)  # That would give the prelude's results for the plan's.
            raise
