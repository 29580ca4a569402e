"""Builds ONNX graphs: nodes, constants, and sizes that are worked out at run time."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from oarlock.ir import dims, dtypes
from oarlock.ir.dims import Dim
from oarlock.ir.dtypes import DType


class Unsupported(Exception):
    """ONNX has no way to say this. The message completes "because ..."."""


def element_type(dtype: DType) -> int:
    if dtype.is_complex:
        raise Unsupported("ONNX cannot calculate with complex numbers")
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype.numpy))


class Scope:
    """The nodes of one graph. What an outer scope has worked out, an inner one can use."""

    def __init__(self, outer: Scope | None = None, nodes: list[Any] | None = None) -> None:
        self.nodes: list[Any] = [] if nodes is None else nodes
        self.initializers: dict[Any, Any] = outer.initializers if outer else {}
        self._numbers: Any = outer._numbers if outer else itertools.count()
        # For each symbol, a function that emits its value. They run only if something needs it.
        self.symbols: Any = outer.symbols.new_child() if outer else collections.ChainMap()
        self._sizes: Any = outer._sizes.new_child() if outer else collections.ChainMap()

    def name(self, stem: str) -> str:
        return f"{stem}@{next(self._numbers)}"

    def many(self, kind: str, count: int, *inputs: Any, **attrs: Any) -> list[str]:
        """Add a node. An input may be an array, or a list of sizes, which becomes a vector of int64."""
        names = [
            x if isinstance(x, str) else self.constant(x) if isinstance(x, np.ndarray) else self.shape(x)
            for x in inputs
        ]
        outputs = [self.name(kind) for _ in range(count)]
        self.nodes.append(helper.make_node(kind, names, outputs, self.name("node"), **attrs))
        return outputs

    def op(self, kind: str, *inputs: Any, **attrs: Any) -> str:
        return self.many(kind, 1, *inputs, **attrs)[0]

    def constant(self, values: Any, dtype: DType | None = None) -> str:
        array = np.asarray(values, dtype.numpy if dtype else None)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self.initializers:
            self.initializers[key] = numpy_helper.from_array(array, self.name("constant"))
        return self.initializers[key].name

    def weight(self, identity: int, name: str, values: Callable[[], np.ndarray]) -> str:
        if identity not in self.initializers:
            self.initializers[identity] = numpy_helper.from_array(values(), self.name(name))
        return self.initializers[identity].name

    def cast(self, x: str, dtype: DType) -> str:
        return self.op("Cast", x, to=element_type(dtype))

    def reshape(self, x: str, shape: Sequence[Any]) -> str:
        return self.op("Reshape", x, shape, allowzero=1)

    def measure(self, symbol: str, x: str, axis: int) -> None:
        self.bind(symbol, lambda scope: scope.op("Shape", x, start=axis, end=axis + 1))

    def bind(self, symbol: str, emit: Callable[[Scope], str]) -> None:
        self.symbols[symbol] = emit
        # A loop gives a symbol one value before it, and another after.
        for key in [key for key in self._sizes if symbol in str(key)]:
            self._sizes[key] = None

    def shape(self, sizes: Sequence[Any]) -> str:
        if not any(isinstance(size, Dim) for size in sizes):
            return self.constant(np.array(sizes, np.int64))
        return self._once(
            ("shape", *map(dims.polynomial, sizes)),
            lambda: self.op("Concat", *[self._polynomial(dims.polynomial(size)) for size in sizes], axis=0),
        )

    def scalar(self, size: Any) -> str:
        return self.reshape(self.shape([size]), []) if isinstance(size, Dim) else self.constant(size, dtypes.int64)

    def _once(self, key: Any, emit: Callable[[], str]) -> str:
        if self._sizes.get(key) is None:
            self._sizes[key] = emit()
        return self._sizes[key]

    def _polynomial(self, terms: dims.Polynomial) -> str:
        def product(atoms: Sequence[dims.Atom], factor: int) -> str:
            factors = [*map(self._atom, atoms), *[self.shape([factor])] * (factor != 1 or not atoms)]
            return functools.reduce(functools.partial(self.op, "Mul"), factors)

        add = functools.partial(self.op, "Add")
        return self._once(terms, lambda: functools.reduce(add, [product(*term) for term in terms or [((), 0)]]))

    def _atom(self, atom: dims.Atom) -> str:
        function, *operands = atom
        if function == "symbol":
            if operands[0] not in self.symbols:
                raise Unsupported("one of its sizes cannot be worked out")
            return self._once(atom, lambda: self.symbols[operands[0]](self))
        a, b = map(self._polynomial, operands)
        return self._once(
            atom, lambda: self.floor_divide(a, b) if function == "//" else self.op(function.title(), a, b)
        )

    def floor_divide(self, a: str, b: str) -> str:
        return self.op("Div", self.op("Sub", a, self.op("Mod", a, b)), b)

    def graph(self, inputs: Sequence[Any], outputs: Sequence[tuple[str, Any]]) -> Any:
        """Finish an inner graph. Each output is a name and a type, as `typed` gives."""
        results = [helper.make_value_info(self.op("Identity", name), kind) for name, kind in outputs]
        return helper.make_graph(needed(self.nodes, {y.name for y in results}), self.name("graph"), inputs, results)


def typed(dtype: DType, is_list: bool = False, shape: Any = None) -> Any:
    tensor = helper.make_tensor_type_proto(element_type(dtype), shape)
    return helper.make_sequence_type_proto(tensor) if is_list else tensor


def needed(nodes: Sequence[Any], names: set[str]) -> list[Any]:
    """Return the nodes that lead to `names`, to which all that those read is added."""
    kept = []
    for node in reversed(nodes):
        if not names.isdisjoint(node.output):
            kept.append(node)
            names.update(_read_by(node))
    return kept[::-1]


def _read_by(node: Any) -> list[str]:
    return [*node.input, *[name for attr in node.attribute for inner in attr.g.node for name in _read_by(inner)]]
