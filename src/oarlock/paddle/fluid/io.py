"""Variables and inference models in folders, loaders, and the decorators of readers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.core.tensor import Tensor
from oarlock.formats.exported_weights import Files
from oarlock.paddle import static
from oarlock.paddle.io import BatchSampler, Dataset, IterableDataset, default_collate_fn
from oarlock.paddle.reader import (
    ComposeNotAligned,
    batch,
    buffered,
    cache,
    chain,
    compose,
    firstn,
    map_readers,
    multiprocess_reader,
    shuffle,
    xmap_readers,
)
from oarlock.paddle.static import (
    is_parameter,
    is_persistable,
    load,
    load_program_state,
    load_vars,
    save,
    save_vars,
    set_program_state,
)
from oarlock.paddle.static.arguments import as_program, listed

from .reader import DataLoader, PyReader

# fmt: off
__all__ = [
    "BatchSampler", "ComposeNotAligned", "DataLoader", "Dataset", "IterableDataset", "PyReader", "batch", "buffered",
    "cache", "chain", "compose", "default_collate_fn", "firstn", "get_program_parameter",
    "get_program_persistable_vars", "is_parameter", "is_persistable", "load", "load_inference_model", "load_params",
    "load_persistables", "load_program_state", "load_vars", "map_readers", "multiprocess_reader", "save",
    "save_inference_model", "save_params", "save_persistables", "save_vars", "set_program_state", "shuffle",
    "xmap_readers",
]
# fmt: on


def get_program_parameter(program: static.Program) -> list[Tensor]:
    """Return the Program's parameters."""
    return list(filter(is_parameter, get_program_persistable_vars(program)))


def get_program_persistable_vars(program: static.Program) -> list[Tensor]:
    """Return the variables that keep their values between runs."""
    return list(program.persistables.values())


def is_belong_to_optimizer(var: Tensor) -> bool:
    """Tell whether a variable persists without being a parameter."""
    return is_persistable(var) and not is_parameter(var)


def get_parameter_value(para: Tensor, executor: Any) -> np.ndarray:
    """Return a parameter's value in the global scope."""
    return static.global_scope().value_of(para).numpy()


def get_parameter_value_by_name(name: str, executor: Any, program: Any = None) -> np.ndarray:
    """Return the value of the Program's parameter called `name`."""
    return get_parameter_value((program or static.default_main_program()).global_block().var(name), executor)


def save_params(executor: Any, dirname: Any, main_program: Any = None, filename: str | None = None) -> Any:
    """Write the parameters into a folder: a file each, or all in `filename`."""
    return save_vars(executor, dirname, main_program, None, is_parameter, filename)


def save_persistables(executor: Any, dirname: Any, main_program: Any = None, filename: str | None = None) -> Any:
    """Write the parameters, the optimizer's state and the step counters."""
    return save_vars(executor, dirname, main_program, None, is_persistable, filename)


def load_params(executor: Any, dirname: Any, main_program: Any = None, filename: str | None = None) -> None:
    """Read what `save_params` wrote."""
    load_vars(executor, dirname, main_program, None, is_parameter, filename)


def load_persistables(executor: Any, dirname: Any, main_program: Any = None, filename: str | None = None) -> None:
    """Read what `save_persistables` wrote."""
    load_vars(executor, dirname, main_program, None, is_persistable, filename)


def save_inference_model(
    dirname: Any,
    feeded_var_names: str | Sequence[str],
    target_vars: Any,
    executor: Any,
    main_program: Any = None,
    model_filename: str | None = None,
    params_filename: str | None = None,
    export_for_deployment: bool = True,
    program_only: bool = False,
    clip_extra: bool = True,
) -> list[str]:
    """Write the part of a Program that computes `target_vars`, as `__model__` and its weights. Return their names."""
    program, targets = as_program("save_inference_model", main_program), listed(target_vars)
    feeds = [program.global_block().var(name) for name in listed(feeded_var_names)]
    files = Files.in_folder(dirname, model_filename, params_filename)
    if program_only:
        static.save_to_file(files.program, static.serialize_program(feeds, targets, program=program))
    else:
        static.save_inference_model(files, feeds, targets, executor, program=program)
    return [x.name for x in targets]


def load_inference_model(
    dirname: Any,
    executor: Any,
    model_filename: str | None = None,
    params_filename: str | None = None,
    pserver_endpoints: Any = None,
) -> list[Any]:
    """Return `[program, feed names, fetch variables]`, and put the weights in the global scope.

    As in fluid, an optimizer trains only the layers that are then added to the Program.
    """
    if pserver_endpoints:
        raise NotImplementedError("load_inference_model: Oarlock has no parameter servers.")
    loaded = static.load_inference_model(dirname, executor, model_filename, params_filename)
    for weight in loaded[0].all_parameters():
        weight.trainable = False
    return loaded
