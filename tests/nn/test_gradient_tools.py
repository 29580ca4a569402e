"""Clipping, weight decay and reparametrised weights."""

import copy

import numpy as np
import pytest

from oarlock import paddle
from oarlock.paddle import nn
from oarlock.paddle.regularizer import L1Decay, L2Decay


def with_gradient(gradient, value=0.0, **attr):
    attr = paddle.ParamAttr(initializer=nn.initializer.Constant(value), **attr)
    parameter = paddle.create_parameter([len(gradient)], "float32", attr=attr)
    (parameter * paddle.to_tensor(gradient, "float32")).sum().backward()
    return parameter


def steps(parameters, **options):
    before = nn.utils.parameters_to_vector(parameters)
    paddle.optimizer.SGD(1.0, parameters, **options).step()
    return (before - nn.utils.parameters_to_vector(parameters)).tolist()


@pytest.mark.parametrize(
    ("clip", "expected"),
    [
        (nn.ClipGradByValue(3.5), [3, -3.5, 3.5]),
        (nn.ClipGradByNorm(10.0), [3, -4, 10]),
        (nn.ClipGradByGlobalNorm(1.3), [0.3, -0.4, 1.2]),
        (nn.ClipGradByGlobalNorm(20.0), [3, -4, 12]),
    ],
)
def test_clipping_leaves_out_parameters_that_opt_out(clip, expected):
    parameters = [with_gradient([3, -4]), with_gradient([12]), with_gradient([99], need_clip=False)]
    assert steps(parameters, grad_clip=clip) == pytest.approx([*expected, 99], rel=1e-5)


def test_a_parameters_own_regularizer_wins():
    parameters = [with_gradient([1], -2.0), with_gradient([1], -2.0, regularizer=L1Decay(0.25))]
    assert steps(parameters, weight_decay=L2Decay(0.1)) == pytest.approx([0.8, 0.75])


@pytest.mark.parametrize(("power", "norm"), [(2, 13), (1, 19), (float("inf"), 12)])
def test_clip_grad_norm_in_place(power, norm):
    parameters = [with_gradient([3, -4]), with_gradient([12]), paddle.create_parameter([1], "float32")]
    assert nn.utils.clip_grad_norm_(parameters, norm / 2, power).item() == pytest.approx(norm)
    assert steps(parameters) == pytest.approx([1.5, -2, 6, 0], rel=1e-5)


def test_clip_grad_norm_can_refuse_infinities():
    with pytest.raises(RuntimeError, match="norm is inf"):
        nn.utils.clip_grad_norm_(with_gradient([np.inf]), 1.0, error_if_nonfinite=True)


def test_clip_grad_value_in_place():
    nn.utils.clip_grad_value_(parameter := with_gradient([3, -4, 1]), 2)
    assert parameter.grad.tolist() == [2, -2, 1]


def test_parameters_round_trip_through_a_vector():
    source, target = nn.Conv1D(2, 3, 2), nn.Conv1D(2, 3, 2)
    vector = nn.utils.parameters_to_vector(source.parameters())
    np.testing.assert_array_equal(vector[:12], source.weight.numpy().ravel())
    nn.utils.vector_to_parameters(vector, target.parameters())
    np.testing.assert_array_equal(target.weight, source.weight)


@pytest.mark.parametrize("dim", [0, 2, None])
def test_weight_norm_goes_on_and_off_without_changing_results(dim):
    layer, x = nn.Conv1D(2, 3, 2), paddle.rand([1, 2, 4])
    plain = layer(x).numpy()
    nn.utils.weight_norm(layer, dim=dim)
    assert list(layer.state_dict()) == ["bias", "weight_v", "weight_g"]
    np.testing.assert_allclose(layer(x), plain, atol=1e-6)
    twin = copy.deepcopy(layer)
    layer.weight_g.set_value(layer.weight_g * 2)
    nn.utils.remove_weight_norm(layer)
    assert list(layer.state_dict()) == ["bias", "weight"]
    np.testing.assert_allclose(layer(x), plain * 2, atol=1e-6)
    np.testing.assert_allclose(twin(x), plain, atol=1e-6)


def test_spectral_norm_converges_in_training_and_holds_still_after():
    layer, x = nn.utils.spectral_norm(nn.Linear(3, 4), n_power_iterations=10), paddle.rand([2, 3])
    sum(layer(x).sum() for _ in range(5)).backward()
    assert np.linalg.norm(layer.weight.numpy(), 2) == pytest.approx(1, rel=1e-4)
    assert [name for name, x in layer.named_parameters() if x.grad is not None] == ["bias", "weight_orig"]
    layer.weight_u.set_value(np.ones(4, "float32"))
    layer.eval()(x)
    assert layer.weight_u.tolist() == [1] * 4


def test_the_spectral_norm_layer_divides_by_the_largest_singular_value():
    weight = paddle.to_tensor([[[3.0], [0]], [[0], [-1]]])
    np.testing.assert_allclose(nn.SpectralNorm([2, 2, 1], 1, 12)(weight), weight.numpy() / 3, atol=1e-5)
