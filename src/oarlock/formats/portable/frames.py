"""What a Program's variables are called in the graph, and how writes to one reach its aliases."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.capture import liveness, nest, sizes
from oarlock.capture.arrays import TensorArray
from oarlock.capture.variable import Variable
from oarlock.core import mutation
from oarlock.core.operator import freeze
from oarlock.core.tensor import Tensor
from oarlock.formats.portable import primitives
from oarlock.formats.portable.calls import lower_call
from oarlock.formats.portable.scope import Kind, Scope, Target, Unsupported
from oarlock.ir import dtypes, layout
from oarlock.ir.dims import Dim
from oarlock.ir.dtypes import DType
from oarlock.ir.graph import Graph
from oarlock.ir.value import placeholder

NUMBER_TYPES = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float64, complex: dtypes.complex128}


class Held(NamedTuple):
    """A value of the graph: a tensor, a list of tensors, or a Python number of the type `number`."""

    name: str
    dtype: DType
    shape: tuple[Any, ...] = ()
    number: type | None = None
    is_list: bool = False

    @property
    def kind(self) -> Kind:
        return Kind(self.dtype, self.shape, self.is_list)

    @property
    def spec(self) -> Any:
        return self.number or layout.dense_spec(self.shape, self.dtype)


def like(variable: Any, name: str = "", is_list: bool = False) -> Held:
    number = getattr(variable, "number_type", None)
    is_list = is_list or isinstance(variable, TensorArray)
    return Held(name, NUMBER_TYPES.get(number, variable.dtype), tuple(variable._shape), number, is_list)  # type: ignore[arg-type]


class _View(NamedTuple):
    view: Tensor
    parent: Tensor
    operator: Any
    attrs: dict[str, Any]


class Frame:
    """A scope, with the values that its variables have now."""

    def __init__(self, within: Frame | Target, inline: bool = False) -> None:
        """An `inline` frame adds its nodes to the outer one's graph."""
        outer = within if isinstance(within, Frame) else None
        nodes = outer.scope.nodes if outer and inline else None
        self.scope: Scope = Scope(within.scope if isinstance(within, Frame) else within, nodes)
        self.values: Any = outer.values.new_child() if outer else collections.ChainMap()
        self.views: Any = outer.views.new_child() if outer else collections.ChainMap()
        # The variables that may be, or share memory with, others in ways that only a run can tell.
        self.entangled: set[int] = outer.entangled if outer else set()
        # For each list of an RNN's steps, what they are cut from.
        self.stepped: dict[int, Any] = outer.stepped if outer else {}
        # For each list whose tensors have offsets, a list for each level of those.
        self.levels: dict[int, list[TensorArray]] = outer.levels if outer else {}

    def define(self, variable: Any, held: Held) -> None:
        self.values[id(variable)] = held
        self.scope.kinds[held.name] = held.kind
        for axis, symbol in liveness.measures_of(variable) if not held.is_list else ():
            self.scope.measure(symbol, held.name, axis)

    def read(self, operand: Any) -> Held:
        if isinstance(operand, Tensor):
            if id(operand) in self.values or isinstance(operand, Variable):
                return self.values[id(operand)]
            return like(operand, self.scope.weight(operand))
        if isinstance(operand, Dim):
            return Held(self.scope.scalar(operand), dtypes.int64, number=int)
        if type(operand) in NUMBER_TYPES:
            dtype = NUMBER_TYPES[type(operand)]
            return Held(self.scope.constant(operand, dtype), dtype, number=type(operand))
        raise Unsupported(f"the format cannot hold a {type(operand).__name__}")

    def is_list(self, operand: Any) -> bool:
        return isinstance(operand, list | tuple) or (isinstance(operand, Tensor) and self.read(operand).is_list)

    def converted(self, operand: Any, wanted: Held) -> str:
        """Return a value in the form that a branch or a loop has for it. None stands for one that is never read."""
        scope = self.scope
        if wanted.is_list and (operand is None or isinstance(operand, list | tuple)):
            items = [self.converted(x, wanted._replace(is_list=False)) for x in operand or ()]
            return scope.op("SequenceConstruct", *items) if items else scope.op("SequenceEmpty", dtype=wanted.dtype)
        held = self.read(0 if operand is None else operand)
        if held.is_list != wanted.is_list:
            raise Unsupported("a value is a list on one path and not on another")
        if wanted.dtype.is_complex and not held.is_list:
            shape = [1 if isinstance(size, Dim) else size for size in wanted.shape]
            is_spread = len(held.shape) != len(shape)
            return self.compute(
                lambda x: (x.reshape(()).broadcast_to(shape) if is_spread else x).astype(wanted.dtype), held
            )[0]
        name = held.name if held.dtype is wanted.dtype or held.is_list else scope.cast(held.name, wanted.dtype)
        if held.is_list or len(held.shape) == len(wanted.shape):
            return name
        return scope.op(
            "Expand", scope.reshape(name, []), [1 if isinstance(size, Dim) else size for size in wanted.shape]
        )

    def settings(self, attr: Any, inside: bool = False) -> Any:
        """Return an attribute with a new symbol for each number that a variable gives at run time."""
        if isinstance(attr, Tensor) and id(attr) in self.values:
            held = self.read(attr)
            if not held.dtype.is_integer or any(isinstance(size, Dim) for size in held.shape):
                raise Unsupported("one of its settings is a tensor")
            numbers = [self._symbol_for(held, at) for at in range(attr.size)]
            return numbers[0] if inside or not held.shape else tuple(numbers)
        children = nest.children(attr)
        if children is None:
            return attr.item() if isinstance(attr, Tensor) and inside and attr.size == 1 else freeze(attr)
        return freeze(nest.rebuild(attr, [self.settings(child, True) for child in children]))

    def _symbol_for(self, held: Held, at: int) -> Dim:
        def emit(scope: Scope) -> str:
            return scope.op("Gather", scope.reshape(scope.cast(held.name, dtypes.int64), [-1]), [at])

        symbol = sizes.fresh()
        self.scope.bind(sizes.bare_symbol(symbol) or "", emit)
        return symbol

    def call(self, operator: Any, inputs: Sequence[Any], attrs: dict[str, Any], wanted: Sequence[Any]) -> list[Any]:
        """Lower an operator. An input is an operand or a Held, and `wanted` has a Held or None for each output."""
        given = [x if x is None or isinstance(x, Held) or type(x) in NUMBER_TYPES else self.read(x) for x in inputs]
        arguments = [x.name if isinstance(x, Held) else x for x in given]
        specs = [x.spec if isinstance(x, Held) else None if x is None else type(x) for x in given]
        names = lower_call(self.scope, operator, arguments, specs, attrs, [y and y.spec for y in wanted])
        return [y and y._replace(name=name) for y, name in zip(wanted, names)]

    def compute(self, function: Callable[..., Any], *operands: Held) -> list[str]:
        """Lower a function of Values, and return the names of its results."""
        inputs = [placeholder(x.spec) for x in operands]
        return primitives.lower(self.scope, Graph(inputs, nest.leaves(function(*inputs))), [x.name for x in operands])

    def note_view(self, view: Any, parent: Any, operator: Any, attrs: dict[str, Any]) -> None:
        if isinstance(parent, Tensor):
            self.views[id(view)] = _View(view, parent, operator, attrs)

    def root(self, tensor: Tensor) -> Tensor:
        while self.views.get(id(tensor)):
            tensor = self.views[id(tensor)].parent
        return tensor

    def write(self, target: Tensor, source: Any) -> None:
        if id(self.root(target)) in self.entangled:
            raise Unsupported("it changes in place a tensor whose aliases only a run can tell. Change a clone")
        held = self.read(target)
        new = held._replace(name=self.converted(source, held))
        while link := self.views.get(id(target)):
            if any(isinstance(part, Dim) for part in nest.leaves(link.attrs)):
                raise Unsupported("it writes through a view whose position is found at run time")
            target, attrs = link.parent, {"view": link.operator.name, "attrs": tuple(link.attrs.items())}
            [new] = self.call(mutation.write_back, [target, new], attrs, [self.read(target)])
        self.replace(target, new)

    def replace(self, tensor: Tensor, held: Held) -> None:
        """Give a tensor a new value, and cut its views from that."""
        self.values[id(tensor)] = held
        for link in list(self.views.values()):
            if link and link.parent is tensor:
                self.replace(link.view, *self.call(link.operator, [held], link.attrs, [like(link.view)]))

    def rebind(self, target: Tensor, source: Any) -> None:
        self.values[id(target)] = self.read(source)
        self.views.update({key: None for key, link in self.views.items() if link and link.parent is target})
        self.views[id(target)] = None
