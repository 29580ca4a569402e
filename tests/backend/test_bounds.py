"""No kernel touches a byte outside its arrays: each array here lies against a page that faults."""

import os
import traceback

import ml_dtypes
import numpy as np
import pytest
from graph_kit import array, each_isa, normal, trace
from guard_pages import run_fenced

from oarlock.backends.base import Options
from oarlock.backends.cpu import winograd
from oarlock.backends.cpu.blueprint import draw_up
from oarlock.ir import dtypes, layout, prims


def convolution(channels, outputs, groups, taps, stride, size, dtype=np.float32):
    window = prims.Window((stride, stride), ((taps // 2, taps // 2),) * 2, (1, 1), groups)

    def body(x, weight, bias):
        y = (prims.conv(x, weight, window) + bias).astype(x.dtype)
        return (
            y,
            prims.conv_input_grad(y, weight, x.shape[2:], window),
            prims.conv_weight_grad(x, y, (taps, taps), window),
        )

    x = normal(2, channels, size, size + 1, order=layout.channels_last(4), dtype=dtype)
    weight = normal(outputs, channels // groups, taps, taps, order=layout.filter_order(4), dtype=dtype)
    return body, (x, weight, normal(outputs, 1, 1))


def cases():
    for rows, depth, columns in [(2, 1, 3), (7, 9, 6), (13, 41, 17), (24, 64, 64), (131, 133, 67), (5, 1700, 20)]:
        for first, second, dtype in [
            (None, None, np.float32),
            ((1, 0), (1, 0), np.float32),
            (None, None, ml_dtypes.bfloat16),
        ]:
            yield (
                prims.matmul,
                (normal(rows, depth, order=first, dtype=dtype), normal(depth, columns, order=second, dtype=dtype)),
            )
        yield (
            lambda a, b, bias, residual: (prims.matmul(a, b) + bias + residual).astype(dtypes.float16),
            (normal(rows, depth), normal(depth, columns), normal(columns), normal(rows, columns)),
        )
    for order, dtype in [(None, np.float32), ((1, 0), np.float32), ((1, 0), ml_dtypes.bfloat16)]:
        # Mostly zeros, which are skipped.
        yield prims.matmul, (array(np.eye(397, 77, dtype=dtype), order), normal(77, 251, dtype=dtype))
    for shape in [(3, 5), (3, 17), (67, 1031), (1, 40001)]:
        yield lambda x: (prims.exp(x), x.sum(0), x.sum(1), x.permute((1, 0)).copy(), x > 0), (normal(*shape),)
    for geometry in [
        (3, 5, 1, 3, 2, 9),
        (17, 19, 1, 3, 1, 7),
        (21, 21, 21, 3, 1, 5),
        (36, 36, 9, 3, 2, 6),
        (12, 3, 1, 5, 1, 6),
    ]:
        yield convolution(*geometry)
        yield convolution(*geometry, ml_dtypes.bfloat16)


@each_isa
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_awkward_sizes_stay_in_bounds(target, monkeypatch):
    monkeypatch.setattr(winograd, "_cheapest", lambda *shape: 4)
    plans = [(draw_up(trace(body, operands), (), Options(), target), operands) for body, operands in cases()]
    if not (child := os.fork()):
        try:
            for at_end in (False, True):
                for blueprint, operands in plans:
                    assert run_fenced(blueprint, operands, at_end) == 0
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
