"""The predictor of `fluid.core`, which runs a saved inference model in a Scope of its own."""

from __future__ import annotations

import enum
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.paddle import static
from oarlock.paddle.static.lod import LoDTensor, holding, plain_tensor

PaddleDType = enum.Enum("PaddleDType", "FLOAT32 INT64 INT32")


class AnalysisConfig:
    """Where a model is: a folder, or a program's file and a file of weights. The tuning switches change nothing."""

    Precision = enum.Enum("Precision", "Float32 Int8 Half")

    def __init__(self, model: Any = "", params_file: Any = "") -> None:
        self.set_model(model, params_file)

    def set_model(self, model: Any, params_file: Any = "") -> None:
        self._model, self._weights = os.fspath(model), os.fspath(params_file)

    def _files(self) -> tuple[str, str | None, str | None]:
        if not self._weights:
            return self._model, None, None
        folder, name = os.path.split(os.path.abspath(self._model))
        return folder, name, os.path.relpath(self._weights, folder)

    def use_gpu(self) -> bool:
        return False

    def enable_use_gpu(self, memory_pool_init_size_mb: int = 100, device_id: int = 0) -> None:
        """Raise, as `CUDAPlace` does."""
        static.cuda_places([device_id])

    def _tune(self, *setting: Any, **named: Any) -> None:
        """Accept a choice that cannot change a result."""

    disable_gpu = disable_glog_info = enable_memory_optim = enable_mkldnn = set_cpu_math_library_num_threads = _tune
    switch_ir_optim = switch_specify_input_names = switch_use_feed_fetch_ops = _tune


class PaddleBuf:
    """The elements of a PaddleTensor, flat."""

    def __init__(self, data: Any = ()) -> None:
        self._values = np.ravel(data)

    def tolist(self, dtype: Any = None) -> list[Any]:
        return self._values.tolist()

    float_data = int32_data = int64_data = tolist


class PaddleTensor:
    """An array with a name and offsets, as `run` takes and gives it."""

    def __init__(self, data: Any = None, name: str = "", lod: Sequence[Sequence[int]] = (), copy: bool = True) -> None:
        values = np.zeros(0, np.float32) if data is None else np.asarray(data)
        self.name, self.lod, self.shape, self.data = name, list(lod), list(values.shape), PaddleBuf(values)
        self.dtype = PaddleDType.__members__.get(values.dtype.name.upper())

    def as_ndarray(self) -> np.ndarray:
        return np.array(self.data._values, self.dtype and self.dtype.name.lower()).reshape(self.shape)


class _Handle(LoDTensor):
    """One of a predictor's inputs or outputs."""

    copy_from_cpu = LoDTensor.set

    def copy_to_cpu(self) -> np.ndarray:
        return np.array(self)

    def reshape(self, shape: Sequence[int]) -> None:
        """Accept the shape of the next input, which the array brings itself."""


class Predictor:
    """Runs a model on PaddleTensors, or on what was copied into its input handles."""

    def __init__(self, config: AnalysisConfig) -> None:
        self._scope, self._executor = static.Scope(), static.Executor()
        folder, *names = config._files()
        with static.scope_guard(self._scope):
            self._program, feeds, self._fetches = static.load_inference_model(folder, self._executor, *names)
        self._inputs = {name: _Handle() for name in feeds}
        self._outputs = {x.name: _Handle() for x in self._fetches}

    def get_input_names(self) -> list[str]:
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        return list(self._outputs)

    def get_input_tensor(self, name: str) -> _Handle:
        return self._inputs[name]

    def get_output_tensor(self, name: str) -> _Handle:
        return self._outputs[name]

    def _run(self, feed: dict[str, Any]) -> list[LoDTensor]:
        return self._executor.run(self._program, feed, self._fetches, scope=self._scope, return_numpy=False)

    def zero_copy_run(self) -> None:
        """Fill the output handles from the input handles."""
        for variable, result in zip(self._fetches, self._run(self._inputs)):
            vars(self._outputs[variable.name]).update(vars(result))

    def run(self, inputs: Sequence[PaddleTensor]) -> list[PaddleTensor]:
        """Return the outputs for inputs that are in the model's order, or else all have its names."""
        names = [x.name for x in inputs] if {x.name for x in inputs} == set(self._inputs) else self._inputs
        results = self._run({name: holding(plain_tensor(x.as_ndarray()), x.lod) for name, x in zip(names, inputs)})
        return [PaddleTensor(np.array(y), variable.name, y.lod()) for variable, y in zip(self._fetches, results)]


create_paddle_predictor = Predictor
