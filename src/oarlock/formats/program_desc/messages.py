"""Encodes the description of a program as a ProgramDesc, the reverse of what `paddle_program` does."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from oarlock.formats import protobuf
from oarlock.formats.paddle_program import Block, Op, Var
from oarlock.formats.tensor_stream import CODES

_RELEASE = 2_006_000
_TENSOR, _ARRAY = 7, 13
# The variables that hold no tensor, by the slots through which operators name them.
_OTHER_KINDS = {("feed", "X"): 9, ("fetch", "Out"): 10, ("while", "StepScopes"): 11, ("conditional_block", "Scope"): 11}
# An attribute's type and the field for its value, by the type of its elements: alone, and in a list.
_ALONE = {"int32": (0, 3), "float32": (1, 4), "str": (2, 5), "bool": (6, 10), "int64": (9, 13)}
_LISTED = {"int32": (3, 6), "float32": (4, 7), "int64": (11, 15), "float64": (12, 16)}
_BLOCK = 8, 12
Fields = Iterator[tuple[int, Any]]


def _attribute(name: str, value: Any) -> bytes:
    """Python's numbers are written in 32 bits. A NumPy value keeps its type."""
    if not isinstance(value, str | np.ndarray | np.generic):
        kind = np.asarray(value).dtype.kind if np.size(value) else "i"
        value = np.asarray(value, {"i": np.int32, "f": np.float32, "b": np.bool_}[kind])
    values: list[Any]
    if isinstance(value, str):
        (code, field), values = _ALONE["str"], [value]
    else:
        (code, field), values = (_LISTED if value.ndim else _ALONE)[value.dtype.name], np.ravel(value).tolist()
        if value.dtype.kind == "f":
            values = [protobuf.Fixed(struct.pack(f"<{value.dtype.char}", number)) for number in values]
    code, field = _BLOCK if name == "sub_block" else (code, field)
    return protobuf.encode([(1, name), (2, code), *[(field, item) for item in values]])


def _variable(var: Var, is_fed: bool) -> bytes:
    tensor = protobuf.encode([(1, CODES[np.dtype(var.dtype)]), *[(2, size) for size in var.shape]])
    held = protobuf.encode([(1, tensor), (2, var.lod_level)])
    kind = protobuf.encode([(1, _ARRAY), (4, held)] if var.is_array else [(1, _TENSOR), (3, held)])
    flags = var.is_weight, is_fed, var.trainable, var.is_weight and not var.trainable
    return protobuf.encode([(1, var.name), (2, kind), *enumerate(flags, 3)])


def _operator(op: Op, attrs: Mapping[str, Any]) -> Fields:
    for field, slots in ((1, op.inputs), (2, op.outputs)):
        for slot, names in slots.items():
            yield field, protobuf.encode([(1, slot), *[(2, name) for name in names]])
    yield 3, op.type
    yield from ((4, _attribute(name, value)) for name, value in attrs.items())


def encode(top: Block, variables: Mapping[str, Var]) -> bytes:
    """Each variable is declared in the outermost block that names it, and each weight in the first."""
    blocks: list[bytes] = []
    fed = {op.outputs["Out"][0] for op in top.ops if op.type == "feed"}

    def add(block: Block, parent: int, outer: set[str]) -> int:
        index, own = len(blocks), {} if parent >= 0 else {n: None for n, var in variables.items() if var.is_weight}
        blocks.append(b"")
        fields: list[tuple[int, Any]] = [(1, index), (2, parent)]
        for op in block.ops:
            for slot, names in (*op.inputs.items(), *op.outputs.items()):
                own.update({name: _OTHER_KINDS.get((op.type, slot)) for name in names if name not in outer})  # type: ignore[misc]
        for name, kind in own.items():
            other = [(1, name), (2, protobuf.encode([(1, kind or 0)])), (3, name in ("feed", "fetch"))]
            fields.append((3, protobuf.encode(other) if kind else _variable(variables[name], name in fed)))
        for op in block.ops:
            inner = {"sub_block": add(op.blocks[0], index, outer | own.keys())} if op.blocks else {}
            fields.append((4, protobuf.encode(_operator(op, op.attrs | inner))))
        blocks[index] = protobuf.encode(fields)
        return index

    add(top, -1, set())
    return protobuf.encode([*[(1, block) for block in blocks], (4, protobuf.encode([(1, _RELEASE)]))])
