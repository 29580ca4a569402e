"""What must hold for any sizes, and of the random functions."""

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from oarlock import paddle
from oarlock.ops import resizing
from oarlock.paddle import nn
from oarlock.paddle.nn import functional as F

quick = settings(
    max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
sizes = st.integers(1, 40)


def assert_gradient_is_the_transpose(function, *shape):
    """For a linear function, <f(x), dy> equals <x, dx>."""
    x = paddle.randn(shape, "float64")
    x.stop_gradient = False
    y = function(x)
    dy = paddle.randn(y.shape, "float64")
    (dx,) = paddle.grad(y, x, dy)
    assert np.vdot(y.numpy(), dy.numpy()) == pytest.approx(np.vdot(x.numpy(), dx.numpy()), abs=1e-9)


@quick
@given(
    sizes,
    sizes | st.floats(0.1, 6),
    st.sampled_from(["nearest", "bilinear", "bicubic"]),
    st.booleans(),
    st.integers(0, 1),
    st.booleans(),
)
def test_resizing(size, target, mode, corners, align_mode, antialias):
    assume(isinstance(target, int) or size * target >= 1)
    wanted = {"size": (target, 2), "scale": None} if isinstance(target, int) else {"size": None, "scale": (target, 1)}
    options = {"align_corners": corners, "align_mode": align_mode, "antialias": antialias and mode != "nearest"}

    def resize(x):
        return resizing.interpolate(x, data_format="NCHW", mode=mode, **wanted, **options)

    assert_gradient_is_the_transpose(resize, 1, 1, size, 2)
    np.testing.assert_allclose(resize(paddle.ones([1, 1, size, 2])), 1, atol=1e-5)


@quick
@given(sizes, st.integers(1, 30), st.integers(1, 5), st.integers(0, 3), st.booleans(), st.booleans())
def test_average_pooling(size, kernel, stride, padding, exclusive, ceil_mode):
    assume(padding < kernel <= size + 2 * padding)
    assert_gradient_is_the_transpose(
        lambda x: F.avg_pool1d(x, kernel, stride, padding, exclusive, ceil_mode), 1, 2, size
    )
    assert_gradient_is_the_transpose(lambda x: F.adaptive_avg_pool1d(x, kernel), 1, 2, size)


@quick
@given(sizes, sizes, st.floats(0.01, 0.99))
def test_fractional_windows_cover_the_image(size, count, phase):
    assume(count <= size)
    y = F.fractional_max_pool2d(paddle.eye(size).reshape([1, size, 1, size]), [1, count], random_u=phase)
    assert y.numpy().sum(3).ravel().tolist() == [1] * size


def test_dropout_keeps_the_mean_and_reuses_its_mask_for_the_gradient():
    x = paddle.ones([100, 100])
    x.stop_gradient = False
    y = nn.Dropout(0.25)(x)
    y.sum().backward()
    assert (y.numpy() == 0).mean() == pytest.approx(0.25, abs=0.02) and y.numpy().mean() == pytest.approx(1, abs=0.03)
    np.testing.assert_array_equal(x.grad, y)
    assert nn.Dropout(0.25).eval()(x).equal_all(x) and not F.dropout(x, 1.0).numpy().any()


def test_channel_dropout_drops_whole_channels():
    y = F.dropout2d(paddle.ones([8, 3, 3, 8]), data_format="NHWC").numpy()
    assert set(y.sum((1, 2)).ravel()) == {0, 18}


def test_alpha_dropout_keeps_the_moments():
    y = F.alpha_dropout(paddle.randn([20000]), 0.3).numpy()
    assert (y.mean(), y.std()) == pytest.approx((0, 1), abs=0.03)


def test_hard_gumbel_samples_follow_the_probabilities():
    y = F.gumbel_softmax(paddle.to_tensor([0.2, 0.8]).log().expand([5000, 2]), hard=True).numpy()
    assert set(y.ravel()) == {0, 1} and y.mean(0) == pytest.approx([0.2, 0.8], abs=0.02)


def test_sampled_classes_include_the_labels():
    labels = paddle.to_tensor([7, 2, 7])
    remapped, classes = (x.numpy() for x in F.class_center_sample(labels, 10, 5))
    assert classes[remapped].tolist() == [7, 2, 7] and len(set(classes)) == 5


def test_adaptive_softmax_is_a_distribution_and_saves_its_tails():
    layer, x, labels = nn.AdaptiveLogSoftmaxWithLoss(8, 7, [2, 4], div_value=2.0), paddle.randn([3, 8]), [0, 6, 5]
    log_p = layer.log_prob(x).numpy()
    np.testing.assert_allclose(np.exp(log_p).sum(1), 1, rtol=1e-5)
    np.testing.assert_allclose(layer(x, paddle.to_tensor(labels))[0], log_p[range(3), labels], rtol=1e-5)
    assert layer.predict(x).tolist() == log_p.argmax(1).tolist() and len(layer.state_dict()) == 5


def test_a_response_window_may_be_far_wider_than_the_channels():
    y = F.local_response_norm(paddle.ones([1, 3, 1]), 2**40, alpha=2.0**40, beta=0.5)
    np.testing.assert_allclose(y, 0.5, rtol=1e-6)


def test_a_batch_of_ignored_labels_has_no_loss():
    x = paddle.to_tensor([[1.0, -np.inf]], stop_gradient=False)
    loss = F.cross_entropy(x, paddle.to_tensor([-100]))
    loss.backward()
    assert loss.item() == 0 and x.grad.tolist() == [[0, 0]]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_layers_keep_a_half_type(dtype):
    net = nn.Sequential(
        nn.Conv1D(2, 4, 1),
        nn.GroupNorm(2, 4),
        nn.Upsample(4, mode="linear"),
        nn.MultiHeadAttention(4, 2),
        nn.LSTM(4, 2),
    )
    x = paddle.randn([2, 2, 3])
    expected = net(x)[0].numpy()
    y = net.to(dtype=dtype)(x.astype(dtype))[0]
    y.sum().backward()
    assert {y.dtype.name, *[parameter.grad.dtype.name for parameter in net.parameters()]} == {dtype}
    np.testing.assert_allclose(y.astype("float32"), expected, atol=0.03)
