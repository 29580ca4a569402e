"""Values are checked against real Paddle's in tests/vision/test_detection.py."""

import numpy as np
from op_table import Row, fixed, floats, ints, positives, table

from oarlock.paddle.vision import ops

BOXES = fixed([[0.3, 0.6, 5.2, 4.9], [1.1, 1.2, 4.4, 6.3], [-1.0, 2.5, 3.0, 9.0]])
COUNTS, SIZES = fixed(np.int32([2, 1])), fixed(np.int32([[40, 60], [32, 32]]))
# The first two boxes share a cell and an anchor.
TRUTH = fixed([[[0.3, 0.4, 0.3, 0.4], [0.32, 0.41, 0.31, 0.38], [0.9, 0.9, 0.05, 0.1], [0, 0, 0, 0]]])
CORNERS = fixed(np.sort(np.random.default_rng(0).random((1, 9, 2, 2)), 2).reshape(1, 9, 4))


def row(function, *arguments, gradient=True, **keywords):
    return Row(function, None, *arguments, **keywords).but(gradient=gradient)


test_detection = table(
    row(ops.yolo_loss, floats(1, 14, 3, 4), TRUTH, ints(1, 4, high=2), [2, 3, 9, 9, 20, 20], [1, 2], 2, 0.3, 8),
    row(ops.yolo_box, floats(2, 14, 2, 3), SIZES, [4, 6, 9, 9], 2, 0.3, 8, gradient=False),
    row(ops.box_coder, BOXES, positives(3, 4), floats(2, 3, 4), "decode_center_size"),
    row(ops.prior_box, floats(1, 1, 2, 3), floats(1, 1, 8, 9), [2.0], [4.0], [2.0], gradient=False),
    row(ops.roi_align, floats(2, 3, 6, 6), BOXES, COUNTS, 2),
    row(ops.roi_pool, floats(2, 3, 6, 6), BOXES, COUNTS, 2),
    row(ops.psroi_pool, floats(2, 8, 6, 6), BOXES, COUNTS, 2),
    row(ops.deform_conv2d, floats(1, 2, 4, 4), floats(1, 8, 3, 3), floats(3, 2, 2, 2), mask=floats(1, 4, 3, 3)),
    row(ops.nms, BOXES, 0.3, floats(3), gradient=False),
    row(ops.multiclass_nms, CORNERS, positives(1, 3, 9), 0.5, 6, 5, gradient=False),
    row(ops.matrix_nms, CORNERS, positives(1, 3, 9), 0.5, 0.5, 6, 5, gradient=False),
    row(ops.generate_proposals, floats(2, 3, 1, 1), floats(2, 12, 1, 1), SIZES, BOXES, positives(3, 4), gradient=False),
    row(ops.distribute_fpn_proposals, BOXES, 1, 3, 2, 4, rois_num=COUNTS, gradient=False),
)
