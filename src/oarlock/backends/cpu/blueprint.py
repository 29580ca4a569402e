"""A plan as plain data, in which any size may still be a Dim."""

from __future__ import annotations

from typing import Any, NamedTuple

from oarlock.backends.base import Options
from oarlock.backends.cpu import isa, runner
from oarlock.backends.cpu.launch import FIRST_OPERAND, Draft
from oarlock.backends.cpu.planner import Planner
from oarlock.backends.cpu.pool import Pool
from oarlock.backends.cpu.timing import Subject
from oarlock.ir.graph import Graph
from oarlock.ir.layout import Spec
from oarlock.ir.prims import Failure
from oarlock.passes import invariants
from oarlock.passes.schedule import Storage

# The runner's own slots come first, then one for each input, one for each new buffer, and one for the arena.
FIRST_INPUT = 3


class Blueprint(NamedTuple):
    table: list[Any]
    # A `struct` code for each input.
    input_kinds: str
    # The bytes of each new buffer.
    buffers: list[Any]
    # Each output's spec, its new buffer or the complement of an input's position, and its offset there.
    outputs: list[tuple[Spec, int, Any]]
    # The bytes and lifetime of each block of the arena, and the words of the table to which a block's offset is added.
    blocks: list[Any]
    spans: list[tuple[int, int]]
    block_words: list[tuple[int, int]]
    failures: list[Failure]
    subjects: list[Subject]
    # The word of the table before which no input is overwritten.
    first_overwrite: int
    # For each output, the word from which nothing touches it.
    settled: list[int]
    # The positions of the fixed inputs, and a Blueprint that makes further inputs from them.
    fixed: tuple[int, ...] = ()
    prelude: Any = None
    # The positions of complex Python numbers, whose imaginary parts follow the other inputs.
    complex_numbers: tuple[int, ...] = ()


def draw_up(graph: Graph, donated: tuple[int, ...], options: Options, target: isa.Isa | None = None) -> Blueprint:
    planner = Planner(target or isa.chosen(), Pool.threads, options)
    fixed = [graph.inputs[at] for at in options.fixed]
    graph = planner.lower(graph, fixed)
    if not fixed:
        return _flatten(planner, graph, donated)
    before, graph = invariants.split(graph, fixed)
    prelude = _flatten(Planner(planner.isa, planner.threads, options), before, ())
    return _flatten(planner, graph, donated)._replace(fixed=options.fixed, prelude=prelude)


def _flatten(planner: Planner, graph: Graph, donated: tuple[int, ...]) -> Blueprint:
    draft = planner.draft(graph, donated)
    roots = [draft.hosts.get(output.storage, output.storage) for output in draft.outputs]
    fresh = {root: at for at, root in enumerate(dict.fromkeys(root for root in roots if root.position is None))}
    outputs = [
        (spec, fresh[root] if root.position is None else ~root.position, offset * storage.dtype.itemsize)
        for (storage, offset, spec), root in zip(draft.outputs, roots)
    ]
    table, block_words, first_overwrite, ends = _encode(draft, FIRST_INPUT + len(graph.inputs), fresh)
    return Blueprint(
        table,
        "".join(["d" if x.prim == "scalar" and x.dtype.is_floating else "q" for x in graph.inputs]),
        [root.nbytes for root in fresh],
        outputs,
        [storage.nbytes for storage in draft.spans],
        list(draft.spans.values()),
        block_words,
        planner.failures,
        [Subject(*launch.subject, launch.repeats, launch.origins) for launch in draft.launches],
        first_overwrite,
        [ends.get(root, 0) for root in roots],
    )


class _Encoded(NamedTuple):
    table: list[Any]
    block_words: list[tuple[int, int]]
    first_overwrite: int
    # The word after the last launch, or scan, that touches each storage.
    ends: dict[Storage, int]


def _encode(draft: Draft, first_buffer: int, fresh: dict[Storage, int]) -> _Encoded:
    words: list[Any] = []
    overwrites, ends = [], {}
    starts, block_words, blocks = [], [], {storage: at for at, storage in enumerate(draft.spans)}
    for launch in draft.launches:
        assert FIRST_OPERAND + len(launch.operands) <= runner.FRAME_WORDS
        starts.append(len(words))
        length, (count, times) = (
            len(runner.Record._fields) + 3 * len(launch.operands) + len(launch.words),
            launch.repeats,
        )
        rewind = len(words) + length - starts[-count] if count else 0
        words += launch.kernel, launch.tasks, len(launch.operands), length, rewind, times
        for own, offset, step in launch.operands:
            storage = draft.hosts.get(own, own)
            if storage.position is not None:
                if storage is not own:
                    overwrites.append(starts[-1])
                words += FIRST_INPUT + storage.position, offset, step
            elif storage in fresh:
                words += first_buffer + fresh[storage], offset, step
            else:
                block_words.append((len(words) + 1, blocks[storage]))
                words += first_buffer + len(fresh), offset, step
        words += launch.words
        for part in draft.launches[len(starts) - max(count, 1) : len(starts)]:
            ends.update({draft.hosts.get(own, own): len(words) for own, _, _ in part.operands})
    return _Encoded([*words, 0], block_words, min(overwrites, default=len(words)), ends)
