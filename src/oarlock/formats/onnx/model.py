"""Turns a whole Program, with its branches and loops, into an ONNX model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onnx import TensorProto, helper

import oarlock
from oarlock.capture import liveness, nest, routine, sizes
from oarlock.capture.program import Block, Instruction, Program
from oarlock.capture.pruning import pruned
from oarlock.capture.routine import Routine
from oarlock.core.state import using
from oarlock.core.tensor import Tensor
from oarlock.formats import atomic
from oarlock.formats.onnx import routines
from oarlock.formats.onnx.frames import Frame, Held, like
from oarlock.formats.onnx.scope import Unsupported, needed, typed
from oarlock.ir import dtypes

# The operators that are written have meant the same from the first of these to the last.
OPSETS = range(18, 22)
_IR_VERSIONS = {18: 8, 19: 9, 20: 9, 21: 10}
# A protocol buffer ends at 2 GiB.
_MOST_INLINE_BYTES = 1_900_000_000
_FLAG = Held("", dtypes.bool_)


class _Exporter:
    def __init__(self, program: Program) -> None:
        operands = [(op.operands, [block.results for block in op.blocks]) for op in program.global_block().walk()]
        self.read = liveness.keys_in([operands, program.outputs])
        self.problems: dict[str, None] = {}

    def run(self, frame: Frame, block: Block) -> None:
        for op in block.ops:
            try:
                self._lower(frame, op)
            except Unsupported as error:
                self.problems[f"{op.action.name}{op.line and f' (at {op.line})'}: {error}."] = None
                for y in filter(lambda y: y is not None, op.outputs):
                    frame.define(y, like(y, "unsupported"))  # type: ignore[arg-type]

    def _lower(self, frame: Frame, op: Instruction) -> None:
        results: Sequence[Held | None]
        if op.blocks:
            results = (self._branch if op.action is routine.COND else self._loop)(frame, op)
        elif isinstance(op.action, Routine):
            if op.action.name not in routines.RULES:
                raise Unsupported("it runs in Python")
            results = [routines.RULES[op.action.name](frame, op)]
        else:
            attrs = {name: frame.settings(value) for name, value in op.attrs.items()}
            is_read = [y is not None and not self.read.isdisjoint(liveness.keys_defined([y])) for y in op.outputs]
            wanted = [like(y) if needs or not at else None for at, (y, needs) in enumerate(zip(op.outputs, is_read))]  # type: ignore[arg-type]
            results = frame.call(op.action, op.inputs, attrs, wanted)
            if getattr(op.action, "shares", False):
                frame.entangled.update([id(frame.root(op.inputs[0])), *map(id, op.outputs)])
            if getattr(op.action, "is_view", False):
                frame.note_view(op.outputs[0], op.inputs[0], op.action, attrs)  # type: ignore[arg-type]
        for y, held in zip(op.outputs, results):
            if y is not None and held is not None:
                frame.define(y, held)

    def _changed_by(self, frame: Frame, op: Instruction) -> list[Tensor]:
        """Return the tensors from outside whose memory the instruction's blocks change in place."""
        parents: dict[int, Tensor] = {}
        inner, found = set(map(id, op.outputs)), {}
        for step in (step for block in op.blocks for step in block.walk()):
            inner.update(map(id, step.outputs))
            if getattr(step.action, "is_view", False):
                parents[id(step.outputs[0])] = step.inputs[0]
            for at in getattr(step.action, "writes", ()) if step.action is not routine.set_stop_gradient else ():
                target = step.inputs[at]
                while id(target) in parents:
                    target = parents[id(target)]
                if id(target) not in inner:
                    found[id(frame.root(target))] = frame.root(target)
        return list(found.values())

    def _results(self, frame: Frame, block: Block, forms: list[Held], changed: list[Tensor]) -> list[tuple[str, Any]]:
        return [(frame.converted(x, form), form.type) for x, form in zip([*block.results, *changed], forms)]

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
            forms.append(like(y, is_list=any(arm.is_list(x) for arm, x in zip(arms, results))))  # type: ignore[arg-type]
            roots = [arm.root(x) for arm, x in zip(arms, results) if isinstance(x, Tensor)]
            if shared := [id(root) for root in roots if id(root) in frame.values or id(root) in frame.entangled]:
                frame.entangled.update([id(y), *shared])
        forms += map(frame.read, changed)
        if not forms:
            return []
        then, orelse = (
            arm.scope.graph([], self._results(arm, block, forms, changed)) for arm, block in zip(arms, op.blocks)
        )
        test = frame.converted(op.inputs[0], _FLAG)
        names = frame.scope.many("If", len(forms), test, then_branch=then, else_branch=orelse)
        return self._finish(frame, names, forms, changed)

    def _test(self, outer: Frame, op: Instruction, names: Sequence[str], forms: list[Held]) -> str:
        frame = Frame(outer, inline=True)
        for y, name, form in zip(op.outputs, names, forms):
            frame.define(y, form._replace(name=name))  # type: ignore[arg-type]
        self.run(frame, op.blocks[0])
        return frame.converted(op.blocks[0].results[0], _FLAG)

    def _loop(self, frame: Frame, op: Instruction) -> list[Held]:
        changed, inner, scope = self._changed_by(frame, op), Frame(frame), frame.scope
        forms = [like(y, is_list=frame.is_list(x)) for y, x in zip(op.outputs, op.inputs)]  # type: ignore[arg-type]
        forms += map(frame.read, changed)
        frame.entangled.update(map(id, op.outputs))
        initial = [frame.converted(x, form) for x, form in zip([*op.inputs, *changed], forms)]
        kinds = [typed(dtypes.int64, shape=[]), typed(dtypes.bool_, shape=[]), *[form.type for form in forms]]
        inputs = [helper.make_value_info(scope.name("carried"), kind) for kind in kinds]
        for y, held in zip(op.outputs, self._finish(inner, [x.name for x in inputs[2:]], forms, changed)):
            inner.define(y, held)  # type: ignore[arg-type]
        self.run(inner, op.blocks[1])
        results = self._results(inner, op.blocks[1], forms, changed)
        again = self._test(inner, op, [name for name, _ in results], forms)
        body = inner.scope.graph(inputs, [(again, kinds[1]), *results])
        names = scope.many("Loop", len(forms), "", self._test(frame, op, initial, forms), *initial, body=body)
        frame.entangled.update(id(frame.root(x)) for x in op.inputs if isinstance(x, Tensor))
        return self._finish(frame, names, forms, changed)


def _declared(name: str, held: Held, labels: dict[str, str]) -> Any:
    shape = [labels.get(sizes.bare_symbol(size) or "") if sizes.symbols_in(size) else size for size in held.shape]
    return helper.make_value_info(name, typed(held.dtype, held.is_list, shape))


def to_model(program: Program, opset: int) -> Any:
    """Return the ModelProto, or raise a ValueError that lists all that ONNX cannot say."""
    outputs = [y for y in nest.leaves(program.outputs) if isinstance(y, Tensor)]
    program = pruned(program, program.inputs, outputs)
    exporter, frame = _Exporter(program), Frame()
    labels = {name: f"{x.name}_{axis}" for x in program.inputs for axis, name in liveness.measures_when_given(x)}
    for x in program.inputs:
        frame.define(x, like(x, x.name))
        for axis, symbol in liveness.measures_when_given(x):
            frame.scope.measure(symbol, x.name, axis)
    with using(tracer=None):
        exporter.run(frame, program.global_block())
        results = list(map(frame.read, outputs))
    if exporter.problems:
        raise ValueError("\n  ".join(["the model cannot be exported to ONNX, because of:", *exporter.problems]))
    names = [f"output_{at}" for at in range(len(results))]
    nodes = frame.scope.nodes + [helper.make_node("Identity", [y.name], [name]) for name, y in zip(names, results)]
    used = set(names)
    graph = helper.make_graph(
        needed(nodes, used),
        "main",
        [_declared(x.name, like(x), labels) for x in program.inputs],
        [_declared(name, y, labels) for name, y in zip(names, results)],
        [x for x in frame.scope.initializers.values() if x.name in used],
    )
    about: Any = {
        "producer_name": "oarlock",
        "producer_version": oarlock.__version__,
        "ir_version": _IR_VERSIONS[opset],
    }
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], **about)


def write(program: Program, path: Path, opset: int = OPSETS[0]) -> None:
    """Write the model, whole or not at all. Weights too large for one file go beside it, with `.data` added."""
    if opset not in OPSETS:
        raise ValueError(f"the ONNX opset must be from {OPSETS[0]} to {OPSETS[-1]}, not {opset}.")
    model, beside = to_model(program, opset), Path(f"{path}.data")
    weights = [x for x in model.graph.initializer if len(x.raw_data) > 1024]
    contents: dict[Path, Any] = {}
    if sum(len(x.raw_data) for x in weights) > _MOST_INLINE_BYTES:
        contents[beside], offset = [x.raw_data for x in weights], 0
        for x, data in zip(weights, contents[beside]):
            x.ClearField("raw_data")
            x.data_location = TensorProto.EXTERNAL
            for key, value in {"location": beside.name, "offset": offset, "length": len(data)}.items():
                x.external_data.add(key=key, value=str(value))
            offset += len(data)
    atomic.write_files(contents | {path: [model.SerializeToString()]})
