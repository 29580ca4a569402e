import numpy as np
import pytest

from oarlock import paddle
from oarlock.paddle import nn, static

RNG = np.random.default_rng(0)
IMAGES, LABELS = RNG.normal(size=(3, 4, 2, 6, 6)).astype("float32"), RNG.integers(0, 3, (3, 4, 1))
ROWS = RNG.normal(size=(5, 3)).astype("float32")


def small_net():
    layers = nn.Conv2D(2, 4, 3), nn.BatchNorm2D(4), nn.ReLU(), nn.Dropout(0.25), nn.Flatten(), nn.Linear(64, 3)
    return nn.Sequential(*layers)


def optimizer_for(net):
    rate = paddle.optimizer.lr.StepDecay(0.01, 1, 0.5)
    return paddle.optimizer.AdamW(rate, parameters=net.parameters(), grad_clip=nn.ClipGradByGlobalNorm(0.5)), rate


def regression():
    x, layer = static.data("x", [None, 3]), nn.Linear(3, 2)
    loss = paddle.square(layer(x)).mean()
    return x, layer, loss, paddle.optimizer.SGD(0.1).minimize(loss)


def test_training_and_evaluation_have_eager_modes_bits(exe):
    net, x, label = small_net(), static.data("x", [None, 2, 6, 6]), static.data("label", [None, 1], "int64")
    scores = net(x)
    loss = nn.functional.cross_entropy(scores, label)
    optimizer, rate = optimizer_for(net)
    optimizer.minimize(loss)
    test = static.default_main_program().clone(for_test=True)
    exe.run(static.default_startup_program())
    found = []
    for images, labels in zip(IMAGES, LABELS):
        found += exe.run(feed={"x": images, "label": labels}, fetch_list=[loss])
        rate.step()
    found += exe.run(test, feed={"x": IMAGES[0]}, fetch_list=[scores])

    paddle.disable_static()
    paddle.seed(0)
    twin, wanted = small_net(), []
    optimizer, rate = optimizer_for(twin)
    for images, labels in zip(IMAGES, LABELS):
        wanted.append(nn.functional.cross_entropy(twin(paddle.to_tensor(images)), paddle.to_tensor(labels)))
        wanted[-1].backward()
        optimizer.step()
        optimizer.clear_grad()
        rate.step()
    twin.eval()
    wanted.append(twin(paddle.to_tensor(IMAGES[0])))
    for got, expected in zip([*found, *net.parameters()], [*wanted, *twin.parameters()], strict=True):
        np.testing.assert_array_equal(np.array(got), expected.numpy())


def test_unknown_sizes_take_the_value_of_each_run(exe):
    x = static.data("x", [None, 3])
    flat = x.reshape([paddle.shape(x)[0] * 3])
    y = paddle.concat([flat, paddle.ones([paddle.shape(x)[0]])])
    assert (x.shape, y.shape, x.T.shape) == ([-1, 3], [-1], [3, -1])
    for rows in (5, 1, 0):
        [got] = exe.run(feed={"x": ROWS[:rows]}, fetch_list=[y.name])
        np.testing.assert_array_equal(got, [*ROWS[:rows].ravel(), *[1] * rows])


def test_gradients_can_be_fetched_by_name_and_differentiated_again(exe):
    x = static.data("x", [None, 3])
    x.stop_gradient = False
    [slope] = static.gradients((x**3).sum(), x)
    [curvature] = static.gradients(slope.sum(), x)
    first, second = exe.run(feed={"x": ROWS}, fetch_list=["x@GRAD", curvature])
    np.testing.assert_allclose(first, 3 * ROWS**2, rtol=1e-6)
    np.testing.assert_allclose(second, 6 * ROWS, rtol=1e-6)


def test_append_backward_leaves_out_what_is_frozen_or_blocked(exe):
    x, first, second = static.data("x", [None, 3]), nn.Linear(3, 3), nn.Linear(3, 1)
    first.weight.trainable = False
    pairs = static.append_backward(second(first(x)).sum(), no_grad_set={second.weight.name})
    assert [parameter.name for parameter, _ in pairs] == [first.bias.name, second.bias.name]
    exe.run(static.default_startup_program())
    assert exe.run(feed={"x": ROWS}, fetch_list=[pairs[1][1]]) == [5]


def test_what_is_blocked_or_not_listed_has_no_gradient():
    layer = nn.Linear(3, 1)
    loss = layer(static.data("x", [None, 3])).sum()
    assert static.gradients(loss, layer.parameters(), no_grad_set={layer.bias.name})[1] is None
    assert static.append_backward(loss, []) == []
    with pytest.raises(NotImplementedError, match="callbacks"):
        static.amp.decorate(paddle.optimizer.SGD(0.1)).backward(loss, callbacks=[print])


def test_pruning_skips_the_update_unless_it_is_fetched(exe):
    _, _, loss, update = regression()
    exe.run(static.default_startup_program())
    runs = [[loss], [loss], [loss, update], [loss]]
    losses = [exe.run(feed={"x": ROWS}, fetch_list=fetches, use_prune=True)[0] for fetches in runs]
    assert losses[0] == losses[1] == losses[2] > losses[3]


def test_scopes_train_apart(exe):
    _, layer, loss, _ = regression()
    static.default_startup_program().random_seed = 7
    scopes = static.Scope(), static.Scope()
    for scope in scopes:
        exe.run(static.default_startup_program(), scope=scope)
    order = [0, 0, 1, 0, 1, 1]
    losses = np.array([exe.run(feed={"x": ROWS}, fetch_list=[loss], scope=scopes[at])[0] for at in order])
    np.testing.assert_array_equal(losses[[0, 1, 3]], losses[[2, 4, 5]])
    scopes[0].find_var(layer.weight.name).get_tensor().set(np.zeros((3, 2), "float32"), paddle.CPUPlace())
    assert not exe.run(feed={"x": ROWS * 0}, fetch_list=[layer.weight], scope=scopes[0])[0].any()
    assert np.array(scopes[1].find_var(layer.weight.name).get_tensor()).all()


def test_a_variable_in_the_middle_can_be_fed(exe):
    hidden = static.data("x", [None, 3]) + 1
    np.testing.assert_array_equal(exe.run(feed={hidden.name: ROWS}, fetch_list=[hidden * 2])[0], ROWS * 2)


def test_a_global_variable_keeps_what_runs_write(exe):
    steps = static.create_global_var([1], 10, "int64", persistable=True)
    paddle.increment(steps)
    exe.run(static.default_startup_program())
    assert [exe.run(fetch_list=[steps])[0].item() for _ in range(2)] == [11, 12]


def test_errors_name_the_variable(exe):
    _, layer, loss, _ = regression()
    with pytest.raises(RuntimeError, match=f"{layer.weight.name} has no value.*startup program"):
        exe.run(feed={"x": ROWS}, fetch_list=[loss])
    exe.run(static.default_startup_program())
    for feed, fetch, message in [
        ({}, loss, "needs 'x'"),
        ({"x": ROWS.T}, loss, r"'x' has shape \[-1, 3\], but was fed \[3, 5\]"),
        ({"x": ROWS.astype("float64")}, loss, "'x' takes float32, but was fed float64"),
        ({"x": ROWS}, "nothing", "no variable called 'nothing'"),
    ]:
        with pytest.raises(ValueError, match=message):
            exe.run(feed=feed, fetch_list=[fetch])


def test_a_failed_run_names_the_line_and_trains_nothing(exe):
    table = nn.Embedding(4, 2)
    paddle.optimizer.Adam(0.1).minimize(table(static.data("ids", [None], "int64")).sum())
    exe.run(static.default_startup_program())
    before = {name: x.numpy() for name, x in static.default_main_program().state_dict().items()}
    with pytest.raises(IndexError, match=r"id 4 is out of range.*test_executor.py"):
        exe.run(feed={"ids": [1, 4]})
    for name, x in static.default_main_program().state_dict().items():
        np.testing.assert_array_equal(x.numpy(), before[name])
