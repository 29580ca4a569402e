"""`jit.save` and `jit.load`."""

from __future__ import annotations

import inspect
import os
from typing import Any

from oarlock.capture.program import Program
from oarlock.capture.pruning import pruned
from oarlock.capture.schedule import Schedule
from oarlock.core.state import using
from oarlock.core.tensor import Tensor
from oarlock.formats.exported_weights import Files
from oarlock.paddle.nn.base import Layer
from oarlock.paddle.static import model_files

from .loaded_layer import TRAINING, TranslatedLayer
from .programs import ConcreteProgram
from .static_function import StaticFunction

# The last four choose among Paddle's own ways to lay out and trim a file. They change nothing here.
_SAVE_OPTIONS = "output_spec input_names_after_prune skip_forward with_hook model_filename params_filename".split()
_SAVE_OPTIONS += "separate_params combine_params clip_extra skip_prune_program separate_parameters".split()


class SaveLoadConfig:
    """The options of `save` and `load`, as the 2.0 betas took them."""

    output_spec = model_filename = params_filename = None
    separate_params = False


def _options(function: str, configs: dict[str, Any], known: list[str]) -> dict[str, Any]:
    old = configs.pop("configs", None) or configs.pop("config", None)
    if unknown := configs.keys() - set(known):
        raise ValueError(f"jit.{function}: there is no option called {unknown.pop()}.")
    return (vars(old) if old else {}) | configs


def _location(function: str, path: Any) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"jit.{function}: the path must be a string, not {type(path).__name__}.")
    return os.fsdecode(path)


def save(layer: Any, path: Any = None, input_spec: Any = None, **configs: Any) -> None:
    """Write a layer or a function as Programs and weights, to files whose names start with `path`.

    `output_spec` lists the outputs to keep. A layer's other compiled methods are saved with its `forward`.
    """
    folder = configs.pop("model_path", None)
    options = _options("save", configs, _SAVE_OPTIONS)
    path = _location("save", path if folder is None else folder)
    if folder is not None or options.keys() & {"model_filename", "params_filename", "separate_params"}:
        params = None if options.get("separate_params") else options.get("params_filename") or "__variables__"
        files = Files.in_folder(path, options.get("model_filename"), params)
    elif not os.path.basename(path):
        raise ValueError(f"jit.save: the path must end in a prefix for the files' names, as in {path + 'model'!r}.")
    else:
        files = Files.with_prefix(path)
    programs = traced_programs(layer, input_spec, options, with_training=True)
    layer = _unwrapped(layer)
    owner = layer if isinstance(layer, Layer) else _compiled(layer).class_instance
    weights = owner.to_static_state_dict() if isinstance(owner, Layer) else {}
    first, *others = programs
    for method in others:
        if not method.endswith(TRAINING):
            model_files.save_model(Files.with_prefix(f"{path}.{method}"), programs[method], weights)
    model_files.save_model(files, programs.pop(first), weights, programs, extra={"method": first})


def _unwrapped(layer: Any) -> Any:
    return layer._layers if type(layer).__name__ == "DataParallel" else layer


def _compiled(function: Any) -> StaticFunction:
    if not callable(function):
        raise TypeError(f"expected a Layer or a function to save, but got {type(function).__name__}.")
    return function if isinstance(function, StaticFunction) else StaticFunction(function)


def traced_programs(layer: Any, input_spec: Any, options: dict[str, Any], with_training: bool) -> dict[str, Program]:
    """Return the inference Program of each method by name and, where it differs, the training Program too."""
    layer = _unwrapped(layer)
    if isinstance(layer, TranslatedLayer) and input_spec is None and not options.get("output_spec"):
        return dict(layer._programs)
    methods = {} if options.get("skip_forward") else {"forward": _compiled(getattr(layer, "forward", layer))}
    for name in dir(layer) if isinstance(layer, Layer) else ():
        if name != "forward" and isinstance(inspect.getattr_static(layer, name, None), StaticFunction):
            method = getattr(layer, name)
            if method.function_spec.input_spec is not None or method.program_cache or method.is_property:
                methods[name] = method
    if not methods:
        raise ValueError("jit.save: with skip_forward, the layer needs another method under to_static.")
    programs: dict[str, Program] = {}
    for name, method in methods.items():
        own = name == "forward"
        arguments = method.arguments_for(input_spec if own else None)
        callee = layer if own and isinstance(layer, Layer) else None
        for suffix, training in [("", False), (TRAINING, True)][: 1 + with_training]:
            concrete = ConcreteProgram(method.function_spec, arguments, training, callee)
            try:
                with using(tracer=None):
                    program = _trimmed(concrete, method, options if own else {})
            except Exception:
                if not training:
                    raise
                break  # Training takes other inputs, so the loaded layer trains its inference Program.
            if not training or _is_worth_keeping(program, programs[name]):
                programs[name + suffix] = program
    return programs


def _is_worth_keeping(training: Program, inference: Program) -> bool:
    def outline(program: Program) -> Any:
        return [x.name for x in program.inputs], [y.ndim for y in program.outputs]

    is_data = all(op.action.name != "py_func" for op in training.global_block().walk())
    return is_data and outline(training) == outline(inference) and str(training) != str(inference)


def _trimmed(concrete: ConcreteProgram, method: StaticFunction, options: dict[str, Any]) -> Program:
    program = concrete.main_program
    outputs, inputs = list(program.outputs), program.inputs
    if not outputs:
        raise ValueError(f"{method.function_spec.name} returns no tensor, so there is nothing to save.")
    if wanted := options.get("output_spec"):
        if not isinstance(wanted, list | tuple):
            raise TypeError(f"jit.save: output_spec must be a list, not {type(wanted).__name__}.")
        outputs = [outputs[_position(y, method, len(outputs))] for y in wanted]
        unused = set(map(id, Schedule(program, inputs, outputs, effects=False).unused))
        inputs = [x for x in inputs if id(x) not in unused]
    if (names := options.get("input_names_after_prune")) is not None:
        inputs = [x for x in program.inputs if x.name in names]
    return pruned(program, inputs, outputs, effects=len(inputs) == len(program.inputs))


def _position(output: Any, method: StaticFunction, count: int) -> int:
    """Find an entry of `output_spec`: a tensor that a call returned, or one of the function's `outputs`."""
    if not isinstance(output, Tensor):
        raise TypeError(f"jit.save: output_spec must hold tensors, not {type(output).__name__}.")
    for concrete in method.program_cache.concrete_programs():
        for at, y in enumerate(concrete.main_program.outputs if "_traced" in vars(concrete) else ()):
            if y is output:
                return at
    position = vars(output).get("_output_position", 0 if count == 1 else count)
    if position >= count:
        raise ValueError(f"jit.save: {output.name} is not among the outputs of a compiled call in evaluation mode.")
    return position


def load(path: Any = None, **configs: Any) -> TranslatedLayer:
    """Return a saved model as a layer in evaluation mode, which can also be trained. It needs none of its source."""
    path = _location("load", configs.pop("model_path", path))
    options = _options("load", configs, ["model_filename", "params_filename"])
    return TranslatedLayer(model_files.load_model(path, options.get("model_filename"), options.get("params_filename")))
