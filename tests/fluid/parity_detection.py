"""Parity cases for two-stage detectors and RetinaNet, on two images with three objects and one."""

import numpy as np
from parity_cases import static, without_gradients

BOXES = np.array([[2, 3, 20, 22], [10, 5, 30, 19], [4, 10, 15, 30], [1, 1, 14, 12]], "float32")
BY_IMAGE = [[3, 1]]


def truths(k):
    """Return the boxes, their classes, which are crowds, and the images' sizes and scales."""
    columns = [k.given(np.c_[x], "int32", BY_IMAGE) for x in ([1, 2, 2, 1], [0, 1, 0, 0])]
    return [k.given(BOXES, None, BY_IMAGE), *columns, k.given([[32, 32, 1], [32, 30, 2]], "float32")]


def anchors(k, L):
    made = L.anchor_generator(k.fixed(1, 1, 4, 4), [12.0, 20.0], [0.5, 1.0], stride=[8.0, 8.0])
    return [L.reshape(x, [-1, 4]) for x in made]


def sampled(k, L, **options):
    boxes, classes, is_crowd, info = truths(k)
    near = BOXES[[0, 1, 2, 0, 2, 0, 3, 3, 3, 3]] * np.c_[[1] * 6 + [2] * 4]
    rois = k.given(near + np.arange(40).reshape(10, 4) % 7, "float32", [[6, 4]])
    options = dict(fg_thresh=0.5, class_nums=3, use_random=False, **options)
    return L.generate_proposal_labels(rois, classes, is_crowd, boxes, info, 6, 0.5, **options)


@static
def rpn_target_assign(k, L):
    boxes, _, is_crowd, info = truths(k)
    inputs = [k.x(2, 64, 4), k.x(2, 64, 1), *anchors(k, L), boxes, is_crowd, info]
    return [L.rpn_target_assign(*inputs, 40, straddle, 0.1, 0.5, 0.45, False) for straddle in (0.0, -1.0)]


@static
def retinanet_target_assign(k, L):
    return L.retinanet_target_assign(k.x(2, 64, 4), k.x(2, 64, 2), *anchors(k, L), *truths(k), 2)


@without_gradients
def generate_proposal_labels(k, L):
    return sampled(k, L), sampled(k, L, is_cls_agnostic=True, is_cascade_rcnn=True)


@without_gradients
def generate_mask_labels(k, L):
    (_, classes, is_crowd, info), (rois, labels) = truths(k), sampled(k, L)[:2]
    stars = np.random.RandomState(0).uniform(-0.2, 1.2, (5, 7, 2))
    owners = BOXES[[0, 0, 1, 2, 3], None]
    corners = (owners[..., :2] + stars * (owners[..., 2:] - owners[..., :2])).reshape(-1, 2)
    outlines = k.given(corners, "float32", [[3, 1], [2, 1, 1, 1], [7] * 5])
    return L.generate_mask_labels(info, classes, is_crowd, outlines, rois, labels, 3, 14)


@without_gradients
def box_decoder_and_assign(k, L):
    variance = k.given([0.5, 0.5, 2, 2], "float32", known=True)
    return L.box_decoder_and_assign(k.boxes(5, scale=30), variance, k.x(5, 12), k.plus(5, 3), 1.0)


@without_gradients
def retinanet_detection_output(k, L):
    levels = [(k.x(2, n, 4, low=-0.3, high=0.3), k.plus(2, n, 3), k.boxes(n, scale=32, known=True)) for n in (9, 4)]
    return L.retinanet_detection_output(*map(list, zip(*levels)), truths(k)[3], 0.6, 8, 9, 0.1)


@static
def psroi_pool(k, L):
    return L.reshape(L.psroi_pool(k.x(2, 8, 6, 6), k.boxes(3, scale=11, lengths=[[1, 2]]), 2, 0.5, 2, 2), [-1])


@without_gradients
def prroi_pool(k, L):
    return L.reshape(L.prroi_pool(k.x(2, 2, 6, 5), k.boxes(3, scale=11, lengths=[[1, 2]]), 0.5, 2, 3), [-1])


@without_gradients
def detection_map(k, L):
    k.runs, at, noise = 2, [0, 0, 1, 2, 2, 1, 3, 3], np.random.RandomState(0).uniform(-0.15, 0.15, (8, 5))
    rows = np.c_[[1, 1, 2, 2, 2, 1, 1, 2], noise[:, 0] + 0.5, BOXES[at] / 32 + noise[:, 1:] / 2]
    found, boxes = k.given(rows, "float32", [[6, 2]]), k.given(BOXES / 32, None, BY_IMAGE)
    _, classes, is_hard, _ = truths(k)
    options = [(True, "integral"), (False, "11point")]
    return [k.fluid.metrics.DetectionMAP(found, classes, boxes, is_hard, 3, 0, 0.5, *x).get_map_var() for x in options]
