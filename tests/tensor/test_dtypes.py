"""Every dtype, promotion, 0-D and empty tensors, and errors."""

import numpy as np
import pytest

from oarlock import paddle
from oarlock.ir import dtypes


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=lambda dtype: dtype.name)
def test_every_dtype_is_stored_moved_and_calculated_with(dtype):
    array = np.array([[0, 1, 2], [3, 0, 5]]).astype(dtype.numpy)
    x = paddle.to_tensor(array)
    for found, expected in [
        (x * x + x, array * array + array),
        (paddle.concat([x.T, x.T[[2]]]), np.concatenate([array.T, array.T[[2]]])),
        (x.sum(1).astype(dtype), array.sum(1).astype(dtype.numpy)),
        (x != 0, array != 0),
    ]:
        np.testing.assert_array_equal(found.numpy(), expected, strict=True)


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ("float16", "float32", "float32"),
        ("float16", "bfloat16", "float32"),
        ("float64", "complex64", "complex128"),
        ("int64", "float16", "float16"),
        ("int8", "uint8", "int16"),
        ("float16", 1.5, "float16"),
        ("int32", 2, "int32"),
        ("int64", 1.5, "float32"),
        ("bool", 2, "int64"),
        ("float32", 1j, "complex64"),
        ("float32", np.float64(2), "float32"),
    ],
)
def test_promotion(left, right, expected):
    x, y = (paddle.ones([2], operand) if isinstance(operand, str) else operand for operand in (left, right))
    assert (x * y).dtype.name == (y * x).dtype.name == expected


def test_a_0d_tensor_does_not_widen_an_array():
    wide = paddle.to_tensor(2.0, "float64")
    assert ((paddle.ones([2]) * wide).dtype, (paddle.ones([]) * wide).dtype) == (paddle.float32, paddle.float64)


@pytest.mark.parametrize(
    ("data", "dtype", "shape"),
    [
        (1, "int64", []),
        (1.5, "float32", []),
        (np.float64(1), "float64", []),
        ([True, 2], "int64", [2]),
        ([np.int32(1)], "int64", [1]),
        ([np.ones(2)], "float32", [1, 2]),
        (np.ones(2), "float64", [2]),
        ([[]], "float32", [1, 0]),
        ([1j], "complex64", [1]),
        (np.ones(1, np.uint16), "bfloat16", [1]),
    ],
)
def test_to_tensor_picks_the_dtype(data, dtype, shape):
    x = paddle.to_tensor(data)
    assert (x.dtype.name, x.shape) == (dtype, shape)


def test_integers_divide_as_in_python():
    x = paddle.to_tensor([-7, 7])
    assert [y.tolist() for y in (x / 2, x // 2, x % 2, x > 6.5)] == [[-3.5, 3.5], [-4, 3], [1, 1], [False, True]]


def test_a_0d_tensor_stays_0d():
    x = paddle.to_tensor(2.0, stop_gradient=False)
    results = [x.sum(0), x.max(), x.cumsum(0), x.sort(), x.topk(1).values, x.median(), x.squeeze(), x[...], x.T]
    assert [(y.shape, y.item()) for y in results] == [([], 2)] * len(results)
    paddle.add_n(results).backward()
    assert (x.grad.shape, x.grad.item()) == ([], len(results))


def test_an_empty_tensor_gives_empty_results_and_neutral_totals():
    x = paddle.zeros([0, 3], requires_grad=True)
    shapes = [y.shape for y in (x + 1, x.max(1), x.reshape([-1, 3]), x.cumsum(0), x.sort(0), x[x > 0], x.unique())]
    assert shapes == [[0, 3], [0], [0, 3], [0, 3], [0, 3], [0], [0]]
    assert (x.sum(0).tolist(), x.prod().item(), (x.T @ x).tolist()) == ([0] * 3, 1, [[0] * 3] * 3)
    (x.T @ x).sum().backward()
    assert x.grad.shape == [0, 3]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x + paddle.ones([2]), ValueError, r"add: the shapes \[2, 3\] and \[2\]"),
        (lambda x: x @ x, ValueError, r"matmul: .* inner sizes \(3 and 2\)"),
        (lambda x: x.reshape([4, -1]), ValueError, "reshape: .* cannot take the shape"),
        (lambda x: x.sum(2), ValueError, "sum: axis 2 is out of range"),
        (lambda x: x.transpose([0, 0]), ValueError, "each axis"),
        (lambda x: paddle.concat([x, x.T]), ValueError, "concat: the shapes"),
        (lambda x: paddle.concat([]), ValueError, "at least one tensor"),
        (lambda x: x.split(2, 1), ValueError, "2 equal parts"),
        (lambda x: x[:0].argmax(0), ValueError, "empty axis"),
        (lambda x: x.item(), ValueError, "6 elements"),
        (lambda x: x.topk(4), ValueError, "k is 4"),
        (lambda x: paddle.zeros([-1]), ValueError, "negative"),
        (lambda x: paddle.einsum("ij,jk", x, x), ValueError, "'j' has size 3 in one operand and 2"),
        (lambda x: paddle.linalg.inv(x), ValueError, "square matrices"),
        (lambda x: paddle.linalg.cholesky(-x @ x.T), ValueError, "not positive definite"),
        (lambda x: paddle.linalg.svd(x / 0), ValueError, "NaN or infinity"),
        (lambda x: paddle.to_tensor([[1], [1, 2]]), ValueError, "same lengths"),
        (lambda x: paddle.to_tensor("one"), TypeError, "expected numbers"),
        (lambda x: x.astype("float33"), TypeError, "not a supported dtype"),
        (lambda x: x & x, TypeError, "integers or bools"),
        (lambda x: x.gather(x[0]), TypeError, "must hold integers"),
        (lambda x: x.gather(paddle.to_tensor([2])), IndexError, "gather: index 2 is out of range for size 2"),
        (lambda x: x.astype("int64") // 0, ZeroDivisionError, "division by zero"),
    ],
)
def test_a_bad_call_says_what_is_wrong(call, error, message):
    with pytest.raises(error, match=message):
        call(paddle.ones([2, 3]))
