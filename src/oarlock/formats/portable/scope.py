"""Builds graphs: nodes, constants, and sizes that are worked out at run time."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.ir import dims, dtypes
from oarlock.ir.dims import Dim
from oarlock.ir.dtypes import DType


class Unsupported(Exception):
    """The format has no way to say this. The message completes "because ..."."""


class Target(NamedTuple):
    """A format's rules by operator name, which come before the shared ones."""

    rules: Mapping[str, Callable[..., Any]]
    # The operators whose rules take complex numbers.
    take_complex: frozenset[str]


class Kind(NamedTuple):
    """The type of a value. A list has the shape of its elements."""

    dtype: DType
    shape: tuple[Any, ...] = ()
    is_list: bool = False


class Port(NamedTuple):
    name: str
    kind: Kind


class Node(NamedTuple):
    """An input that is left out has an empty name."""

    kind: str
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any]

    @property
    def reads(self) -> list[str]:
        bodies = [attr for attr in self.attrs.values() if isinstance(attr, Body)]
        return [*self.inputs, *[name for body in bodies for node in body.nodes for name in node.reads]]


class Body(NamedTuple):
    """A whole graph, a branch, or the step of a loop."""

    inputs: list[Port]
    nodes: list[Node]
    outputs: list[Port]


class Scope:
    """The nodes of one graph. What an outer scope has worked out, an inner one can use."""

    def __init__(self, within: Scope | Target, nodes: list[Node] | None = None) -> None:
        outer = within if isinstance(within, Scope) else None
        self.target: Target = within.target if isinstance(within, Scope) else within
        self.nodes = [] if nodes is None else nodes
        # By name: the arrays and real tensors that the graph holds, and the types of values where they are known.
        self.stored: dict[str, Any] = outer.stored if outer else {}
        self.kinds: dict[str, Kind] = outer.kinds if outer else {}
        self._stored_names: dict[Any, str] = outer._stored_names if outer else {}
        self._numbers: Any = outer._numbers if outer else itertools.count()
        # For each symbol, a function that emits its value. They run only if something needs it.
        self.symbols: Any = outer.symbols.new_child() if outer else collections.ChainMap()
        self._sizes: Any = outer._sizes.new_child() if outer else collections.ChainMap()

    def name(self, stem: str) -> str:
        return f"{stem}@{next(self._numbers)}"

    def many(self, kind: str, count: int, /, *inputs: Any, **attrs: Any) -> list[str]:
        """Add a node. An input may be an array, or a list of sizes, which becomes a vector of int64."""
        names = [
            x if isinstance(x, str) else self.constant(x) if isinstance(x, np.ndarray) else self.shape(x)
            for x in inputs
        ]
        outputs = [self.name(kind) for _ in range(count)]
        self.nodes.append(Node(kind, names, outputs, attrs))
        return outputs

    def op(self, kind: str, *inputs: Any, **attrs: Any) -> str:
        return self.many(kind, 1, *inputs, **attrs)[0]

    def constant(self, values: Any, dtype: DType | None = None) -> str:
        array = np.asarray(values, dtype.numpy if dtype else None)
        return self._store((array.dtype, array.shape, array.tobytes()), "constant", array)

    def weight(self, tensor: Any) -> str:
        return self._store(id(tensor), tensor.name, tensor)

    def _store(self, key: Any, stem: str, held: Any) -> str:
        if key not in self._stored_names:
            self._stored_names[key] = self.name(stem)
            self.stored[self._stored_names[key]] = held
        return self._stored_names[key]

    def cast(self, x: str, dtype: DType) -> str:
        return self.op("Cast", x, to=dtype)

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

    def ports(self, kinds: Sequence[Kind]) -> list[Port]:
        """Return new inputs for an inner graph."""
        return [Port(self.name("carried"), kind) for kind in kinds]

    def body(self, inputs: Sequence[Port], outputs: Sequence[tuple[str, Kind]]) -> Body:
        """Finish the graph, leaving out the nodes that lead to none of its outputs."""
        results = [Port(self.op("Identity", name), kind) for name, kind in outputs]
        wanted, kept = {y.name for y in results}, []
        for node in reversed(self.nodes):
            if not wanted.isdisjoint(node.outputs):
                kept.append(node)
                wanted.update(node.reads)
        return Body(list(inputs), kept[::-1], results)


COUNT, FLAG = Kind(dtypes.int64), Kind(dtypes.bool_)
