"""Runs a Program: each instruction becomes a closure over positions in one list of values.

The closures call the ordinary dispatch, so a Program gets eager mode's bits and the tape's gradients, at any size.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.backends.array import Placement, placement
from oarlock.backends.select import Options
from oarlock.capture import inlining, liveness, nest, routine, sizes
from oarlock.capture.convert.symbolic import python_value
from oarlock.capture.liveness import Key
from oarlock.capture.on_device import numbers, subscripts
from oarlock.capture.on_device.control import DeviceControl, Wiring
from oarlock.capture.on_device.slots import Outline
from oarlock.capture.program import Block, Instruction, Program
from oarlock.core.operator import Operator
from oarlock.core.random import default_generator
from oarlock.core.recording import recorded
from oarlock.core.state import state, using
from oarlock.core.tensor import Tensor
from oarlock.ir import dims
from oarlock.ir.dims import Dim

Values = list[Any]
Step = Callable[[Values], Any]


class Schedule:
    """The part of a Program that leads from the variables `given` to `results`, ready to run.

    With `effects` it also keeps whatever prints, trains or changes a tensor that outlives the run.
    """

    def __init__(
        self, program: Program, given: Sequence[Tensor], results: Any, effects: bool = True, visible: bool = True
    ) -> None:
        measures = [liveness.measures_when_given(x) for x in given]
        keys = liveness.keys_given(given)
        kept, outer = liveness.needed_instructions(program, keys, results, effects, keys if visible else ())
        self._program, self.instructions = program, kept
        self.captured = [tensor for key, tensor in program.captured.items() if key in outer and key not in keys]
        self.unused = [x for x, pairs in zip(given, measures) if outer.isdisjoint([id(x), *dict(pairs).values()])]
        liveness.require_defined(program, outer - keys)
        self._given_keys = keys
        self._read = liveness.keys_in(
            [results, [(op.operands, [b.results for b in op.blocks]) for op in program.global_block().walk()]]
        )
        # The variables that may hold a device's number where the host would have a Python one.
        self._numbers = liveness.keys_in(
            [op.outputs for op in program.global_block().walk() if op.blocks or op.action is python_value]
        )
        self._positions: dict[Key, int] = {}
        self._start: Values = [None]  # Position 0 takes what nothing will read.
        for tensor in self.captured:
            self._start[self._position(id(tensor))] = tensor
        self._accept = self._storer(given, measures, overrides=True)
        wanted = set(map(id, kept))
        # A random operator moves the generator on even if its result is not needed.
        ops = [op for op in program.global_block().ops if id(op) in wanted or (effects and liveness.is_random(op))]
        self._body = self._sequence(ops, results, keys, lambda op: id(op) in wanted, results)

    def run(self, given: Sequence[Any]) -> Any:
        """Return the results for these values of the given variables. The caller sets the modes."""
        values = self._start.copy()
        self._accept(values, given)
        return self._body(values)

    def _position(self, key: Key) -> int:
        if key not in self._positions:
            self._positions[key] = len(self._start)
            self._start.append(None)
        return self._positions[key]

    def _place_of(self, operand: Any) -> int | None:
        """Return where an operand lies ready, or None if each run must put it together."""
        if isinstance(operand, Tensor):
            return self._position(id(operand))
        if name := sizes.bare_symbol(operand):
            return self._position(name)
        if isinstance(operand, list | dict) or any(isinstance(x, Tensor | Dim) for x in nest.leaves(operand)):
            return None
        self._start.append(operand)
        return len(self._start) - 1

    def _reader(self, operand: Any) -> Step:
        place = self._place_of(operand)
        if place is not None:
            return operator.itemgetter(place)
        if isinstance(operand, Dim):
            places = {name: self._position(name) for name in sizes.symbols_in(operand)}
            return lambda values: dims.evaluate(operand.terms, {name: values[at] for name, at in places.items()})
        read = self._tuple_reader(nest.children(operand) or [])
        return lambda values: nest.rebuild(operand, read(values))

    def _tuple_reader(self, operands: Sequence[Any]) -> Step:
        places = [self._place_of(operand) for operand in operands]
        if None in places or not places:
            readers = [self._reader(operand) for operand in operands]
            return lambda values: [read(values) for read in readers]
        if len(places) > 1:
            return operator.itemgetter(*places)
        [only] = places
        return lambda values: (values[only],)  # type: ignore[index]

    def _storer(
        self, variables: Sequence[Any], measures: Sequence[Any] | None = None, overrides: bool = False
    ) -> Callable[[Values, Sequence[Any]], None]:
        """Return a function that gives the variables their values, and measures the symbols that they introduce."""
        kept = [x is not None and (overrides or id(x) not in self._given_keys) for x in variables]
        places = [self._position(id(x)) if keep else 0 for x, keep in zip(variables, kept)]
        measures = measures or [liveness.measures_of(x) if keep else () for x, keep in zip(variables, kept)]
        probes = [
            (place, axis, self._position(name))
            for place, pairs in zip(places, measures)
            for axis, name in pairs
            if name in self._read
        ]

        def store(values: Values, results: Sequence[Any]) -> None:
            for place, result in zip(places, results):
                values[place] = result
            for place, axis, symbol in probes:
                shape = getattr(values[place], "_shape", ())
                values[symbol] = shape[axis] if axis < len(shape) else 1

        return store

    def _sequence(
        self,
        ops: Sequence[Instruction],
        results: Any,
        own: set[Key],
        is_wanted: Callable[[Instruction], bool],
        for_python: Any,
    ) -> Step:
        """Return a function that runs `ops` and returns `results`, letting go of each value after its last use.

        Among the results that are `for_python`, numbers are read from the device.
        """
        prints = [liveness.footprint(op) for op in ops]
        own = own.union(*[step.defines for step in prints])
        later = liveness.keys_in(results)
        last = [self._position(key) for key in later & own]
        steps: list[tuple[Step, Sequence[int], Instruction]] = []
        for op, (reads, defines, _, _) in zip(reversed(ops), reversed(prints)):
            if not is_wanted(op):
                steps.append((_skip_key, (), op))
                continue
            finished = ((reads | defines) & own) - later
            later |= reads
            places = [self._position(key) for key in finished if isinstance(key, int)]
            steps.append((self._step(op, finished), places, op))
        steps.reverse()
        read = self._with_numbers_read(self._reader(results), for_python)

        def run(values: Values) -> Any:
            try:
                for step, finished, op in steps:  # noqa: B007
                    step(values)
                    for place in finished:
                        values[place] = None
            except (ValueError, TypeError, IndexError, RuntimeError) as error:
                _add_origin(error, op)
                raise
            found = read(values)
            for place in last:
                values[place] = None
            return found

        return run

    def _with_numbers_read(self, step: Step, operands: Any, unless_outlining: bool = False) -> Step:
        """Return `step`, made to find Python's own numbers among `operands`."""
        places = [self._position(key) for key in liveness.keys_in(operands) & self._numbers if isinstance(key, int)]

        def reading_first(values: Values) -> Any:
            if Placement.has_devices and not (unless_outlining and isinstance(state.recording, Outline)):
                for place in places:
                    values[place] = numbers.read(values[place])
            return step(values)

        return reading_first if places else step

    def _block(self, block: Block) -> Step:
        return self._sequence(block.ops, block.results, set(), lambda op: True, _nested(block.results))

    def _step(self, op: Instruction, finished: set[Key]) -> Step:
        step = self._control_step(op, finished) if op.blocks else self._plain_step(op)
        if isinstance(op.action, Operator):
            step = self._with_numbers_read(step, op.operands, unless_outlining=True)
        else:
            takes_device_numbers = op.blocks or op.action is python_value
            step = self._with_numbers_read(step, _nested(op.inputs) if takes_device_numbers else op.operands)
        mode = op.grad_enabled
        if mode is None or op.blocks:
            return step

        def step_in_mode(values: Values) -> None:
            outer, state.grad_enabled = state.grad_enabled, mode
            try:
                step(values)
            finally:
                state.grad_enabled = outer

        return step_in_mode

    def _plain_step(self, op: Instruction) -> Step:
        run, read, attrs = op.action.run, self._tuple_reader(op.inputs), op.attrs
        if op.action is python_value:
            run = _calculate
        elif op.action in subscripts.OPERATORS or (
            isinstance(op.action, Operator) and not self._numbers.isdisjoint(map(id, op.inputs))
        ):
            run = functools.partial(_run_on_numbers, op.action)
        if op.amp is not None and isinstance(op.action, Operator):
            read = _recasting(read, op)
        store = self._storer(op.outputs)
        read_attrs = self._reader(attrs) if liveness.keys_in(attrs) else None
        if op.single and not read_attrs and liveness.keys_defined(op.outputs) & self._read == {id(op.outputs[0])}:
            place = 0 if id(op.outputs[0]) in self._given_keys else self._position(id(op.outputs[0]))

            def usual_step(values: Values) -> None:
                values[place] = run(read(values), attrs)

            return usual_step
        single, has_outputs = op.single, bool(op.outputs)

        def step(values: Values) -> None:
            result = run(read(values), read_attrs(values) if read_attrs else attrs)
            if has_outputs:
                store(values, (result,) if single else result)

        return step

    def _control_step(self, op: Instruction, finished: set[Key]) -> Step:
        read, store = self._tuple_reader(op.inputs), self._storer(op.outputs)
        first, second = map(self._block, op.blocks)

        def branch(values: Values) -> None:
            store(values, first(values) if read(values)[0] else second(values))

        def loop(values: Values) -> None:
            store(values, read(values))
            while first(values)[0]:
                store(values, second(values))

        on_host = branch if op.action is routine.COND else loop
        inside = liveness.footprint(Instruction(op.action, (), {}, op.outputs, op.blocks))
        places = sorted(map(self._position, inside.reads))
        on_device = DeviceControl(self._program, op, Wiring(read, store, first, second, places, self._start), finished)
        return lambda values: on_host(values) if placement.current is None else on_device.run(values)


def _nested(operands: Sequence[Any]) -> list[Any]:
    return [x for x in operands if not isinstance(x, Tensor)]


def _calculate(inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
    return numbers.calculate(attrs["function"], *inputs) if Placement.has_devices else python_value.run(inputs, attrs)


def _run_on_numbers(action: Operator, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
    outline = state.recording
    if outline.__class__ is not Outline:
        return action.run(inputs, attrs)
    inputs = list(map(outline.as_operand, inputs))
    return subscripts.run(action, inputs, attrs) if action in subscripts.OPERATORS else action.run(inputs, attrs)


def _recasting(read: Step, op: Instruction) -> Step:
    return lambda values: op.amp(op.action, read(values))


def _skip_key(values: Values) -> None:
    default_generator.next_operand()


def _add_origin(error: Exception, op: Instruction) -> None:
    note = " The operator was added at "
    if op.line and len(error.args) == 1 and isinstance(error.args[0], str) and note not in error.args[0]:
        error.args = (f"{error.args[0]}{note}{op.line}.",)


def run(program: Program, inputs: Sequence[Any], options: Options = Options()) -> Any:  # noqa: B008
    """Return the Program's outputs for one value of each input, as if the traced function had been called on them.

    So gradients reach the caller's tensors and the parameters, and in-place writes do too.
    While another Program is being traced, this one is copied into it.
    """
    if len(inputs) != len(program.inputs):
        raise ValueError(f"the program takes {len(program.inputs)} inputs, but got {len(inputs)}.")
    if state.tracer is not None:
        return inlining.inline(state.tracer, program, inputs)
    schedule = program._cache.get("run")
    if schedule is None:
        schedule = program._cache.remember("run", Schedule(program, program.inputs, program.outputs))
    with using(tracer=None, amp=None), recorded(options):
        return schedule.run(inputs)
