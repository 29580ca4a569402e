import math

import numpy as np
import pytest

from oarlock import paddle
from oarlock.paddle import nn
from oarlock.paddle.nn import functional as F
from oarlock.paddle.nn import initializer as rules


def drawn(rule, *shape):
    return paddle.create_parameter(shape, "float32", default_initializer=rule).numpy()


@pytest.mark.parametrize(
    ("rule", "shape", "mean", "deviation"),
    [
        (rules.Normal(1.0, 2.0), (200, 100), 1, 2),
        (rules.Uniform(2.0, 5.0), (200, 100), 3.5, math.sqrt(0.75)),
        (rules.TruncatedNormal(), (200, 100), 0, 0.8796),
        (rules.XavierUniform(), (200, 100), 0, math.sqrt(2 / 300)),
        (rules.XavierNormal(gain=2.0), (50, 40, 3, 3), 0, 2 * math.sqrt(2 / 810)),
        (rules.KaimingNormal(), (200, 100), 0, math.sqrt(2 / 200)),
        (rules.KaimingUniform(mode="fan_out"), (50, 40, 3, 3), 0, math.sqrt(2 / 450)),
        (rules.KaimingNormal(negative_slope=1.0, nonlinearity="leaky_relu"), (50, 40, 3, 3), 0, math.sqrt(1 / 360)),
        (lambda x: nn.init.kaiming_uniform_(x, math.sqrt(5)), (200, 100), 0, math.sqrt(1 / 600)),
    ],
)
def test_moments(rule, shape, mean, deviation):
    values = drawn(rule, *shape)
    assert values.mean() == pytest.approx(mean, abs=0.03 * deviation)
    assert values.std() == pytest.approx(deviation, rel=0.03)


def test_a_far_tail_is_drawn_without_piling_up_at_its_bound():
    values = drawn(rules.TruncatedNormal(a=5.0, b=6.0), 2000)
    assert values.min() >= 5 and values.max() <= 6 and values.mean() == pytest.approx(5.18, abs=0.02)


def test_the_seed_fixes_the_values():
    def weight(seed):
        paddle.seed(seed)
        return nn.Conv2D(2, 2, 3).weight.tolist()

    assert weight(3) == weight(3) != weight(4)


@pytest.mark.parametrize("shape", [(3, 8), (8, 3), (4, 2, 3)])
def test_orthogonal(shape):
    matrix = drawn(rules.Orthogonal(2.0), *shape).reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-5)


def test_dirac_passes_the_input_through():
    x = paddle.rand([1, 4, 5])
    np.testing.assert_allclose(nn.Conv1D(4, 4, 3, padding=1, groups=2, weight_attr=rules.Dirac(2))(x), x)


def test_bilinear_makes_a_transposed_convolution_interpolate():
    x = paddle.rand([1, 1, 4, 4])
    grown = nn.Conv2DTranspose(1, 1, 4, 2, 1, weight_attr=rules.Bilinear())(x)
    expected = F.interpolate(x, scale_factor=2, mode="bilinear")
    np.testing.assert_allclose(grown[..., 1:-1, 1:-1], expected[..., 1:-1, 1:-1], atol=1e-6)


def test_assign_keeps_a_filter_in_its_layout():
    values = np.arange(24, dtype="float32").reshape(2, 3, 2, 2)
    assigned, plain = (nn.Conv2D(3, 2, 2, weight_attr=attr).weight for attr in (rules.Assign(values), None))
    np.testing.assert_array_equal(assigned, values)
    assert assigned._array.spec == plain._array.spec


def test_the_global_initializer_yields_only_to_a_param_attr():
    rules.set_global_initializer(rules.Constant(2.0), rules.Constant(3.0))
    try:
        layer, own = nn.Conv1D(1, 1, 1), nn.Linear(1, 1, rules.Constant(4.0))
    finally:
        rules.set_global_initializer(None)
    assert [x.item() for x in (layer.weight, layer.bias, own.weight, nn.Linear(1, 1).bias)] == [2, 3, 4, 0]


def test_init_functions_fill_in_place():
    weight = nn.Linear(2, 3).weight
    assert nn.init.eye_(weight) is weight and weight.tolist() == [[1, 0, 0], [0, 1, 0]]
    assert nn.init.constant_(weight, 2.0).numpy().sum() == 12 and weight.is_leaf and not weight.stop_gradient
