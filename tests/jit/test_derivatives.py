"""`incubate.autograd`, against derivatives worked out by hand."""

import numpy as np
import pytest
from jit_kit import tensor

from oarlock import paddle
from oarlock.paddle.incubate import autograd

X = [[1.0, 2.0], [3.0, 4.0]]


def test_vjp_and_jvp():
    x, y = tensor(X), tensor(X) * 2
    product, (for_x, for_y) = autograd.vjp(paddle.matmul, [x, y])
    assert (product.tolist(), for_x.tolist(), for_y.tolist()) == ([[14, 20], [30, 44]], [[6, 14]] * 2, [[4, 4], [6, 6]])
    assert autograd.jvp(paddle.matmul, [x, y])[1].tolist() == [[11, 15], [15, 19]]
    assert [g.tolist() for g in autograd.jvp(lambda a: (a * a, a.sum()), x, y)[1]] == [[[4, 16], [36, 64]], 20]
    assert autograd.vjp(lambda a, b: a * a, [x, x])[1][1].tolist() == [[0, 0], [0, 0]]
    assert x.stop_gradient
    with pytest.raises(ValueError, match="v must have the shapes"):
        autograd.vjp(paddle.exp, x, paddle.ones([3]))


def test_jacobian_and_hessian():
    x = tensor(X)
    jacobian = autograd.Jacobian(paddle.matmul, [x, x * 2])
    assert (jacobian.shape, jacobian[1].tolist()) == ((4, 8), [4, 8, 0, 0, 0, 1, 0, 2])
    batched = autograd.Jacobian(lambda a, b: (a * b, a), [x, x * 2], is_batched=True)
    assert batched[:, 0].tolist() == [[2, 0, 1, 0], [6, 0, 3, 0]]
    assert autograd.Hessian(lambda a: (a**3).sum(), x)[:].tolist() == np.diag([6, 12, 18, 24]).tolist()
    assert autograd.Hessian(lambda a: (a**3).sum(1), x, is_batched=True)[1].tolist() == [[18, 0], [0, 24]]


def test_forward_and_reverse_derivatives_in_a_program():
    main = paddle.static.Program()
    paddle.enable_static()
    autograd.enable_prim()
    try:
        with paddle.static.program_guard(main):
            x = paddle.static.data("x", [2])
            x.stop_gradient = False
            y = x * x * x
            slope = autograd.forward_grad(y, x)
            fetches = [slope, autograd.grad(slope, x)]
        found = paddle.static.Executor().run(main, {"x": np.array([1, 2], "float32")}, fetches)
    finally:
        autograd.disable_prim()
        paddle.disable_static()
    assert [y.tolist() for y in found] == [[3, 12], [6, 12]]
