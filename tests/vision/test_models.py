import json
from pathlib import Path

import numpy as np
import pytest
from op_table import on_reference
from vision import model_kit

from oarlock import paddle
from oarlock.paddle.utils import download
from oarlock.paddle.vision import models
from oarlock.paddle.vision.models import weights

PADDLE = json.loads((Path(__file__).parent / "data/models.json").read_text())


@pytest.fixture(autouse=True)
def without_compiling():
    with on_reference():
        yield


@pytest.mark.parametrize("name", PADDLE["keys"])
def test_state_dict_has_paddles_keys_and_shapes(name):
    assert model_kit.keys(paddle, name) == PADDLE["keys"][name]


@pytest.mark.parametrize("name", PADDLE["outputs"])
def test_outputs_are_paddles(name):
    expected = np.array(PADDLE["outputs"][name])
    np.testing.assert_allclose(model_kit.outputs(paddle, name), expected, atol=1e-4 * abs(expected).max())


def test_the_head_can_be_replaced_or_left_out():
    model, x = models.mobilenet_v1(scale=0.25), paddle.ones([2, 3, 32, 32])
    model.fc = paddle.nn.Linear(256, 7)
    assert model(x).shape == [2, 7]
    assert models.mobilenet_v1(scale=0.25, num_classes=0, with_pool=False)(x).shape == [2, 256, 1, 1]


def test_pretrained_weights_come_from_the_cache(tmp_path, monkeypatch):
    saved, path = models.squeezenet1_1().state_dict(), tmp_path / "net.pdparams"
    paddle.save(saved, str(path))
    monkeypatch.setattr(download, "WEIGHTS_HOME", str(tmp_path))
    monkeypatch.setitem(weights.PUBLISHED, "squeezenet1_1", ("https://weights.invalid/net", download.md5file(path)))
    np.testing.assert_array_equal(models.squeezenet1_1(True)._conv9.weight, saved["_conv9.weight"])
    with pytest.raises(ValueError, match="no published weights"):
        models.mobilenet_v2(True, scale=0.25)
