"""Reads the programs that Paddle writes, ProgramDesc (1.x and 2.x) and PIR's JSON (3.x), into one plain description."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from oarlock.formats import protobuf
from oarlock.formats.reader import FormatError
from oarlock.formats.tensor_stream import DTYPES

# The kinds of variable that hold a tensor and a list of them, with the field that describes each.
_TENSOR, _ARRAY = 7, 13
_DESCRIPTION_FIELDS = {_TENSOR: 3, _ARRAY: 4}
_BOOKKEEPING = {"op_role", "op_role_var", "op_callstack", "op_namescope", "op_device", "struct_name", "stop_gradient"}
_PIR_DTYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64", "i8": "int8", "ui8": "uint8"}
_PIR_DTYPES |= {
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "bool": "bool",
    "c64": "complex64",
    "c128": "complex128",
}


class Var(NamedTuple):
    """A size of -1 is unknown. A `weight` has its value stored beside the program."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    lod_level: int = 0
    is_array: bool = False
    is_weight: bool = False
    trainable: bool = False


class Op(NamedTuple):
    """Inputs and outputs are lists of names by slot. PIR's slots are the positions 0, 1, ..."""

    type: str
    inputs: dict[Any, list[str]]
    outputs: dict[Any, list[str]]
    attrs: dict[str, Any]
    blocks: list[Block]


class Block(NamedTuple):
    ops: list[Op]
    arguments: list[str]

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()


class Description(NamedTuple):
    """`release` is that of the writer, or (0,) if it is not recorded. Each fetch has its name and its variable's."""

    release: tuple[int, ...]
    is_pir: bool
    vars: dict[str, Var]
    block: Block
    feeds: list[str]
    fetches: list[tuple[str, str]]

    @property
    def weights(self) -> list[str]:
        """The names of the stored variables, in the order in which one file holds them."""
        return sorted(name for name, var in self.vars.items() if var.is_weight)


def read(data: bytes) -> Description:
    """Parse a program. Anything that does not fit raises one of the errors that `trusting` catches."""
    return _read_pir(data) if data.startswith(b"{") else _read_program_desc(data)


def _read_program_desc(data: bytes) -> Description:
    program = protobuf.parse(data)
    blocks = program.messages(1)
    variables = [_variable(message) for block in blocks for message in block.messages(3)]
    unread = dict(enumerate(blocks))

    def read_block(index: int) -> Block:
        # Each block is taken once, so a file cannot make blocks hold one another. Gradients' blocks are left unread.
        ops = [_operator(message) for message in unread.pop(index).messages(4)]
        for op in ops:
            if "sub_block" in op.attrs and not op.type.endswith("_grad"):
                op.blocks.append(read_block(op.attrs.pop("sub_block")))
        return Block(ops, [])

    ops = read_block(0).ops
    feeds = sorted((op.attrs["col"], op.outputs["Out"][0]) for op in ops if op.type == "feed")
    fetches = sorted((op.attrs["col"], op.inputs["X"][0]) for op in ops if op.type == "fetch")
    version = max([number for message in program.messages(4) for number in message.numbers(1)], default=0)
    release = (version // 10**6, version // 1000 % 1000, version % 1000) if version else (0,)
    # A name may be declared in several blocks, and the outermost one says whether it is stored.
    named = {var.name: var for var in reversed(variables) if var is not None}
    block = Block([op for op in ops if op.type not in ("feed", "fetch")], [])
    return Description(release, False, named, block, [name for _, name in feeds], [(name, name) for _, name in fetches])


def _variable(message: protobuf.Message) -> Var | None:
    [kind_of] = message.messages(2)
    [kind] = kind_of.numbers(1)
    if kind not in _DESCRIPTION_FIELDS:
        return None
    name, dtype, shape, levels = message.strings(1)[0].decode(), "float32", (), 0
    for held in kind_of.messages(_DESCRIPTION_FIELDS[kind]):
        [tensor] = held.messages(1)
        dtype = getattr(DTYPES.get(tensor.numbers(1)[0]), "name", "unknown")
        shape, levels = tuple(tensor.signed(2)), max(held.numbers(2), default=0)  # type: ignore[assignment]
    is_weight = any(message.numbers(3)) and kind == _TENSOR
    return Var(name, dtype, shape, levels, kind == _ARRAY, is_weight, is_weight and not any(message.numbers(6)))


def _operator(message: protobuf.Message) -> Op:
    def slots(field: int) -> dict[Any, list[str]]:
        pairs = [(slot.strings(1)[0].decode(), slot.strings(2)) for slot in message.messages(field)]
        return {slot: [name.decode() for name in names] for slot, names in pairs if names}

    named = [(attr.strings(1)[0].decode(), attr) for attr in message.messages(4)]
    op = Op(message.strings(3)[0].decode(), slots(1), slots(2), {}, [])
    for name, attr in named:
        if variables := attr.strings(17) + attr.strings(18):
            op.inputs[name] = [variable.decode() for variable in variables]
        elif name not in _BOOKKEEPING:
            op.attrs[name] = _attribute(attr)
    return op


# For each type of attribute, the field that has its value.
_INTEGERS, _INTEGER_LISTS = {0: 3, 8: 12, 9: 13}, {3: 6, 10: 14, 11: 15}
_FLOATS, _FLOAT_LISTS = {1: 4, 15: 19}, {4: 7, 12: 16}


def _attribute(attr: protobuf.Message) -> Any:
    [kind] = attr.numbers(2)
    for singles, lists, read_field in ((_INTEGERS, _INTEGER_LISTS, attr.signed), (_FLOATS, _FLOAT_LISTS, attr.floats)):
        if kind in singles or kind in lists:
            return read_field(singles[kind])[0] if kind in singles else read_field(lists[kind])
    match kind:
        case 2:
            return attr.strings(5)[0].decode(errors="replace")
        case 5:
            return [text.decode(errors="replace") for text in attr.strings(8)]
        case 6:
            return any(attr.numbers(10))
        case 7:
            return list(map(bool, attr.numbers(11)))
        case 16:
            return _scalar(attr.messages(20)[0])
    return list(map(_scalar, attr.messages(21)))


def _scalar(message: protobuf.Message) -> Any:
    parts = [complex(*part.floats(1), *part.floats(2)) for part in message.messages(5)]
    return [*map(bool, message.numbers(2)), *message.signed(3), *message.floats(4), *parts][0]


def _read_pir(data: bytes) -> Description:
    document = json.loads(data)
    if document["base_code"]["magic"] != "pir":
        raise FormatError("is JSON, but not a program that Paddle exported.")
    variables: dict[str, Var] = {}
    names: dict[int, str] = {}

    def define(value: dict[str, Any], name: str | None = None, **flags: bool) -> str:
        number = value["%"] if "%" in value else value["#"]
        name = names[number] = name or f"value_{number}"
        kind, facts = value["TT"]["#"], value["TT"].get("D")
        if kind.endswith(("t_dtensor", "t_dense_tensor_array")):
            dtype = _PIR_DTYPES.get(facts[0]["#"].rpartition("t_")[2], "unknown")
            variables[name] = Var(name, dtype, tuple(facts[1]), 0, not kind.endswith("t_dtensor"), **flags)
        return name

    def read_block(region: dict[str, Any]) -> Block:
        [saved] = region["blocks"]
        block = Block([], [define(argument) for argument in saved["args"]])
        for op in saved["ops"]:
            if op["#"] == "p":
                is_stored, stops, *_ = op.get("OA", [1, 1])
                name = define(op["O"], str(op["A"][3]), is_weight=bool(is_stored), trainable=not stops)
                # One that is not stored is only scratch space, such as a recurrent network's state for dropout.
                blank = Op("full", {}, {0: [name]}, {"dtype": variables[name].dtype}, [])
                block.ops.extend([] if is_stored else [blank])
                continue
            dialect, _, kind = op["#"].rpartition(".")
            kind = f"builtin.{kind}" if dialect in ("0", "builtin") else kind
            attrs = {a["N"]: _pir_attribute(a["AT"]) for a in op["A"] if a["N"] not in _BOOKKEEPING}
            inputs = {at: [names[x["%"]]] if x["%"] else [] for at, x in enumerate(op["I"])}
            if kind == "builtin.combine":
                inputs = {0: [name for names in inputs.values() for name in names]}
            inner = [read_block(region) for region in op.get("regions", ())]
            given = attrs["name"] if kind in ("data", "feed") else None
            outputs = {at: [define(y, given)] for at, y in enumerate(op["O"])}
            block.ops.append(Op(kind, inputs, outputs, attrs, inner))
        return block

    ops = read_block(document["program"]["regions"][0]).ops
    feeds = [op.attrs["name"] for op in ops if op.type in ("data", "feed")]
    fetches = sorted((op.attrs["col"], op.attrs["name"], op.inputs[0][0]) for op in ops if op.type == "fetch")
    block = Block([op for op in ops if op.type not in ("data", "feed", "fetch")], [])
    return Description((3,), True, variables, block, feeds, [(name, source) for _, name, source in fetches])


def _pir_attribute(attr: dict[str, Any]) -> Any:
    if "VD" in attr:
        return float(attr["VD"])
    value: Any = attr.get("D")
    if attr["#"].endswith("a_scalar"):
        return value[1] if len(value) == 2 else complex(*value[1:])
    return list(map(_pir_attribute, value)) if attr["#"].endswith("a_array") else value
