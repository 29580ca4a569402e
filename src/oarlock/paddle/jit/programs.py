"""A compiled function's Programs, as Paddle shows them. Each is traced when it is first looked at."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from oarlock.capture.function.structure import Flattened
from oarlock.capture.function.trace import trace_standalone
from oarlock.core.state import using
from oarlock.ir.cache import BoundedCache
from oarlock.paddle.nn.base import Layer
from oarlock.paddle.static.program import Program

from .signature import Arguments, FunctionSpec, stand_ins


@contextlib.contextmanager
def in_mode(layer: Any, training: bool | None) -> Iterator[None]:
    """Put a layer in training or evaluation mode for a block, unless `training` is None."""
    layers = layer.sublayers(include_self=True) if isinstance(layer, Layer) and training is not None else []
    before, latest = [inner.training for inner in layers], getattr(Layer, "_latest_mode", True)
    try:
        if layers:
            layer.train() if training else layer.eval()
        yield
    finally:
        for inner, mode in zip(layers, before):
            inner.training = mode
        Layer._latest_mode = latest


class ConcreteProgram:
    """A function traced for one signature: its `main_program`, with `inputs`, `outputs` and `parameters`."""

    def __init__(
        self, spec: FunctionSpec, arguments: Arguments, training: bool | None = None, callee: Any = None
    ) -> None:
        """`callee` is called in the function's place. It is the layer itself when its hooks count too."""
        self.function, self.startup_program = spec.dygraph_function, Program()
        self._spec, self._arguments, self._training, self._callee = spec, arguments, training, callee

    @functools.cached_property
    def _traced(self) -> tuple[Program, Any]:
        arguments, program = stand_ins(self._arguments), Program()
        invocation = self._spec.invocation(arguments, Flattened(arguments), self._callee)
        with (
            in_mode(self._callee or getattr(self.function, "__self__", None), self._training),
            using(grad_enabled=True),
        ):
            return program, trace_standalone(invocation, program)

    @property
    def main_program(self) -> Program:
        return self._traced[0]

    @property
    def inputs(self) -> list[Any]:
        return list(self.main_program.inputs)

    @property
    def outputs(self) -> Any:
        return self._traced[1]

    @property
    def parameters(self) -> list[Any]:
        return list(self.main_program.persistables.values())


class PartialProgramLayer:
    """The training and the inference Program of one signature. `program` follows the layer's mode."""

    def __init__(self, function: Any, spec: FunctionSpec, arguments: Arguments) -> None:
        self._function = function
        self._modes = {training: ConcreteProgram(spec, arguments, training) for training in (True, False)}

    @property
    def training(self) -> bool:
        return getattr(self._function.class_instance, "training", True)

    @property
    def _train_program(self) -> Program:
        return self._modes[True].main_program

    @property
    def _infer_program(self) -> Program:
        return self._modes[False].main_program

    @property
    def program(self) -> Program:
        return self._modes[self.training].main_program

    def __call__(self, inputs: Any) -> Any:
        return self._function(*inputs)


Entry = tuple[ConcreteProgram, PartialProgramLayer]


class ProgramCache:
    """An entry for each signature that a function has met. Several may share one trace when the function runs."""

    def __init__(self, forget_traces: Callable[[], None] = lambda: None) -> None:
        self._forget_traces = forget_traces
        self._caches: BoundedCache[Hashable, Entry] = BoundedCache(1024)
        self._recent: tuple[Hashable, Entry] | None = None

    def __len__(self) -> int:
        return len(self._caches)

    def __getitem__(self, key: Hashable) -> Entry:
        return self._caches[key]

    def get_program(self, key: Hashable) -> Entry:
        """Return the entry for a key that `last` gave."""
        return self._caches[key]

    def last(self) -> tuple[Hashable, Entry]:
        """Return the key and the entry that were last used."""
        if self._recent is None:
            raise ValueError("the program cache is empty. Call the function, or give it an input_spec.")
        return self._recent

    def concrete_programs(self) -> list[ConcreteProgram]:
        """Return the Program of each entry, oldest first."""
        return [program for program, _ in self._caches.values()]

    def clear(self) -> None:
        """Forget every entry, so that the function is traced again."""
        self._forget_traces()
        self._caches.clear()
        self._recent = None
