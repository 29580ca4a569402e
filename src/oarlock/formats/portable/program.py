"""Turns a whole Program, with its branches and loops, into one graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock.capture import liveness, routine, settling, stepping
from oarlock.capture.arrays import TensorArray
from oarlock.capture.program import Block, Instruction, Program
from oarlock.capture.pruning import pruned
from oarlock.capture.routine import Routine
from oarlock.core.state import using
from oarlock.core.tensor import Tensor
from oarlock.formats.portable import routines
from oarlock.formats.portable.frames import Frame, Held, like
from oarlock.formats.portable.scope import COUNT, FLAG, Body, Kind, Port, Target, Unsupported
from oarlock.ir import dtypes

_FLAG = Held("", dtypes.bool_)


class Model(NamedTuple):
    """A graph whose inputs have the Program's names, with what it stores and what is known of its values' types."""

    body: Body
    stored: dict[str, Any]
    kinds: dict[str, Kind]


class NotPortable(ValueError):
    """Its arguments say what stands in the way, one sentence for each instruction."""


class _Exporter:
    def __init__(self, program: Program, outputs: Sequence[Tensor]) -> None:
        operands = [(op.operands, [block.results for block in op.blocks]) for op in program.global_block().walk()]
        self.read = liveness.keys_in([operands, outputs])
        self.problems: dict[str, None] = {}

    def _is_read(self, y: Tensor | None) -> bool:
        return y is not None and not self.read.isdisjoint(liveness.keys_defined([y]))

    def run(self, frame: Frame, block: Block) -> None:
        for op in block.ops:
            try:
                self._lower(frame, op)
            except Unsupported as error:
                self.problems[f"{op.action.name}{op.line and f' (at {op.line})'}: {error}."] = None
                for y in filter(lambda y: y is not None, op.outputs):
                    frame.define(y, like(y, "unsupported"))

    def _lower(self, frame: Frame, op: Instruction) -> None:
        results: Sequence[Held | None]
        if op.blocks:
            results = (self._branch if op.action is routine.COND else self._loop)(frame, op)
        elif isinstance(op.action, Routine):
            if op.action.name not in routines.RULES:
                raise Unsupported("it runs in Python")
            found = routines.RULES[op.action.name](frame, op)
            results = found if isinstance(found, list) else [found]
            if any(self._is_read(y) for y in op.outputs[len(results) :]):
                raise Unsupported("only its first result can be exported")
        else:
            attrs = {name: frame.settings(value) for name, value in op.attrs.items()}
            wanted = [like(y) if not at or self._is_read(y) else None for at, y in enumerate(op.outputs)]
            results = frame.call(op.action, op.inputs, attrs, wanted)
            if getattr(op.action, "shares", False):
                frame.entangled.update([id(frame.root(op.inputs[0])), *map(id, op.outputs)])
            if getattr(op.action, "is_view", False):
                frame.note_view(op.outputs[0], op.inputs[0], op.action, attrs)
        for y, held in zip(op.outputs, results):
            if y is not None and held is not None:
                frame.define(y, held)

    def _changed_by(self, frame: Frame, op: Instruction) -> list[Tensor]:
        """Return the tensors from outside whose memory the instruction's blocks change in place."""
        parents: dict[int, Tensor] = {}
        found: dict[int, Tensor] = {}
        inner = set(map(id, op.outputs))
        for step in (step for block in op.blocks for step in block.walk()):
            inner.update(map(id, step.outputs))
            if getattr(step.action, "is_view", False):
                parents[id(step.outputs[0])] = step.inputs[0]
            for at in getattr(step.action, "writes", ()) if step.action is not routine.set_stop_gradient else ():
                target = step.inputs[at]
                while id(target) in parents:
                    target = parents[id(target)]
                if id(target) not in inner:
                    found |= {id(x): x for x in (frame.root(target), *frame.levels.get(id(target), ()))}
        return list(found.values())

    def _results(self, frame: Frame, block: Block, forms: list[Held], changed: list[Tensor]) -> list[tuple[str, Kind]]:
        return [(frame.converted(x, form), form.kind) for x, form in zip([*block.results, *changed], forms)]

    def _finish(self, frame: Frame, names: list[str], forms: list[Held], changed: list[Tensor]) -> list[Held]:
        found = [form._replace(name=name) for name, form in zip(names, forms)]
        for tensor, held in zip(changed, found[len(found) - len(changed) :]):
            frame.replace(tensor, held)
        return found

    def _branch(self, frame: Frame, op: Instruction) -> list[Held]:
        changed, arms = self._changed_by(frame, op), [Frame(frame), Frame(frame)]
        for arm, block in zip(arms, op.blocks):
            self.run(arm, block)
        forms = []
        for y, *results in zip(op.outputs, *[block.results for block in op.blocks]):
            forms.append(like(y, is_list=any(arm.is_list(x) for arm, x in zip(arms, results))))
            roots = [arm.root(x) for arm, x in zip(arms, results) if isinstance(x, Tensor)]
            if shared := [id(root) for root in roots if id(root) in frame.values or id(root) in frame.entangled]:
                frame.entangled.update([id(y), *shared])
        forms += map(frame.read, changed)
        if not forms:
            return []
        then, orelse = (
            arm.scope.body([], self._results(arm, block, forms, changed)) for arm, block in zip(arms, op.blocks)
        )
        test = frame.converted(op.inputs[0], _FLAG)
        names = frame.scope.many("If", len(forms), test, then_branch=then, else_branch=orelse)
        return self._finish(frame, names, forms, changed)

    def _test(self, outer: Frame, op: Instruction, names: Sequence[str], forms: list[Held]) -> str:
        frame = Frame(outer, inline=True)
        for y, name, form in zip(op.outputs, names, forms):
            frame.define(y, form._replace(name=name))
        self.run(frame, op.blocks[0])
        return frame.converted(op.blocks[0].results[0], _FLAG)

    def _loop(self, frame: Frame, op: Instruction) -> list[Held]:
        changed, inner, scope = self._changed_by(frame, op), Frame(frame), frame.scope
        forms = [like(y, is_list=frame.is_list(x)) for y, x in zip(op.outputs, op.inputs)]
        forms += map(frame.read, changed)
        frame.entangled.update(map(id, op.outputs))
        initial = [frame.converted(x, form) for x, form in zip([*op.inputs, *changed], forms)]
        inputs = scope.ports([COUNT, FLAG, *[form.kind for form in forms]])
        for y, held in zip(op.outputs, self._finish(inner, [x.name for x in inputs[2:]], forms, changed)):
            inner.define(y, held)
        self.run(inner, op.blocks[1])
        results = self._results(inner, op.blocks[1], forms, changed)
        again = self._test(inner, op, [name for name, _ in results], forms)
        body = inner.scope.body(inputs, [(again, FLAG), *results])
        names = scope.many("Loop", len(forms), "", self._test(frame, op, initial, forms), *initial, body=body)
        frame.entangled.update(id(frame.root(x)) for x in op.inputs if isinstance(x, Tensor))
        forms = _with_elements_known(inner, forms, changed)
        return self._finish(frame, names, forms, changed)


def _with_elements_known(inner: Frame, forms: list[Held], changed: list[Tensor]) -> list[Held]:
    """An RNN's list of results learns the shape of its elements only in the loop."""
    carried = len(forms) - len(changed)
    return forms[:carried] + [inner.read(x) if form.is_list else form for x, form in zip(changed, forms[carried:])]


def lower(program: Program, target: Target, more: Sequence[Tensor] = ()) -> Model:
    """Return the graph that computes the Program's outputs and then `more`, or raise NotPortable."""
    outputs = [*liveness.tensors_in(program.outputs), *more]
    program = program.copy()
    settling.settle(program)
    program = pruned(program, program.inputs, outputs)
    exporter, frame = _Exporter(program, outputs), Frame(target)
    for op in program.global_block().walk():
        if op.action is stepping.write_offsets:
            levels = frame.levels.setdefault(id(op.inputs[0]), [])
            levels += [TensorArray([-1], dtypes.int64) for _ in op.inputs[2][len(levels) :]]
    for x in program.inputs:
        frame.define(x, like(x, x.name))
        for axis, symbol in liveness.measures_when_given(x):
            frame.scope.measure(symbol, x.name, axis)
    with using(tracer=None):
        exporter.run(frame, program.global_block())
        results = [(y.name, y.kind) for y in map(frame.read, outputs)]
    if exporter.problems:
        raise NotPortable(*exporter.problems)
    inputs = [Port(x.name, like(x).kind) for x in program.inputs]
    return Model(frame.scope.body(inputs, results), frame.scope.stored, frame.scope.kinds)
