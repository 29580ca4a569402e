"""Lowers the steps of a Program that are not operators: writes, Python numbers and lists."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.capture import liveness, nest
from oarlock.capture.convert.symbolic import ARITHMETIC, FUNCTIONS
from oarlock.capture.program import Instruction
from oarlock.formats.portable import hosts, primitives
from oarlock.formats.portable.frames import Frame, Held, like
from oarlock.formats.portable.scope import COUNT, FLAG, Scope, Unsupported
from oarlock.ir import dtypes, prims
from oarlock.ir.graph import Graph
from oarlock.ir.value import Value, placeholder

# Each returns the value of its instruction's first output, a list of them all, or None.
RULES: dict[str, Callable[[Frame, Instruction], Held | list[Held] | None]] = {}


def _rule(names: str) -> Callable[[Any], Any]:
    return lambda rule: RULES.update(dict.fromkeys(names.split(), rule)) or rule


# A served model has no gradients, output or exceptions.
_rule("set_stop_gradient python_print raise")(lambda frame, op: None)
_rule("write_assign write_set_data")(lambda frame, op: frame.write(*op.inputs))
_rule("write_rebind")(lambda frame, op: frame.rebind(*op.inputs))


@_rule("write_over")
def _overwrite(frame: Frame, op: Instruction) -> None:
    target, source = op.inputs
    (frame.write if target.shape == source.shape else frame.rebind)(target, source)


@_rule("lod_reset")
def _same_rows(frame: Frame, op: Instruction) -> Held:
    return like(op.outputs[0], frame.read(op.inputs[0]).name)  # type: ignore[arg-type]


@_rule("run_cell")
def _run_cell(frame: Frame, op: Instruction) -> list[Held]:
    given = list(map(frame.read, liveness.tensors_in(op.inputs)))
    inputs = [placeholder(x.spec) for x in given]
    supply = iter(inputs)
    states = hosts.run_cell(*nest.map_leaves(lambda x: x if x is None else next(supply), op.inputs), **op.attrs)
    names = primitives.lower(frame.scope, Graph(inputs, states), [x.name for x in given])
    return list(map(like, op.outputs, names))  # type: ignore[arg-type]


@_rule("create_var")
def _blank(frame: Frame, op: Instruction) -> Held:
    zeros = frame.scope.op("Expand", frame.scope.constant(0, op.attrs["dtype"]), op.attrs["shape"])
    return like(op.outputs[0], zeros)  # type: ignore[arg-type]


@_rule("assign_value")
def _constant(frame: Frame, op: Instruction) -> Held:
    return like(op.outputs[0], frame.scope.constant(op.attrs["value"].to_numpy()))  # type: ignore[arg-type]


_ON_VALUES: dict[str, Callable[..., Any]] = {
    **{name: FUNCTIONS[name] for name in [*ARITHMETIC, "lt", "le", "gt", "ge", "neg", "abs", "invert"]},
    **{name: getattr(prims, name) for name in "sqrt exp log log2 log10 sin cos tan tanh floor ceil trunc".split()},
    **dict.fromkeys(("bool", "int", "float", "index", "item"), lambda x: x),
    "eq": Value.eq,
    "ne": Value.ne,
    "fabs": abs,
    "round": prims.rint,
    "not_": lambda x: x.eq(0),
    "range_length": lambda *bounds: _range_length(*((0, *bounds) if len(bounds) == 1 else bounds)),
}


def _range_length(start: Any, stop: Value, step: Any = 1) -> Value:
    return prims.maximum(-((start - stop) // step), 0)


@_rule("python_value")
def _python_value(frame: Frame, op: Instruction) -> Held:
    function, wanted = op.attrs["function"], like(op.outputs[0])  # type: ignore[arg-type]
    if wanted.number is None:
        return frame.read(False)  # Text, which only printing and raising read.
    operands = list(map(frame.read, op.inputs))
    if function == "len" and operands[0].is_list:
        return wanted._replace(name=frame.scope.op("SequenceLength", operands[0].name))
    inputs = [placeholder(x.spec) for x in operands]
    try:
        result = _ON_VALUES[function](*inputs)
    except (KeyError, TypeError):
        raise Unsupported(f"the format has nothing like Python's {function} for these values") from None
    [name] = primitives.lower(frame.scope, Graph(inputs, [result.astype(wanted.dtype)]), [x.name for x in operands])
    return wanted._replace(name=frame.scope.reshape(name, []) if result.shape else name)


def _as_list(frame: Frame, operand: Any) -> Held:
    if not isinstance(operand, list | tuple):
        return frame.read(operand)
    wanted = frame.read(operand[0])._replace(is_list=True)
    return wanted._replace(name=frame.converted(operand, wanted))


def _position(frame: Frame, index: Any) -> str:
    if isinstance(index, slice):
        raise Unsupported("it slices a list whose length is found at run time")
    return frame.converted(index, Held("", dtypes.int64))


def _extended(scope: Scope, items: Held, more: str) -> str:
    inner = Scope(scope)
    turn, going, found = inputs = scope.ports([COUNT, FLAG, items.kind])
    longer = inner.op("SequenceInsert", found.name, inner.op("SequenceAt", more, turn.name))
    body = inner.body(inputs, [going, (longer, items.kind)])
    return scope.op("Loop", scope.op("SequenceLength", more), scope.constant(True), items.name, body=body)


@_rule("list_of")
def _list_of(frame: Frame, op: Instruction) -> Held:
    parts = list(zip(op.inputs, op.attrs["spliced"]))
    items = next(frame.read(part) for part, is_spliced in parts if is_spliced)
    items = items if parts[0][1] else items._replace(name=frame.converted([], items))
    for part, is_spliced in parts[parts[0][1] :]:
        if is_spliced:
            name = _extended(frame.scope, items, frame.read(part).name)
        else:
            name = frame.scope.op("SequenceInsert", items.name, frame.converted(part, items._replace(is_list=False)))
        items = items._replace(name=name)
    return items


@_rule("list_item read_from_array")
def _list_item(frame: Frame, op: Instruction) -> Held:
    items = _as_list(frame, op.inputs[0])
    name = frame.scope.op("SequenceAt", items.name, _position(frame, op.inputs[1]))
    return like(op.outputs[0], name)  # type: ignore[arg-type]


@_rule("list_with")
def _list_with(frame: Frame, op: Instruction) -> Held:
    scope, items, position = frame.scope, _as_list(frame, op.inputs[0]), _position(frame, op.inputs[1])
    position = scope.op("Mod", position, scope.op("SequenceLength", items.name))
    if not op.inputs[2:]:
        return items._replace(name=scope.op("SequenceErase", items.name, position))
    value = frame.converted(op.inputs[2], items._replace(is_list=False))
    return items._replace(name=scope.op("SequenceWrite", items.name, value, position))


@_rule("create_array")
def _create_array(frame: Frame, op: Instruction) -> Held:
    empty = like(op.outputs[0])  # type: ignore[arg-type]
    return empty._replace(name=frame.converted([], empty))


@_rule("write_to_array")
def _write_to_array(frame: Frame, op: Instruction) -> None:
    items, value = map(frame.read, op.inputs[:2])
    name = frame.scope.op("SequenceWrite", items.name, value.name, _position(frame, op.inputs[2]))
    frame.replace(op.inputs[0], items._replace(name=name))


@_rule("pop_from_array")
def _pop_from_array(frame: Frame, op: Instruction) -> Held:
    items, found = frame.read(op.inputs[0]), _list_item(frame, op)
    name = frame.scope.op("SequenceErase", items.name, _position(frame, op.inputs[1]))
    frame.replace(op.inputs[0], items._replace(name=name))
    return found


@_rule("lod_array_length")
def _array_length(frame: Frame, op: Instruction) -> Held:
    length = frame.scope.op("SequenceLength", frame.read(op.inputs[0]).name)
    return like(op.outputs[0], frame.scope.reshape(length, [1]))  # type: ignore[arg-type]


@_rule("tensor_array_to_tensor")
def _join_array(frame: Frame, op: Instruction) -> Held:
    options = {"axis": op.attrs["axis"], "new_axis": int(op.attrs["stack"])}
    joined = frame.scope.op("ConcatFromSequence", frame.read(op.inputs[0]).name, **options)
    return like(op.outputs[0], joined)  # type: ignore[arg-type]


@_rule("apply_to_list")
def _apply_to_list(frame: Frame, op: Instruction) -> Held:
    name, axis = op.attrs["name"], dict(op.attrs["attrs"]).get("axis", 0)
    joined = frame.scope.op(
        "ConcatFromSequence", frame.read(op.inputs[0]).name, axis=axis, new_axis=int(name != "concat")
    )
    return like(op.outputs[0], frame.scope.op("ReduceSum", joined, [0], keepdims=0) if name == "add_n" else joined)  # type: ignore[arg-type]


# The steps of a StaticRNN. Its input stays whole, and the list of the steps is only the count of those taken.


def _stepped(frame: Frame, steps: Any) -> Held:
    if id(steps) not in frame.stepped:
        raise Unsupported("its steps are those of ragged sequences")
    return frame.stepped[id(steps)]


@_rule("list_steps")
def _list_steps(frame: Frame, op: Instruction) -> Held:
    x, offsets = op.inputs
    if offsets is not None:
        raise Unsupported("its steps are those of ragged sequences")
    frame.stepped[id(op.outputs[0])] = frame.read(x)
    return frame.read(0)


@_rule("has_steps")
def _has_steps(frame: Frame, op: Instruction) -> Held:
    length = frame.scope.scalar(_stepped(frame, op.inputs[0]).shape[0])
    return Held(frame.scope.op("Less", frame.read(op.inputs[0]).name, length), dtypes.bool_)


@_rule("take_step")
def _take_step(frame: Frame, op: Instruction) -> Held:
    scope, x, taken = frame.scope, _stepped(frame, op.inputs[0]), frame.read(op.inputs[0])
    frame.replace(op.inputs[0], taken._replace(name=scope.op("Add", taken.name, scope.scalar(1))))
    return like(op.outputs[0], scope.op("Gather", x.name, taken.name))  # type: ignore[arg-type]


@_rule("put_step")
def _put_step(frame: Frame, op: Instruction) -> None:
    items, value = map(frame.read, op.inputs)
    frame.replace(op.inputs[0], items._replace(name=frame.scope.op("SequenceInsert", items.name, value.name)))


@_rule("join_steps")
def _join_steps(frame: Frame, op: Instruction) -> Held:
    joined = frame.scope.op("ConcatFromSequence", frame.read(op.inputs[0]).name, axis=0, new_axis=1)
    return like(op.outputs[0], joined)  # type: ignore[arg-type]
