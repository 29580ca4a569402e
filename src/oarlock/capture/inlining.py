"""Copies one Program into another that is being traced, as when a loaded model is part of a larger one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.capture import liveness, nest, sizes
from oarlock.capture.program import Block, Instruction, Program
from oarlock.capture.tracer import Tracer, takes_gradient
from oarlock.capture.variable import Variable
from oarlock.core.state import state, using
from oarlock.core.tensor import Tensor
from oarlock.ir import dims


class _Inliner:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.tensors: dict[int, Any] = {}
        self.symbols: dict[str, Any] = {}

    def translate(self, operand: Any) -> Any:
        if isinstance(operand, dims.Dim):
            for name in sizes.symbols_in(operand) - self.symbols.keys():
                self.symbols[name] = sizes.fresh()
            return dims.evaluate(operand.terms, self.symbols)
        return self.tensors.get(id(operand), operand) if isinstance(operand, Tensor) else operand

    def twin_of(self, old: Any, live: bool) -> Variable:
        kind = type(old) if isinstance(old, Variable) else Variable
        new = kind(list(map(self.translate, old._shape)), old.dtype, not (live and old.dtype.is_inexact))
        vars(new).update({name: x for name, x in vars(old).items() if name in ("number_type", "is_written")})
        measures = [(axis, sizes.bare_symbol(self.symbols.get(name))) for axis, name in liveness.measures_of(old)]
        new._measures = tuple((axis, name) for axis, name in measures if name)
        self.tensors[id(old)] = new
        return new

    def copy(self, op: Instruction) -> None:
        enabled = state.grad_enabled and op.grad_enabled is not False
        inputs, attrs = nest.map_leaves(self.translate, [op.inputs, op.attrs])
        live = enabled and (bool(op.blocks) or any(map(takes_gradient, nest.leaves(inputs))))
        outputs = [None if y is None else self.twin_of(y, live) for y in op.outputs]
        self.tracer.declare([y for y in outputs if y is not None and op.blocks])
        blocks = [self.copy_block(block) for block in op.blocks]
        with using(grad_enabled=enabled):
            self.tracer.emit(op.action, inputs, attrs, outputs, blocks)
        added = self.tracer.program.current_block().ops[-1]
        added.single, added.amp, added.line = op.single, op.amp or state.amp, op.line
        added.site = op.site

    def copy_block(self, old: Block) -> Block:
        with self.tracer.sub_block() as block:
            for op in old.ops:
                self.copy(op)
            block.results = [self.tracer.capture(self.translate(x)) for x in old.results]
        return block


def inline(tracer: Tracer, program: Program, inputs: Sequence[Any]) -> Any:
    """Add the instructions of `program` to the trace, reading `inputs`, and return what stands for its outputs."""
    inliner = _Inliner(tracer)
    for variable, given in zip(program.inputs, inputs):
        inliner.tensors[id(variable)] = given
        shape = getattr(given, "_shape", ())
        inliner.symbols |= {name: shape[axis] for axis, name in liveness.measures_when_given(variable)}
    for op in program.global_block().ops:
        inliner.copy(op)
    return nest.map_leaves(inliner.translate, program.outputs)
