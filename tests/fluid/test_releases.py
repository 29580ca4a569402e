"""What `oarlock run --paddle` changes for old programs."""

import subprocess
import sys

import pytest

from oarlock.capture.variable import NoValueError
from oarlock.cli.hints import hint_for
from oarlock.paddle._release import RELEASES

OLD_HABITS = """
from collections import Iterable
import pickle
import numpy as np
import paddle
import paddle.fluid as fluid

version = paddle.version
assert paddle.__version__ == version.full_version == f"{version.major}.{version.minor}.{version.patch}"
assert version.rc == "0" and version.commit.startswith("oarlock-")
print(paddle.__version__, fluid.in_dygraph_mode())
with fluid.dygraph.guard():
    net = fluid.dygraph.Linear(1, 1)
    for _ in range(2):
        loss = fluid.layers.mean(net(fluid.dygraph.to_variable(np.ones([1, 1], np.float).astype("float32"))))
        loss.backward()
    value = (loss * 0 + 1.5).numpy()
    print(net.bias.gradient()[0], (fluid.dygraph.to_variable(np.array([7], np.int)) / 2).numpy()[0])
print("%.1f" % value, float(value * 2), f"{value:.2f}", repr(value), type(np.mean(value)).__name__)
print(type(pickle.loads(pickle.dumps(value))).__name__, type(value + np.ones(2)).__name__)
assert np.reshape(np.fromstring(b"ab", np.uint8), newshape=[2, 1]).tolist() == [[97], [98]]
with fluid.dygraph.guard():
    assert (7 / fluid.dygraph.to_variable(np.array([2]))).numpy()[0] == (3 if version.major == "1" else 3.5)
    assert (loss * fluid.dygraph.to_variable(np.ones(1))).dtype == loss.dtype
if not fluid.in_dygraph_mode():
    assert (fluid.data("rows", [None, 5, 4]) / fluid.data("scales", [None, 5])).shape == (-1, 5, 4)
    mask = fluid.data("mask", [None, 3])
    assert mask and fluid.layers.create_parameter([1], "float32")
    try:
        print(bool(mask > 0))
    except TypeError:
        pass
"""


@pytest.mark.parametrize(("release", "wanted"), [("1.8", ["1.8.5 False", "1.0 3"]), ("2.4", ["2.4.2 True", "2.0 3.5"])])
def test_old_habits_still_work(release, wanted):
    command = [sys.executable, "-m", "oarlock", "run", "--paddle", release, "-c", OLD_HABITS]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert lines == [*wanted, "1.5 3.0 1.50 array([1.5], dtype=float32) float32", "ndarray ndarray"]


@pytest.mark.parametrize(
    ("error", "release", "flag"),
    [
        (AssertionError("static.data works only in static mode."), "2.4", "--paddle 1.8"),
        (NoValueError("a variable of a Program has no value"), "1.8", "--paddle 2.4"),
        (AttributeError("module 'numpy' has no attribute 'int'."), "3.3", "--paddle 2.4"),
        (IndexError("too many indices for array: array is 0-dimensional"), "2.6", "--paddle 2.4"),
        (IndexError("too many indices for array: array is 0-dimensional"), "2.4", None),
        (ModuleNotFoundError(name="paddle.warp"), "3.3", "Oarlock has no paddle.warp."),
        (ImportError("cannot import name 'X' from 'x'", name="oarlock.paddle.nn"), "3.3", "has no paddle.nn.X."),
        (ModuleNotFoundError(name="paddleseg"), "3.3", None),
        (ValueError("something else"), "3.3", None),
    ],
)
def test_a_mismatch_names_the_flag(error, release, flag):
    hint = hint_for(error, RELEASES[release])
    assert flag in hint if flag else hint is None
