"""Checkpoints of a Program: its parameters, and all else that a resumed run needs to repeat the unbroken one."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.capture import liveness
from oarlock.core.random import default_generator
from oarlock.core.tensor import Parameter, Tensor
from oarlock.formats import atomic, checkpoint, exported_weights
from oarlock.formats.reader import Reader, check_version, naming
from oarlock.paddle import serialization

from .arguments import as_program
from .program import Program
from .scope import global_scope

# Rates, schedulers and random state, as JSON in an array of bytes, since readers expect only arrays.
PROGRESS = "@PROGRESS"
_PROGRESS_VERSION = 1
MASTER_SUFFIX = "_fp32_master_0"


def is_parameter(var: Any) -> bool:
    """Tell whether `var` is a parameter."""
    return isinstance(var, Parameter)


def is_persistable(var: Any) -> bool:
    """Tell whether `var` keeps its value between runs, and so belongs in a checkpoint."""
    return bool(var.persistable)


def _arrays(program: Program, mode: str) -> dict[str, np.ndarray]:
    return {name: x._array.to_numpy() for name, x in program.state_dict(mode).items()}


def _progress(program: Program) -> dict[str, np.ndarray]:
    if not program.optimizers:
        return {}
    rates = [optimizer._learning_rate for optimizer in program.optimizers]
    facts: dict[str, Any] = {
        "rates": [x.state_dict() if hasattr(x, "state_dict") else x if isinstance(x, float) else None for x in rates]
    }
    if any(map(liveness.is_random, program.global_block().walk())):
        facts["random"] = program._random_state if program.random_seed else default_generator.state
    text = json.dumps({"version": _PROGRESS_VERSION, **facts}, default=lambda value: np.asarray(value).tolist())
    # Paddle keeps each rate in a variable, and needs it to load the file.
    variables = {name: np.array(optimizer.get_lr(), np.float32) for name, optimizer in program.rate_names.items()}
    return variables | {PROGRESS: np.frombuffer(text.encode(), np.uint8).copy()}


def _resume(program: Program, saved: np.ndarray) -> None:
    facts = json.loads(np.asarray(saved).tobytes())
    with naming("the optimizer's file"):
        check_version(facts.get("version", 1), _PROGRESS_VERSION)
    for optimizer, rate in zip(program.optimizers, facts["rates"]):
        if isinstance(rate, dict) and hasattr(optimizer._learning_rate, "set_state_dict"):
            optimizer._learning_rate.set_state_dict(rate)
        elif isinstance(rate, float) and isinstance(optimizer._learning_rate, float):
            optimizer._learning_rate = rate
    if program.optimizers and facts.get("random"):
        seed, drawn = map(int, facts["random"])
        if program.random_seed:
            program._random_state = seed, drawn
        else:
            default_generator.state = seed, drawn


def save(program: Program, model_path: Any, protocol: int = 4, **configs: Any) -> None:
    """Write `model_path` + `.pdparams`, `.pdopt` and `.pdmodel` as one: whole, or not at all."""
    program, protocol = as_program("static.save", program), configs.pop("pickle_protocol", protocol)
    if configs or protocol not in (2, 3, 4):
        raise ValueError(f"static.save: the only option is protocol, 2, 3 or 4, but got {configs or protocol!r}.")
    if not os.path.basename(model_path):
        raise ValueError(f"static.save: {model_path!r} names a folder. Add a name for the files, such as model.")
    contents: dict[str, Any] = {
        f"{model_path}.pdparams": checkpoint.encode(_arrays(program, "param"), protocol).chunks,
        f"{model_path}.pdopt": checkpoint.encode(_arrays(program, "opt") | _progress(program), protocol).chunks,
        f"{model_path}.pdmodel": None,
    }
    # Loading does not read the program, so one that calls Python can still have checkpoints.
    with contextlib.suppress(ValueError, TypeError):
        contents[f"{model_path}.pdmodel"] = [program.serialize_to_string()]
    atomic.write_files(contents)


def _prefix(model_path: Any) -> str:
    stem, suffix = os.path.splitext(os.fsdecode(model_path))
    return stem if suffix in (".pdparams", ".pdopt", ".pdmodel") else stem + suffix


def _read_state(function: str, model_path: Any, names: Sequence[str] | None) -> dict[str, Any]:
    prefix = _prefix(model_path)
    found = serialization.load_set([f"{prefix}.pdparams", f"{prefix}.pdopt"], return_numpy=True)
    if found[0] is not None:
        if not all(isinstance(part, dict | None) for part in found):
            raise ValueError(f"{function}: {prefix}.pdparams and .pdopt must each hold a dict of arrays by name.")
        return found[0] | (found[1] or {})
    path = Path(prefix)
    if path.is_file():
        if names is None:
            raise ValueError(f"{function}: {path} holds variables without their names. Pass var_list.")
        return _read_variables(path.parent, names, path.name)
    weights = exported_weights.read(path)
    if weights is not None:
        return {weight.name: weight.array for weight in weights}
    if not path.is_dir():
        raise ValueError(f"{function}: {prefix}.pdparams does not exist.")
    present = [file.name for file in sorted(path.iterdir()) if file.is_file() and not file.name.startswith(".")]
    return _read_variables(path, [name for name in present if names is None or name in names], None)


def load_program_state(model_path: Any, var_list: Sequence[Any] | None = None) -> dict[str, np.ndarray]:
    """Return by name the arrays that `save`, `save_vars` or `save_inference_model` wrote."""
    return _read_state("load_program_state", model_path, None if var_list is None else _names(var_list))


def set_program_state(program: Program, state_dict: Mapping[str, Any]) -> None:
    """Give the Program's variables the values that `state_dict` has for them. If one does not fit, none is set."""
    program = as_program("set_program_state", program)
    if state_dict and program.persistables and program.persistables.keys().isdisjoint(state_dict):
        raise ValueError(
            f"set_program_state: the program has variables such as {next(iter(program.persistables))}, and the state "
            f"has only others, such as {next(iter(state_dict))}. Is it another model's?"
        )
    program.set_state_dict(state_dict)
    for name, parameter in program.persistables.items():
        # A program may be cast to 16 bits only after it is loaded.
        if name + MASTER_SUFFIX in state_dict and name + MASTER_SUFFIX not in program.persistables:
            parameter._saved_master = state_dict[name + MASTER_SUFFIX]
    if PROGRESS in state_dict:
        _resume(program, state_dict[PROGRESS])


def load(program: Program, model_path: Any, executor: Any = None, var_list: Sequence[Any] | None = None) -> None:
    """Restore every persistent variable of the Program, or those of `var_list`. If one is missing, none is set."""
    program = as_program("static.load", program)
    names = list(program.persistables) if var_list is None else _names(var_list)
    saved = _read_state("static.load", model_path, names)
    if missing := [name for name in names if name not in saved]:
        raise ValueError(
            f"static.load: {model_path} has no value for {', '.join(missing[:3])}{' and more' * (len(missing) > 3)}. "
            "Is it another model's? To load a part, pass var_list or use set_program_state."
        )
    set_program_state(program, saved if var_list is None else {name: saved[name] for name in names})


def _names(variables: Iterable[Any]) -> list[str]:
    return [x if isinstance(x, str) else x.name for x in variables]


def _chosen(program: Program, variables: Any, predicate: Callable[[Any], bool] | None) -> dict[str, Tensor]:
    if variables is None:
        return {name: x for name, x in sorted(program.persistables.items()) if predicate is None or predicate(x)}
    return {x.name: program.persistables.get(x.name, x) for x in sorted(variables, key=lambda x: x.name)}


def save_vars(
    executor: Any, dirname: Any, main_program: Any = None, vars: Any = None, predicate: Any = None, filename: Any = None
) -> bytes | None:
    """Write variables into a folder: a file each, or all in `filename`. With neither, return the bytes."""
    chosen = _chosen(as_program("save_vars", main_program), vars, predicate)
    arrays = {name: global_scope().value_of(x)._array.to_numpy() for name, x in chosen.items()}
    if dirname is None and filename is None:
        return b"".join(checkpoint.encode_binary(arrays.values()))
    folder = Path(dirname or "")
    if filename is None:
        files = {exported_weights.variable_file(folder, name): [array] for name, array in arrays.items()}
    else:
        files = {folder / filename: list(arrays.values())}
    atomic.write_files({path: checkpoint.encode_binary(content) for path, content in files.items()})
    return None


def _read_variables(folder: Path, names: Sequence[str], filename: str | bytes | None) -> dict[str, np.ndarray]:
    if filename is None:
        return {name: exported_weights.read_variable(folder, name) for name in names}
    subject = "the data" if isinstance(filename, bytes) else folder / filename
    with BytesIO(filename) if isinstance(filename, bytes) else open(subject, "rb") as file, naming(subject):
        return dict(zip(sorted(names), checkpoint.read_binary(Reader(file), len(names))))


def load_vars(
    executor: Any, dirname: Any, main_program: Any = None, vars: Any = None, predicate: Any = None, filename: Any = None
) -> None:
    """Read what `save_vars` wrote into the global scope."""
    holder = Program()
    holder.persistables = _chosen(as_program("load_vars", main_program), vars, predicate)
    holder.set_state_dict(_read_variables(Path(dirname or ""), list(holder.persistables), filename))
