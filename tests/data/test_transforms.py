import random

import numpy as np
import pytest
from PIL import Image

from oarlock.core.tensor import Tensor
from oarlock.paddle.vision import transforms as T

NOISE = np.random.default_rng(0).integers(0, 256, (3, 4, 3), dtype="uint8")
PIXELS = np.array(Image.fromarray(NOISE).resize((16, 12), Image.Resampling.BICUBIC))
KINDS = {"pil": Image.fromarray, "array": np.copy, "tensor": T.to_tensor}
CORNERS = np.array([[0, 0], [15, 0], [15, 11], [0, 11]])
any_kind = pytest.mark.parametrize("kind", KINDS)


def levels(image):
    return np.rint(image.numpy().transpose(1, 2, 0) * 255) if isinstance(image, Tensor) else np.asarray(image, float)


def shifted(pixels):
    return np.pad(pixels, [(1, 0), (2, 0), (0, 0)])[:-1, :-2]


@any_kind
@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (T.hflip, PIXELS[:, ::-1]),
        (T.vflip, PIXELS[::-1]),
        (lambda x: T.crop(x, 1, 2, 3, 4), PIXELS[1:4, 2:6]),
        (T.CenterCrop((4, 18)), np.pad(PIXELS[4:8], [(0, 0), (1, 1), (0, 0)])),
        (T.Pad((1, 2, 3, 4), padding_mode="reflect"), np.pad(PIXELS, [(2, 4), (1, 3), (0, 0)], "reflect")),
        (T.Resize(24, "nearest"), PIXELS.repeat(2, 0).repeat(2, 1)),
        (lambda x: T.rotate(x, 90, expand=True), np.rot90(PIXELS)),
        (lambda x: T.affine(x, 180, [0, 0], 1, 0), PIXELS[::-1, ::-1]),
        (lambda x: T.affine(x, 0, [2, 1], 1, 0), shifted(PIXELS)),
        (lambda x: T.perspective(x, CORNERS, np.add(CORNERS, [2, 1])), shifted(PIXELS)),
        (lambda x: T.erase(x, 0, 0, 5, 16, 0), np.pad(PIXELS[5:], [(5, 0), (0, 0), (0, 0)])),
    ],
)
def test_geometry(kind, transform, expected):
    image = KINDS[kind](PIXELS)
    np.testing.assert_array_equal(levels(transform(image)), expected)
    np.testing.assert_array_equal(levels(image), PIXELS)


@any_kind
@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda x: T.adjust_brightness(x, 1.5), (PIXELS * 1.5).clip(0, 255)),
        (lambda x: T.adjust_contrast(x, 0), np.full(PIXELS.shape, (PIXELS @ [0.299, 0.587, 0.114]).mean())),
        (lambda x: T.adjust_saturation(x, 0), np.dstack([PIXELS @ [0.299, 0.587, 0.114]] * 3)),
        (T.Grayscale(3), np.dstack([PIXELS @ [0.299, 0.587, 0.114]] * 3)),
        (lambda x: T.adjust_hue(x, 1 / 3), np.roll(PIXELS, 1, 2)),
        (T.Resize((6, 8), "area"), PIXELS.reshape(6, 2, 8, 2, 3).mean((1, 3))),
    ],
)
def test_colours(kind, transform, expected):
    # Pillow keeps hue in 8 bits.
    np.testing.assert_allclose(levels(transform(KINDS[kind](PIXELS))), expected, atol=7 if kind == "pil" else 1)


def test_arrays_are_resized_without_smoothing():
    row = np.array([[0, 10, 20, 100, 40, 50]], "float32")
    assert T.resize(row, (1, 2)).tolist() == [[10, 40]]
    assert T.resize(row[:, :2], (1, 4)).tolist() == [[0, 2.5, 7.5, 10]]


RANDOM = [
    T.RandomHorizontalFlip(),
    T.RandomVerticalFlip(),
    T.RandomCrop((12, 16), padding=2),
    T.RandomResizedCrop((12, 16)),
    T.ColorJitter(0.4, 0.4, 0.4, 0.2),
    T.RandomRotation(30, "bilinear"),
    T.RandomAffine(10, (0.1, 0.2), (0.8, 1.2), 5),
    T.RandomPerspective(),
    T.RandomErasing(value="random"),
    T.RandomErasing(value=[1]),
]


@any_kind
@pytest.mark.parametrize("pixels", [PIXELS, PIXELS[..., 0]], ids=["rgb", "grey"])
@pytest.mark.parametrize("transform", RANDOM, ids=lambda transform: type(transform).__name__)
def test_random_transforms_vary_and_keep_the_kind_of_image(transform, pixels, kind):
    random.seed(0)
    np.random.seed(0)
    image = KINDS[kind](pixels)
    results = [transform(image) for _ in range(8)]
    assert all(type(result) is type(image) for result in results)
    assert len({(each.shape, each.dtype) for each in map(np.asarray, [image, *results])}) == 1
    assert len({np.asarray(result).tobytes() for result in results}) > 1


def test_normalize():
    result = T.Normalize([0.1, 0.2, 0.3], [0.5, 0.5, 2])(T.to_tensor(PIXELS)).numpy()
    np.testing.assert_allclose(result.transpose(1, 2, 0), (PIXELS / 255 - [0.1, 0.2, 0.3]) / [0.5, 0.5, 2], atol=1e-6)
    assert T.Normalize(1, 2)(PIXELS[..., 0]).shape == (3, 12, 16)  # Paddle's quirk, used to feed grey to RGB models.
    with pytest.raises(ValueError, match="Check data_format"):
        T.Normalize(1, 2)(PIXELS)


def test_keys_route_the_items_of_a_tuple():
    class Shift(T.BaseTransform):
        def _get_params(self, inputs):
            return len(inputs)

        def _apply_image(self, image):
            return image + self.params

        def _apply_boxes(self, boxes):
            return boxes - self.params

    assert Shift(keys=("image", "boxes"))((10, 10, "label")) == (13, 7, "label")


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: T.hflip([[1]]), TypeError),
        (lambda: T.Resize(0), ValueError),
        (lambda: T.resize(PIXELS, 4, "best"), ValueError),
        (lambda: T.RandomCrop(20)(PIXELS), ValueError),
        (lambda: T.ColorJitter(hue=0.6), ValueError),
        (lambda: T.BrightnessTransform(-1), ValueError),
        (lambda: T.normalize(PIXELS, [0], [0]), ValueError),
    ],
)
def test_bad_arguments(call, error):
    with pytest.raises(error):
        call()


def test_gradients_pass_through_or_are_refused():
    image = T.to_tensor(PIXELS)
    image.stop_gradient = False
    T.normalize(T.erase(T.crop(T.hflip(image), 0, 0, 2, 3), 0, 0, 1, 3, 0.0), [0], [0.5]).sum().backward()
    expected = np.zeros((3, 12, 16))
    expected[:, 1, -3:] = 2
    np.testing.assert_array_equal(image.grad.numpy(), expected)
    with pytest.raises(ValueError, match="no gradient"):
        T.resize(image, 4)
