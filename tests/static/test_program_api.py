import copy

import numpy as np
import pytest

from oarlock import paddle
from oarlock.paddle import nn, static

X = np.float32([[2, -1]])


def test_a_block_can_be_built_by_paddles_operator_names(exe):
    block, x = static.default_main_program().global_block(), static.data("x", [None, 2])
    weight = block.create_parameter(name="w", shape=[2, 1], dtype="float32", initializer=nn.initializer.Constant(3.0))
    product, y = block.create_var("product"), block.create_var("y")
    block.append_op("mul", {"X": x, "Y": "w"}, {"Out": product})
    block.append_op("scale", {"X": [product]}, {"Out": [y]}, {"scale": 2.0, "bias": 1.0})
    assert y.shape == [-1, 1]
    assert [(op.input("X"), op.input("Y")) for op in block.ops if op.type == "matmul_v2"] == [(["x"], ["w"])]
    exe.run(static.default_startup_program())
    got, slope = exe.run(feed={"x": X}, fetch_list=[y, *static.gradients(y, weight)])
    assert (got.item(), slope.tolist()) == (7, (2 * X.T).tolist())
    block.append_op("transpose2", {"X": x}, {"Out": (turned := block.create_var("turned"))}, {"axis": (1, 0)})
    assert turned.shape == [2, -1]
    with pytest.raises(NotImplementedError, match="no operator 'warp'"):
        block.append_op("warp")


def test_a_persistable_variable_lives_in_the_scope(exe):
    total = static.default_main_program().global_block().create_var("total", [1], "float32", persistable=True)
    paddle.assign(total + 1, total)
    static.global_scope().var("total").get_tensor().set(np.float32([5]), paddle.CPUPlace())
    assert [exe.run(fetch_list=[total])[0].item() for _ in range(2)] == [6, 7]
    other = static.Scope()
    total.set_value(np.float32([1]), other)
    assert [np.array(total.get_value(scope)).item() for scope in (other, None)] == [1, 7]


def test_parameters_count_as_variables_and_programs_can_be_copied(exe):
    layer = nn.Linear(2, 1)
    y = static.setitem(layer(static.data("x", [None, 2])), 0, 4.0)
    assert isinstance(layer.weight, static.Variable) and layer.weight.is_parameter and not y.is_parameter
    assert not layer.weight.numpy().any() and static.Variable.astype is paddle.Tensor.astype
    exe.run(static.default_startup_program())
    main = static.default_main_program()
    for twin in (copy.deepcopy(main), static.Program.parse_from_string(main.desc.serialize_to_string())):
        assert exe.run(twin, {"x": X}, [y.name])[0].item() == 4


def test_what_only_a_stopped_variable_depends_on_is_not_trained(exe):
    x, policy, target = static.data("x", [None, 2]), nn.Linear(2, 1), nn.Linear(2, 1)
    best = target(x).max()
    best.stop_gradient = True
    optimizer = paddle.optimizer.Adam(0.5)
    _, pairs = optimizer.minimize((policy(x) - best).square().mean())
    assert [parameter.name for parameter, _ in pairs] == [policy.weight.name, policy.bias.name]
    exe.run(static.default_startup_program())
    assert exe.run(feed={"x": X}, fetch_list=[optimizer._global_learning_rate()])[0].item() == 0.5


def test_assert_shows_its_data(exe):
    x = static.data("x", [None, 2])
    static.nn.control_flow.Assert(x.sum() > 0, [x])
    exe.run(feed={"x": X})
    with pytest.raises(ValueError, match=r"x is \[-2.0, 1.0\].*test_program_api.py"):
        exe.run(feed={"x": -X})


def test_base_and_its_core_pass_on_the_usual_names():
    base = paddle.base
    for name in ("CPUPlace", "CUDAPlace", "IPUPlace", "is_compiled_with_cuda", "is_compiled_with_xpu"):
        assert getattr(base.core, name) is getattr(base, name) is getattr(paddle, name)
    assert base.compiler.BuildStrategy is base.core.BuildStrategy is static.BuildStrategy
    assert base.core.default_cpu_generator() is paddle.seed(3)
