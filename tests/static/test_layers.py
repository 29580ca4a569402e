import numpy as np
import pytest

from oarlock import paddle
from oarlock.paddle import base, static
from oarlock.paddle.static import nn

IMAGES = np.random.default_rng(0).normal(size=(2, 2, 3, 4)).astype("float32")
X = np.array([[2.0, -1.0]], "float32")


def ones():
    return paddle.ParamAttr(initializer=paddle.nn.initializer.Constant(1.0))


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


FLAT = IMAGES.reshape(2, -1)
SUMS = FLAT.sum(1, keepdims=True)
LAYERS = {
    "fc": (lambda x: nn.fc([x, x], 1, weight_attr=ones(), activation="tanh"), "w_0 w_1 b_0", np.tanh(2 * SUMS)),
    "conv2d": (lambda x: nn.conv2d(x, 1, [3, 4], param_attr=ones()), "w_0 b_0", SUMS[..., None, None]),
    "conv2d_transpose": (
        lambda x: nn.conv2d_transpose(x, 1, [6, 8], stride=2, param_attr=ones()),
        "w_0 b_0",
        IMAGES.sum(1, keepdims=True).repeat(2, 2).repeat(2, 3),
    ),
    "batch_norm": (nn.batch_norm, "w_0 b_0 w_1 w_2", standardized(IMAGES, (0, 2, 3))),
    "layer_norm": (nn.layer_norm, "w_0 b_0", standardized(IMAGES, (1, 2, 3))),
    "group_norm": (lambda x: nn.group_norm(x, 1, 1e-5, True, True), "w_0 b_0", standardized(IMAGES, (1, 2, 3))),
    "instance_norm": (nn.instance_norm, "", standardized(IMAGES, (2, 3))),
    "prelu": (lambda x: nn.prelu(x, "channel"), "w_0", np.maximum(IMAGES, IMAGES / 4)),
    "bilinear_tensor_product": (
        lambda x: nn.bilinear_tensor_product(x.flatten(1), x.flatten(1), 1, param_attr=ones()),
        "w_0 b_0",
        SUMS**2,
    ),
    "spectral_norm": (lambda x: nn.spectral_norm(x.reshape([2, 24]), 0, 40), "w_0 w_1", FLAT / np.linalg.norm(FLAT, 2)),
    "row_conv": (lambda x: nn.row_conv(x[:, 0], 2, ones()), "w_0", IMAGES[:, 0, ::-1].cumsum(1)[:, ::-1]),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_have_paddles_parameters_and_values(exe, name):
    function, parameters, wanted = LAYERS[name]
    y = function(static.data("x", [None, 2, 3, 4]))
    assert [x.name for x in static.default_main_program().all_parameters()] == [
        f"{name}_0.{p}" for p in parameters.split()
    ]
    exe.run(static.default_startup_program())
    np.testing.assert_allclose(exe.run(feed={"x": IMAGES}, fetch_list=[y])[0], wanted, rtol=1e-3, atol=1e-5)


def test_click_model_layers(exe):
    x, label = static.data("x", [None, 2]), static.data("label", [None, 1], "int64")
    fetches = [
        nn.nce(x, label, 5, param_attr=ones(), num_neg_samples=3),
        nn.data_norm(x, param_attr={"batch_size": 1, "batch_square": 1}),
    ]
    exe.run(static.default_startup_program())
    feed = {"x": np.float32([[0.1, 0.2]]), "label": [[1]]}
    (cost, first), (_, second) = (exe.run(feed=feed, fetch_list=fetches) for _ in range(2))
    assert cost.item() == pytest.approx(0.683, abs=1e-3)
    np.testing.assert_allclose(
        [first, second], [feed["x"], feed["x"] / 2 * np.sqrt(2 / (1 + feed["x"] ** 2))], rtol=1e-4
    )


def test_a_normalized_weight_starts_as_its_direction(exe):
    attr = static.WeightNormParamAttr(1, "w", paddle.nn.initializer.Constant(3.0))
    y = nn.fc(static.data("x", [1, 2]), 2, weight_attr=attr, bias_attr=False)
    assert [(p.name, p.shape) for p, _ in static.append_backward(y.sum())] == [("w_v", [2, 2]), ("w_g", [1, 2])]
    exe.run(static.default_startup_program())
    np.testing.assert_allclose(exe.run(feed={"x": X}, fetch_list=[y])[0], [[3, 3]], rtol=1e-6)


def test_metrics_accumulate_over_runs(exe):
    scores, label = static.data("scores", [None, 2]), static.data("label", [None, 1], "int64")
    fetches = [
        static.accuracy(scores, label),
        *static.auc(scores, label)[:2],
        static.ctr_metric_bundle(scores[:, 1:], label)[5],
    ]
    exe.run(static.default_startup_program())
    for chances, wanted in [([0.1, 0.6], [1, 1, 1, 2]), ([0.7, 0.8], [0.5, 0.75, 1, 4])]:
        feed = {"scores": np.float32([[1 - p, p] for p in chances]), "label": [[0], [1]]}
        assert [value.item() for value in exe.run(feed=feed, fetch_list=fetches)] == wanted


def differentiable_input():
    x = static.data("x", [None, 2])
    x.stop_gradient = False
    return x


def test_py_func_runs_forward_and_backward_but_cannot_be_saved(exe, tmp_path):
    x, y = differentiable_input(), static.default_main_program().current_block().create_var("y", [-1, 2], "float32")
    static.py_func(np.tanh, x, y, lambda y, dy: np.array(dy) * (1 - np.square(y)), skip_vars_in_backward_input=x)
    got, slope = exe.run(feed={"x": X}, fetch_list=[y, *static.gradients((y * 2).sum(), x)])
    np.testing.assert_allclose([got, slope], [np.tanh(X), 2 / np.cosh(X) ** 2], rtol=1e-5)
    with pytest.raises(ValueError, match=r"py_func \(at .*test_layers.py.*runs Python code"):
        static.save_inference_model(tmp_path / "net", [x], [y], exe)
    assert not list(tmp_path.iterdir())


def test_py_func_takes_a_list_for_its_outputs_and_refuses_none(exe):
    x, block = static.data("x", [None, 2]), static.default_main_program().global_block()
    doubled, missing = (block.create_var(name, [-1, 2], "float32") for name in "ab")
    static.py_func(lambda rows: [np.array(rows) * 2], x, [doubled])
    static.py_func(lambda rows: None, x, missing)
    np.testing.assert_array_equal(exe.run(feed={"x": X}, fetch_list=[doubled])[0], X * 2, strict=True)
    with pytest.raises(ValueError, match="returned 0"):
        exe.run(feed={"x": X}, fetch_list=[missing])


def test_the_slopes_of_channels_have_four_axes_whatever_the_input(exe):
    y = nn.prelu(static.data("x", [None, 2]), "channel")
    exe.run(static.default_startup_program())
    assert static.default_main_program().all_parameters()[0].shape == [1, 2, 1, 1]
    assert exe.run(feed={"x": X}, fetch_list=[y])[0].tolist() == [[2, -0.25]]


def test_static_pylayer_takes_the_written_gradient(exe):
    x = differentiable_input()
    y = nn.static_pylayer(paddle.exp, [x], lambda dy: dy * x * 3)
    np.testing.assert_array_equal(exe.run(feed={"x": X}, fetch_list=static.gradients(y.sum(), x))[0], X * 3)


def test_print_shows_values_and_gradients_as_often_as_asked(exe, capsys):
    x = differentiable_input()
    fetches = static.gradients((static.Print(x, first_n=1, message="look") * 5).sum(), x)
    for _ in range(2):
        exe.run(feed={"x": X}, fetch_list=fetches)
    lines = capsys.readouterr().out.splitlines()
    assert lines[:2] == ["Variable: x", "  - message: look"]
    assert [line for line in lines if "data" in line] == ["  - data: [2 -1]", "  - data: [5 5]"]


def test_a_program_lists_paddles_types_and_names():
    x = base.framework.default_main_program().global_block().create_var("x", [-1, 2], base.core.VarDesc.VarType.FP32)
    paddle.optimizer.Adam().minimize((nn.fc(x, 2, activation="relu") + 1).mean())
    program = base.default_main_program()
    assert {"matmul_v2", "relu", "elementwise_add", "reduce_mean", "adam"} < {
        op.type for op in program.global_block().ops
    }
    assert "matmul_v2(x, fc_0.w_0, fc_0.b_0)" in str(program)
    assert isinstance(x.dtype, base.core.VarDesc.VarType) and x.type == base.core.VarDesc.VarType.LOD_TENSOR
    with base.dygraph.guard():
        assert base.dygraph.to_variable(X).sum().item() == 1
    assert not paddle.in_dynamic_mode()


def test_a_loop_that_is_traced_again_makes_its_parameters_once(exe):
    x = static.data("x", [1, 2])
    [y] = nn.while_loop(
        lambda y: paddle.shape(y)[0] < 3, lambda y: paddle.concat([y, nn.fc(y[-1:], 2, weight_attr=ones())]), [x]
    )
    assert len(static.default_main_program().all_parameters()) == 2
    exe.run(static.default_startup_program())
    np.testing.assert_array_equal(exe.run(feed={"x": X}, fetch_list=[y])[0], [X[0], [1, 1], [2, 2]])


def test_attention_and_solve_do_not_guess_at_unknown_sizes(exe):
    def both(query, square, right):
        return [
            paddle.nn.functional.scaled_dot_product_attention(query, query, query),
            paddle.linalg.solve(square, right),
        ]

    rng = np.random.default_rng(0)
    feed = {
        name: rng.random(shape, "float32") for name, shape in (("q", (1, 3, 2, 4)), ("a", (2, 3, 3)), ("b", (3, 5)))
    }
    found = exe.run(feed=feed, fetch_list=both(*[static.data(name, [-1] * x.ndim) for name, x in feed.items()]))
    with paddle.base.dygraph.guard():
        expected = [y.numpy() for y in both(*map(paddle.to_tensor, feed.values()))]
    np.testing.assert_equal(found, expected)
