"""A layer that runs saved Programs."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import numpy as np

from oarlock.backends.base import Options
from oarlock.capture import nest, schedule
from oarlock.capture.function.runner import Runner
from oarlock.capture.function.structure import describe
from oarlock.capture.program import Program
from oarlock.core.state import state
from oarlock.core.tensor import Parameter, Tensor, from_numpy
from oarlock.paddle.nn.base import Layer
from oarlock.paddle.static.inputs import InputSpec
from oarlock.paddle.static.model_files import SavedModel

# Added to a method's name, it names the Program that the method runs in training mode.
TRAINING = "/train"


class TranslatedLayer(Layer):
    """What `jit.load` returns. Its state dict has the keys of the layer that was saved."""

    def __init__(self, saved: SavedModel) -> None:
        super().__init__()
        first = saved.extra.get("method", "forward") if isinstance(saved.extra, dict) else "forward"
        self._programs: dict[str, Program] = {first: saved.program, **saved.variants}
        self._runners = _Runners()
        for name, weight in saved.weights.items():
            (self._parameters if isinstance(weight, Parameter) else self._buffers)[saved.keys.get(name, name)] = weight
        self.training = False

    def __getattr__(self, name: str) -> Any:
        if name in self.__dict__.get("_programs", ()):
            return functools.partial(self._run, name)
        return super().__getattr__(name)

    def program(self, method_name: str = "forward") -> Program:
        """Return the Program that a method runs in evaluation mode."""
        if method_name not in self._programs:
            methods = ", ".join(name for name in self._programs if not name.endswith(TRAINING))
            raise ValueError(f"the saved model has no method called {method_name!r}, only {methods}.")
        return self._programs[method_name]

    def _input_spec(self, method_name: str = "forward") -> list[InputSpec]:
        return [InputSpec.from_tensor(x) for x in self.program(method_name).inputs]

    def _output_spec(self, method_name: str = "forward") -> list[InputSpec]:
        return [InputSpec.from_tensor(y) for y in nest.leaves(self.program(method_name).outputs)]

    def forward(self, *inputs: Any, **named: Any) -> Any:
        return self._run("forward", *inputs, **named)

    def _run(self, method: str, /, *inputs: Any, **named: Any) -> Any:
        program = (self.training and self._programs.get(method + TRAINING)) or self.program(method)
        tensors = _checked_inputs(program, nest.leaves(inputs), named)
        if state.tracer is not None or state.amp is not None:
            outputs = nest.leaves(schedule.run(program, tensors))
        else:
            runner = self._runners.get(program) or self._runners.add(method, program)
            key = state.grad_enabled, *map(describe, tensors + runner.captured)
            outputs = runner.run(tensors, key)
        return outputs[0] if len(outputs) == 1 else outputs


class _Runners(dict[Program, Runner]):
    def add(self, name: str, program: Program) -> Runner:
        self[program] = Runner(name, program, program.inputs, nest.leaves(program.outputs), Options())
        return self[program]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Runners, ()


def _checked_inputs(program: Program, given: list[Any], named: dict[str, Any]) -> list[Tensor]:
    names = [x.name for x in program.inputs]
    if len(given) > len(names) or named.keys() != set(names[len(given) :]):
        raise ValueError(f"the saved model takes the inputs {names}, but got {len(given) + len(named)}.")
    tensors = []
    for variable, x in zip(program.inputs, [*given, *map(named.get, names[len(given) :])]):
        x = from_numpy(x) if isinstance(x, np.ndarray) else x
        if not isinstance(x, Tensor):
            raise TypeError(f"the input {variable.name} must be a tensor or an array, not {type(x).__name__}.")
        if x.dtype is not variable.dtype or x.shape != variable.shape:
            _check_fit(variable, x)
        tensors.append(x)
    return tensors


def _check_fit(variable: Tensor, x: Tensor) -> None:
    problem = (
        f"the input {variable.name} was saved as {variable.dtype.name}{list(variable.shape)}, "
        f"but is given as {x.dtype.name}{list(x.shape)}."
    )
    if x.dtype.kind != variable.dtype.kind or (x.ndim != variable.ndim and (x.size, variable.size) != (1, 1)):
        raise ValueError(problem)
    if any(-1 not in pair and pair[0] != pair[1] for pair in zip(variable.shape, x.shape)):
        warnings.warn(f"{problem} Sizes that vary should be None in the input_spec.", stacklevel=2)
