import pytest

from oarlock import paddle
from oarlock.paddle import nn


class OfOne(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs["x" if isinstance(inputs, dict) else 0])


class OfTwo(nn.Linear):
    def forward(self, x, y):
        return super().forward(x + y)


@pytest.mark.parametrize("kind", [OfOne, OfTwo])
def test_a_list_or_a_dict_is_one_argument_unless_forward_needs_several(kind):
    x = paddle.ones([1, 2])
    for given in ([x, x], {"x": x, "y": x}):
        assert paddle.summary(kind(2, 3), input=given)["total_params"] == 9
