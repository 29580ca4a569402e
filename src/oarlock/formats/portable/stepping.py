"""Lowers the routines of fluid's RNNs and beam search.

An RNN's input stays whole, and the list of its steps is only the count of those that have been taken.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from oarlock.capture import liveness, nest
from oarlock.capture.program import Instruction
from oarlock.formats.portable import ragged
from oarlock.formats.portable.frames import Frame, Held, like
from oarlock.formats.portable.pieces import counting, number, offsets_from, owners, rows_of, runs, spans
from oarlock.formats.portable.routines import joined, rule
from oarlock.ir import dtypes, prims
from oarlock.ir.value import Value


class _Steps(NamedTuple):
    """`length(*sources)` is the number of steps, and `take(time, *sources)` one of them."""

    sources: list[Held]
    length: Callable[..., Value]
    take: Callable[..., Value]


def _longest(x: Value, offsets: Value, *_: Value) -> Value:
    return spans(offsets)[1].max()


def _places_at(time: Value, offsets: Value) -> Value:
    """A sequence that has ended repeats its last step, and what comes of that is dropped."""
    starts, lengths = spans(offsets)
    return prims.maximum(starts + prims.minimum(time, lengths - 1), 0)


def _places_among_steps(offsets: Value) -> Value:
    """Return where each element of the sequences is, when their steps are laid end to end."""
    rows = counting(offsets.max())
    owner = owners(offsets, rows)
    return (rows - rows_of(offsets, owner)) * (offsets.shape[0] - 1) + owner


@rule("list_steps")
def _list_steps(frame: Frame, op: Instruction) -> Held:
    sources = list(map(frame.read, liveness.tensors_in(op.inputs)))
    if sources[1:]:
        steps = _Steps(sources, _longest, lambda time, x, offsets: rows_of(x, _places_at(time, offsets)))
    else:
        steps = _Steps(sources, lambda x: number(x.shape[0]), lambda time, x: rows_of(x, time))
    frame.stepped[id(op.outputs[0])] = steps
    return frame.read(0)


@rule("list_nested_steps")
def _list_nested_steps(frame: Frame, op: Instruction) -> list[Held]:
    def step(time: Value, x: Value, outer: Value, inner: Value) -> tuple[Value, Value]:
        rows, offsets = runs(*[rows_of(part, _places_at(time, outer)) for part in spans(inner)])
        return rows_of(x, rows), offsets

    sources = list(map(frame.read, op.inputs))
    frame.stepped[id(op.outputs[0])] = _Steps(sources, _longest, lambda *inputs: step(*inputs)[0])
    frame.stepped[id(op.outputs[1])] = _Steps(sources, _longest, lambda *inputs: step(*inputs)[1])
    return [frame.read(0), frame.read(0)]


@rule("has_steps")
def _has_steps(frame: Frame, op: Instruction) -> Held:
    steps, taken = frame.stepped[id(op.inputs[0])], frame.read(op.inputs[0])
    [name] = frame.compute(lambda time, *sources: time < steps.length(*sources), taken, *steps.sources)
    return Held(name, dtypes.bool_)


@rule("take_step")
def _take_step(frame: Frame, op: Instruction) -> Held:
    steps, taken = frame.stepped[id(op.inputs[0])], frame.read(op.inputs[0])
    frame.replace(op.inputs[0], taken._replace(name=frame.scope.op("Add", taken.name, frame.scope.scalar(1))))
    return like(op.outputs[0], frame.compute(steps.take, taken, *steps.sources)[0])


@rule("put_step")
def _put_step(frame: Frame, op: Instruction) -> None:
    items, value = map(frame.read, op.inputs)
    name = frame.scope.op("SequenceInsert", items.name, value.name)
    frame.replace(op.inputs[0], value._replace(name=name, is_list=True))


@rule("join_steps")
def _join_steps(frame: Frame, op: Instruction) -> Held:
    steps, offsets = op.inputs
    whole = joined(frame, steps, stack=offsets is None)
    if offsets is None:
        return like(op.outputs[0], whole.name)
    [name] = frame.compute(lambda x, level: rows_of(x, _places_among_steps(level)), whole, frame.read(offsets))
    return like(op.outputs[0], name)


@rule("join_nested_steps")
def _join_nested_steps(frame: Frame, op: Instruction) -> list[Held]:
    def join(x: Value, by_step: Value, outer: Value) -> tuple[Value, Value]:
        lengths = spans(by_step)[1].moveaxis(0, 1).reshape((-1,))
        rows, inner = runs(*[rows_of(part, _places_among_steps(outer)) for part in spans(offsets_from(lengths))])
        return rows_of(x, rows), inner

    steps, offsets, outer = op.inputs
    names = frame.compute(join, joined(frame, steps), joined(frame, offsets, 1, stack=True), frame.read(outer))
    return list(map(like, op.outputs, names))


@rule("run_cell")
def _run_cell(frame: Frame, op: Instruction) -> list[Held]:
    def run(*inputs: Value) -> list[Value]:
        supply = iter(inputs)
        return ragged.run_cell(*nest.map_leaves(lambda x: x if x is None else next(supply), op.inputs), **op.attrs)

    return list(map(like, op.outputs, frame.compute(run, *map(frame.read, liveness.tensors_in(op.inputs)))))


@rule("beam_search_decode")
def _beam_search_decode(frame: Frame, op: Instruction) -> list[Held]:
    by_source, by_prefix = frame.levels[id(op.inputs[0])]
    wholes = [*[joined(frame, x) for x in op.inputs], joined(frame, by_source, stack=True), joined(frame, by_prefix)]
    return list(map(like, op.outputs, frame.compute(lambda *xs: ragged.trace_back(*xs, **op.attrs), *wholes)))
