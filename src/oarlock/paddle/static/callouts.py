"""Steps of a Program that leave the engine: printing, Python functions, and gradients that the user writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.capture import nest, schedule
from oarlock.capture.printing import print_tensor, require_true
from oarlock.capture.program import Program
from oarlock.capture.routine import Routine
from oarlock.capture.tracer import Tracer, takes_gradient
from oarlock.capture.variable import Variable
from oarlock.core.state import state, using
from oarlock.core.tape import Cotangents, FunctionNode, attach, edge_of
from oarlock.core.tensor import Tensor, from_numpy, wrap

from .arguments import listed
from .lod import holding
from .modes import current_builder


def Print(
    input: Tensor,
    first_n: int = -1,
    message: str | None = None,
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_layout: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "both",
) -> Tensor:
    """Return `input`, and print it at each run, or at the `first_n`. Its gradient is printed in the backward pass."""
    if not isinstance(input, Tensor):
        raise TypeError(f"Print: expected a variable, but got {type(input).__name__}.")
    if print_phase.lower() not in ("forward", "backward", "both"):
        raise ValueError(f"Print: print_phase must be 'forward', 'backward' or 'both', not {print_phase!r}.")
    wanted = print_tensor_name, print_tensor_type, print_tensor_shape, print_tensor_layout, print_tensor_lod
    fields = [field for field, is_on in zip(("name", "dtype", "shape", "layout", "lod"), wanted) if is_on]
    attrs: dict[str, Any] = {"name": input.name, "message": message, "summarize": summarize}
    attrs["fields"] = (*fields, "message", "place", "data")
    attrs["remaining"] = [
        (first_n or -1) * (print_phase.lower() in (phase, "both")) for phase in ("forward", "backward")
    ]
    if state.tracer is None:
        return print_tensor.function(input, [], **attrs)
    inputs = [input, list(state.tracer.program.offsets_of(input))]
    return state.tracer.emit(print_tensor, inputs, attrs, Variable(input._shape, input.dtype, input.stop_gradient))


def Assert(cond: Tensor, data: Any = None, summarize: int = 20, name: str | None = None) -> None:
    """Make a run raise ValueError, showing `data`, if `cond` is false."""
    inputs = cond, listed(data)
    attrs = {"names": tuple(x.name for x in nest.leaves(inputs)), "summarize": summarize}
    if state.tracer is None:
        require_true.run(inputs, attrs)
    else:
        state.tracer.emit(require_true, inputs, attrs)


def _with_gradient(
    name: str, inputs: Sequence[Any], outputs: list[Tensor], rule: Callable[[Any], Any]
) -> tuple[Any, ...]:
    """Put `outputs` on the tape, with `rule(cotangents)` giving the gradients of `inputs`."""

    def backward(node: FunctionNode, cotangents: Cotangents) -> Cotangents:
        seeds = [from_numpy(np.zeros(spec.shape), spec.dtype) if g is None else g for g, spec in zip(cotangents, specs)]
        given = listed(rule(seeds))
        if len(given) != len(inputs):
            raise ValueError(f"{name}: the backward function must return {len(inputs)} gradients, not {len(given)}.")
        return given

    specs = [y._array.spec for y in outputs]
    if state.grad_enabled and any(map(edge_of, inputs)):
        node = FunctionNode(name, backward, inputs, len(outputs), ())
        for position, y in enumerate(outputs):
            if y.dtype.is_inexact:
                attach(y, node, position)
    return tuple(outputs)


def _as_value_of(variable: Tensor, value: Any) -> Tensor:
    tensor = from_numpy(np.asarray(value), variable.dtype)
    shape = variable.shape
    if len(shape) == tensor.ndim and any(size not in (-1, found) for size, found in zip(shape, tensor.shape)):
        raise ValueError(f"py_func: {variable.name} has shape {shape}, but the function returned {tensor.shape}.")
    return tensor


def py_func(
    func: Callable[..., Any],
    x: Any,
    out: Any,
    backward_func: Callable[..., Any] | None = None,
    skip_vars_in_backward_input: Any = None,
) -> Any:
    """At each run, give the variables `out` the arrays that `func(*x)` returns.

    `backward_func` takes the inputs, the outputs and the outputs' gradients, and returns a gradient for each input.
    """
    tracer, inputs, outputs = current_builder("py_func"), listed(x), listed(out)
    if not all(isinstance(y, Variable) for y in outputs) or not all(isinstance(v, Tensor) for v in inputs):
        raise TypeError("py_func: x and out must be variables or lists of them. Make out with Block.create_var.")
    skipped = {variable.name for variable in listed(skip_vars_in_backward_input)}
    if unknown := skipped - {variable.name for variable in (*inputs, *outputs)}:
        raise ValueError(f"py_func: {min(unknown)} cannot be skipped, because it is neither an input nor an output.")

    def call(tensors: list[Tensor], lods: list[list[Tensor]]) -> tuple[Tensor, ...]:
        values = [holding(wrap(t._array), [level.tolist() for level in lod]) for t, lod in zip(tensors, lods)]
        with using(recording=None):
            returned = listed(func(*values))
        if outputs and len(returned) != len(outputs):
            raise ValueError(f"py_func: out has {len(outputs)} variables, but the function returned {len(returned)}.")
        results = [_as_value_of(y, value) for y, value in zip(outputs, returned)]
        if backward_func is None:
            return tuple(results)
        values += [holding(wrap(y._array)) for y in results]
        seen = [value for value, variable in zip(values, (*inputs, *outputs)) if variable.name not in skipped]

        def rule(cotangents: list[Tensor]) -> list[Any]:
            found = listed(backward_func(*seen, *map(holding, cotangents)))
            return [None if g is None else _as_value_of(v, g) for v, g in zip(inputs, found)] + found[len(inputs) :]

        return _with_gradient("py_func", tensors, results, rule)

    for y in outputs:
        tracer.program.forget_definition(y)
        y._stops = backward_func is None or not any(map(takes_gradient, inputs))
    lods = [list(tracer.program.offsets_of(variable)) for variable in inputs]
    tracer.emit(Routine(call, "py_func", effect=not outputs), [inputs, lods], {}, outputs)
    return out


class _Closure(Tracer):
    """Traces a function into a Program of its own, whose further inputs are the outer variables that it reads."""

    def __init__(self) -> None:
        super().__init__(Program())
        self.outer: dict[int, tuple[Tensor, Variable]] = {}

    def capture(self, operand: Any) -> Any:
        if not isinstance(operand, Variable) or self.program.owns(operand):
            return super().capture(operand)
        if id(operand) not in self.outer:
            self.outer[id(operand)] = operand, self.program.add_input(operand.name, operand._shape, operand.dtype)
        return self.outer[id(operand)][1]


def static_pylayer(
    forward_fn: Callable[..., Any],
    inputs: Sequence[Any],
    backward_fn: Callable[..., Any] | None = None,
    name: str | None = None,
) -> Any:
    """Return `forward_fn(*inputs)`. `backward_fn` turns its gradients into the inputs'. Without it none flow."""
    tracer, tensors = current_builder("static_pylayer"), [x for x in inputs if isinstance(x, Tensor)]
    with using(grad_enabled=False):
        returned = forward_fn(*inputs)
    if backward_fn is None or returned is None:
        return returned
    results, closure = nest.leaves(returned), _Closure()
    seeds = [closure.program.add_input(f"{y.name}@GRAD", y._shape, y.dtype) for y in results]
    with using(tracer=closure):
        program = closure.finish(backward_fn(*seeds))

    def join(given: list[Tensor], values: list[Tensor], outer: list[Tensor]) -> tuple[Tensor, ...]:
        outputs = [wrap(y._array) for y in values]
        return _with_gradient("static_pylayer", given, outputs, lambda seeds: schedule.run(program, [*seeds, *outer]))

    outputs = [Variable(y._shape, y.dtype, not any(map(takes_gradient, tensors))) for y in results]
    read = [outer for outer, _ in closure.outer.values()]
    return nest.refill(returned, tracer.emit(Routine(join, "pylayer"), [tensors, results, read], {}, outputs))
