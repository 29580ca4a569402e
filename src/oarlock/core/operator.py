"""The one dispatch point. Every front end reaches an operator by calling it."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from oarlock.backends.array import Array
from oarlock.core.call import Call, Definition, Signature
from oarlock.core.packing import with_packed_weight
from oarlock.core.random import default_generator
from oarlock.core.recording import Recording
from oarlock.core.state import state
from oarlock.core.tape import Edge, run_call
from oarlock.core.tensor import Parameter, Tensor, from_numpy
from oarlock.ir.cache import BoundedCache
from oarlock.ir.dims import Dim
from oarlock.ir.value import Value

# Every operator by name. Saved programs refer to operators this way.
REGISTRY: dict[str, Any] = {}
_NUMBERS = (float, int, bool, complex)


def register(operator: Any) -> None:
    if REGISTRY.setdefault(operator.name, operator) is not operator:
        raise ValueError(f"there are two operators called {operator.name}.")


class Link(NamedTuple):
    """How a view was cut from its parent, and whether gradients flow between them."""

    parent: Tensor
    operator: Operator
    attrs: dict[str, Any]
    tracks: bool


class Operator(Definition):
    """A function on tensors, defined by a body on Values.

    Positional arguments are inputs: Tensors, None, or Python numbers, which reach the kernel at run time.
    Keyword arguments are attributes, and the body is traced once for each set of them and of input specs.
    Called on Values, from another body, an operator is just its own body.
    """

    def __init__(self, body: Callable[..., Any], *, view: bool = False, random: bool = False, **options: Any) -> None:
        super().__init__(body, **options)
        self.is_view, self.is_random, self.is_reshape = view, random, self.name in ("reshape", "flatten")
        self.__doc__ = body.__doc__
        self._calls: BoundedCache[Any, Call] = BoundedCache(1024)
        register(self)

    def gradient(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        """Use `rule(dy, y, *inputs, **attrs)`, on Values, instead of deriving the gradient from the body.

        It returns a cotangent or None for each input; trailing Nones may be left out. With several outputs `dy` and
        `y` are tuples, and a `dy` may be None. Only what the rule reads is saved.
        """
        self.gradient_rule = rule
        return rule

    def __call__(self, *inputs: Any, **attrs: Any) -> Any:
        if inputs and inputs[0].__class__ is Value:
            return self.body(*inputs, **attrs)
        if state.amp is not None:
            inputs = tuple(state.amp(self, inputs))
        if state.tracer is not None:
            return state.tracer.apply(self, inputs, attrs)
        return self.run(inputs, attrs)

    def run(self, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
        """Execute or record the operator as it stands, without mixed precision or tracing."""
        if self.is_random:
            inputs = (default_generator.next_operand(), *inputs)
        key: list[Any] = []
        operands: list[Any] = []
        edges: list[Edge] = []
        is_live = False
        for x in inputs:
            if x is None:
                key.append(None)
                continue
            if x.__class__ is float or (
                not isinstance(x, Tensor) and (x := as_input(x, self.name)).__class__ in _NUMBERS
            ):
                key.append(x.__class__)
                operands.append(x)
                edges.append(None)
                continue
            array: Array = x._array
            key.append(spec := array.spec)
            operands.append(array)
            if x.stop_gradient or not spec.dtype.is_inexact:
                edges.append(None)
            else:
                edges.append((x, 0) if x._node is None else (x._node, x._output))
                is_live = True
        try:
            call = self._calls[(*key, *attrs.items(), *map(type, attrs.values())) if attrs else tuple(key)]
        except (KeyError, TypeError, ValueError):
            attrs = {name: freeze(value) for name, value in attrs.items()}
            call = self._find_call(tuple(key), attrs)
        if is_live and state.grad_enabled:
            outputs = run_call(call, operands, edges)
        elif call.takes_weight and state.recording is None:
            outputs = run_call(with_packed_weight(call, operands), operands, None)
        else:
            if call.takes_weight and isinstance(inputs[1], Parameter) and state.recording.__class__ is Recording:
                state.recording.note_weight(call, operands[1])
            outputs = run_call(call, operands, None)
        # Paddle too must copy to reshape a transposed or strided view.
        if (
            self.is_view
            and isinstance(parent := inputs[0], Tensor)
            and not (self.is_reshape and call.copies and _is_cut(parent))
        ):
            alias(outputs[0], Link(parent, self, attrs, state.grad_enabled and call.differentiable[0]))
        return outputs[0] if call.single else tuple(outputs)

    def _find_call(self, specs: tuple[Any, ...], attrs: dict[str, Any]) -> Call:
        key = (*specs, *attrs.items(), *map(type, attrs.values()))
        return self._calls.get(key) or self._calls.remember(key, Call(Signature(self, specs, tuple(attrs.items()))))


def _is_cut(view: Tensor) -> bool:
    """Tell whether a tensor is a part or a rearrangement of another, and not just all of it in the same order."""
    while (link := view._link) is not None and (link.operator.is_reshape or link.operator.name == "detach"):
        view = link.parent
    return link is not None


def as_input(value: Any, operator_name: str) -> Any:
    """Return a Tensor or a plain Python number for anything that an operator accepts as one."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return float(value)
    if value is None or value.__class__ in _NUMBERS or isinstance(value, (Tensor, Dim)):
        return value
    if isinstance(value, np.ndarray):
        return from_numpy(value)
    for kind in _NUMBERS:
        if isinstance(value, kind):
            return kind(value)  # type: ignore[arg-type]
    raise TypeError(f"{operator_name}: expected a tensor, but got {type(value).__name__}. Use paddle.to_tensor.")


def freeze(attr: Any) -> Any:
    """Return an attribute as plain hashable data. A tensor is read: inside a list it counts as one number."""
    if isinstance(attr, Tensor | np.ndarray | np.generic):
        return freeze(attr.tolist())
    if isinstance(attr, list | tuple | range):
        items = [item.item() if isinstance(item, Tensor) and item.size == 1 else freeze(item) for item in attr]
        return type(attr)(*items) if hasattr(attr, "_fields") else tuple(items)
    return attr


def alias(view: Tensor, link: Link) -> None:
    """Note that `view` was cut from a tensor, so that a write to either reaches the other."""
    view._link, views = link, link.parent._views or []
    views.append(weakref.ref(view))
    is_due = len(views) >= 8 and len(views).bit_count() == 1
    link.parent._views = [reference for reference in views if reference() is not None] if is_due else views


@overload
def operator(body: Callable[..., Any], /) -> Operator: ...
@overload
def operator(**options: Any) -> Callable[[Callable[..., Any]], Operator]: ...
def operator(body: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Define an operator from its body. The options are:

    - `name`: what errors and saved programs call it. The default is the body's name.
    - `view`: the body only reshapes, permutes and narrows its one input, and writes to the result reach that input.
    - `random`: the body's first input is a fresh key, which callers do not pass.
    - `narrow`: on by default. When the inputs are all one 16-bit type, float32 outputs are rounded to it.
    - `auxiliary`: how many of the last outputs exist only for the gradient rule. They are never narrowed.
    """
    return functools.partial(Operator, **options) if body is None else Operator(body, **options)
