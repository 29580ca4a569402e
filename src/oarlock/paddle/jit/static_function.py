"""What `to_static` makes of a function or a method."""

from __future__ import annotations

import functools
import inspect
import types
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from oarlock.backends.base import Options
from oarlock.capture import nest
from oarlock.capture.convert import calls, source
from oarlock.capture.convert.converting import converting
from oarlock.capture.convert.session import Session, is_converting
from oarlock.capture.function.cache import Signature, TraceCache
from oarlock.capture.function.structure import Flattened
from oarlock.core.recording import recorded
from oarlock.core.state import state
from oarlock.core.tensor import Tensor
from oarlock.paddle.nn.base import Layer

from .programs import ConcreteProgram, Entry, PartialProgramLayer, ProgramCache
from .settings import Settings, report
from .signature import Arguments, FunctionSpec, checked_input_spec, summary, without_values


def convert_call(func: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function whose control flow joins the Program being built, if there is one."""

    @functools.wraps(func if inspect.isroutine(func) else func.__call__)  # type: ignore[operator]
    def converted(*args: Any, **kwargs: Any) -> Any:
        return _call_converted(func, args, kwargs)

    return converted


convert_to_static = convert_call


def _call_converted(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if state.tracer is None or is_converting():
        return calls.call(function)(*args, **kwargs)
    with converting(Session()):
        return calls.call(function)(*args, **kwargs)


class _BoundFunctions(dict[Any, Any]):
    """An instance's own compiled methods. A copy of the instance starts with none."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _BoundFunctions, ()


class StaticFunction:
    """A compiled function. As a method, it is a separate one with its own cache for each instance."""

    def __init__(
        self,
        function: Callable[..., Any],
        input_spec: Any = None,
        build_strategy: Any = None,
        full_graph: bool = False,
        is_property: bool = False,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._settings = checked_input_spec(input_spec), build_strategy, full_graph, is_property
        self._function, self._full_graph, self.is_property = function, full_graph, is_property
        self._options = Options() if build_strategy is None else build_strategy.options()
        self.function_spec = FunctionSpec(function, self._settings[0])
        self._programs = ProgramCache(self._forget_traces)
        self._last_call: Arguments | None
        self._forget_traces()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None or self.class_instance is not None:
            return self
        if not hasattr(instance, "__dict__"):
            return types.MethodType(self, instance)
        own = vars(instance)
        bound = own.get("_static_functions", {}).get(self)
        if bound is None or bound._function.__self__ is not instance:
            if bound is not None or "_static_functions" not in own:
                own["_static_functions"] = _BoundFunctions()
            bound = own["_static_functions"][self] = _bound(self._function, instance, *self._settings)
        return bound

    def __reduce__(self) -> Any:
        if self.class_instance is None:
            return self.__qualname__  # type: ignore[attr-defined]
        return _bound, (self._function.__func__, self.class_instance, *self._settings)  # type: ignore[attr-defined]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not Settings.enabled:
            return self._function(*args, **kwargs)
        if state.tracer is not None:
            return _call_converted(self._function, args, kwargs)
        if self._full_graph:
            result = self._traces.call(args, kwargs)
            self._programs._recent = self._traces.recent
        else:
            self._last_call = without_values(args), without_values(kwargs) if kwargs else {}
            with recorded(self._options):
                result = self._function(*args, **kwargs)
        if not isinstance(result, Tensor):
            _number_outputs(result)
        return result

    def _forget_traces(self) -> None:
        self._traces, self._last_call = TraceCache(self.function_spec.name, self._signature_of, self._options), None

    def _signature_of(self, arguments: Arguments, flat: Flattened) -> Signature:
        declared, specs = self.function_spec.declared(arguments)
        shapes = [(at, specs[id(x)].shape) for at, x in enumerate(flat.tensors) if id(x) in specs]
        open_axes = [(at, axis) for at, shape in shapes for axis, size in enumerate(shape) if size == -1]
        return Signature(self.function_spec.invocation(arguments, flat), open_axes, self._entry(declared))

    def _entry(self, arguments: Arguments) -> tuple[Hashable, Entry]:
        bound, programs = self.function_spec.bind(arguments), self._programs
        arguments = without_values(bound.args), without_values(bound.kwargs)
        key = summary(arguments)
        if key not in programs._caches:
            Settings.last_function = weakref.ref(self)
            if Settings.code_level and not programs:
                report(self.code)
            if Settings.verbosity:
                report(f"to_static: {self.function_spec.name} meets a new signature: {arguments}")
            spec = self.function_spec
            programs._caches.remember(
                key, (ConcreteProgram(spec, arguments), PartialProgramLayer(self, spec, arguments))
            )
        programs._recent = key, programs[key]
        return programs._recent

    @property
    def class_instance(self) -> Any:
        return getattr(self._function, "__self__", None)

    @property
    def dygraph_function(self) -> Callable[..., Any]:
        """The function as it was before `to_static`."""
        return self._function

    @property
    def code(self) -> str:
        """The function's source after conversion."""
        return source.converted_source(inspect.unwrap(getattr(self._function, "__func__", self._function)))

    @property
    def program_cache(self) -> ProgramCache:
        if self._last_call is not None:
            self._entry(self._last_call)
        return self._programs

    def get_traced_count(self) -> int:
        """Return how many signatures the function has met."""
        return len(self.program_cache)

    def get_concrete_program(self, *args: Any, **kwargs: Any) -> Entry:
        """Return the Programs for these arguments, among which InputSpecs may stand for tensors."""
        kwargs = {name: x for name, x in kwargs.items() if name not in ("with_hook", "is_train", "is_prim_infer")}
        return self._entry(self.function_spec.declared((args, kwargs))[0])[1]

    def arguments_for(self, input_spec: Any = None) -> Arguments:
        """Return arguments to trace with: from `input_spec`, or else the decorator's, or else the last call's."""
        recent = self.program_cache._recent
        earlier = recent and recent[1][0]._arguments
        input_spec = checked_input_spec(input_spec)
        own = self.function_spec.input_spec
        if input_spec is not None:
            return self.function_spec.completed(input_spec, earlier or (own and (own, {})) or None)
        if own is not None:
            return self.function_spec.completed(own, earlier)
        if earlier is None and any(p.default is p.empty for p in self.function_spec.signature.parameters.values()):
            name = self.function_spec.name
            raise ValueError(
                f"the inputs of {name} are not known. Give an input_spec, or call it once under to_static."
            )
        return earlier or ((), {})

    def concrete_program_specify_input_spec(self, input_spec: Any = None, with_hook: bool = False) -> ConcreteProgram:
        """Return the Program for `input_spec`, or else for the decorator's, or else for the last call."""
        return self._entry(self.arguments_for(input_spec))[1][0]

    @property
    def concrete_program(self) -> ConcreteProgram:
        """The Program of the last call or, before any, of the `input_spec`."""
        recent = self.program_cache._recent
        return recent[1][0] if recent else self.concrete_program_specify_input_spec()

    @property
    def main_program(self) -> Any:
        return self.concrete_program.main_program

    @property
    def inputs(self) -> list[Any]:
        return self.concrete_program.inputs

    @property
    def outputs(self) -> list[Any]:
        return list(self.main_program.outputs)

    def rollback(self) -> Callable[..., Any]:
        """Undo `to_static` for this method and every `forward` below its layer, and return the plain function."""
        instance = self.class_instance
        if instance is not None:
            vars(instance)[self.function_spec.name] = self._function
        for layer in instance.sublayers() if isinstance(instance, Layer) else ():
            if isinstance(layer.forward, StaticFunction):
                layer.forward.rollback()
        return self._function


def _bound(function: Callable[..., Any], instance: Any, *settings: Any) -> StaticFunction:
    return StaticFunction(types.MethodType(function, instance), *settings)


def _number_outputs(result: Any) -> None:
    """Mark each tensor of a result with its position, by which `jit.save` knows it in an `output_spec`."""
    for position, tensor in enumerate(x for x in nest.leaves(result) if isinstance(x, Tensor)):
        tensor._output_position = position
