"""Runs several kernels, one after another, on each chunk of a problem.

What passes between them lies in the thread's own memory. So it stays in that core's caches, and takes no room in the
plan's arena.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock.backends.cpu import launch
from oarlock.backends.cpu.builder import Function
from oarlock.backends.cpu.isa import Isa
from oarlock.backends.cpu.launch import Launch, Operand

_MOST_OPERANDS = 64


class Stage(NamedTuple):
    """A launch whose operands move by their `step` from chunk to chunk, and whose task numbers move by `task_step`.

    A storage's position says which of the chain's operands it is. One with none is the thread's own memory.
    """

    launch: Launch
    task_step: Any = 0


class _Header(NamedTuple):
    """The start of a stage in the chain's words. A position, offset and step for each operand follow."""

    kernel: Any
    tasks: Any
    task_step: Any
    operands: Any
    length: Any


def plan_chain(isa: Isa, stages: Sequence[Stage], chunks: Any, operands: Sequence[Operand], subject: Any) -> Launch:
    words: list[Any] = [len(stages)]
    for (kernel, tasks, own, own_words, *_), task_step in stages:
        assert len(own) <= _MOST_OPERANDS
        words += _Header(kernel, tasks, task_step, len(own), len(_Header._fields) + 3 * len(own) + len(own_words))
        for storage, offset, step in own:
            words += -1 if storage.position is None else storage.position, offset, step
        words += own_words
    return Launch(_chain_kernel(isa), chunks, operands, words, subject)


@launch.compiled
def _chain_kernel(isa: Isa) -> Function:
    code = launch.new_kernel()
    frame, words, chunk, scratch = code.parameters
    private, place = scratch.at(launch.KERNEL_SCRATCH_BYTES, "i8"), code.variable(words.at(1))
    inner_frame = code.stack("i64", launch.FIRST_OPERAND + _MOST_OPERANDS)
    with code.loop(0, words.load()):
        stage = launch.read_words(place.get(), _Header, ("kernel",))
        operands = place.get().at(len(_Header._fields))
        with code.loop(0, stage.operands) as at:
            position, offset, step = (operands.at(at * 3 + part).load() for part in range(3))
            start = (position < 0).select(private, frame.at(position + launch.FIRST_OPERAND).load("ptr"))
            inner_frame.at(at + launch.FIRST_OPERAND).store(start.at(offset + step * chunk, "i8"))
        scratch.store(-1)
        with code.loop(0, stage.tasks) as task:
            code.call(
                stage.kernel, [inner_frame, operands.at(stage.operands * 3), chunk * stage.task_step + task, scratch]
            )
        place.set(place.get().at(stage.length))
    return code
