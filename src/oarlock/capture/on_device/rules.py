"""What a Program's text tells about a branch or a loop: whether a device can run it, and who could notice a copy."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from typing import Any, NamedTuple

from oarlock.capture import liveness, routine
from oarlock.capture.convert.symbolic import python_value
from oarlock.capture.liveness import Key
from oarlock.capture.program import Block, Instruction, Program
from oarlock.core.operator import Operator

_PLAIN_ROUTINES = (
    *(routine.COND, routine.WHILE, routine.constant, routine.blank, python_value),
    *(routine.set_stop_gradient, routine.overwrite, *routine.MUTATIONS.values()),
)


class Rules(NamedTuple):
    is_random: bool
    # For each output: whether later instructions could tell it from a copy, by writing in place or asking `is`.
    is_watched: list[bool]
    # For each of a loop's initial values: whether nothing but the loop will see it again.
    is_private: list[bool]


def rules_for(op: Instruction, program: Program, finished: Collection[Key]) -> Rules | None:
    """Return None if the blocks do what only Python can. Nothing reads the `finished` keys after `op`."""
    if not all(map(_only_computes, op.blocks)):
        return None
    inner = [step for block in op.blocks for step in block.walk()]
    whole = program.global_block()
    aliases, own = liveness.Aliases(whole), set(map(id, (op, *inner)))
    later = [step for step in _from_outermost_loop(op, whole) if id(step) not in own]
    watched = aliases.roots([key for step in later for key in _told_from_copies(step)])
    shared = liveness.keys_in([(step.operands, [block.results for block in step.blocks]) for step in inner])
    shared |= liveness.keys_in([block.results for block in op.blocks])
    for step in whole.walk():
        if step is not op and getattr(step.action, "shares", False):
            shared |= liveness.keys_in([step.operands, step.outputs, [block.results for block in step.blocks]])
    defined = {id(y) for step in whole.walk() for y in step.outputs}
    return Rules(
        any(map(liveness.is_random, inner)),
        [aliases.root(id(y)) in watched for y in op.outputs],
        [id(x) in finished and id(x) in defined - shared for x in op.inputs],
    )


def _only_computes(block: Block) -> bool:
    made = liveness.keys_defined([y for step in block.ops for y in step.outputs])
    for step in block.ops:
        # A gradient for a tensor from outside would need the tape outside.
        is_local_gradient = step.action is routine.find_gradients and liveness.keys_in(step.inputs[1]) <= made
        if not (isinstance(step.action, Operator) or step.action in _PLAIN_ROUTINES or is_local_gradient):
            return False
    return all(_only_computes(inner) for step in block.ops for inner in step.blocks)


def _from_outermost_loop(op: Instruction, whole: Block) -> list[Instruction]:
    """Return the instructions that may run after `op`: those that follow it, and all of any loop around it."""

    def leads_to_op(step: Instruction) -> bool:
        is_loop = step.action is routine.WHILE
        return step is op or (is_loop and any(inner is op for block in step.blocks for inner in block.walk()))

    return list(itertools.dropwhile(lambda step: not leads_to_op(step), whole.walk()))


def _told_from_copies(step: Instruction) -> set[Any]:
    if step.action is python_value and step.attrs["function"] == "is_":
        return liveness.keys_in(step.inputs)
    return liveness.keys_in([step.inputs[at] for at in getattr(step.action, "writes", ())])
