"""Takes a graph through the passes to a draft: the launches that compute it, and where every value lives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.backends.base import Options
from oarlock.backends.cpu import scans
from oarlock.backends.cpu.grouped import plan_lanewise
from oarlock.backends.cpu.isa import Isa
from oarlock.backends.cpu.launch import Draft, Launch
from oarlock.backends.cpu.loop_plan import plan_loop
from oarlock.backends.cpu.lowering import lower
from oarlock.backends.cpu.tile_plan import plan_tiles
from oarlock.backends.cpu.winograd_plan import plan_chained, plan_transform
from oarlock.ir import debug, origins
from oarlock.ir.graph import Graph
from oarlock.ir.prims import Failure
from oarlock.ir.value import Value
from oarlock.passes import epilogues, memory
from oarlock.passes.fuse import fuse
from oarlock.passes.schedule import Loop, Schedule, Step, Storage

_PLANNERS = {"tiles": plan_tiles, "lanewise": plan_lanewise, "transform": plan_transform, "winograd": plan_chained}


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
        return debug.after_pass("lowering", lower(graph, self.isa, self._plan_time_step, fixed))

    def _launches(self, step: Step, threads: int) -> list[Launch]:
        if isinstance(step, Loop):
            return [plan_loop(step, self.isa, threads, self.failures)]
        if step.node.prim == "scan":
            return scans.launches_of(step, self.isa)
        return [_PLANNERS[step.node.prim](step, self.isa, threads)]

    def _plan_time_step(self, step: Graph, carried: int) -> tuple[scans.TimeStep, Any]:
        schedule, hosts = run_passes(step, (), self.options)
        shares = scans.share_rows(step, schedule, carried, self.threads, lambda part: self._launches(part, 1)[0])
        draft = self._draft(schedule, hosts, [] if shares else schedule.steps)
        return scans.TimeStep(draft, shares), scans.working_offsets(draft)[-1]

    def draft(self, graph: Graph, donated: tuple[int, ...]) -> Draft:
        schedule, hosts = run_passes(graph, donated, self.options)
        return self._draft(schedule, hosts, schedule.steps)

    def _draft(self, schedule: Schedule, hosts: dict[Storage, Storage], to_launch: Sequence[Step]) -> Draft:
        launches: list[Launch] = []
        for step in to_launch:
            steps, own = origins.steps_of(step.serials), self._launches(step, self.threads)
            launches += [launch._replace(origins=steps) for launch in own] if steps else own
        kept = {hosts.get(output.storage, output.storage) for output in schedule.outputs}
        spans = {
            s: span for s, span in memory.lifetimes(schedule, hosts).items() if s.position is None and s not in kept
        }
        spans = spans if self.options.share_buffers else dict.fromkeys(spans, (0, 0))
        return Draft(launches, schedule.outputs, hosts, spans)
