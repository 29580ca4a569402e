import numpy as np
import pytest
import scipy.integrate
import scipy.special
from op_table import Row, bools, complexes, fixed, floats, given, ints, positives, table
from scipy.spatial import distance

from oarlock import paddle

X = floats(3, 4, 2)
MATRIX = floats(3, 4)
HOLES = given([[0.5, np.nan, -1.0, 2.0], [1.5, 0.25, np.nan, np.nan]])
REPEATS = given([[3, 1, 3, 2, 2], [0, 0, 5, 5, 5], [3, 1, 3, 2, 2]])


def with_positions(positions):
    def reference(x, *_, **__):
        return np.take_along_axis(x, positions(x), 1), positions(x)

    return reference


def running(extreme):
    return lambda x: np.stack([extreme(x[:, : end + 1], 1) for end in range(x.shape[1])], 1)


def renormed(x, p, axis, limit):
    return x * np.minimum(limit / np.linalg.norm(x, p, 1 - axis, keepdims=True), 1)


test_folds = table(
    *[Row(getattr(paddle, name), getattr(np, name), X, (0, 2)) for name in "sum mean prod max min amax".split()],
    Row(paddle.sum, np.sum, bools(3, 4), 0),
    Row(paddle.var, lambda x, axis: x.var(axis, ddof=1), X, 1),
    Row(paddle.std, lambda x, axis, *_: x.std(axis, keepdims=True), X, -1, False, True),
    Row(paddle.all, np.all, bools(5, 2), 1),
    Row(paddle.any, np.any, bools(5, 2), 1),
    Row(paddle.count_nonzero, np.count_nonzero, ints(3, 4, high=2), 0),
    Row(paddle.argmax, np.argmax, MATRIX, 1),
    Row(paddle.argmin, np.argmin, HOLES),
    Row(paddle.logsumexp, scipy.special.logsumexp, MATRIX, 1),
    Row(paddle.nansum, np.nansum, HOLES, 1),
    Row(paddle.nanmean, np.nanmean, HOLES, 1),
    Row(paddle.reduce_as, lambda x, _: x.sum((0, 2))[:, None], X, ints(4, 1)),
    Row(paddle.allclose, np.allclose, MATRIX, MATRIX),
    Row(paddle.equal_all, np.array_equal, REPEATS, REPEATS),
    Row(paddle.softmax, scipy.special.softmax, MATRIX, 1),
    batched=True,
)

test_running = table(
    Row(paddle.cumsum, np.cumsum, X, 1),
    Row(paddle.cumsum, np.cumsum, bools(2, 3)),
    Row(paddle.cumprod, np.cumprod, given([[1.5, 0, 2, 0, 3], [0.5, -1, 2, 3, 0]]), 1),
    Row(paddle.cumprod, np.cumprod, complexes(4), 0),
    Row(paddle.logcumsumexp, np.logaddexp.accumulate, MATRIX, 0),
    Row(paddle.cummax, with_positions(running(np.argmax)), MATRIX, 1),
    Row(paddle.cummin, with_positions(running(np.argmin)), MATRIX, -1),
    Row(paddle.diff, lambda x, n, axis, before: np.diff(x, n, axis, before), MATRIX, 2, 1, floats(3, 1)),
    Row(paddle.trapezoid, scipy.integrate.trapezoid, MATRIX, floats(3), axis=0),
    Row(paddle.cumulative_trapezoid, scipy.integrate.cumulative_trapezoid, MATRIX, dx=0.5),
    batched=True,
)

test_ordering = table(
    Row(paddle.sort, np.sort, MATRIX, 0),
    Row(paddle.argsort, lambda x, *_: np.argsort(-x, kind="stable"), REPEATS, -1, True),
    Row(paddle.topk, with_positions(lambda x: np.argsort(-x)[:, :2]), floats(3, 40), 2),
    Row(paddle.kthvalue, with_positions(lambda x: np.argsort(x)[:, 1:2]), MATRIX, 2, keepdim=True),
    Row(paddle.mode, lambda x: tuple(np.array([[2, 5, 2], [4, 4, 4]])), REPEATS),
    Row(paddle.unique, np.unique, ints(9, high=5), True, True, True),
    Row(paddle.unique, np.unique, REPEATS, return_counts=True, axis=0),
    Row(
        paddle.unique_consecutive, lambda *_: tuple(np.array([[1, 2, 1], [2, 1, 1]])), given([1, 1, 2, 1]), False, True
    ),
    Row(paddle.searchsorted, np.searchsorted, given([1, 3, 3, 8]), ints(2, 3), side="right"),
    Row(paddle.bucketize, lambda x, edges: np.searchsorted(edges, x), MATRIX, given([-1.0, 0.0, 1.0])),
    Row(paddle.isin, np.isin, ints(3, 4), ints(5)),
    Row(paddle.compat.max, with_positions(lambda x: x.argmax(1, keepdims=True)), MATRIX, 1, True),
    Row(paddle.compat.sort, with_positions(np.argsort), MATRIX),
    batched=True,
)

test_statistics = table(
    Row(paddle.median, np.median, MATRIX, 1),
    Row(paddle.median, with_positions(lambda x: np.argsort(x)[:, 1:2]), MATRIX, 1, True, "min"),
    Row(paddle.nanmedian, np.nanmedian, HOLES, 1),
    Row(paddle.quantile, np.quantile, X, [0.3, 1], (0, 2)),
    Row(paddle.quantile, lambda x, q, interpolation: np.quantile(x, q, method="lower"), X, 0.4, interpolation="lower"),
    Row(paddle.nanquantile, np.nanquantile, HOLES, 0.3, 1),
    Row(paddle.bincount, np.bincount, ints(9), floats(9), 12).but(gradient=False),
    Row(paddle.histogram, lambda x, n, *limits: np.histogram(x, n, limits)[0], X, 4, -1, 2),
    Row(paddle.histogram_bin_edges, np.histogram_bin_edges, X, 4).but(gradient=False),
    Row(paddle.histogramdd, np.histogramdd, floats(9, 2), [2, 3]).but(gradient=False),
    Row(paddle.dist, lambda x, y, p: np.linalg.norm((x - y).ravel(), p), MATRIX, floats(4), 3),
    Row(paddle.cdist, distance.cdist, MATRIX, floats(2, 4)),
    Row(paddle.pdist, lambda x, _: distance.pdist(x, "cityblock"), MATRIX, 1),
    Row(paddle.renorm, renormed, MATRIX, 2, 0, 2.0),
    batched=True,
)

test_special = table(
    *[Row(getattr(paddle, name), getattr(scipy.special, name), floats(7)) for name in ("i0", "i0e", "i1", "i1e")],
    *[Row(getattr(paddle, name), getattr(scipy.special, name), positives(7)) for name in ("gammaln", "digamma")],
    *[Row(getattr(paddle, name), getattr(np, name), ints(7, low=-9), ints(7)) for name in ("gcd", "lcm")],
    Row(paddle.erfinv, scipy.special.erfinv, floats(7, low=-0.9, high=0.9)),
    Row(paddle.polygamma, lambda x, n: scipy.special.polygamma(n, x), positives(7), 2),
    Row(paddle.multigammaln, scipy.special.multigammaln, floats(7, low=2, high=4), 3),
    Row(paddle.gammainc, scipy.special.gammainc, fixed(positives(7)), positives(2, 7)),
    Row(paddle.gammaincc, scipy.special.gammaincc, fixed(positives(2, 7)), positives(7)),
    Row(paddle.frexp, lambda x: (np.frexp(x)[0], np.frexp(x)[1] * 1.0), floats(7)),
    batched=True,
)


def test_cumprod_refuses_a_second_derivative_at_zero():
    x = paddle.to_tensor([2.0, 0.0, 3.0], stop_gradient=False)
    assert paddle.grad(x.cumprod(0), x)[0].tolist() == [1, 8, 0]
    with pytest.raises(NotImplementedError, match="exactly 0"):
        paddle.grad(x.cumprod(0), x, create_graph=True)
