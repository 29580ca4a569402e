"""Results that differ between releases of Paddle. The expected values are those of 2.6.2 and 3.3.1."""

import json
import os
import subprocess
import sys

import pytest

PROGRAM = """
import json
from oarlock import paddle

def gradient(function):
    x = paddle.to_tensor([1.0, 1.0, 0.5], stop_gradient=False)
    return paddle.grad(function(x).sum(), x)[0].tolist()

print(json.dumps({
    "max": gradient(paddle.max),
    "maximum": gradient(lambda x: paddle.maximum(x, paddle.ones([3]))),
    "clip": gradient(lambda x: x.clip(0, 1)),
    "round": paddle.to_tensor([0.5, -2.5]).round().tolist(),
    "nonzero": paddle.ones([2]).nonzero(as_tuple=True)[0].shape,
    "shape": paddle.shape(paddle.ones([2])).dtype.name,
    "uniform is positive": bool(paddle.uniform([99]).min() >= 0),
    "norm": paddle.linalg.norm(paddle.ones([2, 3]), 1, [0, 1]).item(),
}))
"""
EXPECTED = {
    "max": ([1, 1, 0], [0.5, 0.5, 0]),
    "maximum": ([0, 0, 0], [0.5, 0.5, 0]),
    "clip": ([0, 0, 1], [1, 1, 1]),
    "round": ([1, -3], [0, -2]),
    "nonzero": ([2, 1], [2]),
    "shape": ("int32", "int64"),
    "uniform is positive": (False, True),
    "norm": (6, 2),
}


@pytest.mark.parametrize(("column", "release"), [(0, "2.6"), (1, "3.3")])
def test_each_release_keeps_its_behaviour(column, release):
    environment = os.environ | {"OARLOCK_PADDLE": release, "OARLOCK_DEVICE": "reference"}
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment)
    assert json.loads(output) == {name: values[column] for name, values in EXPECTED.items()}
