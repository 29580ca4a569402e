"""Puts a portable graph into ONNX's messages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import oarlock
from oarlock.capture import liveness, sizes
from oarlock.capture.program import Program
from oarlock.core.tensor import Tensor
from oarlock.formats import atomic
from oarlock.formats.onnx_file import boxes, fourier, images
from oarlock.formats.portable.program import NotPortable, lower
from oarlock.formats.portable.scope import Body, Node, Port, Target
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType

# The operators that are written have meant the same from the first of these to the last.
OPSETS = range(18, 22)
_IR_VERSIONS = {18: 8, 19: 9, 20: 9, 21: 10}
# A protocol buffer ends at 2 GiB.
_MOST_INLINE_BYTES = 1_900_000_000
_TARGET = Target(images.RULES | boxes.RULES | fourier.RULES, frozenset(("fft", "irfft", "inverse", "solve")))


def _element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtypes.real_type(dtype).numpy))


def _declared(port: Port, labels: Mapping[str, str] | None = None) -> Any:
    """Without `labels` for the unknown sizes, as in an inner graph, only the rank of a tensor is declared."""
    dtype, given, is_list = port.kind
    given = (*given, 2) if dtype.is_complex else given
    shape: Any = None if is_list else [None] * len(given)
    if labels is not None:
        shape = [labels.get(sizes.bare_symbol(size) or "") if sizes.symbols_in(size) else size for size in given]
    tensor = helper.make_tensor_type_proto(_element_type(dtype), shape)
    return helper.make_value_info(port.name, helper.make_sequence_type_proto(tensor) if is_list else tensor)


def _attribute(attr: Any) -> Any:
    if isinstance(attr, Body):
        inputs, outputs = (list(map(_declared, ports)) for ports in (attr.inputs, attr.outputs))
        return helper.make_graph(list(_nodes(attr.nodes)), f"{attr.outputs[0].name}.graph", inputs, outputs)
    return _element_type(attr) if isinstance(attr, DType) else attr


def _nodes(nodes: list[Node]) -> Iterator[Any]:
    for node in nodes:
        if node.kind == "SequenceWrite":
            yield from _write_to_sequence(*node.inputs, *node.outputs)
        elif node.kind in ("Real", "Imag", "Complex"):
            yield from _on_pairs(node.kind, node.inputs, *node.outputs)
        else:
            attrs = {name: _attribute(attr) for name, attr in node.attrs.items()}
            yield helper.make_node(node.kind, node.inputs, node.outputs, f"{node.outputs[0]}.node", **attrs)


def _on_pairs(kind: str, inputs: list[str], result: str) -> Iterator[Any]:
    """Runtimes have no kernels for complex numbers, so those are pairs of reals along a last axis."""
    place, columns = f"{result}.place", [f"{result}.{at}" for at in range(len(inputs))]
    if kind != "Complex":
        yield helper.make_node("Constant", [], [place], value_int=int(kind == "Imag"))
        yield helper.make_node("Gather", [*inputs, place], [result], axis=-1)
        return
    yield helper.make_node("Constant", [], [place], value_ints=[-1])
    yield from (helper.make_node("Unsqueeze", [part, place], [column]) for part, column in zip(inputs, columns))
    yield helper.make_node("Concat", columns, [result], axis=-1)


def _initializer(name: str, held: Any) -> Any:
    array = np.asarray(held)
    return numpy_helper.from_array(np.stack([array.real, array.imag], -1) if np.iscomplexobj(array) else array, name)


def _write_to_sequence(items: str, value: str, position: str, result: str) -> Iterator[Any]:
    """Replace an element or add one at the end, for which ONNX has no one node."""

    def arm(kind: str, *inputs: str) -> Any:
        name = f"{result}.{kind}"
        return helper.make_graph([helper.make_node(kind, inputs, [name])], name, [], [helper.ValueInfoProto(name=name)])

    length, exists, rest = (f"{result}.{part}" for part in ("length", "exists", "rest"))
    arms = {"then_branch": arm("SequenceErase", items, position), "else_branch": arm("Identity", items)}
    yield helper.make_node("SequenceLength", [items], [length])
    yield helper.make_node("Less", [position, length], [exists])
    yield helper.make_node("If", [exists], [rest], **arms)
    yield helper.make_node("SequenceInsert", [rest, value, position], [result])


def _new_offsets(program: Program, names: list[str]) -> dict[str, Tensor]:
    """Return the offsets that a model of ragged inputs works out for its outputs, by the names that they get."""
    if not any(map(program.offsets_of, program.inputs)):
        return {}
    given = set(map(id, program.inputs))
    return {
        f"{name}_offsets_{level}": offsets
        for name, y in zip(names, liveness.tensors_in(program.outputs))
        for level, offsets in enumerate(program.offsets_of(y))
        if id(offsets) not in given
    }


def to_model(program: Program, opset: int) -> Any:
    """Return the ModelProto, or raise a ValueError that lists all that ONNX cannot say."""
    names = [f"output_{at}" for at, _ in enumerate(liveness.tensors_in(program.outputs))]
    offsets = _new_offsets(program, names)
    try:
        body, stored, _ = lower(program, _TARGET, list(offsets.values()))
    except NotPortable as error:
        raise ValueError("\n  ".join(["the model cannot be exported to ONNX, because of:", *error.args])) from None
    symbols = [(sizes.bare_symbol(n), f"{x.name}_{axis}") for x in body.inputs for axis, n in enumerate(x.kind.shape)]
    labels = {symbol: label for symbol, label in reversed(symbols) if symbol}
    outputs = [Port(name, y.kind) for name, y in zip([*names, *offsets], body.outputs)]
    nodes = body.nodes + [Node("Identity", [y.name], [named.name], {}) for y, named in zip(body.outputs, outputs)]
    used = {name for node in nodes for name in node.reads}
    graph = helper.make_graph(
        list(_nodes(nodes)),
        "main",
        [_declared(x, labels) for x in body.inputs],
        [_declared(y, labels) for y in outputs],
        [_initializer(name, held) for name, held in stored.items() if name in used],
    )
    about: Any = {"producer_name": "oarlock", "producer_version": oarlock.__version__}
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=_IR_VERSIONS[opset], **about
    )


def write(program: Program, path: Path, opset: int = OPSETS[0]) -> None:
    """Write the model, whole or not at all. Weights too large for one file go beside it, with `.data` added."""
    if opset not in OPSETS:
        raise ValueError(f"the ONNX opset must be from {OPSETS[0]} to {OPSETS[-1]}, not {opset}.")
    model, beside = to_model(program, opset), Path(f"{path}.data")
    weights = [x for x in model.graph.initializer if len(x.raw_data) > 1024]
    contents: dict[Path, Any] = {}
    if sum(len(x.raw_data) for x in weights) > _MOST_INLINE_BYTES:
        contents[beside], offset = [x.raw_data for x in weights], 0
        for x, data in zip(weights, contents[beside]):
            x.ClearField("raw_data")
            x.data_location = TensorProto.EXTERNAL
            for key, value in {"location": beside.name, "offset": offset, "length": len(data)}.items():
                x.external_data.add(key=key, value=str(value))
            offset += len(data)
    atomic.write_files(contents | {path: [model.SerializeToString()]})
