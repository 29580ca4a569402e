import collections
import gzip
import io
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from oarlock import paddle
from oarlock.ir import dtypes
from oarlock.paddle import serialization

DATA = Path(__file__).with_name("data")
TABLE = "StructuredToParameterName@@"


def named(name, values, dtype="float32"):
    tensor = paddle.to_tensor(np.array(values).astype(dtype))
    tensor.name = name
    return tensor


def saved(obj, **options):
    paddle.save(obj, buffer := io.BytesIO(), **options)
    buffer.seek(0)
    return buffer


@pytest.fixture
def state():
    return collections.OrderedDict(weight=named("linear_0.w_0", [[1, 2]]), bias=named("linear_0.b_0", [3]))


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_a_state_dict_has_paddles_layout_and_keeps_its_names(tmp_path, state, protocol):
    path = tmp_path / "new" / "模型.pdparams"
    paddle.save(state | {"LR_Scheduler": {"last_epoch": 3}}, path, protocol)
    raw = pickle.loads(path.read_bytes())
    assert raw[TABLE] == {"weight": "linear_0.w_0", "bias": "linear_0.b_0"} and raw["weight"].tolist() == [[1, 2]]
    loaded = paddle.load(path)
    assert list(loaded) == ["weight", "bias", "LR_Scheduler"] and loaded["LR_Scheduler"] == {"last_epoch": 3}
    assert (loaded["bias"].name, loaded["bias"].tolist(), loaded["bias"].stop_gradient) == ("linear_0.b_0", [3], True)
    assert paddle.load(str(path), keep_name_table=True)[TABLE] == raw[TABLE]
    assert type(paddle.load(os.fsencode(path), return_numpy=True)["bias"]) is np.ndarray


def test_nested_tensors_carry_their_names_and_arrays_beside_them_stay_arrays(state):
    obj = {"net": state, "history": np.ones(2), "epoch": 3, "dtype": dtypes.float16}
    assert pickle.load(saved(obj))["net"]["bias"][0] == "linear_0.b_0"
    loaded = paddle.load(saved(obj))
    assert (loaded["net"]["bias"].name, loaded["epoch"], loaded["dtype"]) == ("linear_0.b_0", 3, "float16")
    assert type(loaded["history"]) is np.ndarray


def test_bare_arrays_become_tensors_where_they_can():
    loaded = paddle.load(saved([np.ones(1), np.array(["a"])]))
    assert [type(item) for item in loaded] == [paddle.Tensor, np.ndarray]
    assert paddle.load(saved(np.ones(1, "uint16")), return_numpy=True).dtype == np.uint16


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
@pytest.mark.parametrize("options", [{}, {"use_binary_format": True}, {"pickle_protocol": 2}], ids=str)
def test_every_dtype_round_trips(dtype, options):
    for values in 1, [], [[0, 3]]:
        tensor = named("x", values, dtype.numpy)
        loaded = paddle.load(saved(tensor, **options))
        assert (loaded.dtype, loaded.shape, loaded.tolist()) == (dtype, tensor.shape, tensor.tolist())


def test_safetensors(state):
    assert paddle.load(saved(state, safetensors=True), safetensors=True)["weight"].tolist() == [[1, 2]]


def test_compressed_and_unseekable_files(tmp_path, state):
    with gzip.open(tmp_path / "m.gz", "wb") as file:
        paddle.save(state, file)
    with gzip.open(tmp_path / "m.gz") as file:
        assert paddle.load(file)["bias"].tolist() == [3]
    reading, writing = os.pipe()
    with open(writing, "wb", buffering=0) as file:
        paddle.save(state, file)
    with open(reading, "rb") as file:
        assert paddle.load(file)["bias"].tolist() == [3]


def test_sets(tmp_path, state):
    paths = [tmp_path / "m.pdparams", tmp_path / "m.pdopt"]
    serialization.save_set(dict(zip(paths, [state, {"step": 1}])))
    weights, optimizer = serialization.load_set(paths)
    assert (weights["bias"].tolist(), optimizer) == ([3], {"step": 1})
    with pytest.raises(ValueError, match="contains itself"):
        optimizer["self"] = optimizer
        serialization.save_set(dict(zip(paths, [{}, optimizer])))
    assert list(paddle.load(paths[0])) == ["weight", "bias"]
    serialization.save_set(dict(zip(paths, [{}, None])))
    assert serialization.load_set(paths) == [{}, None]


def test_background_saves_keep_their_order_and_report_failure(tmp_path):
    values = [0]
    for values[0] in range(5):
        serialization.async_save(values, tmp_path / "m")
    values[0] = "changed afterwards"
    serialization.clear_async_save_task_queue()
    assert paddle.load(tmp_path / "m") == [4]
    serialization.async_save([], tmp_path / "m" / "under a file")
    with pytest.raises(OSError):
        serialization.clear_async_save_task_queue()


def test_weights_load_from_an_export():
    assert paddle.load(DATA / "export-2.6" / "net")["0.weight"].name == "linear_0.w_0"
    assert list(paddle.load(DATA / "export-1.8", model_filename="__model__")) == ["fc_0.b_0", "fc_0.w_0"]


def test_an_object_that_needs_code_is_saved_with_a_warning():
    with pytest.warns(UserWarning, match="collections.deque") as caught:
        buffer = saved({"recent": collections.deque([1])})
    assert caught[0].filename == __file__
    assert pickle.loads(buffer.getvalue()) == {"recent": collections.deque([1])}
    with pytest.raises(ValueError, match="never runs code"):
        paddle.load(buffer)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: paddle.save({}, "m.pdparams", protocol=5), "protocol must be"),
        (lambda: paddle.save({}, "m.pdparams", fast=True), "no option 'fast'"),
        (lambda: paddle.save({}, "folder/"), "names a folder"),
        (lambda: paddle.save("m.pdparams", {}), "not dict"),
        (lambda: paddle.save({}, io.StringIO()), "'wb'"),
        (lambda: paddle.save([1], "m.pdparams", safetensors=True), "flat dict"),
        (lambda: paddle.save({"net": paddle.nn.Linear(1, 1)}, "m.pdparams"), "state_dict"),
        (lambda: paddle.load("m"), "whole file name: m.pdparams"),
        (lambda: paddle.load("absent/m"), "absent/m does not exist"),
        (lambda: paddle.load("."), "is a folder"),
        (lambda: paddle.load("m.pdparams"), "load: m.pdparams is a web page"),
    ],
)
def test_bad_calls_say_why_and_change_nothing(tmp_path, monkeypatch, call, message):
    monkeypatch.chdir(tmp_path)
    Path("m.pdparams").write_text("<html>")
    with pytest.raises(ValueError, match=message):
        call()
    assert os.listdir() == ["m.pdparams"] and Path("m.pdparams").read_text() == "<html>"
