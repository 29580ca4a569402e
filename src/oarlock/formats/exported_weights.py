"""The files of an exported model, ours or Paddle's, and the weights in them."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from oarlock.formats import atomic, checkpoint, envelope, identify, paddle_program, tensor_stream
from oarlock.formats.reader import FormatError, Reader, naming

_PROGRAM_SUFFIXES = (".pdmodel", ".json")


class Files(NamedTuple):
    """Where a model lies. Without `params`, each weight has a file of its own name beside the program."""

    program: Path
    params: Path | None
    info: Path | None = None

    @staticmethod
    def with_prefix(prefix: Any, suffix: str = ".pdmodel") -> "Files":
        return Files(Path(f"{prefix}{suffix}"), Path(f"{prefix}.pdiparams"), Path(f"{prefix}.pdiparams.info"))

    @staticmethod
    def in_folder(folder: Any, model_filename: str | None = None, params_filename: str | None = None) -> "Files":
        params = Path(folder, params_filename) if params_filename else None
        info = Path(f"{params}.info") if params else Path(folder, "__variables.info__")
        return Files(Path(folder, model_filename or "__model__"), params, info)


class Weight(NamedTuple):
    """A saved variable: its state-dict key where the export records one, its own name, and its value."""

    key: str
    name: str
    array: np.ndarray


@contextlib.contextmanager
def trusting() -> Iterator[None]:
    """Let a block take the structure of a program for granted, and call the file damaged if that fails."""
    try:
        yield
    except FormatError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise FormatError(f"is damaged: its program makes no sense ({error}).") from None


def find(path: Path, model_filename: str | None = None, params_filename: str | None = None) -> Files | None:
    """Return the files of the model that has `path` as its prefix, its folder or its program, if there is one."""
    places = [Files.with_prefix(path, suffix) for suffix in _PROGRAM_SUFFIXES]
    if path.suffix in _PROGRAM_SUFFIXES:
        places.append(Files.with_prefix(path.with_suffix(""), path.suffix))
    folder = path.parent if path.name == "__model__" and path.is_file() else path
    params = params_filename or next((n for n in ("__params__", "__variables__") if (folder / n).is_file()), None)
    names = [model_filename + suffix for suffix in ("", *_PROGRAM_SUFFIXES)] if model_filename else ["__model__"]
    inside = [Files.in_folder(folder, name, params) for name in names]
    for files in inside + places if model_filename else places + inside:
        if files.program.is_dir() or not files.program.parent.is_dir():
            continue
        with atomic.open_files([files.program]) as (program,):
            if program is None:
                continue
        beside = files.program.with_suffix(".pdiparams")
        return Files(files.program, beside, Path(f"{beside}.info")) if not files.params and beside.is_file() else files
    return None


def read(path: Path, model_filename: str | None = None, params_filename: str | None = None) -> list[Weight] | None:
    """Return the weights exported under a prefix or into a folder, or None if no model is there."""
    files = find(path, model_filename, params_filename)
    return None if files is None else read_model(files)[1]


def read_model(files: Files) -> tuple[bytes, list[Weight]]:
    """Return the bytes of the program, and its weights."""
    members = [member for member in files if member is not None]
    with atomic.open_files(members) as opened:
        streams = {member: file for member, file in zip(members, opened) if file}
        if files.program not in streams:
            raise ValueError(f"{files.program} does not exist.")
        with naming(files.program):
            program = streams[files.program].read()
            keys = weight_keys(program)
        if files.info in streams:
            with naming(files.info):
                known = _keys(streams[files.info])
            keys = {name: known.get(name, key) for name, key in keys.items()}
        if files.params in streams:
            with naming(files.params):
                arrays = checkpoint.read_binary(Reader(streams[files.params]), len(keys))
        elif files.params and keys:
            raise ValueError(f"{files.program} has parameters, but {files.params} does not exist.")
        else:
            arrays = [read_variable(files.program.parent, name) for name in keys]
    return program, [Weight(key, name, array) for (name, key), array in zip(keys.items(), arrays)]


def _keys(file: BinaryIO) -> dict[str, str]:
    table = checkpoint.read(file)
    if not isinstance(table, dict) or not all(type(k) is str and isinstance(v, dict) for k, v in table.items()):
        raise FormatError("is not a table of a model's variables.")
    return {name: str(facts.get("structured_name", name)) for name, facts in table.items()}


def weight_keys(program: bytes) -> dict[str, str]:
    """Return the names of a program's weights in the order in which they are stored, with their state-dict keys."""
    if ours := envelope.split(program)[0]:
        # Imported here, since reading a plain checkpoint should not load the tracer.
        from oarlock.formats.program_file import ProgramFile

        return dict(sorted(ProgramFile(ours).keys.items()))
    try:
        names = paddle_program.read(program).weights
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        kind = identify.wrong_kind(program[:512])
        is_program = kind is None or "jit.load" in kind or "JSON" in kind
        raise FormatError("is damaged, or is not a program that Paddle exported." if is_program else kind) from None
    return {name: name for name in names}


def encode(arrays: Iterable[np.ndarray]) -> list[bytes]:
    """Return the contents of a file of weights. Paddle allows nothing after the records, so each has its checksum."""
    return [chunk for array in arrays for chunk in tensor_stream.encode(array, checked=True)]


def variable_file(folder: Path, name: str) -> Path:
    """Return the file for one variable. A name cannot lead out of the folder."""
    if name.startswith("/") or ".." in name.split("/"):
        raise ValueError(f"the variable {name!r} cannot have a file of its own. Use one file for all the variables.")
    return folder / name


def read_variable(folder: Path, name: str) -> np.ndarray:
    path = variable_file(folder, name)
    with atomic.open_files([] if path.is_dir() else [path], folder) as opened, naming(path):
        if not opened or opened[0] is None:
            raise ValueError(f"{folder} has no file for {name!r}. If its weights share one file, pass params_filename.")
        return checkpoint.read_binary(Reader(opened[0]), 1)[0]
