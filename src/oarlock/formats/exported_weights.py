"""Reads the weights, alone, out of a model that `jit.save` or `save_inference_model` exported."""

import json
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from oarlock.formats import atomic, checkpoint, protobuf
from oarlock.formats.reader import FormatError, Reader, naming

# Kinds of variable that are marked persistable and yet not saved: feed, fetch and raw.
_UNSAVED_KINDS = {9, 10, 17}


class Weight(NamedTuple):
    """A saved variable: its state-dict key where the export records one, its own name, and its value."""

    key: str
    name: str
    array: np.ndarray


def read(path: Path, model_filename: str | None = None, params_filename: str | None = None) -> list[Weight] | None:
    """Return the weights exported under a prefix or into a folder, or None if no model is there."""
    if path.is_dir():
        programs = [path / (model_filename or "__model__")]
        params = path / (params_filename or "__params__")
        infos = [Path(f"{params}.info"), path / "__variables.info__"]
    else:
        programs = [Path(f"{path}.pdmodel"), Path(f"{path}.json")]
        params = Path(f"{path}.pdiparams")
        infos = [Path(f"{params}.info")]
    members = [*programs, params, *infos]
    with atomic.open_files(members) as opened:
        files = {member: file for member, file in zip(members, opened) if file}
        program = next((member for member in programs if member in files), None)
        if program is None:
            return None
        keys: dict[str, str] = {}
        for info in files.keys() & infos:
            with naming(info):
                keys = _keys(files[info])
        with naming(program):
            names = sorted(_names(files[program].read(), keys))
        if params in files:
            with naming(params):
                arrays = checkpoint.read_binary(Reader(files[params]), len(names))
        elif path.is_dir() and not params_filename:
            arrays = [_read_variable(path, name) for name in names]
        elif names:
            raise ValueError(f"{program} has parameters, but {params} does not exist.")
        else:
            arrays = []
    return [Weight(keys.get(name, name), name, array) for name, array in zip(names, arrays)]


def _keys(file: BinaryIO) -> dict[str, str]:
    table = checkpoint.read(file)
    if not isinstance(table, dict) or not all(type(k) is str and isinstance(v, dict) for k, v in table.items()):
        raise FormatError("is not a table of a model's variables.")
    return {name: str(facts.get("structured_name", name)) for name, facts in table.items()}


def _names(program: bytes, keys: dict[str, str]) -> set[str]:
    try:
        return _names_in_json(program) if program.startswith(b"{") else _names_in_protobuf(program)
    except (ValueError, TypeError, LookupError, RecursionError):
        if keys:  # a program in some other format, whose table lists what was saved
            return set(keys)
        raise FormatError("is damaged, or is not a program that Paddle exported.") from None


def _names_in_json(program: bytes) -> set[str]:
    (block,) = json.loads(program)["program"]["regions"][0]["blocks"]
    return {str(op["A"][3]) for op in block["ops"] if op["#"] == "p"}


def _names_in_protobuf(program: bytes) -> set[str]:
    first, *others = protobuf.parse(program).messages(1)
    return {
        variable.strings(1)[0].decode()
        for block in (first, *others)
        for variable in block.messages(3)
        if any(variable.numbers(3)) and variable.messages(2)[0].numbers(1)[0] not in _UNSAVED_KINDS
    }


def _read_variable(folder: Path, name: str) -> np.ndarray:
    if name.startswith("/") or ".." in name.split("/") or not (folder / name).is_file():
        raise ValueError(f"{folder} has no file for {name!r}. If its weights share one file, pass params_filename.")
    with open(folder / name, "rb") as file, naming(folder / name):
        return checkpoint.read_binary(Reader(file), 1)[0]
