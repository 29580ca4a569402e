"""What the passes achieve, counted in launches and bytes."""

import numpy as np
import pytest
from graph_kit import NO_PASSES, agree, array, normal, run, trace

from oarlock.backends.base import CheckFailed, Options
from oarlock.backends.cpu import timing
from oarlock.backends.select import compile_graph
from oarlock.ir import prims


def passes_over(size, body, *operands):
    """Count the kernels that touch at least `size` bytes."""
    with timing.timed() as samples:
        run(body, *operands)
    return sum(sample.traffic >= size for sample in samples)


def test_elementwise_work_is_one_loop():
    x = normal(100, 30)
    assert passes_over(1, lambda x, row: prims.tanh(x * 2 + row).sum(1), x, normal(30)) == 1


def test_a_mean_and_a_variance_read_their_input_once():
    def moments(x):
        mean = x.sum(0) / 5000
        return mean, (x * x).sum(0) / 5000 - mean * mean

    x = normal(5000, 32)
    assert passes_over(x.nbytes, moments, x) == 1
    agree(moments, x, tolerance=1e-4)


def test_gradients_of_separate_slices_are_joined():
    def joined(a, b):
        return prims.pad(a, [(0, 0), (0, 40)]) + prims.pad(b, [(0, 0), (40, 0)])

    a, b = array(np.full((50, 20), -0.0, np.float32)), normal(50, 20)
    assert passes_over(50 * 60 * 4, joined, a, b) == 0
    assert run(joined, a, b)[0].tobytes() == np.hstack([np.zeros((50, 40), np.float32), b.to_numpy()]).tobytes()
    agree(lambda a, b: prims.pad(a, [(0, 0), (0, 5)]) + prims.pad(b, [(0, 0), (5, 0)]), b, b)


def test_values_that_are_never_alive_together_share_memory():
    def deep(x, weight):
        for _ in range(12):
            x = prims.tanh(prims.matmul(x, weight))
        return x

    x = normal(256, 64)
    graph = trace(deep, (x, normal(64, 64)))
    assert compile_graph(graph, (), Options()).peak_bytes <= 3 * x.nbytes
    assert compile_graph(graph, (), NO_PASSES).peak_bytes == 24 * x.nbytes


def test_a_failed_check_leaves_a_donated_input_whole():
    x = normal(40)
    before = x.to_numpy()
    with pytest.raises(CheckFailed):
        run(lambda x, ids: (x + 1, prims.checked_index(ids, 3)), x, array([0, 7]), donated=(0,))
    np.testing.assert_array_equal(x.to_numpy(), before)
