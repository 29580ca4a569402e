"""Lowers the steps of a Program that are not operators: writes, Python numbers and lists."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.capture import sizes
from oarlock.capture.convert.symbolic import ARITHMETIC, FUNCTIONS
from oarlock.capture.program import Instruction
from oarlock.formats.portable.frames import Frame, Held, like
from oarlock.formats.portable.scope import COUNT, FLAG, Scope, Unsupported
from oarlock.ir import dtypes, prims
from oarlock.ir.dims import Dim
from oarlock.ir.value import Value

# Each returns the value of its instruction's first output, a list of them all, or None.
RULES: dict[str, Callable[[Frame, Instruction], Held | list[Held] | None]] = {}


def rule(names: str) -> Callable[[Any], Any]:
    return lambda rule: RULES.update(dict.fromkeys(names.split(), rule)) or rule


# A served model has no gradients, output or exceptions.
rule("set_stop_gradient python_print assert_true raise")(lambda frame, op: None)
rule("write_assign write_set_data")(lambda frame, op: frame.write(*op.inputs))
rule("write_rebind")(lambda frame, op: frame.rebind(*op.inputs))


@rule("write_over")
def _overwrite(frame: Frame, op: Instruction) -> None:
    target, source = op.inputs
    (frame.write if target.shape == source.shape else frame.rebind)(target, source)


@rule("lod_reset print")
def _same_rows(frame: Frame, op: Instruction) -> Held:
    return like(op.outputs[0], frame.read(op.inputs[0]).name)


@rule("create_var")
def _blank(frame: Frame, op: Instruction) -> Held:
    zeros = frame.scope.op("Expand", frame.scope.constant(0, op.attrs["dtype"]), op.attrs["shape"])
    return like(op.outputs[0], zeros)


@rule("assign_value")
def _constant(frame: Frame, op: Instruction) -> Held:
    return like(op.outputs[0], frame.scope.constant(op.attrs["value"].to_numpy()))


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


@rule("python_value")
def _python_value(frame: Frame, op: Instruction) -> Held:
    function, wanted = op.attrs["function"], like(op.outputs[0])
    if wanted.number is None:
        return frame.read(False)  # Text, which only printing and raising read.
    operands = list(map(frame.read, op.inputs))
    if function == "len" and operands[0].is_list:
        return wanted._replace(name=frame.scope.op("SequenceLength", operands[0].name))

    def calculate(*inputs: Value) -> Value:
        return _ON_VALUES[function](*inputs).astype(wanted.dtype)

    try:
        [name] = frame.compute(calculate, *operands)
    except (KeyError, TypeError):
        raise Unsupported(f"the format has nothing like Python's {function} for these values") from None
    return wanted._replace(name=frame.scope.reshape(name, []) if any(x.shape for x in operands) else name)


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


@rule("list_of")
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


@rule("list_item read_from_array")
def _list_item(frame: Frame, op: Instruction) -> Held:
    items = _as_list(frame, op.inputs[0])
    name = frame.scope.op("SequenceAt", items.name, _position(frame, op.inputs[1]))
    return like(op.outputs[0], name)


@rule("list_with")
def _list_with(frame: Frame, op: Instruction) -> Held:
    scope, items, position = frame.scope, _as_list(frame, op.inputs[0]), _position(frame, op.inputs[1])
    position = scope.op("Mod", position, scope.op("SequenceLength", items.name))
    if not op.inputs[2:]:
        return items._replace(name=scope.op("SequenceErase", items.name, position))
    value = frame.converted(op.inputs[2], items._replace(is_list=False))
    return items._replace(name=scope.op("SequenceWrite", items.name, value, position))


@rule("create_array")
def _create_array(frame: Frame, op: Instruction) -> Held:
    for level in frame.levels.get(id(op.outputs[0]), ()):
        frame.define(level, like(level, frame.converted([], like(level))))
    empty = like(op.outputs[0])
    return empty._replace(name=frame.converted([], empty))


@rule("write_to_array")
def _write_to_array(frame: Frame, op: Instruction) -> None:
    array, value, index = op.inputs[0], frame.read(op.inputs[1]), op.inputs[2]
    _write_item(frame, array, index, value.name)
    # Until offsets are written, each row is a sequence.
    for level in frame.levels.get(id(array), ()):
        _write_item(frame, level, index, *frame.compute(lambda: prims.iota(value.shape[0] + 1)))


def _write_item(frame: Frame, array: Any, index: Any, value: str) -> None:
    items = frame.read(array)
    name = frame.scope.op("SequenceWrite", items.name, value, _position(frame, index))
    frame.replace(array, items._replace(name=name))


@rule("write_offsets")
def _write_offsets(frame: Frame, op: Instruction) -> None:
    array, index, given = op.inputs
    for level, offsets in zip(frame.levels[id(array)][::-1], given[::-1]):
        _write_item(frame, level, index, frame.read(offsets).name)


@rule("read_offsets")
def _read_offsets(frame: Frame, op: Instruction) -> list[Held]:
    array, index = op.inputs
    levels, position = frame.levels[id(array)][-op.attrs["levels"] :], _position(frame, index)
    return [like(y, frame.scope.op("SequenceAt", frame.read(x).name, position)) for y, x in zip(op.outputs, levels)]


@rule("pop_from_array")
def _pop_from_array(frame: Frame, op: Instruction) -> Held:
    items, found = frame.read(op.inputs[0]), _list_item(frame, op)
    name = frame.scope.op("SequenceErase", items.name, _position(frame, op.inputs[1]))
    frame.replace(op.inputs[0], items._replace(name=name))
    return found


@rule("lod_array_length")
def _array_length(frame: Frame, op: Instruction) -> Held:
    length = frame.scope.op("SequenceLength", frame.read(op.inputs[0]).name)
    return like(op.outputs[0], frame.scope.reshape(length, [1]))


def joined(frame: Frame, array: Any, axis: int = 0, stack: bool = False) -> Held:
    """Return the tensors of a list, stacked or laid end to end."""
    items = frame.read(array)
    shape = list(items.shape)
    axis %= max(len(shape) + stack, 1)
    shape[axis : axis + (not stack)] = [sizes.fresh()]
    name = frame.scope.op("ConcatFromSequence", items.name, axis=axis, new_axis=int(stack))
    shape = [sizes.fresh() if isinstance(size, Dim) else size for size in shape]
    for at, size in enumerate(shape):
        if symbol := sizes.bare_symbol(size):
            frame.scope.measure(symbol, name, at)
    return Held(name, items.dtype, tuple(shape))


@rule("tensor_array_to_tensor")
def _join_array(frame: Frame, op: Instruction) -> Held:
    return like(op.outputs[0], joined(frame, op.inputs[0], op.attrs["axis"], op.attrs["stack"]).name)


@rule("apply_to_list")
def _apply_to_list(frame: Frame, op: Instruction) -> Held:
    name, axis = op.attrs["name"], dict(op.attrs["attrs"]).get("axis", 0)
    whole = joined(frame, op.inputs[0], axis, name != "concat")
    return like(
        op.outputs[0], frame.compute(lambda x: x.sum(0).astype(x.dtype), whole)[0] if name == "add_n" else whole.name
    )
