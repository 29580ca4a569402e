"""Generates the native code that walks a plan's table and shares each launch's tasks out among the pool.

Each thread has a range of tasks in one word, and claims one by compare-and-swap: from the front of its own range, and
then from the back of the others'. A thread reads what to run only after a claim, so the caller never waits for one
that has claimed nothing.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from oarlock.backends.cpu import launch
from oarlock.backends.cpu.builder import Function, Register
from oarlock.backends.cpu.isa import Isa

# The pool's shared words, in cache lines by who writes them. CLOCK to YIELD are C functions.
THREADS, CLOCK, ACQUIRE, RELEASE, YIELD = range(5)
GENERATION, KERNEL, FRAME, WORDS, TICKET = range(16, 21)
DONE, BUSY, SLEEPERS = 32, 48, 64
FIRST_SEAT, SEAT_WORDS = 80, 32
# Each thread's seat.
RANGE, ASLEEP, LOCK, SCRATCH, POOL, NUMBER = 0, 16, 17, 18, 19, 20

# A caller's own memory is a frame, followed by its scratch.
FRAME_WORDS = 4096
# In nanoseconds. A worker stays awake long enough to bridge the Python between two operators or two small steps.
_YIELD_AFTER, _SLEEP_AFTER = 500_000, 5_000_000


class Record(NamedTuple):
    """The start of a launch in a table. A slot, offset and step for each operand follow, and then its words."""

    kernel: Any
    tasks: Any
    operands: Any
    length: Any
    # How many words back the next time step starts, and how many steps there are.
    rewind: Any
    times: Any


class Ticket(NamedTuple):
    """A run whose launches from the address `split` on belong to whichever thread takes it from the pool's TICKET."""

    slots: Any
    pool: Any
    split: Any
    stage: Any


STAGE = Ticket._fields.index("stage")
NEW, RUNNING, OVER = range(3)


def _seat(pool: Register, number: Any) -> Register:
    return pool.at(pool.code.index(number) * SEAT_WORDS + FIRST_SEAT)


def _float_mode(code: Function, isa: Isa) -> Register:
    if isa.is_x86:
        code.call("llvm.x86.sse.stmxcsr", [word := code.stack("i32")])
        return word.load("i32")
    return code.call("llvm.aarch64.get.fpcr", [], "i64") if isa.is_arm else code.index(0)


def _set_float_mode(mode: Register, isa: Isa) -> None:
    if isa.is_x86:
        (word := mode.code.stack("i32")).store(mode)
        mode.code.call("llvm.x86.sse.ldmxcsr", [word])
    elif isa.is_arm:
        mode.code.call("llvm.aarch64.set.fpcr", [mode])


def _flush_denormals(code: Function, isa: Isa) -> Register:
    mode = _float_mode(code, isa)
    _set_float_mode(mode | (0x8040 if isa.is_x86 else 1 << 24), isa)
    return mode


def _nanoseconds(pool: Register) -> Register:
    code = pool.code
    code.call(
        pool.at(CLOCK).load("ptr"), [code.constant(time.CLOCK_MONOTONIC, "i32"), now := code.stack("i64", 2)], "i32"
    )
    return now.load() * 10**9 + now.at(1).load()


def _spin(pool: Register, is_over: Callable[[], Register], label: str, isa: Isa, limit: int = 1 << 62) -> None:
    """Jump to `label` as soon as the wait is over, or go on after `limit` nanoseconds."""
    code, start = pool.code, pool.code.variable(0)
    with code.forever() as expired:
        with code.loop(0, 256):
            with code.when(is_over()):
                code.jump(label)
            if isa.is_x86:
                code.call("llvm.x86.sse2.pause", [])
            elif isa.is_arm:
                code.call("llvm.aarch64.hint", [code.constant(1, "i32")])
        now = _nanoseconds(pool)
        start.set(start.get().eq(0).select(now, start.get()))
        with code.when(now - start.get() > limit):
            code.jump(expired)
        # Whoever we wait for may need this very core. Yielding sooner would hand whole time slices to strangers.
        with code.when(now - start.get() > _YIELD_AFTER):
            code.call(pool.at(YIELD).load("ptr"), [], "i32")


def _take_tasks(module: Function) -> None:
    code = Function("take_tasks", ("ptr", "i64", "ptr"), module=module)
    pool, me, scratch = code.parameters
    threads, taken = pool.at(THREADS).load(), code.variable(0)
    with code.loop(0, threads) as distance, code.forever() as exhausted:
        word = _seat(pool, (me + distance) % threads).at(RANGE)
        seen = word.load_shared()
        begin, end = seen & 0xFFFFFFFF, seen >> 32
        with code.when(begin >= end):
            code.jump(exhausted)
        is_own = distance.eq(0)
        with code.when(word.compare_and_swap(seen, is_own.select(seen + 1, seen - (1 << 32)))):
            with code.when(taken.get().eq(0)):
                scratch.store(-1)
            kernel, frame, words = (pool.at(at).load("ptr") for at in (KERNEL, FRAME, WORDS))
            code.call(kernel, [frame, words, is_own.select(begin, end - 1), scratch])
            taken.set(taken.get() + 1)
    with code.when(taken.get() > 0):
        pool.at(DONE).add_shared(taken.get())


def _work(module: Function, isa: Isa) -> None:
    code = Function("work", ("ptr",), module=module)
    (seat,) = code.parameters
    pool = seat.at(POOL).load("ptr")
    _flush_denormals(code, isa)
    with code.forever():
        seen = pool.at(GENERATION).load_shared()
        ticket = pool.at(TICKET).load_shared()
        with code.when(ticket.ne(0)), code.when(pool.at(TICKET).compare_and_swap(ticket, 0)):
            _walk_remainder(ticket.convert("inttoptr", "ptr"), seat.at(NUMBER).load())
        code.call("take_tasks", [pool, seat.at(NUMBER).load(), seat.at(SCRATCH).load("ptr")])
        woken = code.fresh("woken")
        _spin(pool, lambda: pool.at(GENERATION).load_shared().ne(seen), woken, isa, _SLEEP_AFTER)
        seat.at(ASLEEP).store_shared(1)
        pool.at(SLEEPERS).store_shared(1)
        # Whoever clears the flag first decides: if it is the caller, it releases the lock, which must then be taken.
        with code.when(pool.at(GENERATION).load_shared().ne(seen)), code.when(seat.at(ASLEEP).compare_and_swap(1, 0)):
            code.jump(woken)
        code.call(pool.at(ACQUIRE).load("ptr"), [seat.at(LOCK).load("ptr"), code.constant(1, "i32")], "i32")
        code.label(woken)


def _announce(pool: Register) -> None:
    """Tell the workers that there is something new, and wake those that sleep."""
    code = pool.code
    pool.at(GENERATION).add_shared(1)
    with code.when(pool.at(SLEEPERS).load_shared().ne(0)):
        pool.at(SLEEPERS).store_shared(0)
        with (
            code.loop(1, pool.at(THREADS).load()) as number,
            code.when((seat := _seat(pool, number)).at(ASLEEP).compare_and_swap(1, 0)),
        ):
            code.call(pool.at(RELEASE).load("ptr"), [seat.at(LOCK).load("ptr")])


def _share(module: Function, isa: Isa) -> None:
    code = Function("share", ("ptr", "i64", "ptr", "ptr", "ptr", "i64", "ptr"), module=module)
    pool, me, kernel, frame, words, tasks, scratch = code.parameters
    threads = pool.at(THREADS).load()
    for at, value in ((KERNEL, kernel), (FRAME, frame), (WORDS, words)):
        pool.at(at).store(value)
    goal = pool.at(DONE).load_shared() + tasks
    with code.loop(0, threads) as number:
        begin, end = ((tasks * edge + threads - 1) // threads for edge in (number, number + 1))
        _seat(pool, number).at(RANGE).store_shared(end << 32 | begin, "release")
    _announce(pool)
    code.call("take_tasks", [pool, me, scratch])
    _spin(pool, lambda: pool.at(DONE).load_shared().eq(goal), done := code.fresh("done"), isa)
    code.label(done)


def _walk(module: Function, isa: Isa) -> None:
    """Run the launches from `start` to `stop` or the table's end, from seat `me`. Return a failure's number or 0."""
    code = Function("walk", ("ptr", "i64", "ptr", "ptr"), "i64", module=module)
    slots, me, start, stop = code.parameters
    pool, frame = (slots.at(at).load("ptr") for at in (1, 2))
    scratch, mode = frame.at(FRAME_WORDS), _flush_denormals(code, isa)
    frame.store(0)
    place, moment = code.variable(start), code.variable(0)
    with code.forever() as finished:
        with code.when(place.get().eq(stop) | place.get().load().eq(0) | frame.load().ne(0)):
            code.jump(finished)
        record = launch.read_words(place.get(), Record, ("kernel",))
        operands = place.get().at(len(Record._fields))
        with code.loop(0, record.operands) as at:
            slot, offset, step = (operands.at(at * 3 + part).load() for part in range(3))
            frame.at(at + launch.FIRST_OPERAND).store(slots.at(slot).load() + offset + step * moment.get())
        words, ran = operands.at(record.operands * 3), code.fresh("ran")
        # If another Python thread has the pool, this one works alone.
        with (
            code.when((record.tasks > 1) & (pool.at(THREADS).load() > 1)),
            code.when(pool.at(BUSY).compare_and_swap(0, 1)),
        ):
            code.call("share", [pool, me, record.kernel, frame, words, record.tasks, scratch])
            pool.at(BUSY).store_shared(0, "release")
            code.jump(ran)
        scratch.store(-1)
        with code.loop(0, record.tasks) as task:
            code.call(record.kernel, [frame, words, task, scratch])
        code.label(ran)
        again = moment.get() + 1 < record.times
        place.set(place.get().at(again.select(record.length - record.rewind, record.length)))
        moment.set(record.times.eq(0).select(moment.get(), again.select(moment.get() + 1, 0)))
    _set_float_mode(mode, isa)
    code.leave(frame.load())


def _read_ticket(ticket: Register) -> Ticket:
    return launch.read_words(ticket, Ticket, ("slots", "pool", "split"))


def _walk_remainder(ticket: Register, me: Any) -> None:
    code, (slots, _, split, _) = ticket.code, _read_ticket(ticket)
    code.call("walk", [slots, code.index(me), split, _nowhere(code)], "i64")
    ticket.at(STAGE).store_shared(OVER)


def _nowhere(code: Function) -> Register:
    return Register(code, "ptr", 1, "null")


def _begin(module: Function) -> None:
    code = Function("begin", ("ptr",), module=module)
    (ticket,) = code.parameters
    slots, pool, split, _ = _read_ticket(ticket)
    ticket.at(STAGE).store_shared(RUNNING)
    with code.when(code.call("walk", [slots, code.index(0), slots.load("ptr"), split], "i64").ne(0)):
        ticket.at(STAGE).store_shared(OVER)
        code.leave()
    with code.when(pool.at(TICKET).compare_and_swap(0, ticket.convert("ptrtoint", "i64"))):
        _announce(pool)
        code.leave()
    _walk_remainder(ticket, 0)


def _join(module: Function, isa: Isa) -> None:
    code = Function("join", ("ptr", "ptr"), module=module)
    ticket, frame = code.parameters
    pool, stage = _read_ticket(ticket).pool, ticket.at(STAGE)
    mode = _flush_denormals(code, isa)
    with code.forever() as over:
        seen = pool.at(GENERATION).load_shared()
        # If no worker has got to it, none is waited for.
        own = ticket.convert("ptrtoint", "i64")
        with code.when(pool.at(TICKET).load_shared().eq(own)), code.when(pool.at(TICKET).compare_and_swap(own, 0)):
            _walk_remainder(ticket, 0)
        with code.when(stage.load_shared().eq(OVER)):
            code.jump(over)
        code.call("take_tasks", [pool, code.index(0), frame.at(FRAME_WORDS)])
        news = code.fresh("news")
        _spin(pool, lambda: pool.at(GENERATION).load_shared().ne(seen) | stage.load_shared().eq(OVER), news, isa)
        code.label(news)
    _set_float_mode(mode, isa)


def generate(isa: Isa) -> Function:
    """Write `i64 run(ptr slots)`, which returns a failure's number or 0, and the workers' `work(ptr seat)`.

    The first slots are the table, which ends with a zero; the pool; and the caller's memory. `begin(ptr ticket)`
    runs a table up to its split and leaves the rest to a worker, whom `join(ptr ticket, ptr memory)` helps to the end.
    """
    code = Function("run", ("ptr",), "i64")
    _take_tasks(code)
    _share(code, isa)
    _walk(code, isa)
    _work(code, isa)
    _begin(code)
    _join(code, isa)
    (slots,) = code.parameters
    code.leave(code.call("walk", [slots, code.index(0), slots.load("ptr"), _nowhere(code)], "i64"))
    return code
