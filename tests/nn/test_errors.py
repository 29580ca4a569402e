import pytest

from oarlock import paddle
from oarlock.paddle import nn
from oarlock.paddle.nn import functional as F


def ones(*shape):
    return paddle.ones(shape)


ints = paddle.to_tensor

MISTAKES = [
    (lambda: nn.Linear(3, 2)(ones(4, 5)), ValueError, r"linear: x has shape \[4, 5\]"),
    (lambda: nn.Linear(3, 2)([1, 2, 3]), TypeError, "Use paddle.to_tensor"),
    (lambda: nn.Conv2D(3, 2, 3)(ones(1, 4, 5, 5)), ValueError, "4 channels"),
    (lambda: nn.Conv2D(3, 2, 3)(ones(3, 5, 5)), ValueError, "must have 4 dimensions"),
    (lambda: nn.Conv2D(3, 2, 7)(ones(1, 3, 5, 5)), ValueError, "more than the padded input"),
    (lambda: nn.Conv2D(3, 2, 3, groups=2), ValueError, "do not divide"),
    (lambda: nn.Conv2DTranspose(1, 1, 3, 2)(ones(1, 1, 2, 2), [9, 9]), ValueError, "output size"),
    (lambda: nn.Conv1DTranspose(1, 1, 3, 2**40)(ones(1, 1, 2)), ValueError, "Check the stride"),
    (lambda: nn.BatchNorm2D(3)(ones(2, 4, 2, 2)), ValueError, "4 channels"),
    (lambda: nn.LayerNorm(3)(ones(2, 4)), ValueError, "does not end in"),
    (lambda: nn.GroupNorm(2, 3)(ones(2, 3, 2)), ValueError, "into 2 groups"),
    (lambda: nn.Embedding(3, 2)(ints([0, 3])), IndexError, "id 3 is out of range"),
    (lambda: nn.Embedding(3, 2)(ones(2)), TypeError, "must hold integers"),
    (lambda: F.max_pool2d(ones(1, 1, 2, 2), 5, 1), ValueError, "does not fit"),
    (lambda: F.max_pool2d(ones(1, 1, 2, 2), 2, 0), ValueError, "stride"),
    (lambda: F.max_unpool1d(ones(1, 1, 1), ints([[[9]]]), 2), IndexError, "9 is out of range"),
    (lambda: F.fractional_max_pool2d(ones(1, 1, 3, 3), 4), ValueError, "do not fit"),
    (lambda: F.dropout(ones(2), 1.5), ValueError, "between 0 and 1"),
    (lambda: F.softmax(ones(2), 1), ValueError, "axis 1"),
    (lambda: F.one_hot(ints([3]), 3), IndexError, "class 3"),
    (lambda: F.cross_entropy(ones(2, 3), ints([0, 3])), ValueError, "label 3 is out of range for 3 classes"),
    (lambda: F.cross_entropy(ones(2, 3), ints([0, -1])), ValueError, "label -1"),
    (lambda: F.cross_entropy(ones(2, 3), ints([0, 0.5])), ValueError, "whole numbers"),
    (lambda: F.cross_entropy(ones(2, 3), ones(2, 3)), ValueError, "soft_label=True"),
    (lambda: F.mse_loss(ones(2), ones(2), "avg"), ValueError, "reduction"),
    (lambda: F.binary_cross_entropy(ones(2) * 2, ones(2)), ValueError, "Apply a sigmoid"),
    (lambda: F.ctc_loss(ones(2, 1, 3), ints([[3]]), ints([2]), ints([1])), IndexError, "label 3"),
    (lambda: F.ctc_loss(ones(2, 1, 3), ints([[1]]), ints([5]), ints([1])), ValueError, "input length 5"),
    (lambda: F.rnnt_loss(ones(1, 2, 2, 3), ints([[1]]), ints([2]), ints([2])), ValueError, "label length 2"),
    (lambda: F.hsigmoid_loss(ones(1, 2), ints([4]), 4, ones(3, 2)), IndexError, "label 4"),
    (lambda: F.interpolate(ones(1, 1, 2, 2)), ValueError, "size or scale_factor"),
    (lambda: F.interpolate(ones(1, 1, 2), 4, mode="bilinear"), ValueError, "cannot resize"),
    (lambda: F.interpolate(ones(1, 1, 2, 2), scale_factor=0.1), ValueError, "output size"),
    (lambda: F.interpolate(ones(1, 1, 2, 2), 4, align_corners=True), ValueError, "align_corners"),
    (lambda: F.pad(ones(1, 1, 2), [2, 0], "reflect"), ValueError, "too short"),
    (lambda: F.pad(ones(2), [1, 2, 3]), ValueError, "pairs"),
    (lambda: F.pad(ones(2), 1), TypeError, "list of integers"),
    (lambda: nn.BatchNorm(1, act="relux")(ones(2, 1)), ValueError, "not the name of an activation"),
    (lambda: F.grid_sample(ones(1, 1, 2, 2), ones(1, 2, 2, 3)), ValueError, "does not list points"),
    (lambda: F.fold(ones(1, 4, 3), [3, 3], 2), ValueError, r"\[N, C \* 4, 4\]"),
    (lambda: F.pixel_shuffle(ones(1, 3, 2, 2), 2), ValueError, "3 channels"),
    (lambda: F.gather_tree(ints([[[0]]]), ints([[[1]]])), IndexError, "parent 1"),
    (lambda: nn.LSTM(2, 3)(ones(1, 4, 5)), ValueError, "input size is 2"),
    (lambda: nn.LSTM(2, 3)(ones(4, 2)), ValueError, "batch of sequences"),
    (lambda: nn.LSTM(2, 3)(ones(1, 4, 2), ones(1, 1, 3)), ValueError, "2 state"),
    (lambda: nn.GRU(2, 3, 2)(ones(1, 4, 2), ones(1, 1, 3)), ValueError, r"\[2, batch, size\]"),
    (lambda: nn.GRU(2, 3)(ones(2, 4, 2), ones(1, 3, 3)), ValueError, "2 sequences"),
    (lambda: nn.GRU(2, 3, direction="back"), ValueError, "direction"),
    (lambda: nn.MultiHeadAttention(5, 2), ValueError, "among 2 heads"),
    (lambda: F.scaled_dot_product_attention(*[ones(1, 2, 1, 2)] * 3, ones(3, 3)), ValueError, "broadcast"),
    (lambda: nn.utils.weight_norm(nn.utils.weight_norm(nn.Linear(1, 1))), ValueError, "already"),
    (lambda: nn.utils.vector_to_parameters(ones(3), nn.Linear(1, 1).parameters()), ValueError, "2 numbers"),
    (lambda: nn.Linear(1, 1, weight_attr=0.5), TypeError, "expected a ParamAttr"),
]


@pytest.mark.parametrize(("mistake", "error", "message"), MISTAKES, ids=[message for *_, message in MISTAKES])
def test_a_mistake_gets_a_clear_error(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
