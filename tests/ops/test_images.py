import numpy as np
import scipy.ndimage
from numpy.lib.stride_tricks import sliding_window_view
from op_table import Row, floats, table

from oarlock.paddle.nn import functional as F

IMAGE = floats(2, 3, 5, 6)


def windows(x, size, stride=1, padding=0, fill=0.0):
    """Return [N, C, *windows, *taps]."""
    rank = x.ndim - 2
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * rank, constant_values=fill)
    return sliding_window_view(x, (size,) * rank, range(2, x.ndim))[
        (..., *[slice(None, None, stride)] * rank, *[slice(None)] * rank)
    ]


def conv(x, w, b, stride, padding):
    space = list(range(3, x.ndim + 1))
    taps = [axis + 3 for axis in space]
    y = np.einsum(windows(x, w.shape[2], stride, padding), [0, 1, *space, *taps], w, [2, 1, *taps], [0, 2, *space])
    return y + b.reshape(-1, *[1] * len(space))


def conv_transpose(x, w, b, stride):
    spread = np.zeros((*x.shape[:2], *[(size - 1) * stride + 1 for size in x.shape[2:]]))
    spread[(..., *[slice(None, None, stride)] * (x.ndim - 2))] = x
    return conv(spread, np.flip(w.swapaxes(0, 1), range(2, w.ndim)), b, 1, w.shape[2] - 1)


def zoom(x, size, **options):
    factors = [1, 1, *np.divide(size, x.shape[2:])]
    return scipy.ndimage.zoom(x, factors, order=1, mode="nearest", grid_mode=not options.get("align_corners"))


def channels_last(function):
    return lambda x, *arguments, data_format, **options: np.moveaxis(
        function(np.moveaxis(x, -1, 1), *arguments, **options), 1, -1
    )


def pad(x, widths, mode):
    pairs = [(0, 0), (0, 0), widths[2:], widths[:2]]
    return np.pad(x, pairs, {"replicate": "edge", "circular": "wrap"}.get(mode, mode))


def unpool_of_pool(x):
    return F.max_unpool1d(*F.max_pool1d(x, 2, return_mask=True), 2)


def shuffle_pixels(x, by):
    return x.reshape(1, 2, by, by, 2, 3).transpose(0, 1, 4, 2, 5, 3).reshape(1, 2, 2 * by, 3 * by)


test_convolutions = table(
    Row(F.conv1d, conv, floats(2, 3, 7), floats(4, 3, 3), floats(4), 2, 1),
    Row(F.conv2d, conv, IMAGE, floats(4, 3, 3, 3), floats(4), 2, 1),
    Row(F.conv3d, conv, floats(1, 2, 3, 4, 3), floats(3, 2, 2, 2, 2), floats(3), 1, 0),
    Row(F.conv1d_transpose, conv_transpose, floats(2, 3, 4), floats(3, 2, 3), floats(2), 2),
    Row(F.conv2d_transpose, conv_transpose, floats(1, 3, 2, 3), floats(3, 2, 3, 3), floats(2), 2),
    Row(F.conv3d_transpose, conv_transpose, floats(1, 2, 2, 2, 3), floats(2, 2, 2, 2, 2), floats(2), 1),
)

test_pooling = table(
    Row(F.max_pool2d, lambda x, size: windows(x, size, size).max((4, 5)), floats(2, 3, 4, 6), 2),
    Row(F.max_pool2d, lambda x, *window: windows(x, *window, -np.inf).max((4, 5)), IMAGE, 3, 2, 1),
    Row(F.max_pool2d, lambda x, *window: windows(x, *window, -np.inf).max((4, 5)), IMAGE, 7, 1, 3).but(derived=False),
    Row(F.avg_pool2d, lambda x, *window: np.nanmean(windows(x, *window, np.nan), (4, 5)), IMAGE, 3, 2, 1),
    Row(F.adaptive_avg_pool2d, lambda x, _: x.mean((2, 3), keepdims=True), IMAGE, 1),
    Row(F.adaptive_avg_pool1d, lambda x, _: np.stack([x[..., :3].mean(2), x[..., 2:].mean(2)], 2), floats(2, 3, 5), 2),
    Row(unpool_of_pool, lambda x: x * (x == windows(x, 2, 2).max(3).repeat(2, 2)), floats(2, 3, 6)),
    Row(F.fractional_max_pool2d, None, IMAGE, [3, 4], return_mask=True),
)

test_resampling = table(
    Row(F.interpolate, lambda x, scale_factor: x.repeat(2, 2).repeat(2, 3), IMAGE, scale_factor=2),
    Row(F.interpolate, zoom, IMAGE, [8, 4], mode="bilinear"),
    Row(
        F.interpolate,
        channels_last(zoom),
        floats(1, 2, 3, 5),
        [19, 7],
        mode="bilinear",
        align_corners=True,
        data_format="NHWC",
    ),
    Row(F.interpolate, None, IMAGE, [2, 9], mode="bicubic", antialias=True),
    Row(F.affine_grid, None, floats(2, 2, 3), [2, 1, 3, 4]),
    Row(F.grid_sample, None, IMAGE, floats(2, 3, 4, 2), padding_mode="reflection"),
    *[
        Row(F.pad, pad, IMAGE, [2, 1, 0, 3], mode).but(name=mode)
        for mode in ("constant", "reflect", "replicate", "circular")
    ],
)


def fold(x, sizes, taps, stride=1, dilation=1):
    span = (taps - 1) * dilation + 1
    pixels = windows(np.arange(np.prod(sizes)).reshape(1, 1, *sizes), span, stride)[0, 0, ..., ::dilation, ::dilation]
    image = np.zeros((len(x), x.shape[1] // taps**2, np.prod(sizes)))
    np.add.at(image, (..., pixels.transpose(2, 3, 0, 1).ravel()), x.reshape(*image.shape[:2], -1))
    return image.reshape(*image.shape[:2], *sizes)


test_rearranging = table(
    Row(F.pixel_shuffle, shuffle_pixels, floats(1, 8, 2, 3), 2),
    Row(F.pixel_shuffle, channels_last(shuffle_pixels), floats(1, 2, 3, 8), 2, data_format="NHWC"),
    Row(lambda x: F.pixel_shuffle(F.pixel_unshuffle(x, 2), 2), np.copy, floats(1, 2, 4, 6)).but(name="pixel_unshuffle"),
    Row(F.channel_shuffle, lambda x, _: x[:, [0, 3, 1, 4, 2, 5]], floats(2, 6, 2, 2), 2),
    Row(F.temporal_shift, None, floats(6, 8, 2, 2), 3),
    Row(
        F.unfold, lambda x, *window: windows(x, *window).transpose(0, 1, 4, 5, 2, 3).reshape(2, 27, -1), IMAGE, 3, 2, 1
    ),
    Row(F.unfold, None, IMAGE, [2, 3], [2, 1], [1, 0, 0, 2], [3, 1]),
    Row(F.fold, fold, floats(2, 8, 6), [3, 4], 2),
    Row(lambda x, *a: F.fold(x, *a[:3], 0, a[3]), fold, floats(1, 9, 6), [8, 9], 3, 2, 2).but(name="fold_dilated"),
    Row(F.fold, fold, floats(1, 18, 6), [6, 7], 3, 2),
)
