"""Which model a predictor serves, and how."""

from __future__ import annotations

import copy
import enum
import os
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from oarlock.paddle.device import cuda

DataType = enum.Enum("DataType", "FLOAT32 FLOAT16 BFLOAT16 FLOAT64 INT64 INT32 UINT8 INT8 BOOL")
PlaceType = enum.Enum("PlaceType", "UNK CPU GPU XPU CUSTOM")
PrecisionType = enum.Enum("PrecisionType", "Float32 Int8 Half Bfloat16")
DataType.__doc__ = "The type of the elements of a predictor's input or output."
PlaceType.__doc__ = "A kind of device."
PrecisionType.__doc__ = "The precision in which an accelerator computes."
_SWITCHES = {
    "bfloat16": "running products and convolutions in bfloat16",
    "ir_optim": "folding scales and shifts into the weights beside them",
}


def _meaning(name: str) -> str:
    return _SWITCHES.get(name, "a setting of Paddle's own, which has no effect here")


def _switch(name: str, usual: bool = True) -> Callable[..., None]:
    def turn(self: Config, x: bool = True, *_: Any, **options: Any) -> None:
        self._switches[name] = bool(x) == usual

    turn.__doc__ = f"Turn {'on' if usual else 'off'} {_meaning(name)}."
    return turn


def _reading(name: str) -> Callable[[Config], bool]:
    def is_on(self: Config) -> bool:
        return self._switches.get(name, name == "ir_optim")

    is_on.__doc__ = f"Tell whether this is on: {_meaning(name)}."
    return is_on


def _tuning(self: Config, *args: Any, **options: Any) -> None:
    """Accept a setting of Paddle's own compiler or libraries. It cannot change a result, and has no effect."""


def _accelerator(device: str) -> Callable[..., None]:
    def enable(self: Config, *args: Any, **options: Any) -> None:
        warnings.warn(f"Oarlock has no back end for {device}, so the predictor runs without it.", stacklevel=2)

    enable.__doc__ = f"Warn that there is no back end for {device}."
    return enable


class Config:
    """Takes a folder, the paths of a program and its parameters, or a folder and the prefix of the files in it."""

    Precision = PrecisionType
    Float32, Int8, Half, Bfloat16 = PrecisionType

    def __init__(self, model: Any = None, params: Any = None) -> None:
        self._folder = self._program = self._params = ""
        self._buffers: tuple[bytes, bytes] | None = None
        self._switches: dict[str, bool] = {}
        self._gpu: int | None = None
        self._threads: int | None = None
        self._bfloat16_ops: set[str] = set()
        if isinstance(model, Config):
            vars(self).update(copy.deepcopy(vars(model)))
        elif model is not None:
            self.set_model(model, params)

    def set_model(self, model: Any, params: Any = None) -> None:
        """Name the model by its folder, or by the paths of its program and its parameters."""
        paths = ("", os.fspath(model), os.fspath(params or "")) if params is not None else (os.fspath(model), "", "")
        self._folder, self._program, self._params = paths
        self._buffers = None

    def set_prog_file(self, path: Any) -> None:
        """Name the program's file."""
        self._program = os.fspath(path)

    def set_params_file(self, path: Any) -> None:
        """Name the file of the parameters."""
        self._params = os.fspath(path)

    def set_model_buffer(self, program: bytes, program_size: int, params: bytes, params_size: int) -> None:
        """Take the contents of the two files."""
        self._buffers = bytes(program[:program_size]), bytes(params[:params_size])

    def model_dir(self) -> str:
        """Return the model's folder, if it was named by one."""
        return self._folder

    def prog_file(self) -> str:
        """Return the path of the program, if one was given."""
        return self._program

    def params_file(self) -> str:
        """Return the path of the parameters, if one was given."""
        return self._params

    def model_from_memory(self) -> bool:
        """Tell whether the model came from `set_model_buffer`."""
        return self._buffers is not None

    def set_cpu_math_library_num_threads(self, count: int) -> None:
        """Set the number of threads of the whole process, from when the predictor is made."""
        if count < 1:
            raise ValueError(f"Config: the number of threads must be at least 1, not {count}.")
        self._threads = count

    def cpu_math_library_num_threads(self) -> int:
        """Return the number of threads that was set, or else 1, as Paddle does."""
        return self._threads or 1

    def enable_use_gpu(self, memory_pool_init_size_mb: int = 0, device_id: int = 0, precision_mode: Any = None) -> None:
        """Run on an accelerator, if there is one. A `precision_mode` of Half or Bfloat16 computes in bfloat16."""
        if not cuda.device_count():
            warnings.warn("Oarlock finds no GPU, so the predictor runs on the CPU.", stacklevel=2)
            return
        self._gpu = device_id
        self._switches["gpu_halves"] = precision_mode in (PrecisionType.Half, PrecisionType.Bfloat16)

    def disable_gpu(self) -> None:
        """Run on the CPU."""
        self._gpu = None

    def use_gpu(self) -> bool:
        """Tell whether the predictor will run on an accelerator."""
        return self._gpu is not None

    def gpu_device_id(self) -> int:
        """Return the number of the accelerator, or 0."""
        return self._gpu or 0

    def set_bfloat16_op(self, names: Iterable[str]) -> None:
        """Run these operators in bfloat16 too, once that is enabled."""
        self._bfloat16_ops = set(names)

    def enable_mkldnn_int8(self, *args: Any) -> None:
        """Raise, since there are no int8 kernels."""
        raise NotImplementedError(
            "Config: Oarlock has no int8 kernels. Use enable_mkldnn_bfloat16 for lower precision."
        )

    def pass_builder(self) -> Config:
        """Return this Config, which also accepts the calls that edit Paddle's list of passes."""
        return self

    def all_passes(self) -> list[str]:
        """Return the passes that can be deleted: none, since no pass here changes a result."""
        return []

    def _uses_bfloat16(self) -> bool:
        return self.mkldnn_bfloat16_enabled() or (self.use_gpu() and self._switches["gpu_halves"])

    def _device(self) -> str:
        return "cpu" if self._gpu is None else f"gpu:{self._gpu}"

    def summary(self) -> str:
        """Return the model, device and precision as text."""
        precision = "bfloat16" if self._uses_bfloat16() else "as saved"
        return (
            f"model: {self._program or self._folder or 'in memory'}\ndevice: {self._device()}\nprecision: {precision}"
        )

    enable_mkldnn_bfloat16 = enable_onednn_bfloat16 = _switch("bfloat16")
    mkldnn_bfloat16_enabled = onednn_bfloat16_enabled = _reading("bfloat16")
    enable_onednn_int8 = enable_mkldnn_int8
    enable_mkldnn = enable_onednn = _switch("onednn")
    disable_mkldnn = disable_onednn = _switch("onednn", False)
    mkldnn_enabled = onednn_enabled = _reading("onednn")
    switch_ir_optim, ir_optim = _switch("ir_optim"), _reading("ir_optim")
    enable_memory_optim = _switch("memory_optim")
    disable_glog_info, glog_info_disabled = _switch("quiet"), _reading("quiet")
    enable_new_ir, new_ir_enabled = _switch("pir"), _reading("pir")
    switch_use_feed_fetch_ops, use_feed_fetch_ops_enabled = _switch("feed_fetch"), _reading("feed_fetch")
    use_xpu = tensorrt_engine_enabled = onnxruntime_enabled = _reading("accelerator")
    mkldnn_int8_enabled = onednn_int8_enabled = openvino_engine_enabled = _reading("accelerator")

    enable_xpu, enable_ipu = _accelerator("XPUs"), _accelerator("IPUs")
    enable_tensorrt_engine, enable_custom_device = _accelerator("TensorRT"), _accelerator("custom devices")
    enable_openvino_engine = _accelerator("OpenVINO")
    set_onednn_op = disable_onednn_fc_passes = enable_cinn = exp_enable_use_cutlass = _tuning
    enable_tuned_tensorrt_dynamic_shape = set_tensorrt_optimization_level = set_xpu_device_id = _tuning
    delete_pass = switch_specify_input_names = switch_ir_debug = enable_new_executor = _tuning
    set_mkldnn_cache_capacity = set_onednn_cache_capacity = set_mkldnn_op = disable_mkldnn_fc_passes = _tuning
    set_optimization_level = set_optim_cache_dir = set_trt_dynamic_shape_info = disable_onnxruntime = _tuning
    enable_onnxruntime = enable_ort_optimization = exp_disable_tensorrt_ops = enable_tensorrt_memory_optim = _tuning
