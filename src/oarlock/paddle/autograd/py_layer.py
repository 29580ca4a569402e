"""PyLayer: a function whose gradient the user writes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.core import basic
from oarlock.core.state import state, using
from oarlock.core.tape import Cotangents, FunctionNode, attach, edge_of
from oarlock.core.tensor import Tensor, wrap


class _Hooks(threading.local):
    stack: tuple[saved_tensors_hooks, ...] = ()


_hooks = _Hooks()


class saved_tensors_hooks:
    """Inside the block, what a PyLayer saves goes through `pack_hook`, and comes back through `unpack_hook`."""

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def __enter__(self) -> None:
        _hooks.stack += (self,)

    def __exit__(self, *error: object) -> None:
        _hooks.stack = _hooks.stack[:-1]


class _Saved:
    """A tensor as it was when saved, whatever is written to it later."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.array, self.edge = tensor, tensor._array, edge_of(tensor)

    def restore(self) -> Tensor:
        if self.tensor._array is self.array:
            return self.tensor
        return attach(wrap(self.array), *self.edge) if self.edge else wrap(self.array)


class PyLayerContext:
    """Carries values from a PyLayer's `forward` to its `backward`. Any attribute may be set on it."""

    materialize_grads = True
    non_differentiable: tuple[Tensor, ...] = ()
    needs_input_grad: tuple[bool, ...] = ()
    _saved: Sequence[Any] = ()
    _unpack: Callable[[Any], Any] | None = None
    # While `backward` runs: each output of `forward`, by id, as a tensor with its history.
    _outputs: dict[int, Tensor] = {}

    def save_for_backward(self, *tensors: Any) -> None:
        """Keep tensors for `saved_tensor`."""
        if _hooks.stack:
            hooks = _hooks.stack[-1]
            self._saved, self._unpack = [hooks.pack_hook(x) for x in tensors], hooks.unpack_hook
        else:
            self._saved = [_Saved(x) if isinstance(x, Tensor) else x for x in tensors]

    def saved_tensor(self) -> tuple[Any, ...]:
        """Return what `save_for_backward` was given."""
        if self._unpack:
            return tuple(map(self._unpack, self._saved))
        tensors = [x.restore() if isinstance(x, _Saved) else x for x in self._saved]
        return tuple(self._outputs.get(id(x), x) for x in tensors)

    saved_tensors = property(saved_tensor)

    def set_grad_in_dtype_consistent(self, flag: bool) -> None:
        """Choose whether `backward` gets each gradient in its output's type. It always does."""

    def mark_not_inplace(self, *tensors: Tensor) -> None:
        """Ask that inputs which `forward` returns become new tensors. They always do."""

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Name the outputs that take no gradient."""
        self.non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Choose whether `backward` gets zeros, or None, for an output that was not used."""
        self.materialize_grads = value


class PyLayer:
    """Subclasses define the static methods `forward(ctx, ...)` and `backward(ctx, *grads)`; call `apply`."""

    @staticmethod
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        """Compute the results, with no gradients recorded. Keep what `backward` needs on `ctx`."""
        raise NotImplementedError("a PyLayer must define forward(ctx, ...).")

    @staticmethod
    def backward(ctx: Any, *args: Any) -> Any:
        """Return a gradient, or None, for each tensor that `forward` took, given one for each that it returned."""
        raise NotImplementedError("a PyLayer must define backward(ctx, ...).")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and put `backward` on the tape."""
        arguments = [*args, *kwargs.values()]
        inputs = _tensors_in(arguments)
        if state.tracer is not None:

            def call(*tensors: Tensor) -> Any:
                given = _with_tensors(arguments, tensors)
                return cls.apply(*given[: len(args)], **dict(zip(kwargs, given[len(args) :])))

            return state.tracer.call_python(call, inputs)
        context = PyLayerContext()
        context.needs_input_grad = tuple(bool(edge_of(x)) for x in args)
        with using(grad_enabled=False):
            result = cls.forward(context, *args, **kwargs)
        if not (state.grad_enabled and any(map(edge_of, inputs))):
            return result
        results = list(result) if isinstance(result, tuple | list) else [result]
        produced = _tensors_in(results)
        step = _Step(cls, context, arguments, inputs, results, produced)
        node = FunctionNode(cls.__name__, _backward, inputs, len(produced), step)
        outputs = [wrap(y._array) for y in produced]
        for position, y in enumerate(produced):
            if y.dtype.is_inexact and not any(y is marked for marked in context.non_differentiable):
                attach(outputs[position], node, position)
        results = _with_tensors(results, outputs)
        return _same_kind(result, results) if isinstance(result, tuple | list) else results[0]


def _is_group(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(item, Tensor) for item in value)


def _tensors_in(values: Sequence[Any]) -> list[Tensor]:
    """Return the tensors among `values`, looking one level into lists."""
    return [x for value in values for x in (value if _is_group(value) else [value]) if isinstance(x, Tensor)]


def _same_kind(model: Any, items: list[Any]) -> Any:
    return type(model)(*items) if hasattr(model, "_fields") else type(model)(items)


def _with_tensors(values: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
    """Return `values` with the tensors that `_tensors_in` finds replaced in turn."""
    remaining = iter(tensors)

    def swap(value: Any) -> Any:
        return next(remaining) if isinstance(value, Tensor) else value

    return [_same_kind(value, list(map(swap, value))) if _is_group(value) else swap(value) for value in values]


class _Step:
    """What the tape keeps of one `apply`."""

    def __init__(
        self,
        layer: type[PyLayer],
        context: PyLayerContext,
        arguments: list[Any],
        inputs: list[Tensor],
        results: list[Any],
        produced: list[Tensor],
    ) -> None:
        self.layer, self.context = layer, context
        self.input_specs = [x._array.spec for x in inputs]
        self.tensors_per_argument = [len(_tensors_in([argument])) for argument in arguments]
        self.output_specs = [y._array.spec for y in produced]
        self.output_groups = [len(_tensors_in([y])) if _is_group(y) else None for y in results if _tensors_in([y])]
        self.saved_outputs = {
            position: y
            for position, y in enumerate(produced)
            if not any(y is x for x in inputs) and any(getattr(x, "tensor", None) is y for x in context._saved)
        }


def _backward(node: FunctionNode, cotangents: Cotangents) -> Cotangents:
    step: _Step = node.saved
    context = step.context
    flat = iter(
        basic.full(0, shape=spec.shape, dtype=spec.dtype) if g is None and context.materialize_grads else g
        for g, spec in zip(cotangents, step.output_specs)
    )
    grouped = [next(flat) if size is None else [next(flat) for _ in range(size)] for size in step.output_groups]
    context._outputs = {id(y): node.restore(y._array, len(node.edges) + at) for at, y in step.saved_outputs.items()}
    try:
        returned = step.layer.backward(context, *grouped)
    finally:
        del context._outputs
    gradients = _one_per_input(node, step, list(returned) if isinstance(returned, tuple | list) else [returned])
    return [
        None if edge is None or gradient is None else _checked(node.name, position, gradient, spec)
        for position, (edge, gradient, spec) in enumerate(zip(node.edges, gradients, step.input_specs))
    ]


def _one_per_input(node: FunctionNode, step: _Step, returned: list[Any]) -> list[Any]:
    """Accept a gradient for each tensor argument, for each argument, or for each tensor that takes one."""
    for counts in ([count for count in step.tensors_per_argument if count], step.tensors_per_argument):
        if len(returned) == len(counts):
            groups = [
                g if isinstance(g, list | tuple) else [g] * n if g is None else [g] for g, n in zip(returned, counts)
            ]
            if all(len(group) == count for group, count in zip(groups, counts) if count):
                return [g for group, count in zip(groups, counts) if count for g in group]
    if len(returned) == len(node.edges):
        return returned
    if len(returned) == sum(map(bool, node.edges)):
        remaining = iter(returned)
        return [edge and next(remaining) for edge in node.edges]
    raise ValueError(
        f"{node.name}.backward returned {len(returned)} gradients, but forward took {len(node.edges)} tensors."
    )


def _checked(name: str, position: int, gradient: Any, spec: Any) -> Tensor:
    if not isinstance(gradient, Tensor):
        raise TypeError(f"{name}.backward must return tensors or None, not {type(gradient).__name__}.")
    if gradient._shape != spec.shape:
        raise ValueError(
            f"{name}.backward returned a gradient of shape {gradient.shape} for input {position}, "
            f"which has shape {list(spec.shape)}."
        )
    return gradient if gradient.dtype is spec.dtype else basic.cast(gradient, dtype=spec.dtype)
