"""Works out the shapes and dtypes of an operator's outputs without data.

A body may take a decision on an unknown size. So it is traced with a large and a small example of each, and a size on
which the two traces disagree is unknown too.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.capture import nest, sizes
from oarlock.capture.variable import Variable
from oarlock.core.call import Signature
from oarlock.core.host import HostOperator
from oarlock.core.operator import freeze
from oarlock.core.random import default_generator
from oarlock.core.state import using
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ir import dims, dtypes, layout
from oarlock.ir.dims import Dim

_EXAMPLES = (dims.UNKNOWN_EXAMPLE, 96)
# Stand-ins for a tensor in an attribute where a size will not do, as for an axis.
_PLAIN_STAND_INS = (0, 1, -1)
# Sizes for trying a Python function on made-up data.
_TRIAL_SIZES = (4, 6)
_ERRORS = (ValueError, TypeError, IndexError)


class Output(NamedTuple):
    """A size of -1 is unknown."""

    shape: tuple[Any, ...]
    dtype: dtypes.DType
    differentiable: bool


Inferred = tuple[list[Output | None], bool]


def infer(operator: Any, inputs: Sequence[Any], attrs: dict[str, Any]) -> Inferred:
    """Return each output, and whether the operator returns one bare."""
    if isinstance(operator, HostOperator) and operator.infer is None:
        outputs, single = by_trial(lambda *arguments: operator.run(arguments[:-1], arguments[-1]), [*inputs, attrs])
        return [y and y._replace(differentiable=bool(operator.gradient_rule)) for y in outputs], single
    operands = nest.leaves([inputs, attrs])
    known = {name for x in operands for size in _sizes_of(x) for name in sizes.symbols_in(size)}
    unread = any(isinstance(x, Variable) for x in nest.leaves(attrs))
    attempt = _infer_host if isinstance(operator, HostOperator) else _infer_traced
    found: list[Inferred] = []
    errors: list[Exception] = []

    def try_with(example: int, stand_ins: Iterator[Any]) -> None:
        specs = [_spec(x, example) for x in inputs]
        try:
            found.append(attempt(operator, specs, {key: _plain(x, example, stand_ins) for key, x in attrs.items()}))
        except _ERRORS as error:
            errors.append(error)

    try_with(_EXAMPLES[0], map(sizes.fresh, itertools.repeat(_EXAMPLES[0])))
    if known or unread:
        try_with(_EXAMPLES[1], map(sizes.fresh, itertools.count(2)))
    if unread and not found:
        for number in _PLAIN_STAND_INS:
            try_with(_EXAMPLES[0], itertools.repeat(number))
    if not found:
        raise errors[0]
    outputs, single = _agreed(found)
    return [y and y._replace(shape=tuple(_settled(size, known) for size in y.shape)) for y in outputs], single


def by_trial(function: Callable[..., Any], arguments: Sequence[Any]) -> Inferred:
    """Find the outputs of a Python function by calling it on made-up tensors."""
    has_unknown = any(isinstance(size, Dim) for x in nest.leaves(arguments) for size in _sizes_of(x))
    drawn, found = default_generator.state, []
    try:
        with using(tracer=None, recording=None, amp=None, grad_enabled=False):
            for size in _TRIAL_SIZES[: 1 + has_unknown]:
                result = function(*nest.map_leaves(lambda x, size=size: _made_up(x, size), arguments))  # type: ignore[misc]
                single = not isinstance(result, list | tuple)
                results = [result] if single else result
                found.append(
                    ([Output(y._shape, y.dtype, True) if isinstance(y, Tensor) else None for y in results], single)
                )
    finally:
        default_generator.state = drawn
    return _agreed(found)


def _made_up(operand: Any, size: int) -> Any:
    if isinstance(operand, Dim):
        return dims.example(sizes.with_example(operand, size))
    if not isinstance(operand, Tensor):
        return operand
    if not isinstance(operand, Variable):
        return from_numpy(operand.numpy())
    if operand.number_type:
        return operand.number_type(1)
    shape = [_made_up(extent, size) for extent in operand._shape]
    return from_numpy(np.random.default_rng(0).uniform(0.1, 0.9, shape), operand.dtype)


def _sizes_of(operand: Any) -> Sequence[Any]:
    return operand._shape if isinstance(operand, Tensor) else [operand]


def _spec(operand: Any, example: int) -> Any:
    if isinstance(operand, Variable):
        shape = [sizes.with_example(size, example) for size in operand._shape]
        return operand.number_type or layout.dense_spec(shape, operand.dtype)
    return operand._array.spec if isinstance(operand, Tensor) else sizes.with_example(operand, example)


def _plain(attr: Any, example: int, stand_ins: Iterator[Any], inside: bool = False) -> Any:
    """Return an attribute as `freeze` will at run time, with stand-ins for the values of variables."""
    if isinstance(attr, Variable):
        if attr.ndim > 1 or (attr.ndim and not inside and isinstance(attr._shape[0], Dim)):
            raise ValueError(f"{attr.name} is used as a list of numbers, so it must be 1-D with a known length.")
        # A float differs between the two traces too, since it may be a scale or a size.
        other = True if attr.dtype.kind == 0 else 1.0 + _EXAMPLES.index(example)
        draw = (lambda: next(stand_ins)) if attr.dtype.is_integer else (lambda: other)
        return draw() if inside or not attr.ndim else tuple(draw() for _ in range(attr._shape[0]))
    if isinstance(attr, Tensor) and inside and attr.size == 1:
        return attr.item()
    items = nest.children(attr)
    if items is None:
        return freeze(sizes.with_example(attr, example))
    return freeze(nest.rebuild(attr, [_plain(item, example, stand_ins, True) for item in items]))


def _infer_traced(operator: Any, specs: list[Any], attrs: dict[str, Any]) -> Inferred:
    kinds = [
        x if x is None or isinstance(x, layout.Spec | type) else int if isinstance(x, Dim) else type(x) for x in specs
    ]
    graph, outputs, single = Signature(operator, (*[int] * operator.is_random, *kinds), tuple(attrs.items())).trace()
    flows = iter(y.prim != "stop_gradient" for y in graph.outputs)
    return [None if y is None else Output(y.shape, y.dtype, next(flows)) for y in outputs], single


def _infer_host(operator: Any, specs: list[Any], attrs: dict[str, Any]) -> Inferred:
    try:
        found = operator.infer(*[x(1) if isinstance(x, type) else x for x in specs], **attrs)
    except _ERRORS as error:
        raise type(error)(f"{operator.name}: {error}") from None
    single = len(found) == 2 and not isinstance(found[1], list | tuple)
    differentiable = operator.gradient_rule is not None
    pairs = [found] if single else found
    return [Output(tuple(y[0]), dtypes.as_dtype(y[1]), differentiable) for y in pairs], single


def _agreed(found: list[Inferred]) -> Inferred:
    outputs, single = found[0]
    for others, _ in found[1:]:
        for at, (y, other) in enumerate(zip(outputs, others)):
            if y and other and len(y.shape) == len(other.shape):
                outputs[at] = y._replace(shape=sizes.common_shape(y.shape, other.shape))
    return outputs, single


def _settled(size: Any, known: set[str]) -> Any:
    return sizes.with_example(size, dims.UNKNOWN_EXAMPLE) if sizes.symbols_in(size) <= known else -1
