"""The tracer: while it is `state.tracer`, operators and mutations are added to a Program instead of being run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from oarlock.capture import inference, liveness, nest, routine
from oarlock.capture.program import Block, Instruction, Program
from oarlock.capture.routine import Routine
from oarlock.capture.variable import Variable
from oarlock.core import mutation
from oarlock.core.operator import as_input, freeze
from oarlock.core.recording import user_line
from oarlock.core.state import Defaults, state, using
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes


class Tracer:
    """Builds a Program that does just what the traced Python would have done eagerly."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.grad_enabled = state.grad_enabled
        self.labels: frozenset[str] = frozenset()
        # For each real tensor met: the `stop_gradient` last seen, and the first instruction that used it.
        self._flags: dict[int, tuple[bool, Block | None, int]] = {}

    # Building blocks

    def emit(
        self,
        action: Any,
        inputs: Sequence[Any] = (),
        attrs: dict[str, Any] | None = None,
        outputs: Variable | Sequence[Variable | None] = (),
        blocks: Sequence[Block] = (),
    ) -> Any:
        """Append `outputs = action.run(inputs, attrs)`, and return `outputs`: one new variable, or a list of them."""
        inputs, settings = nest.map_leaves(self.capture, [list(inputs), attrs or {}])
        instruction = Instruction(
            action, inputs, settings, [outputs] if isinstance(outputs, Variable) else outputs, blocks
        )
        instruction.single = isinstance(outputs, Variable)
        instruction.line, instruction.labels = user_line(), self.labels
        if Defaults.witness is not None:
            instruction.site = Defaults.witness.site()
        if state.grad_enabled != self.grad_enabled:
            instruction.grad_enabled = state.grad_enabled
        self._append(instruction, self.program.current_block())
        return outputs

    def _append(self, instruction: Instruction, block: Block) -> None:
        stem = self.program.new_name(instruction.action.name)
        for position, output in enumerate(instruction.outputs):
            if output is not None:
                output._name = output._name or f"{stem}.tmp_{position}"
                if isinstance(output, Variable):
                    output.op = instruction
                self.program.own(output, block)
        block.ops.append(instruction)
        self.program.changed()

    @contextmanager
    def sub_block(self, block: Block | None = None) -> Iterator[Block]:
        """Trace into a new block, or reopen one. It joins the Program only through `add_cond` or `add_while`."""
        program, outer = self.program, self.program.current_block()
        program._current = block or Block(program, outer)
        try:
            yield program._current
        finally:
            program._current = outer

    @contextmanager
    def labelled(self, label: str) -> Iterator[None]:
        """Put a label on the instructions that the block adds."""
        outer, self.labels = self.labels, self.labels | {label}
        try:
            yield
        finally:
            self.labels = outer

    def rewinder(self) -> Callable[[], None]:
        """Return a function to call before tracing the same code again, so that it makes the same parameters."""
        return lambda: None

    def declare(self, variables: Sequence[Variable]) -> None:
        """Make the variables that a loop will carry usable, before its blocks are traced."""
        for variable in variables:
            self.program.own(variable, self.program.current_block())

    def add_cond(
        self, predicate: Any, blocks: Sequence[Block], results: Sequence[Sequence[Any]], outputs: Sequence[Variable]
    ) -> None:
        """Run the first block if `predicate` holds and else the second, and put that one's results in `outputs`."""
        for block, given in zip(blocks, results):
            self._close(block, given)
        self.emit(routine.COND, [predicate], {}, outputs, blocks)

    def add_while(
        self,
        initial: Sequence[Any],
        carried: Sequence[Variable],
        test: Block,
        predicate: Any,
        body: Block,
        results: Sequence[Any],
    ) -> None:
        """Start `carried` at `initial`; while `test` finds `predicate` true, give them the `results` of `body`."""
        self._close(test, [predicate])
        self._close(body, results)
        self.emit(routine.WHILE, initial, {}, carried, [test, body])

    def _close(self, block: Block, results: Sequence[Any]) -> None:
        with self.sub_block(block):
            block.results = nest.map_leaves(self.capture, list(results))

    def capture(self, operand: Any) -> Any:
        """Return what stands for `operand` in the Program, making sure that a run will have its value."""
        if not isinstance(operand, Tensor):
            return operand
        home = self.program._owned.get(id(operand))
        if isinstance(operand, Variable):
            if home is None:
                raise ValueError(f"{operand.name} belongs to another Program. Use it under that one's program_guard.")
            if self._open_block(home[1]) is None:
                raise ValueError(f"{operand.name} was made inside a branch or a loop. Return it to use it outside.")
            return operand
        if self._is_constant(operand):
            if home is None or self._open_block(home[1]) is None:
                self._add_constant(operand)
        else:
            operand = self._capture_by_reference(operand)
        self._follow_flag(operand)
        return operand

    def _open_block(self, index: int) -> Block | None:
        block: Block | None = self.program.current_block()
        while block is not None and block.idx != index:
            block = block.parent
        return block

    def birthplace(self) -> tuple[int, int]:
        """Return a tag for a real tensor that is made during the trace, and that each run must so make anew."""
        return self.program._serial, self.program.current_block().idx

    def _is_constant(self, tensor: Tensor) -> bool:
        return not tensor.persistable and tensor._born_in is not None and tensor._born_in[0] == self.program._serial

    def _add_constant(self, tensor: Any) -> None:
        attrs = {"value": tensor._array, "stop_gradient": tensor.stop_gradient}
        instruction = Instruction(routine.constant, (), attrs, [tensor])
        instruction.single = True
        born_here = tensor._born_in is not None and tensor._born_in[0] == self.program._serial
        self._append(instruction, (born_here and self._open_block(tensor._born_in[1])) or self.program.global_block())
        del tensor.block
        self._flags[id(tensor)] = tensor.stop_gradient, None, 0

    def _capture_by_reference(self, tensor: Tensor) -> Tensor:
        self.program.captured[id(tensor)] = tensor
        if tensor.persistable:
            self.program.persistables.setdefault(tensor.name, tensor)
        return tensor

    def _follow_flag(self, tensor: Tensor) -> None:
        """A real tensor's `stop_gradient` is read at run time, unless the traced code itself changes it."""
        top = self.program.global_block()
        seen, block, position = self._flags.setdefault(id(tensor), (tensor.stop_gradient, top, len(top.ops)))
        if seen != tensor.stop_gradient:
            self._flags[id(tensor)] = tensor.stop_gradient, None, 0
            if block is not None:
                block.ops.insert(position, Instruction(routine.set_stop_gradient, [tensor], {"stops": seen}, ()))
            self.emit(routine.set_stop_gradient, [tensor], {"stops": tensor.stop_gradient})

    def finish(self, outputs: Any) -> Program:
        """Make `outputs` what the Program returns."""
        self.program.outputs = nest.map_leaves(self.capture, outputs)
        for tensor in list(self.program.captured.values()):
            self._follow_flag(tensor)
        self.program.changed()
        return self.program

    # What the engine calls

    def apply(self, operator: Any, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
        inputs = [self.capture(as_input(x, operator.name)) for x in inputs]
        attrs = {name: _frozen(value) for name, value in attrs.items()}
        return self._emit_inferred(operator, inputs, attrs, inference.infer(operator, inputs, attrs))

    def _emit_inferred(
        self,
        action: Any,
        inputs: Sequence[Any],
        attrs: dict[str, Any],
        inferred: inference.Inferred,
        live: bool = False,
    ) -> Any:
        live = state.grad_enabled and (live or any(map(takes_gradient, nest.leaves(inputs))))
        found, single = inferred
        outputs = [
            y and Variable(y.shape, y.dtype, not (live and y.differentiable and y.dtype.is_inexact)) for y in found
        ]
        if single and outputs[0] is not None:
            return self.emit(action, inputs, attrs, outputs[0])
        self.emit(action, inputs, attrs, () if single else outputs)
        return None if single else tuple(outputs)

    def mutate(self, write: Callable[..., Any], target: Tensor, source: Tensor) -> Tensor:
        self.emit(self._writer(write), [target, source])
        if self.program.owns(target) and not isinstance(target, Variable):
            self._forget_value(target)
        if isinstance(target, Variable):
            if write is mutation.rebind:
                target._describe(source._shape, source.dtype)
            if write is not mutation.set_data and state.grad_enabled and takes_gradient(source):
                target._stops, target._has_history = False, True
        return target

    def _writer(self, write: Callable[..., Any]) -> Routine:
        return routine.MUTATIONS[write]

    def _forget_value(self, constant: Any) -> None:
        """Turn a constant that the Program changes into a variable, so that nothing reads its first value."""
        stops = constant.stop_gradient
        constant.__class__ = Variable
        constant._describe(constant._shape, constant.dtype)
        constant._stops, constant.block = stops, self._open_block(self.program._owned[id(constant)][1])

    def set_stop_gradient(self, variable: Variable, stops: bool) -> None:
        if self.program.owns(variable):
            self.emit(routine.set_stop_gradient, [variable], {"stops": stops})

    def backward(self, outputs: Sequence[Tensor], seeds: Sequence[Tensor | None], retain_graph: bool) -> None:
        self.emit(routine.run_backward, [list(outputs), list(seeds)], {"retain_graph": retain_graph})

    def gradients(
        self,
        outputs: Sequence[Tensor],
        inputs: Sequence[Tensor],
        seeds: Sequence[Tensor | None],
        retain_graph: bool,
        create_graph: bool,
        blocked: Sequence[Tensor],
    ) -> list[Tensor | None]:
        outputs, inputs, blocked = ([self.capture(x) for x in group] for group in (outputs, inputs, blocked))
        reached = liveness.gradient_sources(self.program.current_block(), outputs, blocked)
        found = [
            Variable(x._shape, x.dtype, not create_graph) if id(x) in reached and takes_gradient(x) else None
            for x in inputs
        ]
        wanted = [x for x, gradient in zip(inputs, found) if gradient is not None]
        attrs = {"retain_graph": retain_graph, "create_graph": create_graph}
        self.emit(
            routine.find_gradients, [outputs, wanted, list(seeds), blocked], attrs, [g for g in found if g is not None]
        )
        return list(found)

    def stored_gradient(self, tensor: Tensor) -> Tensor | None:
        if not takes_gradient(tensor):
            return None
        return self.emit(routine.stored_gradient, [tensor], {}, Variable(tensor._shape, tensor.dtype))

    def clear_gradient(self, tensor: Tensor, set_to_zero: bool) -> None:
        self.emit(routine.clear_gradient, [tensor, set_to_zero])

    def register_hook(self, tensor: Tensor, hook: Callable[..., Any]) -> _TracedHook:
        return _TracedHook(self, tensor, hook)

    def call_python(self, function: Callable[..., Any], tensors: Sequence[Any], outputs: Any = None) -> Any:
        """Call `function(*tensors)` at each run, on real tensors and with gradients.

        Unless `outputs` gives the new variables, or () for none, the function is first tried on made-up tensors.
        """
        action = Routine(function, "py_func", writes=tuple(range(len(tensors))), shares=True, effect=True)
        if outputs is not None:
            return self.emit(action, tensors, {}, outputs)
        return self._emit_inferred(action, tensors, {}, inference.by_trial(function, tensors))

    def create_parameter(self, parameter: Tensor, initialize: Callable[[], Any]) -> Tensor | None:
        """A parameter that traced code creates is made once, and not at each run."""
        with using(tracer=None):
            initialize()
        return None

    def minimize(self, optimizer: Any, loss: Tensor, *arguments: Any) -> Any:
        return self.call_python(lambda loss: optimizer.minimize(loss, *arguments), [loss], ())


class _TracedHook:
    """The handle of a gradient hook that each run registers."""

    def __init__(self, tracer: Tracer, tensor: Tensor, hook: Callable[..., Any]) -> None:
        self.tracer, self.is_on = tracer, True
        inputs = [tensor, lambda gradient: hook(gradient) if self.is_on else None]
        self.handle = tracer.emit(routine.register_hook, inputs, {}, Variable((), dtypes.bool_))

    def remove(self) -> bool:
        if state.tracer is self.tracer:
            self.tracer.emit(routine.remove_hook, [self.handle])
            return True
        was_on, self.is_on = self.is_on, False
        return was_on


def takes_gradient(operand: Any) -> bool:
    return isinstance(operand, Tensor) and not operand.stop_gradient and operand.dtype.is_inexact


def _frozen(attr: Any) -> Any:
    """Freeze an attribute now, unless it holds tensors, which each run reads."""
    return attr if any(isinstance(leaf, Tensor) for leaf in nest.leaves(attr)) else freeze(attr)


@contextmanager
def tracing(program: Program) -> Iterator[Tracer]:
    """Add what this thread does in the block to `program`."""
    tracer = Tracer(program)
    with using(tracer=tracer):
        yield tracer


def trace(function: Callable[..., Any], *arguments: Any) -> Program:
    """Return the Program of `function(*arguments)`. Each tensor among the arguments becomes an input like it."""
    program = Program()

    def stand_in(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        return program.add_input(program.new_name("input"), x.shape, x.dtype, x.stop_gradient)

    with tracing(program) as tracer:
        return tracer.finish(function(*nest.map_leaves(stand_in, arguments)))
