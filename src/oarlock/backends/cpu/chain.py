"""Runs several kernels, one after another, on each chunk of a problem.

No thread waits for another on the way, and what passes between the kernels stays in one core's caches.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock.backends.cpu import launch
from oarlock.backends.cpu.builder import Function
from oarlock.backends.cpu.isa import Isa
from oarlock.backends.cpu.launch import Launch, Operand

_MOST_OPERANDS = 1024


class Stage(NamedTuple):
    """A launch whose operands move by their `step` from chunk to chunk, and whose task numbers move by `task_step`.

    A storage's position says which of the chain's operands it is. One with none is the thread's own memory, which takes
    no room in the plan's arena.
    """

    launch: Launch
    task_step: Any = 0
    # How far each operand moves each time that the chain is repeated.
    time_steps: Sequence[Any] = ()


class Chain(NamedTuple):
    stages: Sequence[Stage]
    chunks: Any
    # How often each chunk goes through the stages.
    times: Any = 1
    # As many stages again, if the last chunk needs its own.
    last_stages: Sequence[Stage] = ()


class _Header(NamedTuple):
    """The chain's first words. The stages follow."""

    stages: Any
    times: Any
    last_chunk: Any
    # How many words after the others the last chunk's stages begin.
    last_start: Any


class _StageHeader(NamedTuple):
    """A position, an offset and two steps for each operand follow, and then the launch's words."""

    kernel: Any
    tasks: Any
    task_step: Any
    operands: Any
    length: Any


def _words_of(stages: Sequence[Stage]) -> list[Any]:
    words: list[Any] = []
    for (kernel, tasks, operands, own_words, *_), task_step, time_steps in stages:
        assert len(operands) <= _MOST_OPERANDS
        length = len(_StageHeader._fields) + 4 * len(operands) + len(own_words)
        words += _StageHeader(kernel, tasks, task_step, len(operands), length)
        for (storage, offset, step), time_step in zip(operands, time_steps or [0] * len(operands)):
            words += -1 if storage.position is None else storage.position, offset, step, time_step
        words += own_words
    return words


def plan_chain(isa: Isa, chain: Chain, operands: Sequence[Operand], subject: Any) -> Launch:
    words = _words_of(chain.stages)
    header = _Header(len(chain.stages), chain.times, chain.chunks - 1, len(words) if chain.last_stages else 0)
    return Launch(_chain_kernel(isa), chain.chunks, operands, [*header, *words, *_words_of(chain.last_stages)], subject)


@launch.compiled
def _chain_kernel(isa: Isa) -> Function:
    code = launch.new_kernel()
    frame, words, chunk, scratch = code.parameters
    header, private = launch.read_words(words, _Header), scratch.at(launch.KERNEL_SCRATCH_BYTES, "i8")
    inner_frame = code.stack("i64", launch.FIRST_OPERAND + _MOST_OPERANDS)
    with code.loop(0, header.times) as time:
        with code.when(frame.load_shared().ne(0)):  # The plan has been cancelled.
            code.leave()
        place = code.variable(words.at(chunk.eq(header.last_chunk).select(header.last_start, 0) + len(header)))
        with code.loop(0, header.stages):
            stage = launch.read_words(place.get(), _StageHeader, ("kernel",))
            operands = place.get().at(len(stage))
            with code.loop(0, stage.operands) as at:
                position, offset, step, time_step = (operands.at(at * 4 + part).load() for part in range(4))
                start = (position < 0).select(private, frame.at(position + launch.FIRST_OPERAND).load("ptr"))
                inner_frame.at(at + launch.FIRST_OPERAND).store(
                    start.at(offset + step * chunk + time_step * time, "i8")
                )
            scratch.store(-1)
            own_words = operands.at(stage.operands * 4)
            with code.loop(0, stage.tasks) as task:
                code.call(stage.kernel, [inner_frame, own_words, chunk * stage.task_step + task, scratch])
            place.set(place.get().at(stage.length))
    return code
