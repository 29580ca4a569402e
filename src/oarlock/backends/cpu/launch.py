"""Kernel calls, and the convention that every kernel follows.

A kernel is `void kernel(ptr frame, ptr words, i64 task, ptr scratch)`. Its tasks may run in any order, on any thread.
- `frame` holds a failure's number and value, and then each operand's address, or the operand itself if it is a number.
- `words` holds the launch's sizes and strides.
- `scratch` belongs to the thread. Its first word is -1 at the thread's first task of a launch.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.backends.cpu import code_cache
from oarlock.backends.cpu.builder import Function, Register
from oarlock.backends.cpu.isa import Isa
from oarlock.passes.schedule import Access, Invocation, Output, Storage

FIRST_OPERAND = 2
# A thread's scratch is what any kernel may use, and then what passes along a chain of them.
KERNEL_SCRATCH_BYTES, PRIVATE_BYTES = 3 << 20, 8 << 20
SCRATCH_BYTES = KERNEL_SCRATCH_BYTES + PRIVATE_BYTES


class Operand(NamedTuple):
    """A place in memory, in bytes. Inside a scan it moves by `step` each time round."""

    storage: Storage
    offset: Any = 0
    step: Any = 0

    @staticmethod
    def of(access: Access) -> Operand:
        assert access.storage is not None
        return Operand(access.storage, access.offset * access.storage.dtype.itemsize)


class Launch(NamedTuple):
    kernel: int
    tasks: Any
    operands: Sequence[Operand]
    words: Sequence[Any]
    # For timing: the kind of kernel, and its sizes.
    subject: tuple[Any, tuple[Any, ...]]
    # The last launch of a scan's step says how many launches to repeat, and how often in all.
    repeats: tuple[int, Any] = (0, 0)
    origins: tuple[int, ...] = ()


class Draft(NamedTuple):
    """The launches that compute a graph, and where every value lives."""

    launches: list[Launch]
    outputs: list[Output]
    # Results that overwrite an operand, and the storage that each takes over.
    hosts: dict[Storage, Storage]
    # What is neither an input nor an output lives in an arena, from one step to another.
    spans: dict[Storage, tuple[int, int]]


def operands_of(step: Invocation) -> tuple[Operand, ...]:
    """Return where a primitive with a kernel of its own finds its operands, and then where its result goes."""
    return *map(Operand.of, step.operands), Operand(step.results[0])


def even_tasks(tasks: int, threads: int) -> int:
    """Round a number of tasks down, so that each thread gets the part that it had in the launch before."""
    return tasks - tasks % threads or max(tasks, 1)


def new_kernel() -> Function:
    return Function("kernel", ("ptr", "ptr", "i64", "ptr"))


def operand(frame: Register, position: int, element: str = "ptr") -> Register:
    return frame.at(FIRST_OPERAND + position).load(element)


def read_words(words: Register, layout: Any, addresses: Sequence[str] = ()) -> Any:
    """Load the named tuple `layout` from the start of `words`."""
    return layout(*[words.at(at).load("ptr" if name in addresses else "i64") for at, name in enumerate(layout._fields)])


def compiled(generate: Callable[..., Function]) -> Callable[..., int]:
    """Turn a generator of `(isa, *variant)` into a function that returns the address of that variant's code."""

    @functools.cache
    @functools.wraps(generate)
    def address(isa: Isa, *variant: Any) -> int:
        code = generate(isa, *variant)
        return code_cache.load(code.module_text(), isa, (code.name,))[0]

    return address
