import io

import numpy as np
import pytest
from op_table import on_reference
from paddle_results import matches_paddle
from PIL import Image
from vision import detection_cases

from oarlock import paddle
from oarlock.paddle.vision import ops

test_matches_paddle = matches_paddle(detection_cases)
BOXES = [[0.0, 0, 4, 4], [1, 1, 4, 4], [5, 5, 8, 8], [9, 9, 12, 12]]


@pytest.fixture(autouse=True)
def without_compiling():
    with on_reference():
        yield


def test_deform_conv2d_with_no_offsets_is_conv2d():
    paddle.seed(0)
    x, layer = paddle.randn([2, 4, 6, 5]), ops.DeformConv2D(4, 6, 3, 2, 1, groups=2)
    expected = paddle.nn.functional.conv2d(x, layer.weight, layer.bias, 2, 1, groups=2)
    np.testing.assert_allclose(layer(x, paddle.zeros([2, 18, 3, 3])), expected, atol=1e-5)


def test_nms_applies_top_k_without_categories():
    assert ops.nms(paddle.to_tensor(BOXES), 0.3, paddle.to_tensor([0.1, 0.9, 0.5, 0.3]), top_k=2).tolist() == [1, 2]


@pytest.mark.parametrize("layer", [ops.RoIAlign, ops.RoIPool, ops.PSRoIPool])
def test_pooling_no_boxes_and_huge_ones(layer):
    x = paddle.ones([1, 4, 5, 5])
    assert layer(2)(x, paddle.zeros([0, 4]), paddle.to_tensor([0])).shape[::2] == [0, 2]
    assert np.isfinite(layer(2)(x, paddle.to_tensor([[-1e12, 0, 1e12, 1e12]]), paddle.to_tensor([1]))).all()


def test_nothing_passes_the_score_threshold():
    rows, counts, _ = ops.multiclass_nms(paddle.to_tensor([BOXES]), paddle.zeros([1, 3, 4]), 0.5, 10, 10)
    assert (rows.shape, counts.tolist()) == ([0, 6], [0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, b: ops.roi_align(x, b, paddle.to_tensor([3]), 2), "4 boxes"),
        (lambda x, b: ops.roi_pool(x, b * float("nan"), paddle.to_tensor([4]), 2), "finite"),
        (lambda x, b: ops.psroi_pool(x, b, paddle.to_tensor([4]), 2), "multiple of 4"),
        (lambda x, b: ops.nms(b[:, :3]), r"\[count, 4\]"),
        (lambda x, b: ops.yolo_box(x, b[:1, :2], [1, 2], 3, 0.1, 8), "1 anchors and 3 classes"),
        (lambda x, b: ops.deform_conv2d(x, x, paddle.ones([2, 7, 1, 1])), "offset must have shape"),
        (
            lambda x, b: ops.yolo_loss(x, b[None] / 20, paddle.to_tensor([[0, 1, 2, 0]]), [1, 2], [0], 2, 0.5, 8),
            "label 2",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, IndexError), match=message):
        call(paddle.ones([1, 7, 4, 4]), paddle.to_tensor(BOXES))


def test_reading_a_jpeg(tmp_path):
    Image.new("RGB", (6, 4), (200, 10, 10)).save(file := io.BytesIO(), "JPEG")
    (tmp_path / "red.jpg").write_bytes(file.getvalue())
    data = ops.read_file(str(tmp_path / "red.jpg"))
    np.testing.assert_allclose(ops.decode_jpeg(data)[:, 0, 0], [200, 10, 10], atol=3)
    assert ops.decode_jpeg(data, "gray").shape == [1, 4, 6]
    with pytest.raises(ValueError, match="JPEG"):
        ops.decode_jpeg(data[:20])
