"""Exports layers to ONNX."""

from __future__ import annotations

import importlib.util
import os
import warnings
from pathlib import Path
from typing import Any

from oarlock.capture.program import Program
from oarlock.paddle.jit.files import traced_programs

__all__ = ["export"]


def write_program(program: Program, path: Path, opset: int | None = None) -> None:
    if importlib.util.find_spec("onnx") is None:
        raise ModuleNotFoundError(
            "exporting to ONNX needs the onnx package. Install it with: pip install 'oarlock[onnx]'"
        )
    from oarlock.formats.onnx_file import model

    oldest = model.OPSETS[0]
    if opset is not None and opset < oldest:
        warnings.warn(f"the model is written with ONNX opset {oldest}, since {opset} lacks too much.", stacklevel=3)
    model.write(program, path, max(opset or oldest, oldest))


def export(layer: Any, path: Any, input_spec: Any = None, opset_version: int | None = None, **configs: Any) -> None:
    """Write a layer in evaluation mode, or a function, to `path` with `.onnx` added.

    Sizes that are None in the `input_spec` stay open. `output_spec` lists the outputs to keep.
    """
    path = os.fsdecode(path)
    if not os.path.basename(path):
        raise ValueError(f"onnx.export: the path must end in a name for the file, as in {path + 'model'!r}.")
    if unknown := configs.keys() - {"output_spec", "enable_onnx_checker"}:
        raise ValueError(f"onnx.export: there is no option called {unknown.pop()}.")
    programs = traced_programs(layer, input_spec, configs, with_training=False)
    target = Path(f"{path}.onnx")
    write_program(next(iter(programs.values())), target, opset_version)
    if configs.get("enable_onnx_checker"):
        importlib.import_module("onnx").checker.check_model(target)
