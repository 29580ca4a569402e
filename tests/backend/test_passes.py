"""What the passes achieve, counted in launches and bytes."""

import itertools

import numpy as np
import pytest
from graph_kit import NO_PASSES, agree, array, normal, run, trace

from oarlock.backends.base import CheckFailed, Options
from oarlock.backends.cpu import timing
from oarlock.backends.select import compile_graph
from oarlock.ir import prims
from oarlock.passes import memory


def passes_over(size, body, *operands):
    """Count the kernels that touch at least `size` bytes."""
    with timing.timed() as samples:
        run(body, *operands)
    return sum(sample.traffic >= size for sample in samples)


def test_elementwise_work_is_one_loop():
    x = normal(100, 30)
    assert passes_over(1, lambda x, row: prims.tanh(x * 2 + row).sum(1), x, normal(30)) == 1


def test_a_transposition_turns_one_array_and_not_all_that_went_into_it():
    a, b = normal(40, 50), normal(40, 50)
    assert passes_over(1, lambda a: (a * 2).copy((1, 0)), a) == 1
    assert passes_over(1, lambda a, b: prims.maximum(a, b).copy((1, 0)), a, b) == 2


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


def test_a_long_chain_on_numbers_alone_is_cut_into_kernels():
    def chain(number):
        for _ in range(1500):
            number = number * 0.999 + 1
        return prims.concrete(number)

    agree(chain, 2.0)


@pytest.mark.parametrize("seed", range(5))
def test_blocks_that_are_alive_together_never_overlap(seed):
    rng = np.random.default_rng(seed)
    firsts, sizes = np.sort(rng.integers(0, 60, 200)), rng.integers(0, 900, 200)
    lasts = firsts + rng.integers(0, 20, 200)
    offsets, total = memory.pack(sizes.tolist(), list(zip(firsts.tolist(), lasts.tolist())))
    for time in range(80):
        alive = sorted(
            (offsets[at], offsets[at] + sizes[at]) for at in np.flatnonzero((firsts <= time) & (time <= lasts))
        )
        assert all(a[1] <= b[0] for a, b in itertools.pairwise([*alive, (total,)]))
    assert total < sizes.sum() / 2
