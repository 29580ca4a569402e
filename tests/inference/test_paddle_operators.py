"""Small models of ours that use Paddle's rarer operators, as Paddle 1.8.5, 2.6.2 and 3.3.1 exported them.

Beside each, io.npz has the inputs `x0`, `x1`, ... and the outputs `y0`, `y1`, ... that the same Paddle computed.
"""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from op_table import on_reference

from oarlock import paddle
from oarlock.capture import nest, schedule
from oarlock.cli.main import main
from oarlock.paddle.static.model_files import load_model

ARCHIVE = Path(__file__).with_name("paddle-operators.zip")
with zipfile.ZipFile(ARCHIVE) as archive:
    NAMES = [name.removesuffix("/io.npz") for name in archive.namelist() if name.endswith("/io.npz")]


def unpacked(folder, name):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(folder, [member for member in archive.namelist() if member.startswith(f"{name}/")])
    return folder / name if name.startswith("1.") else folder / name / "model", np.load(folder / name / "io.npz")


def assert_same(found, saved):
    for y, key in zip(found, [key for key in saved.files if key.startswith("y")], strict=True):
        np.testing.assert_allclose(y, saved[key], rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", NAMES)
def test_outputs_are_paddles(tmp_path, name):
    path, saved = unpacked(tmp_path, name)
    program = load_model(path).program
    with on_reference(), paddle.no_grad():
        found = schedule.run(program, [paddle.to_tensor(saved[x.name]) for x in program.inputs])
    assert_same([y.numpy() for y in nest.leaves(found)], saved)


@pytest.mark.parametrize("name", ["1.8.5/rcnn", "1.8.5/crnn", "1.8.5/odds"])
def test_they_export_to_onnx(tmp_path, name):
    onnxruntime = pytest.importorskip("onnxruntime")
    path, saved = unpacked(tmp_path, name)
    assert main(["export", str(path), str(tmp_path / "model.onnx")]) == 0
    assert_same(onnxruntime.InferenceSession(str(tmp_path / "model.onnx")).run(None, {"x0": saved["x0"]}), saved)
