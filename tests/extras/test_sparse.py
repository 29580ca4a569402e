from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from oarlock import paddle
from oarlock.backends import world
from oarlock.paddle import sparse


def holes(rng, *shape):
    return paddle.to_tensor(rng.normal(size=shape) * (rng.random(shape) < 0.5), stop_gradient=False)


@pytest.mark.parametrize("seed", range(12))
def test_sparse_products_agree_with_dense_ones(seed):
    rng = np.random.default_rng(seed)
    *batch, rows, inner, columns = rng.integers(1, 4, 3 + seed % 2).tolist()
    x, y, z = holes(rng, *batch, rows, inner), holes(rng, *batch, inner, columns), holes(rng, *batch, rows, columns)
    a, b, c = map(sparse.to_sparse_csr if seed % 3 else sparse.to_sparse_coo, (x, y, z))
    assert_allclose(sparse.matmul(a, y), x @ y)
    assert_allclose(sparse.addmm(c, a, b, 2, 3).numpy(), 2 * z + 3 * x @ y)
    assert_allclose(sparse.masked_matmul(x, y, c).numpy(), x @ y * (z != 0))
    assert_allclose(paddle.grad(sparse.matmul(a, y).sum(), x)[0], paddle.grad((x @ y).sum(), x)[0] * (x != 0))


def test_a_sparse_leaf_has_a_sparse_gradient():
    x = sparse.sparse_coo_tensor([[0, 1], [1, 0]], [2.0, 3.0], stop_gradient=False)
    sparse.square(x).backward()
    assert x.grad.numpy().tolist() == [[0, 4], [6, 0]]
    x.clear_gradient(False)
    assert (x.grad, x.is_leaf, x.clone().is_leaf, x.size) == (None, True, False, 4)
    assert "indices=[[0, 1],\n                [1, 0]],\n       values=[2., 3.])" in repr(x)


def test_a_sum_keeps_one_sparse_axis():
    x = paddle.to_tensor([[-2.0, 0], [1, 2]]).to_sparse_coo(1)
    assert [sparse.sum(x, axis).numpy().tolist() for axis in (None, 0, 1)] == [[1], [[-1, 2]], [-2, 3]]


def test_a_sum_in_csr_form_stays_a_matrix():
    x = paddle.to_tensor([[-2.0, 0], [1, 2]]).to_sparse_csr()
    assert [sparse.sum(x, axis).numpy().tolist() for axis in (None, 0, 1)] == [[[1]], [[-1, 2]], [[-2], [3]]]
    assert sparse.sum(x).is_sparse_csr()


@pytest.mark.parametrize("function", [sparse.add, sparse.subtract, sparse.multiply, sparse.divide])
def test_a_dense_matrix_is_never_matched_against_the_stored_values(function):
    with pytest.raises(ValueError, match="dense"):
        function(paddle.eye(2).to_sparse_coo(2), paddle.ones([2, 2]))


@pytest.mark.parametrize("function", [sparse.cast, sparse.sum, sparse.nn.ReLU(), lambda x: sparse.reshape(x, [4])])
def test_a_dense_input_is_named(function):
    with pytest.raises(TypeError, match="expected a sparse tensor"):
        function(paddle.ones([2, 2]))


def test_sync_batch_norm_shares_the_statistics_of_the_sites(monkeypatch):
    x = paddle.rand([1, 2, 2, 3]).to_sparse_coo(3)
    layer = sparse.nn.SyncBatchNorm.convert_sync_batchnorm(sparse.nn.BatchNorm(3))
    assert_allclose(layer(x).numpy(), sparse.nn.BatchNorm(3)(x).numpy())
    monkeypatch.setattr(world, "from_environment", lambda: SimpleNamespace(size=2))
    monkeypatch.setattr(paddle.nn.SyncBatchNorm, "_across_ranks", lambda values, *_, **__: -values)
    assert_allclose(layer(x).numpy(), -x.numpy())


def test_sparse_attention_is_masked_attention():
    q, k, v = paddle.randn([3, 1, 2, 3, 4])
    y = sparse.nn.functional.attention(q, k, v, sparse.to_sparse_csr(paddle.ones([2, 3, 3]).tril()))
    assert_allclose(y, paddle.incubate.softmax_mask_fuse_upper_triangle(q @ k.mT / 2) @ v, atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sparse.sparse_coo_tensor([[0, 3]], [1.0, 2.0], [3]),
        lambda: sparse.sparse_coo_tensor([[-1]], [1.0], [3]),
        lambda: sparse.sparse_coo_tensor([[0, 1]], [1.0]),
        lambda: sparse.sparse_csr_tensor([0, 2, 1], [0], [1.0], [2, 2]),
        lambda: sparse.sparse_csr_tensor([1, 2], [0], [1.0], [1, 2]),
    ],
)
def test_positions_that_do_not_fit_are_refused(make):
    with pytest.raises(ValueError, match=r"indices|crows"):
        make()
