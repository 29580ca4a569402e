"""Loops and branches written as `with` blocks, whose results leave through `assign` and arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from oarlock import paddle
from oarlock.capture import arrays, control, stepping
from oarlock.capture.arrays import TensorArray
from oarlock.capture.program import Block
from oarlock.capture.variable import Variable
from oarlock.core.state import state
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.paddle.static.modes import current_builder

from ._common import offsets_of, sequence_offsets, with_offsets
from .tensor import fill_constant_batch_size_like


class While:
    """Repeats a block for as long as `cond` holds. The block must write a new value to `cond`."""

    def __init__(self, cond: Tensor, is_test: bool = False, name: Any = None) -> None:
        self._tracer = current_builder("While")
        control._check_predicate(cond, "While")
        self.cond_var = cond

    @contextmanager
    def block(self) -> Iterator[None]:
        """Open the loop's body."""
        with self._tracer.sub_block() as body:
            yield
        if not any(self.cond_var.name in op.output_arg_names for op in body.walk()):
            raise ValueError("While: the block never changes the condition. Pass it as `cond=` to a comparison.")
        self._tracer.add_while([], [], Block(body.program, body.parent), self.cond_var, body, [])


class Switch:
    """Runs the block of the first `case` whose condition holds, or else the `default` one."""

    def __init__(self, name: Any = None) -> None:
        self._tracer = current_builder("Switch")
        # Whether none of the conditions so far holds.
        self._is_open: Tensor | None = None

    def __enter__(self) -> Switch:
        return self

    def __exit__(self, *error: object) -> None:
        self._is_open = None

    @contextmanager
    def _branch(self, condition: Tensor) -> Iterator[None]:
        tracer = self._tracer
        with tracer.sub_block() as taken:
            yield
        tracer.add_cond(condition, [taken, Block(tracer.program, taken.parent)], [[], []], [])

    def case(self, condition: Tensor) -> Any:
        """Open a block that runs if `condition` is the first to hold."""
        control._check_predicate(condition, "Switch.case")
        before, failed = self._is_open, paddle.logical_not(condition)
        self._is_open = failed if before is None else paddle.logical_and(before, failed)
        return self._branch(condition if before is None else paddle.logical_and(before, condition))

    def default(self) -> Any:
        """Open a block that runs if no condition held."""
        if self._is_open is None:
            raise ValueError("Switch: default must come after at least one case.")
        return self._branch(self._is_open)


class IfElse:
    """Sends each row through one of two blocks, by its row of `cond`, and puts the results back in order."""

    def __init__(self, cond: Tensor, name: Any = None) -> None:
        chosen = cond.flatten()
        self._rows = {True: paddle.nonzero(chosen).flatten(), False: paddle.nonzero(~chosen).flatten()}
        self._outputs: dict[bool, list[Tensor]] = {True: [], False: []}
        self._side: bool | None = None

    @contextmanager
    def _block(self, side: bool) -> Iterator[None]:
        self._side = side
        yield
        self._side = None

    def true_block(self) -> Any:
        """Open the block for the rows where the condition holds."""
        return self._block(True)

    def false_block(self) -> Any:
        """Open the block for the other rows."""
        return self._block(False)

    def _open_side(self) -> bool:
        if self._side is None:
            raise ValueError("IfElse: input and output belong inside true_block or false_block.")
        return self._side

    def input(self, x: Tensor) -> Tensor:
        """Return the rows of `x` that take this block."""
        return paddle.gather(x, self._rows[self._open_side()])

    def output(self, *outs: Tensor) -> None:
        """Make these the open block's results."""
        self._outputs[self._open_side()] += outs

    def __call__(self) -> list[Tensor]:
        yes, no = self._outputs[True], self._outputs[False]
        if not yes or not no:
            return yes or no
        if len(yes) != len(no):
            raise ValueError(f"IfElse: one block has {len(yes)} outputs, and the other {len(no)}.")
        order = paddle.argsort(paddle.concat([self._rows[True], self._rows[False]]))
        return [paddle.gather(paddle.concat(pair), order) for pair in zip(yes, no)]


def array_write(x: Tensor, i: Any, array: Any = None) -> Any:
    """Put the value of `x`, with its offsets, at position `i`. Return the array, which is new if none is given."""
    array = arrays.array_write(x, i, array)
    if isinstance(array, TensorArray) and (levels := offsets_of(x)):
        state.tracer.emit(stepping.write_offsets, [array, i, list(levels)])
        array._levels = len(levels)
    return array


def array_read(array: Any, i: Any) -> Tensor:
    """Return the tensor at position `i`, with its offsets."""
    x = arrays.array_read(array, i)
    if not (count := getattr(array, "_levels", 0)):
        return x
    levels = [Variable([-1], dtypes.int64) for _ in range(count)]
    return with_offsets(x, state.tracer.emit(stepping.read_offsets, [array, i], {"levels": count}, levels))


class _Recurrence:
    """A loop whose body is a `with` block, in which inputs, memories and outputs are declared."""

    _offsets: Tensor | None = None

    def __init__(self, name: Any = None) -> None:
        self._tracer = current_builder(type(self).__name__)
        self._outer, self._body = self._tracer.program.current_block(), None
        self._inputs: list[Tensor] = []
        # What each step's input was cut from.
        self._sources: dict[Tensor, Tensor] = {}
        # For each memory, its first value and its next.
        self._memories: dict[Tensor, list[Tensor]] = {}
        # For each output, what joins its steps once the loop has ended.
        self._outputs: list[Callable[[], Tensor]] = []
        self._results: list[Tensor] | None = None

    @contextmanager
    def _block(self) -> Iterator[None]:
        """Open the loop's body."""
        tracer = self._tracer
        with tracer.sub_block() as self._body:
            yield
        body, self._body = self._body, None
        if not self._inputs:
            raise ValueError(f"{type(self).__name__}: the block must call step_input.")
        with tracer.sub_block() as test:
            goes_on = tracer.emit(stepping.has_steps, self._inputs, {}, Variable((), dtypes.bool_))
        first, following = ([pair[at] for pair in self._memories.values()] for at in (0, 1))
        tracer.add_while(first, list(self._memories), test, goes_on, body, following)
        self._results = [join() for join in self._outputs]

    def _joined(self, steps: Tensor, step: Tensor) -> Tensor:
        source = next(iter(self._sources.values()))
        shape = [source._shape[0], *step.shape[self._offsets is not None :]]
        joined = Variable(shape, step.dtype, not step.dtype.is_inexact)
        return self._tracer.emit(stepping.join_steps, [steps, self._offsets], {}, joined)

    def _before_loop(self, method: str) -> Any:
        if self._body is None:
            raise ValueError(f"{type(self).__name__}.{method} belongs inside the RNN's block.")
        return self._tracer.sub_block(self._outer)

    def _step_input(self, x: Tensor, shape: Any) -> Tensor:
        with self._before_loop("step_input"):
            steps = self._tracer.emit(stepping.list_steps, [x, self._offsets], {}, TensorArray((), x.dtype))
        step = self._take(steps, Variable(shape, x.dtype, x.stop_gradient))
        self._sources[step] = x
        return step

    def _take(self, steps: Tensor, step: Variable) -> Tensor:
        self._inputs.append(steps)
        return self._tracer.emit(stepping.take_step, [steps], {}, step)

    def _memory(self, first: Tensor) -> Tensor:
        memory = Variable(first.shape, first.dtype, not first.dtype.is_inexact)
        with self._before_loop("memory"):
            self._tracer.declare([memory])
        self._memories[memory] = [first, memory]
        return memory

    def update_memory(self, mem: Tensor, var: Tensor) -> None:
        """Make `var` the memory's value in the next step."""
        if mem not in self._memories:
            raise ValueError(f"{type(self).__name__}.update_memory: {mem.name} is not one of this RNN's memories.")
        self._memories[mem][1] = var

    def output(self, *outputs: Tensor) -> None:
        """Collect these values from every step."""
        self._outputs += map(self._joiner, outputs)

    def _collect(self, step: Tensor) -> Tensor:
        with self._before_loop("output"):
            steps = arrays.create_array(step.dtype)
        self._tracer.emit(stepping.put_step, [steps, step])
        return steps

    def _joiner(self, step: Tensor) -> Callable[[], Tensor]:
        return partial(self._joined, self._collect(step), step)

    def __call__(self) -> Any:
        """Return the collected output, or a list of several."""
        if not self._results:
            raise ValueError(f"{type(self).__name__}: call it after its block, which must have an output.")
        return self._results[0] if len(self._results) == 1 else self._results


class StaticRNN(_Recurrence):
    """A loop over the first axis of its inputs."""

    step, step_output = _Recurrence._block, _Recurrence.output

    def step_input(self, x: Tensor) -> Tensor:
        """Return the current step of `x`."""
        return self._step_input(x, x._shape[1:])

    def memory(
        self,
        init: Tensor | None = None,
        shape: Any = None,
        batch_ref: Tensor | None = None,
        init_value: float = 0.0,
        init_batch_dim_idx: int = 0,
        ref_batch_dim_idx: int = 1,
    ) -> Tensor:
        """Return a state that starts as `init`, or as a constant with the batch size of the whole of `batch_ref`."""
        if init is None:
            if shape is None or batch_ref is None:
                raise ValueError("StaticRNN.memory: give either init, or shape and batch_ref.")
            with self._before_loop("memory"):
                whole, axes = self._sources.get(batch_ref, batch_ref), (ref_batch_dim_idx, init_batch_dim_idx)
                init = fill_constant_batch_size_like(whole, shape, whole.dtype, init_value, *axes)
        return self._memory(init)


class DynamicRNN(_Recurrence):
    """A loop over the steps of ragged sequences. Each step has a row for each sequence, in the order of the batch."""

    block = _Recurrence._block
    _is_nested = False
    _levels_above: tuple[Tensor, ...] = ()

    def step_input(self, x: Tensor, level: int = 0) -> Tensor:
        """Return the current step of each sequence in `x`. With two levels of offsets, a step is a sequence."""
        inner, levels, shape = sequence_offsets(x, "DynamicRNN.step_input"), offsets_of(x)[level:], [-1, *x._shape[1:]]
        if len(levels) not in (1, 2):
            raise ValueError(f"DynamicRNN.step_input: level {level} must be one of the input's last two.")
        if self._offsets is None:
            self._offsets, self._levels_above = levels[0], offsets_of(x)[:level]
        if len(levels) == 1:
            return self._step_input(x, shape)
        with self._before_loop("step_input"):
            lists = [TensorArray((), x.dtype), TensorArray((), inner.dtype)]
            self._tracer.emit(stepping.list_nested_steps, [x, self._offsets, inner], {}, lists)
        self._is_nested = True
        rows = self._take(lists[0], Variable(shape, x.dtype, x.stop_gradient))
        return with_offsets(rows, [self._take(lists[1], Variable([-1], inner.dtype))])

    def _joiner(self, step: Tensor) -> Callable[[], Tensor]:
        if not self._is_nested:
            return super()._joiner(step)
        lists = [self._collect(x) for x in (step, *offsets_of(step)[-1:])]
        return partial(self._joined_nested, lists, step)

    def _joined_nested(self, lists: list[Tensor], step: Tensor) -> Tensor:
        assert self._offsets is not None
        rows, inner = Variable([-1, *step.shape[1:]], step.dtype, not step.dtype.is_inexact), []
        if len(lists) == 1:
            self._tracer.emit(stepping.join_steps, [*lists, self._offsets], {}, rows)
        else:
            inner = [Variable([-1], dtypes.int64)]
            self._tracer.emit(stepping.join_nested_steps, [*lists, self._offsets], {}, [rows, *inner])
        return with_offsets(rows, [*self._levels_above, self._offsets, *inner])

    def static_input(self, x: Tensor) -> Tensor:
        """Return `x`, which has a row or a sequence for each sequence, for use in every step."""
        return x

    def memory(
        self,
        init: Tensor | None = None,
        shape: Any = None,
        value: float = 0.0,
        need_reorder: bool = False,
        dtype: Any = "float32",
    ) -> Tensor:
        """Return a state that starts as `init`, or as `value` with this shape for each sequence."""
        if init is None:
            if shape is None or self._offsets is None:
                raise ValueError("DynamicRNN.memory: give either init, or a shape after calling step_input.")
            with self._before_loop("memory"):
                init = fill_constant_batch_size_like(self._offsets[1:], [-1, *shape], dtype, value)
        return self._memory(init)

    def update_memory(self, ex_mem: Tensor, new_mem: Tensor) -> None:  # type: ignore[override]
        """Make `new_mem` the memory's value in the next step."""
        super().update_memory(ex_mem, new_mem)
