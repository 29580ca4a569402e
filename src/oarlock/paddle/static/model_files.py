"""Saves and loads whole models: a Program with its weights. `jit`, `static`, `fluid` and `inference` all come here."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from oarlock.capture import program as capture
from oarlock.core.state import using
from oarlock.core.tensor import Parameter, Tensor
from oarlock.formats import atomic, checkpoint, exported_weights, program_file
from oarlock.formats.exported_weights import Files, Weight
from oarlock.formats.reader import FormatError, naming

from .program import Program


class SavedModel(NamedTuple):
    """`weights` and their state-dict `keys` are both by variable name. The `variants` share the weights."""

    program: Program
    variants: dict[str, Program]
    weights: dict[str, Tensor]
    keys: dict[str, str]
    extra: Any = None


def save_model(
    files: Files,
    program: capture.Program,
    state: Mapping[str, Tensor] | None = None,
    variants: Mapping[str, capture.Program] | None = None,
    extra: Any = None,
) -> None:
    """Write the files as one, whole or not at all. `state` is the state dict of the layer that was traced."""
    data, weights = program_file.encode({program_file.MAIN: program, **(variants or {})}, state, extra)
    arrays = {name: x._array.view() for name, x in weights.items()}
    contents: dict[Path, Any] = {}
    if files.params is None:
        for name, array in arrays.items():
            contents[exported_weights.variable_file(files.program.parent, name)] = checkpoint.encode_binary([array])
    else:
        contents[files.params] = checkpoint.encode_binary(arrays.values()) if arrays else None
    if files.info is not None:
        keys = exported_weights.weight_keys(data)
        facts = {name: _facts(keys[name], x) for name, x in weights.items()}
        contents[files.info] = checkpoint.encode(facts, 2).chunks if state is not None and facts else None
    atomic.write_files(contents | {files.program: [data]})


def _facts(key: str, weight: Tensor) -> dict[str, Any]:
    trainable = isinstance(weight, Parameter) and weight.trainable
    return {"structured_name": key, "stop_gradient": weight.stop_gradient, "trainable": trainable}


def load_model(path: Any, model_filename: str | None = None, params_filename: str | None = None) -> SavedModel:
    """Load the model at a prefix, in a folder or in `Files`, whether Oarlock or any release of Paddle wrote it."""
    files = path
    if not isinstance(path, Files):
        files = exported_weights.find(Path(os.fsdecode(path)), model_filename, params_filename)
    if files is None:
        wanted = Path(path, model_filename or "__model__") if os.path.isdir(path) else f"{path}.pdmodel"
        raise ValueError(f"there is no saved model at {path}: {wanted} does not exist.")
    data, weights = exported_weights.read_model(files)
    with naming(files.program):
        return decode_model(data, weights)


def decode_model(data: bytes, weights: Sequence[Weight] | None) -> SavedModel:
    """Return the model in the bytes of a program. Without `weights`, a Scope has to give them their values."""
    keys = exported_weights.weight_keys(data) if weights is None else {weight.name: weight.key for weight in weights}
    arrays = None if weights is None else {weight.name: weight.array for weight in weights}
    with using(tracer=None, amp=None, grad_enabled=True):
        if not data.startswith(exported_weights.OUR_MAGIC):
            raise FormatError("was written by Paddle.")
        saved = program_file.ProgramFile(data)
        programs, tensors = saved.build(arrays, Program)
    return SavedModel(programs.pop(program_file.MAIN), programs, tensors, keys, saved.extra)
