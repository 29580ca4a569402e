import numpy as np

ANCHORS = [10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119]
# Centres and sizes. No two share a cell, where Paddle's gradient is wrong. The zeros are padding.
TRUTH = [
    [[0.1, 0.2, 0.1, 0.1], [0.6, 0.4, 0.25, 0.2], [0.8, 0.9, 0.5, 0.8], [0, 0, 0, 0]],
    [[0.4, 0.6, 0.12, 0.25], [0.9, 0.1, 0.3, 0.15], [0, 0, 0, 0], [0.3, 0.9, 0.25, 0.5]],
]


def boxes(k, *shape, extent=20):
    corner = k.rng.uniform(-0.1 * extent, 0.7 * extent, (*shape, 2))
    return k.tensor(np.concatenate([corner, corner + k.rng.uniform(0.1, 0.6, (*shape, 2)) * extent], -1))


def ops(k):
    return k.paddle.vision.ops


def yolo_loss(k, scored=False, **options):
    inputs = k.weights(2, 21, 4, 4), k.tensor(TRUTH), k.ints(2, 4, high=2)
    return ops(k).yolo_loss(
        *inputs, ANCHORS, [1, 2, 3], 2, 0.3, 32, k.floats(2, 4, low=0) if scored else None, **options
    )


def yolo_box(k, channels, **options):
    sizes = k.tensor([[90, 130], [64, 50]], "int32")
    return ops(k).yolo_box(k.floats(2, channels, 3, 4, low=-2, high=2), sizes, ANCHORS[6:10], 2, 0.4, 16, **options)


def priors(k, *sizes, **options):
    return ops(k).prior_box(k.floats(1, 2, 2, 3), k.floats(1, 3, 20, 33), *sizes, **options)


def pooled(k, name, channels, *options):
    inputs = k.weights(3, channels, 7, 9), boxes(k, 5), k.tensor([2, 0, 3], "int32")
    return getattr(ops(k), name)(*inputs, (2, 3), 0.5, *options)


def deformed(k, grid, taps, masked, groups=1, deformable_groups=1, **options):
    x, weight, count = k.weights(2, 4, 5, 6), k.weights(6, 4 // groups, *taps), deformable_groups * taps[0] * taps[1]
    offset, mask = k.weights(2, 2 * count, *grid, low=-2, high=2), k.weights(2, count, *grid) if masked else None
    options |= {"groups": groups, "deformable_groups": deformable_groups}
    return ops(k).deform_conv2d(x, offset, weight, k.weights(6), mask=mask, **options)


def multiclass(k, shape, scores, counts, *limits):
    return k.paddle._C_ops.multiclass_nms3(boxes(k, *shape), k.floats(*scores, low=0), counts, *limits)


def matrix(k, **options):
    return ops(k).matrix_nms(boxes(k, 2, 12), k.floats(2, 3, 12, low=0), 0.2, 0.3, 8, 10, return_index=True, **options)


def proposals(k, **options):
    inputs = k.floats(2, 3, 3, 4), k.floats(2, 12, 3, 4), k.tensor([[18, 20], [12, 15]]), boxes(k, 3, 4, 3)
    return ops(k).generate_proposals(*inputs, k.floats(3, 4, 3, 4, low=0), 30, 9, return_rois_num=True, **options)


CASES = {
    "yolo_loss": yolo_loss,
    "yolo_loss scored": lambda k: yolo_loss(k, True, use_label_smooth=False, scale_x_y=1.2),
    "yolo_box": lambda k: yolo_box(k, 14),
    "yolo_box aware": lambda k: yolo_box(k, 16, clip_bbox=False, scale_x_y=1.1, iou_aware=True, iou_aware_factor=0.4),
    "prior_box": lambda k: priors(k, [4.0, 8.0], [9.0, 12.0], [1.0, 2.0, 0.5, 3.0], flip=True, clip=True),
    "prior_box ordered": lambda k: priors(k, 4.0, [9.0], 2.0, steps=[7.0, 5.0], min_max_aspect_ratios_order=True),
    "encode": lambda k: ops(k).box_coder(boxes(k, 3), k.floats(3, 4, low=0.1), boxes(k, 2)),
    "encode pixels": lambda k: ops(k).box_coder(boxes(k, 3), [0.1, 0.2, 0.3, 0.4], boxes(k, 2), box_normalized=False),
    "decode": lambda k: ops(k).box_coder(boxes(k, 3), k.floats(3, 4), k.floats(2, 3, 4), "decode_center_size"),
    "decode rows": lambda k: ops(k).box_coder(
        boxes(k, 2), k.floats(2, 4), k.floats(2, 3, 4), "decode_center_size", False, 1
    ),
    "roi_align": lambda k: pooled(k, "roi_align", 2),
    "roi_align sampled": lambda k: pooled(k, "roi_align", 2, 2, False),
    "roi_pool": lambda k: pooled(k, "roi_pool", 2),
    "psroi_pool": lambda k: pooled(k, "psroi_pool", 12),
    "deform_conv2d": lambda k: deformed(k, (5, 6), (3, 3), False, padding=1),
    "deform_conv2d grouped": lambda k: deformed(
        k, (3, 4), (3, 2), True, 2, 2, stride=[2, 1], padding=[1, 0], dilation=[1, 2]
    ),
    "nms": lambda k: ops(k).nms(boxes(k, 30), 0.2),
    "nms scored": lambda k: ops(k).nms(boxes(k, 30), 0.2, k.floats(30)),
    "nms by category": lambda k: ops(k).nms(boxes(k, 40), 0.1, k.floats(40), k.ints(40, high=3), [0, 2], 9),
    "multiclass_nms": lambda k: multiclass(k, (2, 30), (2, 3, 30), None, 0.2, 20, 12, 0.2, False, 1.0, 0),
    "multiclass_nms eta": lambda k: multiclass(k, (1, 40), (1, 2, 40), None, 0.1, -1, -1, 0.7, True, 0.6, -1),
    "multiclass_nms flat": lambda k: multiclass(
        k, (20, 3), (20, 3), k.tensor([8, 12], "int32"), 0.3, -1, -1, 0.2, True, 1.0, 0
    ),
    "matrix_nms": matrix,
    "matrix_nms gaussian": lambda k: matrix(k, use_gaussian=True, background_label=-1, normalized=False),
    "generate_proposals": lambda k: proposals(k, min_size=2.0, nms_thresh=0.3),
    "generate_proposals pixels": lambda k: proposals(k, pixel_offset=True, nms_thresh=0.7, eta=0.8),
    "distribute_fpn_proposals": lambda k: ops(k).distribute_fpn_proposals(
        boxes(k, 12, extent=600), 2, 5, 4, 224, True, k.tensor([5, 7], "int32")
    ),
}
