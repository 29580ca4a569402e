"""Saves and loads the part of a Program that inference needs."""

from __future__ import annotations

import os
from io import BytesIO
from typing import Any

from oarlock.capture import liveness, nest
from oarlock.capture.pruning import pruned
from oarlock.capture.variable import Variable
from oarlock.core.tensor import Tensor
from oarlock.formats import atomic, checkpoint, program_file
from oarlock.formats.exported_weights import Files
from oarlock.formats.reader import Reader, naming

from .arguments import as_program, listed
from .inputs import OFFSETS_SUFFIX
from .model_files import from_bytes, load_model, save_model
from .modes import default_main_program
from .program import Program
from .scope import global_scope

_SAVE_OPTIONS = {"program", "clip_extra", "legacy_format", "skip_prune_program", "separate_parameters"}


def _variables(function: str, role: str, given: Any) -> list[Any]:
    if given is None or not all(isinstance(x, Tensor) for x in listed(given)):
        raise ValueError(f"{function}: {role} must be a variable or a list of variables, not {given!r}.")
    return listed(given)


def normalize_program(program: Program, feed_vars: Any, fetch_vars: Any, **kwargs: Any) -> Program:
    """Return a copy of `program` that only computes `fetch_vars` from `feed_vars`, as in evaluation."""
    function = "save_inference_model"
    if unknown := kwargs.keys() - _SAVE_OPTIONS:
        raise TypeError(f"{function}: there is no option {min(unknown)!r}.")
    twin = as_program(function, program).clone(for_test=True)
    names = twin.global_block().vars
    groups = _variables(function, "feed_vars", feed_vars), _variables(function, "fetch_vars", fetch_vars)
    for x in nest.leaves(groups):
        if x.name not in names:
            raise ValueError(f"{function}: the part of the program that evaluates has no variable {x.name!r}.")
    inputs, outputs = ([names[x.name] for x in group] for group in groups)
    try:
        return pruned(twin, inputs, outputs)
    except liveness.MissingInputError as error:
        raise ValueError(f"{function}: fetch_vars also depend on {error.names}. Add them to feed_vars.") from None


def _for_inference(feed_vars: Any, fetch_vars: Any, options: dict[str, Any], with_values: bool) -> Program:
    default = default_main_program()
    homes = [x.block.program for x in nest.leaves(fetch_vars) if isinstance(x, Variable) and not default.owns(x)]
    program = options.pop("program", None) or (homes[0] if homes else default)
    program = normalize_program(program, feed_vars, fetch_vars, **options)
    for tensor in program.persistables.values() if with_values else ():
        global_scope().lend(tensor)
    return program


def save_inference_model(
    path_prefix: Any, feed_vars: Any, fetch_vars: Any, executor: Any = None, **kwargs: Any
) -> None:
    """Write `path_prefix.pdmodel` and `.pdiparams`, which compute `fetch_vars` from `feed_vars`.

    `path_prefix` may also be the `Files` to write.
    """
    if not isinstance(path_prefix, str | os.PathLike | Files):
        raise ValueError(f"save_inference_model: path_prefix must be a path, not {type(path_prefix).__name__}.")
    if not isinstance(path_prefix, Files):
        if os.path.isdir(path_prefix):
            raise ValueError(f"save_inference_model: {path_prefix} is a folder. Add a name for the files.")
        path_prefix = Files.with_prefix(os.path.normpath(path_prefix))
    save_model(path_prefix, _for_inference(feed_vars, fetch_vars, kwargs, True))


def load_inference_model(
    path_prefix: Any, executor: Any = None, model_filename: Any = None, params_filename: Any = None
) -> list[Any]:
    """Return `[program, feed names, fetch variables]`, and put the weights in the global scope.

    With no `path_prefix`, the two file names are the contents of the files.
    """
    if path_prefix is None:
        if not isinstance(model_filename, bytes):
            raise ValueError("load_inference_model: without path_prefix, model_filename must be the program's bytes.")
        program = deserialize_program(model_filename)
        deserialize_persistables(program, params_filename or b"")
    else:
        program = load_model(path_prefix, model_filename, params_filename).program
        for tensor in program.persistables.values():
            tensor._needs_startup = True
            global_scope().adopt(tensor)
    return [program, feed_names(program), liveness.tensors_in(program.outputs)]


def feed_names(program: Program) -> list[str]:
    """Return the names of the inputs, without those that carry offsets."""
    return [x.name for x in program.inputs if OFFSETS_SUFFIX not in x.name]


def serialize_program(feed_vars: Any, fetch_vars: Any, **kwargs: Any) -> bytes:
    """Return what `save_inference_model` would write to `.pdmodel`."""
    return program_file.encode({program_file.MAIN: _for_inference(feed_vars, fetch_vars, kwargs, False)})[0]


def serialize_persistables(feed_vars: Any, fetch_vars: Any, executor: Any = None, **kwargs: Any) -> bytes:
    """Return what `save_inference_model` would write to `.pdiparams`."""
    _, weights = program_file.encode({program_file.MAIN: _for_inference(feed_vars, fetch_vars, kwargs, True)})
    return b"".join(checkpoint.encode_binary([x._array.view() for x in weights.values()]))


def deserialize_program(data: bytes) -> Program:
    """Return the Program in these bytes. Its weights get their values from `deserialize_persistables`."""
    return from_bytes(_as_bytes("deserialize_program", data), None).program


def deserialize_persistables(program: Program, data: bytes, executor: Any = None) -> None:
    """Put the weights that `serialize_persistables` returned in the global scope."""
    if not isinstance(program, Program):
        raise TypeError(f"deserialize_persistables: expected a Program, but got {type(program).__name__}.")
    names = sorted(program.persistables)
    with naming("deserialize_persistables: the data"):
        arrays = checkpoint.read_binary(Reader(BytesIO(_as_bytes("deserialize_persistables", data))), len(names))
    program.set_state_dict(dict(zip(names, arrays)))


def _as_bytes(function: str, data: Any) -> bytes:
    if not isinstance(data, bytes | bytearray):
        raise ValueError(f"{function}: expected bytes, but got {type(data).__name__}.")
    return bytes(data)


def save_to_file(path: Any, content: bytes) -> None:
    """Replace the file at `path`, whole or not at all."""
    atomic.write_files({path: [_as_bytes("save_to_file", content)]})


def load_from_file(path: Any) -> bytes:
    """Return the bytes of a file."""
    with open(path, "rb") as file:
        return file.read()
