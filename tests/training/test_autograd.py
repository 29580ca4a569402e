import gc
import threading
import weakref

import numpy as np
import pytest
from training_kit import bits

from oarlock import paddle
from oarlock.core.recording import recorded

PyLayer = paddle.autograd.PyLayer


def leaf(values=(1.0, 2.0, 3.0)):
    return paddle.to_tensor(values, stop_gradient=False)


def test_gradients_accumulate_until_cleared():
    x = leaf()
    (x * x + x).sum().backward()
    (x * 2).backward(paddle.to_tensor([1.0, 0.0, -1.0]))
    assert x.grad.tolist() == [5, 5, 5]
    x.clear_grad()
    assert x.grad.tolist() == [0, 0, 0]
    x.clear_gradient(False)
    assert x.grad is None


def test_leaves_do_not_share_a_gradient():
    x, y = leaf(), leaf()
    (x + y).sum().backward()
    assert not x.grad.stop_gradient
    with paddle.no_grad():
        x.grad.scale_(3)
    assert (x.grad.tolist(), y.grad.tolist()) == ([3, 3, 3], [1, 1, 1])


def test_a_graph_is_freed_unless_retained():
    x = leaf()
    y = (x * x).sum()
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.tolist() == [4, 8, 12]
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        y.backward()


def test_higher_orders():
    x = leaf()
    y, expected = (x**4).sum(), [[4, 32, 108], [12, 48, 108], [24, 48, 72], [24, 24, 24]]
    for values in expected:
        (y,) = paddle.grad(y, x, create_graph=True)
        assert y.tolist() == values
    assert x.grad is None


def test_a_gradient_penalty_through_layers_matches_finite_differences():
    nn = paddle.nn
    net = nn.Sequential(nn.Conv2D(1, 2, 2), nn.BatchNorm2D(2), nn.Tanh(), nn.Flatten(), nn.Linear(8, 1))
    net.to(dtype="float64")
    images, weight = paddle.randn([3, 1, 3, 3], "float64"), net[0].weight
    images.stop_gradient = False

    def penalty():
        return paddle.grad(net(images).sum(), images, create_graph=True)[0].square().sum()

    penalty().backward()
    direction, start, sides = np.random.default_rng(0).normal(size=weight.shape), weight.numpy(), []
    for distance in (1e-6, -1e-6):
        weight.set_value(start + distance * direction)
        sides.append(penalty().item())
    assert (weight.grad.numpy() * direction).sum() == pytest.approx((sides[0] - sides[1]) / 2e-6, rel=1e-5)


def test_grad_of_inner_unused_and_blocked_tensors():
    x, unused = leaf(), leaf()
    inner = x * 2
    y = (inner * x).sum()
    found = paddle.grad(y, [inner, x, unused], retain_graph=True, allow_unused=True)
    assert (found[0].tolist(), found[1].tolist(), found[2]) == ([1, 2, 3], [4, 8, 12], None)
    assert paddle.grad(y, x, retain_graph=True, no_grad_vars=inner)[0].tolist() == [2, 4, 6]
    with pytest.raises(ValueError, match="allow_unused"):
        paddle.grad(y, unused)
    with pytest.raises(ValueError, match=r"shape \[3\]"):
        paddle.grad(y, x, x)


def test_hooks_see_the_whole_gradient_and_can_replace_it():
    x, seen = leaf(), []
    inner = x * 2
    inner.register_hook(lambda grad: seen.append(grad.tolist()))
    inner.register_hook(lambda grad: grad * 10)
    inner.retain_grads()
    assert x.register_hook(lambda grad: grad * 0).remove()
    (inner + inner).sum().backward()
    assert (seen, x.grad.tolist(), inner.grad.tolist()) == ([[2, 2, 2]], [40, 40, 40], [20, 20, 20])
    with pytest.raises(RuntimeError, match="stops gradients"):
        paddle.ones([1]).register_hook(print)


def test_grad_modes_nest_decorate_and_stay_in_their_thread():
    x, seen = leaf(), []

    @paddle.no_grad()
    def doubles():
        yield x * 2

    with paddle.no_grad():
        assert (x * 2).stop_gradient
        with paddle.enable_grad():
            assert not (x * 2).stop_gradient
        thread = threading.Thread(target=lambda: seen.append(paddle.is_grad_enabled()))
        thread.start()
        thread.join()
    suspended = doubles()
    assert next(suspended).stop_gradient and paddle.is_grad_enabled() and seen == [True]
    with paddle.set_grad_enabled(False):
        assert not paddle.is_grad_enabled()
    assert paddle.no_grad(lambda: x * 2)().stop_gradient and paddle.is_grad_enabled()


def test_a_long_chain_needs_no_recursion_and_no_collector():
    x = y = leaf()
    for _ in range(5000):
        y = y + 1
    last = weakref.ref(y._node)
    y.sum().backward()
    assert x.grad.tolist() == [1, 1, 1]
    gc.disable()
    try:
        del y
        assert last() is None
    finally:
        gc.enable()


class Cube(PyLayer):
    @staticmethod
    def forward(ctx, x, factor=1):
        ctx.factor = factor
        ctx.save_for_backward(x)
        return factor * x**3

    @staticmethod
    def backward(ctx, dy):
        return dy * ctx.factor * 3 * ctx.saved_tensor()[0] ** 2


def test_py_layer_to_the_second_order_and_recorded():
    x = leaf()
    (slope,) = paddle.grad(Cube.apply(x, factor=2), x, create_graph=True)
    assert (slope.tolist(), paddle.grad(slope, x)[0].tolist()) == ([6, 24, 54], [12, 24, 36])
    with recorded():
        Cube.apply(x, 2).backward()
    assert bits([x.grad]) == bits([slope])


def test_py_layer_keeps_what_it_saved_through_later_writes():
    x = leaf()
    inner = x * 1
    y = Cube.apply(inner)
    inner.scale_(0)
    y.backward()
    assert x.grad.tolist() == [3, 12, 27]


@pytest.mark.parametrize("materialize", [True, False])
def test_py_layer_with_unused_and_constant_outputs(materialize):
    class Three(PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(materialize)
            outputs = x * 2, x * 3, x * 4
            ctx.mark_non_differentiable(outputs[2])
            return outputs

        @staticmethod
        def backward(ctx, first, second, third):
            assert second.tolist() == [0, 0, 0] if materialize else second is None
            return first * 2

    x = leaf()
    first, second, third = Three.apply(x)
    first.backward()
    assert (x.grad.tolist(), second.stop_gradient, third.stop_gradient) == ([2, 2, 2], False, True)


@pytest.mark.parametrize(
    ("error", "message", "gradient"),
    [(ValueError, "shape", lambda g: g[:1]), (ValueError, "2 gradients", lambda g: (g, g)), (TypeError, "int", len)],
)
def test_py_layer_names_a_wrong_gradient(error, message, gradient):
    class Wrong(PyLayer):
        forward = staticmethod(lambda ctx, x: x + 1)
        backward = staticmethod(lambda ctx, dy: gradient(dy))

    with pytest.raises(error, match=f"Wrong.backward.*{message}"):
        Wrong.apply(leaf()).backward()


def test_saved_tensors_go_through_the_hooks():
    x = leaf()
    with paddle.autograd.saved_tensors_hooks(lambda x: x.numpy() * 2, paddle.to_tensor):
        y = Cube.apply(x)
    y.backward()
    assert x.grad.tolist() == [12, 48, 108]


def test_jacobian_and_hessian():
    x = leaf()
    jacobian = paddle.autograd.jacobian(x * x.sum(), x)
    assert jacobian[:].tolist() == [[7, 1, 1], [2, 8, 2], [3, 3, 9]]
    assert jacobian[1, :2].tolist() == [2, 8]
    assert (jacobian == 3).sum().item() == 2
    assert paddle.autograd.hessian((x**3).sum(), x)[:].tolist() == np.diag([6, 12, 18]).tolist()
    batch = leaf([[1.0, 2.0], [3.0, 4.0]])
    assert paddle.autograd.jacobian(batch**2, batch, 0)[:].tolist() == [[[2, 0], [0, 4]], [[6, 0], [0, 8]]]
