"""Predictors: a loaded model, and handles through which arrays go in and out."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.backends.cpu import pool
from oarlock.backends.select import Options
from oarlock.capture import liveness, settling
from oarlock.capture.pruning import pruned
from oarlock.core import recording
from oarlock.core import tensor as core
from oarlock.core.state import Defaults
from oarlock.formats.exported_weights import Files
from oarlock.ir.cache import BoundedCache
from oarlock.paddle import version
from oarlock.paddle.device import device_guard
from oarlock.paddle.static import model_files
from oarlock.paddle.static.amp import bf16
from oarlock.paddle.static.executor import Job
from oarlock.paddle.static.io import feed_names
from oarlock.paddle.static.lod import LoDTensor, holding, plain_tensor
from oarlock.paddle.static.scope import Scope

from . import folding, replay
from .config import Config, DataType


class Tensor:
    """One input or output of a predictor."""

    def __init__(self, variable: core.Tensor) -> None:
        self._variable, self._value = variable, LoDTensor()
        self._asked_shape: list[int] | None = None

    def name(self) -> str:
        """Return the name of the input or output."""
        return self._variable.name

    def reshape(self, shape: Sequence[int]) -> None:
        """Say what shape will be copied in. The array's own shape is what counts."""
        self._asked_shape = list(shape)

    def copy_from_cpu(self, data: np.ndarray) -> None:
        """Set this input from a NumPy array."""
        if not isinstance(data, np.ndarray):
            raise TypeError(f"copy_from_cpu: {self.name()} takes a NumPy array, not {type(data).__name__}.")
        self.share_external_data(data)

    def share_external_data(self, data: Any) -> None:
        """Take a tensor's value without copying it."""
        self._value.tensor, self._asked_shape = plain_tensor(data), None

    def copy_to_cpu(self) -> np.ndarray:
        """Return the value as a new NumPy array."""
        if self._value.tensor is None:
            raise RuntimeError(f"copy_to_cpu: {self.name()} has no value yet. Run the predictor first.")
        return np.array(self._value)

    def shape(self) -> list[int]:
        """Return the shape set by `reshape`, or else the value's, or else the declared one."""
        return self._asked_shape or list((self._variable if self._value.tensor is None else self._value.tensor).shape)

    def type(self) -> Any:
        """Return the elements' `DataType`."""
        return DataType[self._variable.dtype.name.upper()]

    def lod(self) -> list[list[int]]:
        """Return, for each level, the offsets at which its sequences start and end."""
        return self._value.lod()

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """Set the offsets that split the rows into sequences."""
        self._value.set_lod(lod)


def _load(config: Config, any_size: bool) -> model_files.SavedModel:
    if config._buffers is not None:
        return model_files.from_bytes(*config._buffers, any_size=any_size)
    program, params = config.prog_file(), config.params_file()
    if not (program or config.model_dir()):
        raise ValueError("create_predictor: the Config names no model. Give it the paths, or call set_model.")
    if os.path.isdir(program):
        return model_files.load_model(os.path.join(program, params), any_size=any_size)
    place = Files(Path(program), Path(params) if params else None) if program else config.model_dir()
    return model_files.load_model(place, any_size=any_size)


def _prepare(config: Config, scope: Scope, any_size: bool = False) -> Job:
    with device_guard(config._device()):
        program = _load(config, any_size).program
        settling.settle(program)
        if config.ir_optim():
            folding.fold(program)
    program = pruned(program, program.inputs, program.outputs, effects=True)
    if config._uses_bfloat16():
        bf16.rewrite_program_bf16(program, bf16.AutoMixedPrecisionListsBF16(config._bfloat16_ops))
    for weight in program.persistables.values():
        scope.adopt(weight)
    for weight in program.captured.values():
        recording.freeze(weight._array)
    return Job(program, feed_names(program), liveness.tensors_in(program.outputs), False, True)


class Predictor:
    """Runs one model. A thread needs a predictor of its own, which `clone` makes cheaply."""

    def __init__(self, config: Config) -> None:
        if not isinstance(config, Config):
            raise TypeError(f"create_predictor: expected a Config, but got {type(config).__name__}.")
        self._config = Config(config)
        self._start(any_size=False)
        self._make_handles()
        if config._threads is not None:
            pool.set_threads(config._threads)

    def _make_handles(self) -> None:
        self._inputs = {x.name: Tensor(x) for x in self._job.fed}
        self._outputs = {y.name: Tensor(y) for y in self._job.fetch_list}

    def get_input_names(self) -> list[str]:
        """Return the inputs' names, in the order in which `run` takes them."""
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        """Return the outputs' names, in the order in which `run` returns them."""
        return [y.name for y in self._job.fetch_list]

    def get_input_handle(self, name: str) -> Tensor:
        """Return the handle through which an input is set before `run`."""
        return _handle(self._inputs, name, "input")

    def get_output_handle(self, name: str) -> Tensor:
        """Return the handle through which an output is read after `run`."""
        return _handle(self._outputs, name, "output")

    def run(self, inputs: Sequence[Any] | None = None) -> Any:
        """Run on what the input handles hold. Given a list of tensors instead, return a list of tensors."""
        if inputs is not None:
            if len(inputs) != len(self._inputs):
                raise ValueError(f"Predictor.run: the model takes {list(self._inputs)}, but got {len(inputs)} inputs.")
            for handle, given in zip(self._inputs.values(), inputs):
                handle.share_external_data(given)
        feed = {name: handle._value for name, handle in self._inputs.items()}
        for x in self._job.fed:
            if feed[x.name].tensor is None:
                raise ValueError(f"Predictor.run: the input {x.name!r} has no value. Call copy_from_cpu on its handle.")
            if any(size not in (-1, found) for size, found in zip(x.shape, feed[x.name].shape())):
                self._open_sizes()
        fetched, lods = self._compute(feed)
        for y, value, lod in zip(self._job.fetch_list, fetched, lods):
            self._outputs[y.name]._value = holding(value, [offsets.tolist() for offsets in lod])
        return True if inputs is None else fetched

    def _compute(self, feed: dict[str, Any]) -> tuple[list[Any], list[Any]]:
        fed = [value.tensor._array for value in feed.values()]
        key, no_lods = tuple([array.spec for array in fed]), [()] * len(self._job.fetch_list)
        is_watched = Defaults.witness is not None or Defaults.observer is not None
        with device_guard(self._config._device()):
            if self._replays is not None and not is_watched and len(set(map(id, fed))) == len(fed):
                if key not in self._replays:
                    fetched, found = replay.watch(lambda: self._job.run(feed, self._scope, Options())[0], fed)
                    self._replays.remember(key, found)
                    return fetched, no_lods
                if (known := self._replays.get(key)) and (results := known.run(fed)) is not None:
                    return results, no_lods
            return self._job.run(feed, self._scope, Options())[:2]

    def _start(self, any_size: bool) -> None:
        scope = Scope()
        self._job, self._scope, self._takes_any_size = _prepare(self._config, scope, any_size), scope, any_size
        is_one_plan = all(map(replay.depends_only_on_specs, self._job.schedule.instructions)) and not self._job.ragged
        self._replays: BoundedCache[Any, replay.Replay | None] | None = None
        if is_one_plan and not self._config.use_gpu():
            self._replays = BoundedCache(64)

    def _open_sizes(self) -> None:
        """Paddle lets a model run at other sizes than it was exported for, if its operators allow."""
        if not self._takes_any_size:
            self._start(any_size=True)

    def clone(self) -> Predictor:
        """Return a predictor with handles of its own, which shares the weights and the compiled code."""
        twin = copy.copy(self)
        twin._make_handles()
        return twin

    def clear_intermediate_tensor(self) -> None:
        """Free the values between operators. A run has already done so when it returns."""

    def try_shrink_memory(self) -> int:
        """Return the bytes given back: none, because the allocator bounds what it keeps."""
        return 0


def _handle(handles: dict[str, Tensor], name: str, kind: str) -> Tensor:
    if name not in handles:
        raise ValueError(f"the model has no {kind} called {name!r}. It has {', '.join(map(repr, handles))}.")
    return handles[name]


def create_predictor(config: Config) -> Predictor:
    """Load the model that `config` names."""
    return Predictor(config)


class PredictorPool:
    """Several clones of one predictor."""

    def __init__(self, config: Config, size: int = 1) -> None:
        if size < 1:
            raise ValueError(f"PredictorPool: the size must be at least 1, not {size}.")
        first = Predictor(config)
        self._predictors = [first, *[first.clone() for _ in range(size - 1)]]

    def retrieve(self, index: int) -> Predictor:
        """Return the pool's predictor at `index`."""
        return self._predictors[index]

    retrive = retrieve  # Paddle 2's spelling.


def get_version() -> str:
    """Return the version of Paddle being imitated, in the form that its predictor reports."""
    return f"version: {version.full_version}\n"


def get_num_bytes_of_data_type(dtype: Any) -> int:
    """Return the size of one element of a `DataType`."""
    return np.dtype(dtype.name.lower()).itemsize
