"""Takes a graph through the passes to a draft: the launches that compute it, and where every value lives."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock.backends.base import Options
from oarlock.backends.cpu.grouped import plan_lanewise
from oarlock.backends.cpu.isa import Isa
from oarlock.backends.cpu.launch import Launch, Operand
from oarlock.backends.cpu.loop_plan import plan_loop
from oarlock.backends.cpu.lowering import lower
from oarlock.backends.cpu.tile_plan import plan_tiles
from oarlock.backends.cpu.winograd_plan import plan_chained, plan_transform
from oarlock.ir import debug, origins
from oarlock.ir.dims import ceil_div
from oarlock.ir.graph import Graph
from oarlock.ir.prims import Failure
from oarlock.ir.value import Value
from oarlock.passes import epilogues, memory
from oarlock.passes.fuse import fuse
from oarlock.passes.schedule import Invocation, Loop, Output, Schedule, Step, Storage

_PLANNERS = {"tiles": plan_tiles, "lanewise": plan_lanewise, "transform": plan_transform, "winograd": plan_chained}


class Draft(NamedTuple):
    launches: list[Launch]
    outputs: list[Output]
    # Results that overwrite an operand, and the storage that each takes over.
    hosts: dict[Storage, Storage]
    # What is neither an input nor an output lives in an arena, from one step to another.
    spans: dict[Storage, tuple[int, int]]


def run_passes(graph: Graph, donated: tuple[int, ...], options: Options) -> tuple[Schedule, dict[Storage, Storage]]:
    """Return a lowered graph's steps, and the storage that each result written in place takes over."""
    schedule = fuse(graph, options.fuse)
    if options.fuse:
        epilogues.attach(schedule, donated, _offer_of)
    if not options.reuse_in_place:
        return schedule, {}
    memory.hoist_final_writes(schedule, donated)
    return schedule, memory.reuse_in_place(schedule, donated)


def _offer_of(node: Value) -> epilogues.Offer | None:
    """Say what epilogues the kernel for `node` takes. One that leaves partial sums takes none."""
    work = node.attrs[0]
    if node.prim == "tiles" and type(work.parts) is int and work.parts == 1:
        return epilogues.Offer(work.columns.size, has_offsets=True)
    if node.prim == "transform" or (node.prim == "lanewise" and work.part is None):
        return epilogues.Offer(work.channels, has_offsets=False)
    if node.prim == "winograd" and work.part is None:
        return epilogues.Offer(work.outputs, has_offsets=False)
    return None


class Planner:
    def __init__(self, isa: Isa, threads: int, options: Options) -> None:
        self.isa, self.threads, self.options = isa, threads, options
        self.failures: list[Failure] = []

    def lower(self, graph: Graph, fixed: Sequence[Value]) -> Graph:
        return debug.after_pass("lowering", lower(graph, self.isa, self._draft_step, fixed))

    def _launches(self, step: Step) -> list[Launch]:
        if isinstance(step, Loop):
            return [plan_loop(step, self.isa, self.threads, self.failures)]
        return _unroll(step) if step.node.prim == "scan" else [_PLANNERS[step.node.prim](step, self.isa, self.threads)]

    def _draft_step(self, step: Graph) -> tuple[Draft, Any]:
        draft = self.draft(step, ())
        return draft, _end_to_end(draft)[-1]

    def draft(self, graph: Graph, donated: tuple[int, ...]) -> Draft:
        schedule, hosts = run_passes(graph, donated, self.options)
        launches: list[Launch] = []
        for step in schedule.steps:
            steps = origins.steps_of(step.serials)
            launches += [launch._replace(origins=steps) if steps else launch for launch in self._launches(step)]
        kept = {hosts.get(output.storage, output.storage) for output in schedule.outputs}
        spans = {
            s: span for s, span in memory.lifetimes(schedule, hosts).items() if s.position is None and s not in kept
        }
        spans = spans if self.options.share_buffers else dict.fromkeys(spans, (0, 0))
        return Draft(launches, schedule.outputs, hosts, spans)


def _end_to_end(draft: Draft) -> list[Any]:
    """Return offsets that give each value in the arena a place of its own, and then the total."""
    sizes = [ceil_div(storage.nbytes, memory.ALIGNMENT) * memory.ALIGNMENT for storage in draft.spans]
    return list(itertools.accumulate(sizes, initial=0))


def _unroll(scan: Invocation) -> list[Launch]:
    """Return the launches of a scan's step, on operands that move with time, with the last marked to repeat them."""
    step, length, carried, sliced, reverse, draft, _ = scan.node.attrs
    *stacks, working = scan.results
    if not length or not draft.launches:
        return []

    def moving(start: Operand, stride: Any, backwards_from: Any) -> Operand:
        distance = stride * start.storage.dtype.itemsize
        return (
            Operand(start.storage, start.offset + backwards_from * distance, -distance)
            if reverse
            else start._replace(step=distance)
        )

    inputs = [moving(Operand(stack), y.size, length) for stack, y in zip(stacks[:carried], step.outputs)]
    inputs += [moving(Operand.of(access), access.strides[0], length - 1) for access in scan.operands[:sliced]]
    inputs += [Operand.of(access) for access in scan.operands[sliced:]]
    homes = {storage: Operand(working, offset) for storage, offset in zip(draft.spans, _end_to_end(draft))}
    for at, (stack, y, output) in enumerate(zip(stacks, step.outputs, draft.outputs)):
        after_initial = y.size * y.dtype.itemsize if at < carried and not reverse else 0
        homes[draft.hosts.get(output.storage, output.storage)] = moving(
            Operand(stack, after_initial), y.size, length - 1
        )

    def rehome(operand: Operand) -> Operand:
        storage = draft.hosts.get(operand.storage, operand.storage)
        home = homes[storage] if storage.position is None else inputs[storage.position]
        return home._replace(offset=home.offset + operand.offset)

    assert not any(launch.repeats[0] for launch in draft.launches), "scans do not nest"
    launches = [launch._replace(operands=list(map(rehome, launch.operands))) for launch in draft.launches]
    return [*launches[:-1], launches[-1]._replace(repeats=(len(launches), length))]
