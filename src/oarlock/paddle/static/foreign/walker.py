"""Traces a Paddle program into one of ours: its names become variables, and its blocks branches and loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.backends.array import Array
from oarlock.capture import arrays, control, liveness
from oarlock.capture.tracer import tracing
from oarlock.capture.variable import Variable
from oarlock.core import basic
from oarlock.core.tensor import Parameter, Tensor, wrap
from oarlock.formats.paddle_program import Block, Description, Op, Var
from oarlock.formats.reader import FormatError
from oarlock.ir import dtypes, layout
from oarlock.ops import elementwise

from ..inputs import add_offsets
from ..program import Program
from .known import Known, as_tensor
from .table import apply, find_rule

Values = dict[str, Any]
_CONTROL = {"while", "if", "yield", "conditional_block", "conditional_block_infer", "recurrent"}
_FUSIONS = ("fuse_activation", "fuse_relu", "fuse_residual_connection", "fused_reshape_Out", "fused_reshape_X")
# Their names end in an underscore because they update running state, and not their first input.
_STATEFUL = ("batch_norm_", "sync_batch_norm_", "rnn_")


def unknown_types(description: Description) -> list[str]:
    """Return the operator types in a program that the table lacks."""
    types = {op.type for op in description.block.walk()} - _CONTROL
    return sorted(name for name in types if find_rule(name, description.is_pir) is None)


def make_weights(description: Description, stored: Mapping[str, np.ndarray] | None) -> dict[str, Tensor]:
    """Return a tensor for each weight. Without `stored`, a Scope has to give them their values."""
    weights: dict[str, Tensor] = {}
    for name in description.weights:
        var = description.vars[name]
        if stored is None:
            array = Array.empty(layout.dense_spec(var.shape, dtypes.as_dtype(var.dtype)))
        elif min(var.shape, default=0) >= 0 and stored[name].size != np.prod(var.shape):
            raise FormatError(
                f"has {name} with shape {list(var.shape)}, but the parameters beside it have "
                f"{list(stored[name].shape)}. Are they another model's?"
            )
        else:
            array = Array.from_numpy(stored[name])
        weights[name] = Parameter(wrap(array), name, var.trainable and array.spec.dtype.is_floating)
        weights[name]._needs_startup = stored is None
    return weights


def translate(
    description: Description, weights: Mapping[str, Tensor], training: bool = False, any_size: bool = False
) -> Program:
    """Return the Program that does what the described one does.

    For `training` it has dropout and batch statistics. With `any_size`, the sizes declared for its inputs are ignored.
    """
    if unknown := unknown_types(description):
        raise FormatError(f"uses operators that Oarlock cannot run: {', '.join(unknown)}.")
    program, walker, values = Program(), _Walker(description, training), dict(weights)
    for name in description.feeds:
        var = description.vars[name]
        shape = (-1, *var.shape[1:]) if var.lod_level else var.shape
        values[name] = feed = program.add_input(
            name, [-1] * len(shape) if any_size else shape, dtypes.as_dtype(var.dtype)
        )
        walker.named[name] = feed
        if var.lod_level:
            add_offsets(program, feed, var.lod_level)
    with tracing(program) as tracer:
        walker.run(description.block, values)
        outputs = []
        for name, source in description.fetches:
            y = tracer.capture(as_tensor(values[walker.root(source)]))
            if walker.named.get(name) is not y and not isinstance(y, arrays.TensorArray):
                y = walker.named[name] = elementwise.identity(y)
                y.name = name
            outputs.append(y)
        tracer.finish(outputs)
    # What the rules made along the way must not be mistaken for Paddle's variables of the same names.
    kept = liveness.keys_in([program.inputs, walker.named])
    for key, (variable, _) in program._owned.items():
        variable.name = variable.name if key in kept else f"@{variable.name}"
    for op in program.global_block().walk():
        op.line = ""  # The line that loaded the model says nothing of any one operator.
    program.reserve_names()
    program.persistables = dict(weights)
    return program


class _Undefined(Exception):
    """A loop starts with a placeholder, whose type is not that of the value that its body gives."""

    def __init__(self, position: int, like: Tensor) -> None:
        self.position, self.like = position, like


def _zeros_like(x: Any) -> Any:
    """Return a placeholder that is never read, with 1 for each unknown size."""
    if isinstance(x, arrays.TensorArray):
        return arrays.create_array(x.dtype)
    return basic.full(0, shape=tuple(map(abs, x.shape)), dtype=x.dtype)


class _Walker:
    def __init__(self, description: Description, training: bool) -> None:
        self.description, self.training = description, training
        self.named: dict[str, Tensor] = {}
        # PIR gives the result of an in-place operator a new name. Here it keeps that of what was changed.
        self._roots: dict[str, str] = {}
        for op in description.block.walk() if description.is_pir else ():
            if op.type.endswith("_") and op.type not in _STATEFUL and op.inputs:
                self._roots[op.outputs[0][0]] = self.root(op.inputs[int(op.type == "assign_out_")][0])

    def root(self, name: str) -> str:
        return self._roots.get(name, name)

    def read(self, names: Sequence[str], values: Values) -> list[Any]:
        for name in map(self.root, names):
            if name not in values and self._is_array(name):
                values[name] = arrays.create_array(self.description.vars[name].dtype)
        return [values[self.root(name)] for name in names]

    def _is_array(self, name: str) -> bool:
        return name in self.description.vars and self.description.vars[name].is_array

    def run(self, block: Block, values: Values) -> list[Any]:
        """Trace a block, and return what it yields."""
        for op in block.ops:
            if op.type == "yield":
                return as_tensor(self.read([names[0] for names in op.inputs.values()], values))
            with_blocks = {"while": self._loop, "recurrent": self._recur}.get(op.type, self._branch)
            try:
                (with_blocks if op.blocks else self._apply)(op, values)
            except FormatError:
                raise
            except KeyError as error:
                raise FormatError(f"is damaged: its operator {op.type} reads {error}, which nothing makes.") from None
            except (ValueError, TypeError, IndexError, NotImplementedError) as error:
                raise FormatError(f"has an operator {op.type} that Oarlock cannot run: {error}") from error
        return []

    def _apply(self, op: Op, values: Values) -> None:
        entry = find_rule(op.type, self.description.is_pir)
        if entry is None:
            raise ValueError("it has no block.")
        if not op.type.startswith(("fused_", "fc")) and any(map(op.attrs.get, _FUSIONS)):
            raise NotImplementedError("Paddle's optimizer has fused more into it. Load the model as it was exported.")
        inputs = {slot: self.read(names, values) for slot, names in op.inputs.items()}
        if op.type == "write_to_array":
            inputs["Array"] = self.read(op.outputs["Out"], values)
        facts = {"type": op.type.removesuffix("_"), "release": self.description.release, "training": self.training}
        results = apply(entry, inputs, op.attrs | facts)
        if op.type == "builtin.split":
            results = results[0]
        for at, result in enumerate(results):
            slots = [at] if self.description.is_pir else entry.outputs[at]
            names = next((op.outputs[slot] for slot in slots if slot in op.outputs), [])
            is_spread = isinstance(result, list) and not self.description.is_pir
            for name, value in zip(names, result if is_spread else [result]):
                self._bind(name, value, values)

    def _bind(self, name: str, value: Any, values: Values) -> None:
        var = self.description.vars.get(name)
        if var is not None and not var.is_array and isinstance(value, Tensor | Known):
            value = _as_declared(value, var)
        values[self.root(name)] = value
        if isinstance(value, Variable) and name not in self.named and not vars(value).get("_is_named"):
            is_new = not value.is_data and value.block.parent is None
            if is_new:
                value.name, value._is_named, self.named[name] = name, True, value

    def _written(self, op: Op, values: Values) -> list[str]:
        """Return the names that the blocks of `op` write and that are seen outside, making the arrays among them."""
        outer = [name for name in op.outputs.get("Out", ()) if not self._is_array(name)]
        self.read([name for name in op.outputs.get("Out", ()) if name not in outer and op.type == "while"], values)
        inner = [names for block in op.blocks for step in block.walk() for names in step.outputs.values()]
        written = dict.fromkeys(self.root(name) for names in inner for name in names)
        return [name for name in written if name in values or name in op.outputs.get("Out", ())]

    def _branch(self, op: Op, values: Values) -> None:
        if not op.attrs.get("is_scalar_condition", True):
            raise NotImplementedError("it branches row by row.")
        [predicate] = as_tensor(self.read(op.inputs.get("Cond") or op.inputs[0], values))
        names = self._written(op, values)
        taken: list[Any] = []

        def run(block: Block) -> list[Any]:
            inner = dict(values)
            taken[:] = self.run(block, inner) + as_tensor([inner.get(name) for name in names])
            return list(taken)

        def skip() -> list[Any]:
            # What only the block makes is read only if it ran.
            return [
                as_tensor(values[n]) if n in values else y if y is None else _zeros_like(y)
                for n, y in zip(names, taken)
            ]

        results = control.cond(
            predicate, lambda: run(op.blocks[0]), (lambda: run(op.blocks[1])) if op.blocks[1:] else skip
        )
        yielded = [names[0] for names in op.outputs.values()] if self.description.is_pir else []
        for name, value in zip(yielded + names, results):
            self._bind(name, value, values)

    def _loop(self, op: Op, values: Values) -> None:
        [body], is_pir = op.blocks, self.description.is_pir
        condition = op.inputs[0 if is_pir else "Condition"][0]
        outer = [name for name in self._written(op, values) if name in values and (is_pir or name != condition)]
        given = [names[0] for names in op.inputs.values()] if is_pir else [condition]
        start = as_tensor(self.read(given + outer, values))

        def step(*carried: Any) -> list[Any]:
            inner = values | {condition: carried[0]} | dict(zip(body.arguments + outer, carried[1:]))
            results = (self.run(body, inner) or as_tensor([inner[condition]])) + as_tensor([inner[n] for n in outer])
            for at, (old, new) in enumerate(zip(carried, results)):
                is_alike = old.dtype is new.dtype and (old.ndim == new.ndim or old.size == new.size == 1)
                if not is_alike and not isinstance(old, arrays.TensorArray):
                    raise _Undefined(at, new)
            return results

        for _ in range(len(start) + 1):
            try:
                _, *final = control.while_loop(lambda going, *_: going, step, start)
                break
            except _Undefined as undefined:
                first, like = start[undefined.position], undefined.like
                start[undefined.position] = first.astype(like.dtype) if first.ndim == like.ndim else _zeros_like(like)
        else:
            raise ValueError("the types of its variables keep changing.")
        yielded = [names[0] for names in op.outputs.values()] if is_pir else []
        for name, value in zip(yielded + outer, final):
            self._bind(name, value, values)

    def _recur(self, op: Op, values: Values) -> None:
        """Trace a StaticRNN. Inside its block, an input's name stands for one step of it, and so does an output's."""
        given, wanted = op.inputs["inputs"], op.outputs["outputs"]
        inputs, start = (as_tensor(self.read(names, values)) for names in (given, op.inputs.get("initial_states", ())))
        in_order = (lambda x: x.flip(0)) if op.attrs.get("reverse") else (lambda x: x)
        inputs, stacks = list(map(in_order, inputs)), [arrays.create_array(inputs[0].dtype) for _ in wanted]

        def step(time: Tensor, *states: Tensor) -> list[Tensor]:
            inner = (
                values | {name: x[time] for name, x in zip(given, inputs)} | dict(zip(op.attrs["ex_states"], states))
            )
            self.run(op.blocks[0], inner)
            for name, stack in zip(wanted, stacks):
                arrays.array_write(as_tensor(inner[name]), time, stack)
            return [time + 1, *as_tensor([inner[name] for name in op.attrs["states"]])]

        first = basic.full(0, shape=(), dtype=dtypes.int64)
        control.while_loop(lambda time, *_: time < inputs[0]._shape[0], step, [first, *start])
        for name, stack in zip(wanted, stacks):
            self._bind(name, in_order(arrays.tensor_array_to_tensor(stack, 0, True)[0]), values)


def _as_declared(value: Any, var: Var) -> Any:
    """Releases differ on whether one number has shape [] or [1], and on the width of indices. The file says which."""
    if {tuple(value.shape), var.shape} == {(), (1,)}:
        value = value.reshape(var.shape)
    if value.dtype.is_integer and var.dtype in ("int32", "int64") and value.dtype.name != var.dtype:
        value = value.astype(dtypes.as_dtype(var.dtype))
    return value
