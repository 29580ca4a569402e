import numpy as np
import pytest

from oarlock import paddle


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
def test_a_long_sort_is_stable_and_puts_nan_on_top(dtype, descending):
    pool = [-np.inf, -2, -0.0, 0.0, 1e-40, 3, np.inf, np.nan, -np.nan] if dtype == "float32" else [-(2**31), -1, 0, 5]
    values = np.random.default_rng(0).choice(pool, (700, 2)).astype(dtype)
    ranks = np.unique(values, return_inverse=True)[1].reshape(values.shape)
    expected = np.argsort(-ranks if descending else ranks, 0, kind="stable")
    np.testing.assert_array_equal(paddle.argsort(paddle.to_tensor(values), 0, descending), expected)


def test_wide_rows_accumulate_as_narrow_ones_do():
    values = np.random.default_rng(0).normal(size=(2, 5, 130)).astype("float32")
    x = paddle.to_tensor(values, stop_gradient=False)
    y = x.cumsum(1)
    np.testing.assert_array_equal(y.detach(), values.cumsum(1))
    np.testing.assert_array_equal(paddle.grad(y, x, x.detach())[0], values[:, ::-1].cumsum(1)[:, ::-1])
