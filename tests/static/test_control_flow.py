import numpy as np
import pytest

from oarlock import paddle
from oarlock.paddle import static

X = np.array([2.0, -1.0], "float32")


def differentiable_input(shape=(2,)):
    x = static.data("x", shape, "float32")
    x.stop_gradient = False
    return x


def test_gradient_through_a_loop_whose_length_is_fed(exe):
    x, n = differentiable_input(), static.data("n", [1], "int64")
    _, y = static.nn.while_loop(lambda i, y: i < n, lambda i, y: [i + 1, y * x], [paddle.zeros([1], "int64"), x * 1.0])
    [dx] = static.gradients(y.sum(), x)
    for count in (3, 0, 1):
        got, slope = exe.run(feed={"x": X, "n": [count]}, fetch_list=[y, dx])
        np.testing.assert_array_equal(got, X ** (count + 1))
        np.testing.assert_array_equal(slope, (count + 1) * X**count)


def test_a_loop_may_grow_a_tensor(exe):
    x = static.data("x", [2], "float32")
    [y] = static.nn.while_loop(lambda y: paddle.shape(y)[0] < 5, lambda y: paddle.concat([y, x]), [x])
    assert y.shape == [-1]
    np.testing.assert_array_equal(exe.run(feed={"x": X}, fetch_list=[y.mean(), y])[1], np.tile(X, 3))


def test_cond_runs_and_differentiates_only_the_branch_taken(exe):
    x = differentiable_input()
    y, flag = static.nn.cond(x.sum() > 0, lambda: (x * x, 1), lambda: (paddle.log(-x), 2))
    [dx] = static.gradients(y.sum(), x)
    np.testing.assert_array_equal(exe.run(feed={"x": X}, fetch_list=[dx])[0], 2 * X)
    slope, which = exe.run(feed={"x": -abs(X)}, fetch_list=[dx, flag])
    np.testing.assert_allclose(slope, -1 / abs(X))
    assert which == 2


def test_only_the_branch_taken_is_trained(exe):
    x, left, right = static.data("x", [1, 2]), paddle.nn.Linear(2, 1), paddle.nn.Linear(2, 1)
    loss = static.nn.cond(x.sum() > 0, lambda: left(x), lambda: right(x)).mean()
    paddle.optimizer.AdamW(0.1, weight_decay=0.5).minimize(loss)
    exe.run(static.default_startup_program())
    before = left.weight.numpy(), right.weight.numpy()
    exe.run(feed={"x": X[None]})
    assert (left.weight.numpy() != before[0]).all()
    np.testing.assert_array_equal(right.weight.numpy(), before[1])


def test_case_and_switch_case(exe):
    k = static.data("k", [1], "int32")
    one, two, three = (lambda value=value: paddle.full([1], value) for value in (1.0, 2.0, 3.0))
    first_true = static.nn.case([(k < 1, one), (k < 5, two)], default=three)
    chosen = static.nn.switch_case(k, {0: one, 4: two}, default=three)
    largest = static.nn.switch_case(k, [(4, two), (0, one)])
    for index, wanted in [(0, [1, 1, 1]), (4, [2, 2, 2]), (2, [2, 3, 2]), (9, [3, 3, 2])]:
        assert np.ravel(exe.run(feed={"k": [index]}, fetch_list=[first_true, chosen, largest])).tolist() == wanted


def test_gradient_through_a_tensor_array(exe):
    x, start = differentiable_input(), paddle.zeros([1], "int64")
    powers = paddle.tensor.array_write(x, start)

    def body(i, powers):
        return i + 1, paddle.tensor.array_write(paddle.tensor.array_read(powers, i) * x, i + 1, powers)

    _, powers = static.nn.while_loop(lambda i, _: i < 2, body, [start, powers])
    stacked, _ = paddle.tensor.tensor_array_to_tensor(powers, axis=0, use_stack=True)
    fetches = [stacked, paddle.tensor.array_length(powers), *static.gradients(stacked.sum(), x)]
    for _ in range(2):
        got, length, slope = exe.run(feed={"x": X}, fetch_list=fetches)
        np.testing.assert_array_equal(got, [X, X**2, X**3])
        np.testing.assert_array_equal(slope, 1 + 2 * X + 3 * X**2)
        assert length == 3


def test_a_loop_that_counts_in_place_starts_anew_at_each_run(exe):
    total, i = paddle.zeros([1]), paddle.zeros([1], "int64")

    def body(i):
        paddle.assign(total + 2, total)
        return paddle.increment(i)

    static.nn.while_loop(lambda i: i < 3, body, [i])
    assert [exe.run(fetch_list=[total])[0].item() for _ in range(2)] == [6, 6]


def test_misuse_is_refused_while_building():
    x = static.data("x", [2])
    with pytest.raises(ValueError, match="one element"):
        static.nn.cond(x > 0, lambda: x, lambda: x)
    with pytest.raises(ValueError, match="same structure"):
        static.nn.cond(x.sum() > 0, lambda: x, lambda: (x, x))
    with pytest.raises(ValueError, match="Only its sizes may change"):
        static.nn.while_loop(lambda y: y.sum() < 1, lambda y: y.astype("int64"), [x])
    with pytest.raises(TypeError, match="no value until"):
        bool(x.sum() > 0)
    inside = []
    static.nn.cond(x.sum() > 0, lambda: inside.append(x + 1))
    with pytest.raises(ValueError, match="inside a branch"):
        inside[0] * 2
