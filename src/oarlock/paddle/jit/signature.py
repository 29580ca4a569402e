"""Matches a function's arguments with its `input_spec`, and gives its tensors names."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.capture import nest
from oarlock.capture.function.structure import Flattened
from oarlock.capture.function.trace import Invocation
from oarlock.capture.variable import Variable
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ir.layout import Spec
from oarlock.paddle.static.inputs import InputSpec

Arguments = tuple[Sequence[Any], dict[str, Any]]


def checked_input_spec(input_spec: Any) -> list[Any] | None:
    if not isinstance(input_spec, list | tuple | None):
        raise TypeError(f"input_spec must be a list or a tuple, not {type(input_spec).__name__}.")
    return None if input_spec is None else list(input_spec)


def without_values(value: Any) -> Any:
    """Return arguments with a Spec for each tensor, so that remembering them keeps no memory alive."""
    if isinstance(value, Tensor):
        return value._array.spec
    children = nest.children(value)
    return value if children is None else nest.rebuild(value, map(without_values, children))


def stand_ins(value: Any) -> Any:
    """Return arguments with a new variable for each tensor, array, Spec and InputSpec."""
    if isinstance(value, InputSpec):
        return Variable(value.shape, value.dtype, True, value.name)
    if hasattr(value, "__array_interface__") and not isinstance(value, Tensor) and value.shape:
        value = from_numpy(value)
    if isinstance(value, Spec | Tensor):
        return Variable(value.shape, value.dtype)
    children = nest.children(value)
    return value if children is None else nest.rebuild(value, map(stand_ins, children))


class FunctionSpec:
    def __init__(self, function: Callable[..., Any], input_spec: list[Any] | None) -> None:
        self.dygraph_function, self.input_spec = function, input_spec
        self.name = getattr(function, "__name__", type(function).__name__)
        try:
            self.signature = inspect.signature(function)
        except ValueError:
            self.signature = inspect.signature(lambda *args, **kwargs: None)

    @property
    def args_name(self) -> list[str]:
        return [name for name, p in self.signature.parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]

    def bind(self, arguments: Arguments) -> inspect.BoundArguments:
        try:
            bound = self.signature.bind(*arguments[0], **arguments[1])
        except TypeError as error:
            if self.input_spec is None:
                raise TypeError(f"{self.name}() {error}") from None
            raise ValueError(
                f"{self.name}: the arguments do not fit the function and its input_spec: {error}."
            ) from None
        bound.apply_defaults()
        return bound

    def declared(self, arguments: Arguments) -> tuple[Arguments, dict[int, InputSpec]]:
        """Return the arguments with an InputSpec for each tensor that has one, and those specs by the tensors' ids."""
        bound, specs = self.bind(arguments), self.input_spec or []
        if len(specs) > len(bound.args):
            raise ValueError(f"{self.name} has {len(bound.args)} arguments, but its input_spec has {len(specs)}.")
        found: dict[int, InputSpec] = {}
        args = [self._declared(value, spec, found) for value, spec in zip(bound.args, specs)]
        return ((*args, *bound.args[len(args) :]), bound.kwargs), found

    def _declared(self, value: Any, spec: Any, found: dict[int, InputSpec]) -> Any:
        if isinstance(spec, InputSpec) and hasattr(value, "shape"):
            shape = tuple(value.shape)
            if len(shape) != len(spec.shape) or any(size not in (-1, own) for size, own in zip(spec.shape, shape)):
                message = f"{self.name}: an input of shape {list(shape)} does not fit {spec}, so it is traced anew."
                warnings.warn(message, stacklevel=2)
                return value
            found[id(value)] = InputSpec(spec.shape, value.dtype, spec.name)
            return found[id(value)]
        if value is None or not any(isinstance(leaf, InputSpec) for leaf in nest.leaves(spec)):
            return value
        if isinstance(spec, dict) and isinstance(value, dict) and spec.keys() <= value.keys():
            return nest.rebuild(value, [self._declared(x, spec.get(key), found) for key, x in value.items()])
        if isinstance(spec, list | tuple) and isinstance(value, list | tuple) and len(spec) <= len(value):
            parts = [self._declared(x, part, found) for x, part in zip(value, spec)]
            return nest.rebuild(value, [*parts, *value[len(parts) :]])
        if isinstance(spec, InputSpec) and isinstance(value, int | float):
            return value
        raise ValueError(f"{self.name}: the input_spec has {spec} where the call has a {type(value).__name__}.")

    def completed(self, input_spec: Sequence[Any], earlier: Arguments | None) -> Arguments:
        """Return the arguments for specs that may leave some out: those are then as in an `earlier` call."""
        specs = list(input_spec)
        try:
            self.signature.bind(*specs)
        except TypeError as error:
            bound = earlier and self.bind(earlier)
            if not bound or len(specs) > len(bound.args):
                raise ValueError(f"the input_spec does not fit the arguments of {self.name}: {error}.") from None
            names = [getattr(spec, "name", None) for spec in specs]
            is_named = set(names) <= set(self.args_name)
            given = dict(zip(map(self.args_name.index, names) if is_named else range(len(specs)), specs))  # type: ignore[arg-type]
            return [given.get(at, x) for at, x in enumerate(bound.args)], bound.kwargs
        return specs, {}

    def invocation(self, arguments: Arguments, flat: Flattened, function: Any = None) -> Invocation:
        """Name each tensor after its InputSpec, or else after the argument that holds it."""
        names: dict[int, str] = {}
        for argument, value in self.bind(arguments).arguments.items():
            for position, leaf in enumerate(nest.leaves(value)):
                own = leaf._name if isinstance(leaf, Variable) else None
                names.setdefault(id(leaf), own or (argument if leaf is value else f"{argument}_{position}"))
        listed = [names.get(id(x), f"input_{at}") for at, x in enumerate(flat.tensors)]
        distinct = [f"{name}_{at}" if name in listed[:at] else name for at, name in enumerate(listed)]
        return Invocation(function or self.dygraph_function, arguments, flat, distinct)


def summary(value: Any) -> Any:
    """Return a key that is equal for arguments with one structure, and the same declared or true shapes."""
    if isinstance(value, InputSpec | Spec):
        return tuple(value.shape), value.dtype
    if hasattr(value, "shape") and hasattr(value, "dtype") and value.shape:
        return summary(stand_ins(value)._array.spec)
    children = nest.children(value)
    if children is None:
        return Flattened(value).outline
    return tuple(value) if isinstance(value, dict) else (), *map(summary, children)
