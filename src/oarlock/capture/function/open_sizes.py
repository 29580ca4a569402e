"""Tracing for many sizes at once. Sizes are symbols with true values, and every decision on one becomes a guard."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from oarlock.capture import inference, nest, sizes
from oarlock.capture.program import Block, Instruction
from oarlock.capture.tracer import Tracer
from oarlock.capture.variable import Variable
from oarlock.core.operator import Operator, as_input, freeze
from oarlock.core.tensor import Size, Tensor
from oarlock.ir import dims
from oarlock.ir.formula import Formula
from oarlock.ops import indexing

Shapes = Sequence[tuple[Any, ...]]


class NeedsSizes(BaseException):
    """The function can be traced only for one set of sizes. No `except Exception` of the user's may hide that."""


class SizedVariable(Variable):
    """Shows its true sizes to code that was not converted, which ties the trace to them."""

    @property
    def shape(self) -> Size:
        return Size(map(int, self._shape))

    def __len__(self) -> int:
        return int(Tensor.__len__(self))


class OpenTracer(Tracer):
    def apply(self, operator: Any, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
        if any(isinstance(x, Tensor) for x in nest.leaves(attrs)):
            raise NeedsSizes
        if not isinstance(operator, Operator) and operator.infer is None:
            raise NeedsSizes
        infer = inference._infer_traced if isinstance(operator, Operator) else inference._infer_host
        inputs = [self.capture(as_input(x, operator.name)) for x in inputs]
        attrs = {name: freeze(value) for name, value in attrs.items()}
        specs = [getattr(x, "number_type", None) or x._array.spec if isinstance(x, Tensor) else x for x in inputs]
        if operator is not indexing.getitem:
            return self._emit_inferred(operator, inputs, attrs, infer(operator, specs, attrs))
        uncut = tuple(indexing.WHOLE if _has_open_bound(item) else item for item in attrs["key"])
        [output], _ = infer(operator, specs, {"key": uncut})
        assert output is not None
        output = output._replace(shape=_indexed_shape(specs[0].shape, attrs["key"], output.shape))
        return self._emit_inferred(operator, inputs, attrs, ([output], True))

    def _append(self, instruction: Instruction, block: Block) -> None:
        for output in instruction.outputs:
            if output.__class__ is Variable:
                output.__class__ = SizedVariable
        super()._append(instruction, block)


def _has_open_bound(item: Any) -> bool:
    return isinstance(item, tuple) and item[2] is None and any(isinstance(bound, dims.Dim) for bound in item)


def _indexed_shape(shape: Sequence[Any], key: indexing.Key, inferred: tuple[Any, ...]) -> tuple[Any, ...]:
    """Work out the lengths of slices such as `table[:length]`, which the operator leaves unknown."""
    spare = len(shape) - sum(item is not None and not isinstance(item, str) for item in key)
    items = [part for item in key for part in ([indexing.WHOLE] * spare if isinstance(item, str) else [item])]
    given, found, axis = iter(shape), list(inferred), 0
    for item in items:
        size = None if item is None else next(given)
        if _has_open_bound(item):
            start, stop = _position(item[0], size, 0), _position(item[1], size, size)
            found[axis] = stop - start if stop >= start else 0
        axis += item is None or isinstance(item, tuple)
    return tuple(found)


def _position(bound: Any, size: Any, default: Any) -> Any:
    if bound is None:
        return default
    return (size if bound > size else bound) if bound >= 0 else (0 if -bound > size else size + bound)


class OpenSizes:
    """The input shapes that one trace serves."""

    def __init__(self, shapes: Shapes, open_axes: Iterable[tuple[int, int]]) -> None:
        """Leave open the given (tensor, axis) pairs. Those whose sizes are equal now share a symbol."""
        symbols: dict[int, Any] = {}
        self._measured: list[tuple[int, int]] = []
        self.shapes = [list(shape) for shape in shapes]
        for tensor, axis in sorted(open_axes):
            size = shapes[tensor][axis]
            if size not in symbols:
                symbols[size] = sizes.fresh(size)
                self._measured.append((tensor, axis))
            self.shapes[tensor][axis] = symbols[size]
        self._names = [sizes.bare_symbol(symbol) or "" for symbol in symbols.values()]

    def restrict(self, guards: Iterable[dims.Guard]) -> None:
        if not all(sizes.symbols_in(dims.Dim(terms, 0)) <= set(self._names) for _, terms, _ in guards):
            raise NeedsSizes  # Python took a decision on a size that depends on data, and so has no true value.
        self._formula = Formula(tuple(map(tuple, self.shapes)), self._names, guards)

    def admit(self, shapes: Shapes) -> bool:
        return self._formula(*[shapes[tensor][axis] for tensor, axis in self._measured]) == tuple(shapes)
