"""Oarlock's saved Programs: JSON that names operators and holds no code. docs/saved-programs.md has the layout."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from oarlock.backends.array import Array
from oarlock.capture import liveness, nest, routine
from oarlock.capture.arrays import TensorArray
from oarlock.capture.program import Block, Instruction, Program
from oarlock.capture.variable import Variable
from oarlock.core.operator import REGISTRY
from oarlock.core.tensor import Parameter, Tensor, wrap
from oarlock.formats import seal
from oarlock.formats.envelope import OUR_MAGIC
from oarlock.formats.exported_weights import trusting
from oarlock.formats.program_values import Decoder, Encoder, find_operator, memory_order, stored_spec
from oarlock.formats.reader import FormatError, check_version

VERSION = 1
MAIN = "main"
# Every version keeps this opening, so that any reader can tell a newer file from a damaged one.
_OPENING = re.compile(re.escape(OUR_MAGIC) + rb', "version": (\d{1,6}), "crc32": "([0-9a-f]{8})",\n')
_NUMBER_TYPES = {kind.__name__: kind for kind in (bool, int, float)}


class _Writer:
    def __init__(self, keys: Mapping[int, str]) -> None:
        self.keys, self.value = keys, Encoder(self._number_of)
        self.table: list[dict[str, Any]] = []
        self.weights: dict[str, Tensor] = {}
        self._numbers: dict[int, int] = {}
        self._program = Program()

    def _number_of(self, tensor: Tensor) -> int:
        if id(tensor) not in self._numbers:
            self._numbers[id(tensor)] = len(self.table)
            self.table.append(self._describe(tensor))
        return self._numbers[id(tensor)]

    def _describe(self, x: Tensor) -> dict[str, Any]:
        entry = {"name": x.name, "dtype": x.dtype.name, "shape": self.value(list(x._shape))}
        entry["stop_gradient"] = x.stop_gradient
        if isinstance(x, Variable) or self._program.owns(x):
            entry["role"] = "array" if isinstance(x, TensorArray) else "variable"
            entry["measures"] = [[axis, self.value.symbol(name)] for axis, name in liveness.measures_of(x)]
            if kind := vars(x).get("number_type"):
                entry["number"] = kind.__name__
            return entry | ({} if vars(x).get("need_check_feed", True) else {"checked": False})
        if not x.persistable and id(x) not in self.keys:
            return entry | {"role": "constant", "value": self.value(x._array)}
        while entry["name"] in self.weights:  # a copied layer keeps its parameters' names
            entry["name"] += "_copy"
        self.weights[entry["name"]] = x
        entry |= {"role": "parameter" if isinstance(x, Parameter) else "buffer", "order": memory_order(x._array.spec)}
        return entry | {"key": self.keys.get(id(x), entry["name"])}

    def program(self, program: Program) -> dict[str, Any]:
        self._program = program
        inputs, block = self.value(program.inputs), self._block(program.global_block())
        try:
            outputs = self.value(program.outputs)
        except TypeError as error:
            raise TypeError(f"the program cannot be saved, because it returns {error}. Return tensors.") from None
        offsets = [[self.value.symbol(rows), *self.value(list(levels))] for rows, levels in program.offsets.items()]
        return {"inputs": inputs, "outputs": outputs, "offsets": offsets, **block}

    def _block(self, block: Block) -> dict[str, Any]:
        return {"ops": [self._instruction(op) for op in block.ops], "results": self.value(block.results)}

    def _instruction(self, op: Instruction) -> dict[str, Any]:
        culprit = f"the program cannot be saved, because {op.type}{op.line and f' (at {op.line})'}"
        kind = op.action.name
        if REGISTRY.get(kind) is not op.action:
            raise ValueError(f"{culprit} runs Python code, and a saved Program holds none.")
        try:
            entry: dict[str, Any] = {"type": kind, "inputs": self.value(op.inputs)}
            entry["attrs"] = {name: self.value(value) for name, value in op.attrs.items()}
        except TypeError as error:
            raise ValueError(f"{culprit} takes {error}, which is not plain data.") from None
        entry["outputs"] = self.value(op.outputs[0] if op.single else op.outputs)
        extras: dict[str, Any] = {"grad_enabled": op.grad_enabled, "amp": self.value(op.amp)}
        extras["blocks"] = [self._block(block) for block in op.blocks] or None
        return entry | {name: value for name, value in extras.items() if value is not None}


def encode(
    programs: Mapping[str, Program], state: Mapping[str, Tensor] | None = None, extra: Any = None
) -> tuple[bytes, dict[str, Tensor]]:
    """Return the file, and the weights to store beside it in order. `state` gives weights their state-dict keys.

    `extra` is any JSON that the reader should get back.
    """
    writer = _Writer({id(x): key for key, x in reversed(list((state or {}).items()))})
    content: dict[str, Any] = {"programs": {name: writer.program(program) for name, program in programs.items()}}
    body = json.dumps(content | {"tensors": writer.table, "extra": extra}, separators=(",", ":"))[1:].encode() + b"\n"
    opening = b'%s, "version": %d, "crc32": "%08x",\n' % (OUR_MAGIC, VERSION, zlib.crc32(body))
    return opening + body, dict(sorted(writer.weights.items()))


class ProgramFile:
    """A saved file, checked and parsed."""

    def __init__(self, data: bytes) -> None:
        opening = _OPENING.match(data)
        if opening:
            check_version(int(opening[1]), VERSION)
        if not opening or zlib.crc32(data[opening.end() :]) != int(opening[2], 16):
            raise seal.mismatch()
        self.version = int(opening[1])
        with trusting():
            self._content = json.loads(data)
            self.extra = self._content["extra"]
            # The state-dict key of each weight, by name.
            self.keys = {str(x["name"]): str(x["key"]) for x in self._content["tensors"] if "key" in x}

    def build(
        self, arrays: Mapping[str, np.ndarray] | None, new_program: Callable[[], Program] = Program
    ) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Return the Programs and the weights, both by name. Without `arrays` the weights are not filled."""
        with trusting():
            programs = self._content["programs"]
            types = {name for program in programs.values() for name in _types_in(program)}
            if unknown := sorted(name for name in types if find_operator(name) is None):
                raise FormatError(f"uses operators that this Oarlock lacks: {', '.join(unknown)}. Upgrade it.")
            value, weights = Decoder(), {}
            for entry in self._content["tensors"]:
                value.tensors.append(_tensor(entry, value, arrays))
                if "key" in entry:
                    weights[entry["name"]] = value.tensors[-1]
            names = dict.fromkeys([MAIN, *programs])
            return {name: _program(programs[name], value, new_program()) for name in names}, weights


def _types_in(block: dict[str, Any]) -> Iterator[str]:
    for op in block["ops"]:
        yield op["type"]
        for inner in op.get("blocks", ()):
            yield from _types_in(inner)


def _tensor(entry: dict[str, Any], value: Decoder, arrays: Mapping[str, np.ndarray] | None) -> Tensor:
    name, role, stops = str(entry["name"]), entry["role"], bool(entry["stop_gradient"])
    if role in ("variable", "array"):
        kind = TensorArray if role == "array" else Variable
        variable = kind(value(entry["shape"]), value({"dtype": entry["dtype"]}), stops, name)
        variable._measures = tuple((int(axis), value.symbol_name(number)) for axis, number in entry["measures"])
        variable.number_type = _NUMBER_TYPES.get(entry.get("number", ""))
        variable.need_check_feed, variable.is_written = entry.get("checked", True), True
        return variable
    if role == "constant":
        tensor = wrap(value(entry["value"]))
    else:
        spec = stored_spec(entry)
        if arrays is not None and (arrays[name].shape, arrays[name].dtype) != (spec.shape, spec.dtype.numpy):
            raise FormatError(
                f"has {name} as {spec.dtype.name}{list(spec.shape)}, but the parameters beside it have "
                f"{arrays[name].dtype}{list(arrays[name].shape)}. Are they another model's?"
            )
        tensor = wrap(Array.empty(spec) if arrays is None else Array.from_numpy(arrays[name], spec))
        tensor = Parameter(tensor) if role == "parameter" else tensor
        tensor.persistable, tensor._needs_startup = True, arrays is None
    tensor.name, tensor.stop_gradient = name, stops
    return tensor


def _program(entry: dict[str, Any], value: Decoder, program: Program) -> Program:
    top = program.global_block()
    program.inputs, program.outputs = value(entry["inputs"]), value(entry["outputs"])
    for variable in program.inputs:
        program.own(variable, top).is_data = True
    _fill(top, entry, value)
    for rows, *levels in entry["offsets"]:
        program.offsets[value.symbol_name(rows)] = tuple(value(levels))
    operands = [program.outputs, [(op.operands, [block.results for block in op.blocks]) for op in top.walk()]]
    for x in liveness.tensors_in(operands):
        if not isinstance(x, Variable):
            program.captured[id(x)] = x
            program.persistables |= {x.name: x} if x.persistable else {}
        elif not program.owns(x):
            raise ValueError(f"nothing defines {x.name}")
    program.reserve_names()
    return program


def _fill(block: Block, entry: dict[str, Any], value: Decoder) -> None:
    for saved in entry["ops"]:
        outputs, attrs = value(saved["outputs"]), {name: value(x) for name, x in saved["attrs"].items()}
        op = Instruction(REGISTRY[saved["type"]], value(saved["inputs"]), attrs, nest.leaves(outputs))
        op.single = isinstance(outputs, Variable)
        op.grad_enabled, op.amp = saved.get("grad_enabled"), value(saved.get("amp"))
        for inner in saved.get("blocks", ()):
            op.blocks.append(Block(block.program, block))
            _fill(op.blocks[-1], inner, value)
        if len(op.blocks) != 2 * (op.action in (routine.COND, routine.WHILE)):
            raise ValueError(f"{op.type} has {len(op.blocks)} blocks")
        for output in op.outputs:
            if output is not None:
                block.program.own(output, block).op = op
        block.ops.append(op)
    block.results = value(entry["results"])
