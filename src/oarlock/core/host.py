"""Host operators: rare or data-shaped operations that run as NumPy or SciPy calls between plans."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.backends import select
from oarlock.backends.array import Placement
from oarlock.core import basic, observers
from oarlock.core.operator import as_input, freeze, register
from oarlock.core.random import default_generator
from oarlock.core.state import Defaults, state
from oarlock.core.tape import Cotangents, FunctionNode, attach, edge_of
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ir import dtypes

_ERRORS = (ValueError, TypeError, IndexError)


class HostOperator:
    """A function on tensors, defined by one on ndarrays. Arguments are split as for `Operator`.

    The function must not change its inputs. Unless it is `raw`, it gets 16-bit floats as float32, and its float32
    results are rounded back.
    `infer(*specs, **attrs)` gives `(shape, dtype)`, or a tuple of those; -1 is a size that depends on data.
    A `checked` operator takes only tensors and None. Each run calls `infer` first, so every mode raises the same
    errors, and results and gradients are converted to the types that they should have.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        infer: Callable[..., Any] | None = None,
        random: bool = False,
        raw: bool = False,
        checked: bool = False,
    ) -> None:
        self.is_raw, self.is_checked = raw, checked
        self.function, self.name, self.infer, self.is_random = function, name or function.__name__, infer, random
        self.gradient_rule: Callable[..., Any] | None = None
        register(self)

    def gradient(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        """Use `rule(dy, y, *inputs, **attrs)`, on Tensors. Without a rule the results stop gradients."""
        self.gradient_rule = rule
        return rule

    def __call__(self, *inputs: Any, **attrs: Any) -> Any:
        if state.tracer is not None:
            return state.tracer.apply(self, inputs, attrs)
        return self.run(inputs, attrs)

    def run(self, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
        inputs = [as_input(x, self.name) for x in inputs]
        attrs = {name: freeze(value) for name, value in attrs.items()}
        half = next((x.dtype for x in inputs if isinstance(x, Tensor) and x.dtype.is_half and not self.is_raw), None)
        arguments = [_readable(x, self.is_raw) if isinstance(x, Tensor) else x for x in inputs]
        if self.is_random:
            arguments.insert(0, np.random.default_rng(default_generator.next_key()))
        began = time.perf_counter()
        try:
            promised = self._result_types(inputs, attrs) if self.is_checked else None
            with np.errstate(all="ignore"):
                result = self.function(*arguments, **attrs)
        except _ERRORS as error:
            kind = next(kind for kind in _ERRORS if isinstance(error, kind))
            raise kind(f"{self.name}: {error}") from None
        if Defaults.witness is not None:
            Defaults.witness.note(
                "Host call", f"{self.name} has no kernel, so it runs in NumPy", time.perf_counter() - began
            )
        single = not isinstance(result, tuple | list)
        results = [np.asarray(y) for y in ([result] if single else result)]
        outputs = list(map(from_numpy, results, promised or [half if y.dtype == np.float32 else None for y in results]))
        if Placement.has_devices:
            device = select.device_for([x._array for x in inputs if isinstance(x, Tensor)])
            for y in outputs:
                y._array = y._array.on(device)
        if Defaults.observer is not None:
            operands, arrays = [getattr(x, "_array", x) for x in inputs], [y._array for y in outputs]
            observers.notify(observers.Event(self.name, operands, arrays, began, time.perf_counter()))
        if self.gradient_rule and state.grad_enabled and any(map(edge_of, inputs)):
            self._put_on_tape(self.gradient_rule, inputs, outputs, attrs, single)
        return outputs[0] if single else tuple(outputs)

    def _result_types(self, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Any]:
        if any(x is not None and not isinstance(x, Tensor) for x in inputs):
            raise TypeError("expected tensors, but got a number. Use paddle.to_tensor.")
        assert self.infer is not None
        found = self.infer(*[None if x is None else x._array.spec for x in inputs], **attrs)
        return [found[1]] if isinstance(found[1], dtypes.DType) else [dtype for _, dtype in found]

    def _put_on_tape(
        self,
        rule: Callable[..., Any],
        inputs: Sequence[Any],
        outputs: list[Tensor],
        attrs: dict[str, Any],
        single: bool,
    ) -> None:
        count = len(inputs)

        def backward(node: FunctionNode, cotangents: Cotangents) -> Cotangents:
            saved = [node.restore(value, position) for position, value in enumerate(node.saved)]
            dy, y = (cotangents[0], saved[count]) if single else (tuple(cotangents), tuple(saved[count:]))
            given = rule(dy, y, *saved[:count], **attrs)
            given = [given] if isinstance(given, Tensor) else given
            return list(map(_in_type_of, given, saved)) if self.is_checked else given

        saved = [x._array if isinstance(x, Tensor) else x for x in (*inputs, *outputs)]
        node = FunctionNode(self.name, backward, inputs, len(outputs), saved)
        for position, output in enumerate(outputs):
            if output.dtype.is_inexact:
                attach(output, node, position)


def _in_type_of(gradient: Tensor | None, x: Tensor) -> Tensor | None:
    return gradient if gradient is None or gradient.dtype is x.dtype else basic.cast(gradient, dtype=x.dtype)


def _readable(tensor: Tensor, raw: bool) -> np.ndarray:
    dtype = tensor.dtype if raw else dtypes.compute_type(tensor.dtype)
    values = tensor._array.view().astype(dtype.numpy, copy=False)
    values.flags.writeable = False
    return values


def host_operator(**options: Any) -> Callable[[Callable[..., Any]], HostOperator]:
    """Define a host operator. With `random=True` the function's first argument is a seeded NumPy generator."""
    return lambda function: HostOperator(function, **options)
