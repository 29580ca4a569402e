"""The ways to compile and save that `paddle.fluid` had before `jit.save`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.capture import nest
from oarlock.capture.program import Program
from oarlock.capture.pruning import pruned
from oarlock.core.state import using
from oarlock.core.tensor import Tensor
from oarlock.formats.exported_weights import Files
from oarlock.paddle import _release
from oarlock.paddle.nn.base import Layer
from oarlock.paddle.static import model_files
from oarlock.paddle.static.compiler import BuildStrategy

from . import settings
from .programs import ConcreteProgram, ProgramCache, in_mode
from .settings import Settings
from .signature import Arguments, FunctionSpec, without_values
from .static_function import StaticFunction, convert_call


def _save_part(files: Files, program: Program, owner: Any, feed: Any, fetch: Any) -> None:
    """Save what leads from the inputs with the indices `feed` to the outputs with the indices `fetch`."""
    inputs, outputs = (
        list(everything) if chosen is None else [everything[at] for at in chosen]
        for everything, chosen in ((program.inputs, feed), (program.outputs, fetch))
    )
    weights = owner.to_static_state_dict() if isinstance(owner, Layer) else None
    model_files.save_model(files, pruned(program, inputs, outputs), weights)


class ProgramTranslator:
    """There is one, which switches compiling on and off and shows what a function is converted to."""

    _instance: ProgramTranslator | None = None

    def __new__(cls) -> ProgramTranslator:
        if cls._instance is None:
            cls._instance = super().__new__(cls)
        return cls._instance

    @classmethod
    def get_instance(cls) -> ProgramTranslator:
        """Return the one translator."""
        return cls()

    @classmethod
    def reset(cls) -> None:
        """Switch compiling on, and forget the functions that the translator has compiled."""
        Settings.enabled, Settings.last_function = True, None
        vars(cls()).clear()

    def enable(self, enable_to_static: bool = True, enable_declarative: bool | None = None) -> None:
        """Switch compiling on or off."""
        settings.enable_to_static(enable_to_static if enable_declarative is None else enable_declarative)

    @property
    def enable_to_static(self) -> bool:
        return Settings.enabled

    enable_declarative = enable_to_static

    def _compiled(self, function: Any) -> StaticFunction:
        if isinstance(function, StaticFunction):
            return function
        if not callable(function):
            raise TypeError(f"ProgramTranslator: expected a function, but got {type(function).__name__}.")
        known = vars(self).setdefault("_functions", {})
        return known.get(function) or known.setdefault(function, StaticFunction(function, full_graph=True))

    def get_output(self, dygraph_func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Return the result of the compiled function."""
        return self._compiled(dygraph_func)(*args, **kwargs)

    def get_func(self, dygraph_func: Callable[..., Any]) -> Callable[..., Any]:
        """Return the converted function, to call while a static Program is being built."""
        return convert_call(self._compiled(dygraph_func).dygraph_function) if Settings.enabled else dygraph_func

    def get_program(self, dygraph_func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Return the main and startup Programs for these arguments, with the input and output variables."""
        if not Settings.enabled:
            return dygraph_func(*args, **kwargs)
        concrete, _ = self._compiled(dygraph_func).get_concrete_program(*args, **kwargs)
        return concrete.main_program, concrete.startup_program, concrete.inputs, list(concrete.main_program.outputs)

    def get_code(self, dygraph_func: Callable[..., Any]) -> str:
        """Return the function's source after conversion."""
        return self._compiled(dygraph_func).code

    def _last_function(self) -> StaticFunction:
        function = Settings.last_function and Settings.last_function()
        if function is None:
            raise ValueError("ProgramTranslator: no declarative function has been called yet.")
        return function

    def get_program_cache(self) -> ProgramCache:
        """Return the cache of the function that was last traced."""
        return self._last_function().program_cache

    def save_inference_model(self, dirname: str, feed: Any = None, fetch: Any = None) -> None:
        """Save the function that was last traced. `feed` and `fetch` are indices of its inputs and outputs."""
        function = self._last_function()
        program = function.program_cache.last()[1][1]._infer_program
        _save_part(Files.in_folder(dirname), program, function.class_instance, feed, fetch)


class TracedLayer:
    """A layer compiled for evaluation. `TracedLayer.trace` makes one."""

    def __init__(self, layer: Layer, inputs: Sequence[Any]) -> None:
        self._layer, self._function = layer, StaticFunction(layer.__call__, full_graph=True)
        arguments: Arguments = without_values(tuple(inputs)), {}
        self._concrete = ConcreteProgram(FunctionSpec(layer.forward, None), arguments, False, layer)

    @staticmethod
    def trace(layer: Layer, inputs: Any) -> tuple[Any, TracedLayer]:
        """Return the layer's result for a list of inputs, and the TracedLayer."""
        if not isinstance(layer, Layer):
            raise TypeError(f"TracedLayer.trace: expected a Layer, but got {type(layer).__name__}.")
        inputs = inputs if isinstance(inputs, list | tuple) else [inputs]
        return layer(*inputs), TracedLayer(layer, inputs)

    @property
    def program(self) -> Program:
        return self._concrete.main_program

    def set_strategy(self, build_strategy: BuildStrategy | None = None, exec_strategy: Any = None) -> None:
        """Choose the memory passes. No choice changes a result."""
        self._function = StaticFunction(self._layer.__call__, None, build_strategy, full_graph=True)

    def __call__(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        """Return the outputs for a list of inputs, as arrays."""
        if not isinstance(inputs, list | tuple):
            raise TypeError(f"a TracedLayer takes a list of inputs, not {type(inputs).__name__}.")
        with in_mode(self._layer, False), using(grad_enabled=False):
            return [y.numpy() for y in nest.leaves(self._function(*inputs)) if isinstance(y, Tensor)]

    def save_inference_model(self, path: Any = None, feed: Any = None, fetch: Any = None, dirname: Any = None) -> None:
        """Save under a prefix or, as Paddle 1.8 did, into a folder. `feed` and `fetch` are indices."""
        in_folder = dirname is not None or _release.current().starts_static or not os.path.basename(path)
        files = Files.in_folder(dirname or path) if in_folder else Files.with_prefix(path)
        _save_part(files, self.program, self._layer, feed, fetch)
