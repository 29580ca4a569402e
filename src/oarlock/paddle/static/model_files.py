"""Saves and loads whole models: a Program with its weights. `jit`, `static`, `fluid` and `inference` all come here."""

from __future__ import annotations

import functools
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from oarlock.capture import program as capture
from oarlock.core.recording import user_line
from oarlock.core.state import using
from oarlock.core.tensor import Parameter, Tensor
from oarlock.formats import atomic, checkpoint, envelope, exported_weights, paddle_program, program_file
from oarlock.formats.exported_weights import Files
from oarlock.formats.reader import Reader, naming

from .program import Program


class SavedModel(NamedTuple):
    """`weights` and their state-dict `keys` are both by variable name. The `variants` share the weights."""

    program: Program
    variants: Mapping[str, Program]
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
            contents[exported_weights.variable_file(files.program.parent, name)] = exported_weights.encode([array])
    else:
        contents[files.params] = exported_weights.encode(arrays.values()) if arrays else None
    if files.info is not None:
        keys = exported_weights.weight_keys(data)
        facts = {name: _facts(keys[name], x) for name, x in weights.items()}
        contents[files.info] = checkpoint.encode(facts, 2).chunks if state is not None and facts else None
    theirs, obstacles = _for_paddle(program, weights)
    atomic.write_files(contents | {files.program: [envelope.wrap(data, theirs)]})
    if obstacles:
        lead = f"{files.program} is saved, and Oarlock runs it. Real Paddle cannot, because of:"
        filename, _, line = user_line().rpartition(", line ")
        warnings.warn_explicit("\n  ".join([lead, *obstacles]), UserWarning, filename, int(line))


def _for_paddle(program: capture.Program, weights: Mapping[str, Tensor]) -> tuple[bytes, tuple[str, ...]]:
    """Return the Program in Paddle's own operators, or else a stand-in and what is in the way."""
    from oarlock.formats.program_desc import model  # Only saving needs it.

    try:
        return model.encode(program, weights), ()
    except model.NotPortable as error:
        obstacles = error.args
    except Exception as error:  # Nothing that goes wrong here is worth losing a trained model for.
        obstacles = (f"a fault in Oarlock's exporter: {error!r}.",)
    return model.refusal([re.sub(r" \(at .*?, line \d+\)", "", text) for text in obstacles], weights), obstacles


def _facts(key: str, weight: Tensor) -> dict[str, Any]:
    trainable = isinstance(weight, Parameter) and weight.trainable
    return {"structured_name": key, "stop_gradient": weight.stop_gradient, "trainable": trainable}


def load_model(
    path: Any, model_filename: str | None = None, params_filename: str | None = None, any_size: bool = False
) -> SavedModel:
    """Load the model at a prefix, in a folder or in `Files`, whether Oarlock or any release of Paddle wrote it.

    With `any_size`, one of Paddle's takes inputs of other sizes than it declares.
    """
    files = path
    if not isinstance(path, Files):
        files = exported_weights.find(Path(os.fsdecode(path)), model_filename, params_filename)
    if files is None:
        wanted = Path(path, model_filename or "__model__") if os.path.isdir(path) else f"{path}.pdmodel"
        raise ValueError(f"there is no saved model at {path}: {wanted} does not exist.")
    data, weights = exported_weights.read_model(files)
    with naming(files.program):
        return _decode(
            data, {weight.name: weight.key for weight in weights}, {w.name: w.array for w in weights}, any_size
        )


def from_bytes(program: bytes, params: bytes | None, any_size: bool = False) -> SavedModel:
    """Load a model from the contents of its files. Without `params`, a Scope has to give the weights their values."""
    with naming("the program"):
        keys = exported_weights.weight_keys(program)
    with naming("the data of the parameters"):
        arrays = None if params is None else dict(zip(keys, checkpoint.read_binary(Reader(BytesIO(params)), len(keys))))
    with naming("the program"):
        return _decode(program, keys, arrays, any_size)


def _decode(data: bytes, keys: dict[str, str], arrays: Mapping[str, Any] | None, any_size: bool) -> SavedModel:
    with using(tracer=None, amp=None, grad_enabled=True), exported_weights.trusting():
        if ours := envelope.split(data)[0]:
            saved = program_file.ProgramFile(ours)
            programs, weights = saved.build(arrays, Program)
            return SavedModel(programs.pop(program_file.MAIN), programs, weights, keys, saved.extra)
        from . import foreign  # The table is large, and only Paddle's own files need it.

        description = paddle_program.read(data)
        weights = foreign.make_weights(description, arrays)
        program = foreign.translate(description, weights, any_size=any_size)
    differs = any(re.search("dropout|batch_norm|rnn", op.type) for op in description.block.walk())
    variants = _ForTraining(lambda: foreign.translate(description, weights, True)) if differs else {}
    return SavedModel(program, variants, weights, keys)


class _ForTraining(Mapping[str, Program]):
    """The variant that a loaded layer runs in training mode, which is translated only if it is asked for."""

    NAME = "forward/train"

    def __init__(self, translate: Callable[[], Program]) -> None:
        self._translate = functools.cache(translate)

    def __getitem__(self, name: str) -> Program:
        if name != self.NAME:
            raise KeyError(name)
        with using(amp=None, grad_enabled=True):
            return self._translate()

    def __iter__(self) -> Iterator[str]:
        return iter([self.NAME])

    def __len__(self) -> int:
        return 1
