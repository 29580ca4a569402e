"""`paddle.save` and `paddle.load`: tensors to and from the arrays that `oarlock.formats` stores."""

import io
import logging
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes
import numpy as np

from oarlock import paddle
from oarlock.core.tensor import Tensor, from_numpy
from oarlock.formats import atomic, checkpoint, envelope, exported_weights, safetensors_file
from oarlock.formats.plain_data import transform
from oarlock.formats.reader import naming
from oarlock.ir import dtypes
from oarlock.paddle.tensor import to_tensor

__all__ = ["async_save", "clear_async_save_task_queue", "load", "load_set", "save", "save_set"]

_NAME_TABLE = "StructuredToParameterName@@"
_SAVE_OPTIONS = ("pickle_protocol", "safetensors", "use_binary_format")
_LOAD_OPTIONS = ("keep_name_table", "model_filename", "params_filename", "return_numpy", "safetensors")
_TENSOR_DTYPES = {dtype.numpy for dtype in dtypes.ALL}

Destination = atomic.PathLike | BinaryIO

_background: list[tuple[int, Future[None]]] = []


def save(obj: Any, path: Destination, protocol: int = 4, **configs: Any) -> None:
    """Write a state dict, a tensor or nested plain data. A file is replaced whole, or not at all."""
    _check_destination("save", path)
    _write(_encode("save", obj, protocol, configs), path)


def save_set(objects: Mapping[Any, Any], protocol: int = 4) -> None:
    """Save to several paths of one folder, so that they load as all old or all new.

    None removes its file, and `bytes` are written as they are.
    """
    contents: dict[str, list[bytes] | None] = {}
    for path, obj in objects.items():
        _check_destination("save", path)
        if obj is None or isinstance(obj, bytes):
            contents[os.fsdecode(path)] = None if obj is None else [obj]
        else:
            contents[os.fsdecode(path)] = _encode("save", obj, protocol, {})
    atomic.write_files(contents)


def async_save(obj: Any, path: Destination, protocol: int = 4, sync_other_task: bool = False, **configs: Any) -> None:
    """Copy `obj` now and write it in the background, after the saves already queued."""
    _check_destination("async_save", path)
    chunks = _encode("async_save", obj, protocol, configs)
    if sync_other_task:
        clear_async_save_task_queue()
    earlier = _unfinished_saves()[-1:]
    destination = path if hasattr(path, "write") else os.path.abspath(path)

    def write_in_turn() -> None:
        for task in earlier:
            task.exception()
        try:
            _write(chunks, destination)
        except Exception as error:
            logging.getLogger("oarlock").error("async_save: %s", error)  # the queue may never be waited for
            raise

    executor = ThreadPoolExecutor(1)
    _background.append((os.getpid(), executor.submit(write_in_turn)))
    executor.shutdown(wait=False)


def clear_async_save_task_queue() -> None:
    """Wait for every `async_save`, and raise the error of the first that failed."""
    errors = [task.exception() for task in _unfinished_saves()]
    _background.clear()
    for error in filter(None, errors):
        raise error


def load(path: Destination, **configs: Any) -> Any:
    """Read what `save` wrote, or the weights of an exported model. No code in the file is ever run."""
    _check_options("load", configs, _LOAD_OPTIONS)
    return_numpy, keep_name_table = configs.get("return_numpy", False), configs.get("keep_name_table", False)
    if hasattr(path, "read"):
        return _read(path, getattr(path, "name", "the stream"), return_numpy, keep_name_table)  # type: ignore[arg-type]
    name = _path_name("load", path)
    if not os.path.isdir(name):
        with atomic.open_files([name]) as (file,):
            if file is not None:
                return _read(file, name, return_numpy, keep_name_table)
    weights = exported_weights.read(Path(name), configs.get("model_filename"), configs.get("params_filename"))
    if weights is None:
        raise ValueError(f"load: {_why_missing(name)}")
    state: dict[str, Any] = {weight.key: weight.array for weight in weights}
    state[_NAME_TABLE] = {weight.key: weight.name for weight in weights}
    return _restore(state, return_numpy, keep_name_table)


def load_set(paths: Sequence[atomic.PathLike], return_numpy: bool = False, keep_name_table: bool = False) -> list[Any]:
    """Load files of one `save_set`, even while another process saves. A missing file gives None."""
    with atomic.open_files(paths) as files:
        return [file and _read(file, path, return_numpy, keep_name_table) for path, file in zip(paths, files)]


def _unfinished_saves() -> list[Future[None]]:
    """Return the background saves that are running or have failed. Those of a parent process never end here."""
    _background[:] = [
        (pid, task) for pid, task in _background if pid == os.getpid() and (not task.done() or task.exception())
    ]
    return [task for _, task in _background]


def _check_options(function: str, configs: Mapping[str, Any], known: Sequence[str]) -> None:
    for option in configs.keys() - set(known):
        raise ValueError(f"{function}: there is no option {option!r}. The options are {', '.join(known)}.")


def _path_name(function: str, path: Any) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise ValueError(f"{function}: path must be a file name or a binary file, not {type(path).__name__}.")
    return os.fsdecode(path)


def _check_destination(function: str, path: Any) -> None:
    if isinstance(path, io.TextIOBase):
        raise ValueError(f"{function}: the file is open for text. Open it with mode 'wb'.")
    if not hasattr(path, "write") and (not os.path.basename(name := _path_name(function, path)) or os.path.isdir(name)):
        raise ValueError(f"{function}: {name!r} names a folder. Add a file name, such as model.pdparams.")


def _why_missing(name: str) -> str:
    if os.path.isdir(name):
        return f"{name} is a folder with no exported model in it. Name a file, or pass model_filename."
    if os.path.isfile(f"{name}.pdparams"):
        return f"{name} does not exist. Give the whole file name: {name}.pdparams."
    if os.path.islink(name):
        return f"{name} is a link to {os.readlink(name)}, which does not exist."
    return f"{name} does not exist."


def _write(chunks: list[bytes], path: Any) -> None:
    if not hasattr(path, "write"):
        atomic.write_files({os.fsdecode(path): chunks})
        return
    for chunk in chunks:
        rest = memoryview(chunk)
        while rest:  # an unbuffered file may take only a part
            written = path.write(rest)
            rest = rest[written if isinstance(path, io.RawIOBase) else len(rest) :]


def _encode(function: str, obj: Any, protocol: int, configs: Mapping[str, Any]) -> list[bytes]:
    _check_options(function, configs, _SAVE_OPTIONS)
    protocol = configs.get("pickle_protocol") or protocol
    if type(protocol) is not int or protocol not in (2, 3, 4):
        raise ValueError(f"{function}: protocol must be 2, 3 or 4, not {protocol!r}.")
    if hasattr(type(obj), "global_block"):
        return [obj.serialize_to_string()]
    obj = _as_tensor(obj)
    if configs.get("use_binary_format"):
        if not isinstance(obj, Tensor):
            raise NotImplementedError(f"{function}: use_binary_format takes one Tensor, not {type(obj).__name__}.")
        return checkpoint.encode_binary([obj.numpy()])
    if configs.get("safetensors"):
        if not isinstance(obj, dict) or not all(
            isinstance(key, str) and isinstance(value, Tensor | np.ndarray) for key, value in obj.items()
        ):
            raise ValueError(f"{function}: safetensors=True takes a flat dict of tensors with string keys.")
        return safetensors_file.encode({k: v.numpy() if isinstance(v, Tensor) else v for k, v in obj.items()})
    held: list[Any] = []
    with naming(f"{function}: the object"):
        chunks, foreign = checkpoint.encode(_as_arrays(obj, held), protocol)
    if foreign:
        warnings.warn(
            f"{function}: the object holds {foreign[0]}, which is not plain data, so paddle.load will refuse this "
            "file and only pickle.load will read it. Save dicts, lists, numbers, strings and tensors instead.",
            stacklevel=3,
        )
    return chunks


def _as_tensor(value: Any) -> Any:
    """Return a Scope's LoDTensor as a tensor, and anything else as it is."""
    is_in_scope = not isinstance(value, Tensor) and hasattr(type(value), "set_lod")
    return from_numpy(np.array(value)) if is_in_scope else value


def _as_arrays(obj: Any, held: list[Any]) -> Any:
    """Lay the object out as Paddle does: a state dict gets a table of names, other tensors carry their own."""
    if type(obj) is dict:
        obj = {key: _as_tensor(value) for key, value in obj.items()}
    if isinstance(obj, dict) and all(
        isinstance(value, Tensor) or (isinstance(value, dict) and not _contains(value, _is_tensor))
        for value in obj.values()
    ):
        arrays = {key: _elements(value, held) if isinstance(value, Tensor) else value for key, value in obj.items()}
        obj = arrays | {_NAME_TABLE: {key: value.name for key, value in obj.items() if isinstance(value, Tensor)}}
    return transform(obj, lambda value: _as_plain_data(value, held))


def _elements(tensor: Tensor, held: list[Any]) -> np.ndarray:
    """Return a plain tensor's own memory, since pickling copies it anyway. It stays as it is while `held` lives."""
    if type(tensor).numpy is not Tensor.numpy or not tensor.ndim:
        return tensor.numpy()
    held.append(array := tensor._array)
    return array.view()


def _as_plain_data(value: Any, held: list[Any]) -> Any:
    if isinstance(value, Tensor):
        return value.name, _elements(value, held)
    if isinstance(value, dtypes.DType):
        return value.name  # accepted wherever a dtype is, here and in Paddle
    if hasattr(type(value), "named_sublayers"):
        raise ValueError(f"save: a Layer ({type(value).__name__}) is code. Save its state_dict(), or use jit.save.")
    if hasattr(type(value), "global_block"):
        raise ValueError("save: a Program needs a file of its own. Save it by itself, or its state_dict().")
    return value


def _read(file: BinaryIO, name: object, return_numpy: bool, keep_name_table: bool) -> Any:
    if isinstance(file, io.TextIOBase):
        raise ValueError("load: the file is open for text. Open it with mode 'rb'.")
    if getattr(file, "seekable", bool)():
        start, opening = file.tell(), file.read(64)
        file.seek(start)
        if opening.startswith(envelope.OUR_MAGIC) or envelope.is_wrapped(opening):
            return paddle.static.deserialize_program(file.read())
    with naming(f"load: {name}"):
        return _restore(checkpoint.read(file), return_numpy, keep_name_table)


def _restore(saved: Any, return_numpy: bool, keep_name_table: bool) -> Any:
    """Undo `_as_arrays`. Where the file marks no array as a tensor, all of them are."""

    def revive(array: np.ndarray, name: object = None) -> Any:
        array = array.view(ml_dtypes.bfloat16) if array.dtype == np.uint16 else array
        if return_numpy or array.dtype not in _TENSOR_DTYPES:
            return array
        tensor = to_tensor(array)
        if isinstance(name, str):
            tensor.name = name
        return tensor

    if isinstance(saved, dict) and isinstance(names := saved.get(_NAME_TABLE), dict):
        return {
            key: revive(value, names.get(key)) if isinstance(value, np.ndarray) else value
            for key, value in saved.items()
            if keep_name_table or key != _NAME_TABLE
        }
    if _contains(saved, _is_named_array):
        return transform(saved, lambda value: revive(value[1], value[0]) if _is_named_array(value) else value)
    if return_numpy:
        return saved
    return transform(saved, lambda value: revive(value) if isinstance(value, np.ndarray) else value)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor)


def _is_named_array(value: Any) -> bool:
    return type(value) is tuple and len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], np.ndarray)


def _contains(obj: Any, matches: Callable[[Any], bool]) -> bool:
    found = []
    transform(obj, lambda value: found.append(value) if matches(value) else value)
    return bool(found)
