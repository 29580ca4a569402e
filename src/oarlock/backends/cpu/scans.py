"""Plans a loop over time: the launches of one step, on operands that move, repeated natively.

Where the rows are independent and the weights fit in a core's cache, each thread takes some rows through all of time.
Otherwise the threads share each launch, and wait for each other after it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from oarlock.backends.cpu import sequences
from oarlock.backends.cpu.chain import Chain, Stage, plan_chain
from oarlock.backends.cpu.isa import Isa, level2_bytes
from oarlock.backends.cpu.launch import Draft, Launch, Operand
from oarlock.backends.cpu.offsets import extent
from oarlock.ir import dims
from oarlock.ir.dims import ceil_div
from oarlock.ir.graph import Graph
from oarlock.passes.memory import ALIGNMENT
from oarlock.passes.schedule import Invocation, Schedule, Step, Storage

# The rows in a thread's share.
_FEWEST_ROWS, _MOST_ROWS = 4, 48


class Shares(NamedTuple):
    """A step cut into shares of `rows`. The last has what is left."""

    count: Any
    rows: Any
    launches: list[Launch]
    last_launches: list[Launch]
    pitches: dict[Storage, Any]
    # For timing: all the rows, and the multiply-adds for each.
    sizes: tuple[Any, Any]


class TimeStep(NamedTuple):
    draft: Draft
    # If there are shares, they hold the launches.
    shares: Shares | None


def working_offsets(draft: Draft) -> list[Any]:
    """Return offsets that give each value in the step's arena a place of its own, and then the total."""
    sizes = [ceil_div(storage.nbytes, ALIGNMENT) * ALIGNMENT for storage in draft.spans]
    return list(itertools.accumulate(sizes, initial=0))


def _rows_in_share(rows: int, threads: int) -> int:
    return max(ceil_div(rows, ceil_div(rows, _MOST_ROWS * threads) * threads), _FEWEST_ROWS)


def share_rows(
    step: Graph, schedule: Schedule, carried: int, threads: int, launch_alone: Callable[[Step], Launch]
) -> Shares | None:
    """Cut a step by its rows, if that can be done and is worth it. It changes no bit."""
    if threads == 1 or not carried or not step.inputs[0].shape:
        return None
    rows = step.inputs[0].shape[0]
    if rows < 2 * _FEWEST_ROWS or (pitches := sequences.row_pitches(schedule, carried, rows)) is None:
        return None
    products = [part.node.attrs[0] for part in schedule.steps if isinstance(part, Invocation)]
    weights = sum([work.columns.size * extent(work.depth) for work in products])
    if not products or weights * step.inputs[0].dtype.itemsize > level2_bytes():
        return None
    each = dims.lift(_rows_in_share, rows, threads)
    count = ceil_div(rows, each)
    first, last = (
        [launch_alone(sequences.first_rows(part, size)) for part in schedule.steps]
        for size in (each, rows - (count - 1) * each)
    )
    return Shares(count, each, first, last, pitches, (rows, weights))


def launches_of(scan: Invocation, isa: Isa) -> list[Launch]:
    length, (draft, shares) = scan.node.attrs[1], scan.node.attrs[5]
    if not length or not (draft.launches or shares):
        return []
    rehome = _homes(scan)
    if shares:
        return [_as_chain(shares, rehome, length, isa)]
    assert not any(launch.repeats[0] for launch in draft.launches), "scans do not nest"
    launches = [launch._replace(operands=list(map(rehome, launch.operands))) for launch in draft.launches]
    return [*launches[:-1], launches[-1]._replace(repeats=(len(launches), length))]


def _as_chain(shares: Shares, rehome: Callable[[Operand], Operand], length: Any, isa: Isa) -> Launch:
    positions: dict[Storage, int] = {}

    def stage(launch: Launch) -> Stage:
        homes, operands = list(map(rehome, launch.operands)), []
        for own, (storage, offset, _) in zip(launch.operands, homes):
            given = Storage(0, storage.dtype, positions.setdefault(storage, len(positions)))
            operands.append(Operand(given, offset, shares.rows * shares.pitches[own.storage]))
        return Stage(launch._replace(operands=operands), time_steps=[home.step for home in homes])

    chain = Chain(list(map(stage, shares.launches)), shares.count, length, list(map(stage, shares.last_launches)))
    return plan_chain(isa, chain, list(map(Operand, positions)), ("recurrent product", (length, *shares.sizes)))


def _homes(scan: Invocation) -> Callable[[Operand], Operand]:
    """Return a function from an operand of the step to where that is at first, and how it moves with time."""
    step, length, carried, sliced, reverse, (draft, _), _ = scan.node.attrs
    *stacks, working = scan.results

    def moving(start: Operand, stride: Any, backwards_from: Any) -> Operand:
        distance = stride * start.storage.dtype.itemsize
        if reverse:
            return Operand(start.storage, start.offset + backwards_from * distance, -distance)
        return start._replace(step=distance)

    inputs = [moving(Operand(stack), y.size, length) for stack, y in zip(stacks[:carried], step.outputs)]
    inputs += [moving(Operand.of(access), access.strides[0], length - 1) for access in scan.operands[:sliced]]
    inputs += [Operand.of(access) for access in scan.operands[sliced:]]
    homes = {storage: Operand(working, offset) for storage, offset in zip(draft.spans, working_offsets(draft))}
    for at, (stack, y, output) in enumerate(zip(stacks, step.outputs, draft.outputs)):
        start = Operand(stack, y.size * y.dtype.itemsize if at < carried and not reverse else 0)
        homes[draft.hosts.get(output.storage, output.storage)] = moving(start, y.size, length - 1)

    def rehome(operand: Operand) -> Operand:
        storage = draft.hosts.get(operand.storage, operand.storage)
        home = homes[storage] if storage.position is None else inputs[storage.position]
        return home._replace(offset=home.offset + operand.offset)

    return rehome
