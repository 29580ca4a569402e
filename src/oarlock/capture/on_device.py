"""Turns a branch or a loop into one call, so that an XLA device runs it without reporting to Python at each test.

That needs blocks of plain operators that keep their shapes and take no gradient. Other blocks are left to the
schedule, which reads each predicate and keeps a tape.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.backends.array import Array, placement
from oarlock.capture import liveness, routine
from oarlock.capture.function.assembly import Assembly, Unsealable
from oarlock.capture.program import Instruction, Program
from oarlock.core.call import Call, Definition, Signature
from oarlock.core.operator import Operator, operator
from oarlock.core.recording import execute
from oarlock.core.state import Defaults, state, using
from oarlock.core.tape import edge_of
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import dtypes, layout
from oarlock.ir.cache import BoundedCache
from oarlock.ir.graph import Graph
from oarlock.ir.value import Value, placeholder

Step = Callable[[list[Any]], Any]
_PURE_ROUTINES = (routine.COND, routine.WHILE, routine.constant, routine.blank)


class _Outline(Assembly):
    """An assembly that also notes what tells its graph from others."""

    def __init__(self) -> None:
        super().__init__()
        self.key: list[Any] = []

    def _value(self, operand: Any) -> Value:
        self.key.append(operand.slot if self.owns(operand) else getattr(operand, "spec", type(operand)))
        return super()._value(operand)

    def add(self, call: Call, operands: Sequence[Any]) -> list[Array]:
        self.key.append(call)
        return super().add(call, operands)

    def results_of(self, block: Step, values: list[Any]) -> list[Value]:
        with using(recording=self):
            results = block(values)
        self.key.append(None)
        return [self._value(array) for array in _arrays(results)]


def _arrays(tensors: Sequence[Any]) -> list[Array]:
    if not all(isinstance(x, Tensor) and not (state.grad_enabled and edge_of(x)) for x in tensors):
        raise Unsealable
    return [x._array for x in tensors]


def is_truth_test(op: Instruction) -> bool:
    return op.action.name == "python_value" and op.attrs["function"] == "bool"


def _is_only_tested(flag: Any, program: Program) -> bool:
    """Tell whether a variable only ever decides a branch or a loop, so that a tensor can stand for Python's bool."""
    uses: list[Any] = [program.outputs]
    for op in program.global_block().walk():
        if op.action is routine.WHILE:
            for carried, *sources in zip(op.outputs, op.inputs, op.blocks[1].results):
                if carried is not flag and any(x is flag for x in sources) and not _is_loop_flag(carried, op, program):
                    return False
        else:
            uses += [op.inputs[op.action is routine.COND :], op.attrs, [block.results for block in op.blocks]]
    return id(flag) not in liveness.keys_in(uses)


def _is_loop_flag(carried: Any, loop: Instruction, program: Program) -> bool:
    return carried is loop.blocks[0].results[0] and _is_only_tested(carried, program)


def truth_test(program: Program, op: Instruction) -> Callable[[Sequence[Any], Any], Any]:
    """Return what runs converted code's `bool(x)`. On a device, that reads nothing if it need not."""
    may_stay = functools.cache(lambda: _is_only_tested(op.outputs[0], program))

    def run(inputs: Sequence[Any], attrs: Any) -> Any:
        [x] = inputs
        if placement.current is not None and isinstance(x, Tensor) and x.size == 1 and may_stay():
            return _truth.run((x,), {})
        return op.action.run(inputs, attrs)

    return run


@operator(name="truth")
def _truth(x: Value) -> Value:
    return x.reshape(()).astype(dtypes.bool_)


def _is_pure(op: Instruction, program: Program) -> bool:
    """Tell whether the blocks only compute, and nothing can tell their results from copies."""
    actions = [inner.action for block in op.blocks for inner in block.walk() if not is_truth_test(inner)]
    if not all(x in _PURE_ROUTINES or (isinstance(x, Operator) and not x.is_random) for x in actions):
        return False
    whole = program.global_block()
    aliases, written = liveness.Aliases(whole), [key for step in whole.ops for key in liveness.footprint(step).writes]
    return aliases.roots(written).isdisjoint(aliases.roots(liveness.keys_in(op.outputs)))


class DeviceControl:
    def __init__(self, program: Program, op: Instruction, read: Step, store: Any, blocks: Sequence[Step]) -> None:
        self._program, self._op, self._read, self._store, self._blocks = program, op, read, store, blocks
        self._calls: BoundedCache[Any, Call] = BoundedCache(64)
        # For each gradient mode, whether it is still worth trying.
        self._is_possible: dict[bool, bool] = {}

    def run(self, values: list[Any]) -> bool:
        """Carry out the instruction on the current device, or return False having changed nothing."""
        mode = state.grad_enabled
        if mode not in self._is_possible:
            self._is_possible[mode] = _is_pure(self._op, self._program)
        if not self._is_possible[mode] or Defaults.observer is not None:
            return False
        try:
            call, operands = self._assemble(values.copy())
        except (Unsealable, ValueError, TypeError, IndexError):
            # An error may lie on a path that is never taken. If not, the schedule will meet it too.
            self._is_possible[mode] = False
            return False
        self._store(values, list(map(wrap, execute(call, operands))))
        return True

    def _assemble(self, values: list[Any]) -> tuple[Call, list[Any]]:
        outline, given = _Outline(), _arrays(self._read(values))
        prim = "cond" if self._op.action is routine.COND else "while"
        if prim == "while":
            self._store(values, [wrap(outline.stand_in(layout.dense_spec(*x.spec[:2]))) for x in given])
        first, second = (outline.results_of(block, values) for block in self._blocks)
        wanted, tests = (first, given) if prim == "cond" else (outline.inputs, first)
        if [y.spec[:2] for y in wanted] != [y.spec[:2] for y in second] or not second:
            raise Unsealable
        if tests[0].spec.dtype is not dtypes.bool_ or np.prod(tests[0].spec.shape) != 1:
            raise Unsealable
        # Only XLA knows these primitives, and an operand on its device is what sends the call there.
        operands = [*given, *outline.fixed, placement.current.upload(np.False_, layout.dense_spec((), dtypes.bool_))]
        specs = tuple(getattr(x, "spec", type(x)) for x in operands)
        key = *outline.key, specs
        if key not in self._calls:
            inputs = [*outline.inputs, *outline.fixed_inputs, placeholder(specs[-1])]
            body = _body(prim, Graph(inputs, first), Graph(inputs, second))
            self._calls.remember(key, Call(Signature(Definition(body, prim, narrow=False), specs, ())))
        return self._calls[key], operands


def _body(prim: str, *graphs: Graph) -> Callable[..., list[Value]]:
    def body(*inputs: Value) -> list[Value]:
        control = Value(prim, inputs, graphs, (), dtypes.bool_, ())
        specs = [layout.dense_spec(y.shape, y.dtype) for y in graphs[1].outputs]
        return [Value("result", (control,), (at,), *spec) for at, spec in enumerate(specs)]

    return body
