"""Layers that are traced with unknown sizes, saved and loaded give the eager bits at any size."""

import numpy as np
import pytest

from oarlock import paddle
from oarlock.paddle import nn
from oarlock.paddle.nn import functional as F


class Calling(nn.Layer):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.LayerList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def pyramid(x):
    small = F.interpolate(F.adaptive_avg_pool2d(x, 3), scale_factor=1.5, mode="bicubic")
    return F.interpolate(small, paddle.shape(x)[2:], mode="bilinear") + F.interpolate(small, x.shape[2:])


def warp(x):
    theta = x[:, :2, 0, :3]
    return F.grid_sample(x, F.affine_grid(theta, paddle.shape(x)))


def search(x, cell, embedding, head):
    return nn.dynamic_decode(nn.BeamSearchDecoder(cell, 0, 1, 2, embedding, head), x[:, 0], max_step_num=2)[0]


def resample():
    return nn.Sequential(
        nn.Upsample(scale_factor=4.5), nn.PixelUnshuffle(9), nn.PixelShuffle(3), nn.Pad2D(1, "reflect"), nn.Unfold(2)
    )


IMAGES, SEQUENCES = ([None, 4, None, None], [2, 4, 4, 6]), ([None, None, 4], [2, 3, 4])
NETWORKS = {
    "pyramid": (lambda: Calling(pyramid), *IMAGES),
    "warp": (lambda: Calling(warp), *IMAGES),
    "resample": (resample, *IMAGES),
    "temporal_shift": (lambda: Calling(lambda x: F.temporal_shift(x, 2)), *IMAGES),
    "weight_norm": (lambda: nn.utils.weight_norm(nn.Linear(4, 2)), *SEQUENCES),
    "spectral_norm": (lambda: nn.utils.spectral_norm(nn.Linear(4, 2)), *SEQUENCES),
    "lstm": (lambda: Calling(lambda x, net: net(x)[0], nn.LSTM(4, 2, direction="bidirect")), *SEQUENCES),
    "transformer": (lambda: Calling(lambda x, net: net(x, x), nn.Transformer(4, 2, 1, 1, 4)), *SEQUENCES),
    "beam_search": (lambda: Calling(search, nn.GRUCell(4, 4), nn.Embedding(3, 4), nn.Linear(4, 3)), *SEQUENCES),
}


@pytest.mark.parametrize(("make", "spec", "shape"), NETWORKS.values(), ids=NETWORKS)
def test_a_saved_network_gives_the_eager_bits(make, spec, shape, tmp_path, compiled):
    net, x = make().eval(), paddle.randn(shape)
    paddle.jit.save(net, tmp_path / "net", [paddle.static.InputSpec(spec)])
    np.testing.assert_array_equal(paddle.jit.load(tmp_path / "net")(x), net(x))


def test_reparametrised_weights_start_up_in_a_program(compiled):
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program(), startup := paddle.static.Program()):
            fill = nn.initializer.Constant(2.0)
            layers = [norm(nn.Linear(1, 1, fill)) for norm in (nn.utils.weight_norm, nn.utils.spectral_norm)]
            x = paddle.static.data("x", [1, 1])
            ys, executor = [layer(x) for layer in layers], paddle.static.Executor()
            executor.run(startup)
            found = executor.run(feed={"x": np.ones((1, 1), "float32")}, fetch_list=ys)
    finally:
        paddle.disable_static()
    assert [y.item() for y in found] == pytest.approx([2, 1])
