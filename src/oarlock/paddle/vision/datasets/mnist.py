"""MNIST and Fashion-MNIST."""

from __future__ import annotations

import numpy as np

from ...dataset import common, mnist
from .arrays import ImageArrays, Transform


class MNIST(ImageArrays):
    """Handwritten digits, 28 by 28. A label has shape [1]."""

    NAME = "mnist"
    TRAIN_IMAGE_URL, TRAIN_IMAGE_MD5 = mnist.TRAIN_IMAGE_URL, mnist.TRAIN_IMAGE_MD5
    TRAIN_LABEL_URL, TRAIN_LABEL_MD5 = mnist.TRAIN_LABEL_URL, mnist.TRAIN_LABEL_MD5
    TEST_IMAGE_URL, TEST_IMAGE_MD5 = mnist.TEST_IMAGE_URL, mnist.TEST_IMAGE_MD5
    TEST_LABEL_URL, TEST_LABEL_MD5 = mnist.TEST_LABEL_URL, mnist.TEST_LABEL_MD5

    def __init__(
        self,
        image_path: common.File | None = None,
        label_path: common.File | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        self.mode = common.checked_mode(self, mode, "train", "test")
        sources = [f"{self.mode.upper()}_{part}" for part in ("IMAGE", "LABEL")]
        self.image_path, self.label_path = common.locate(
            self.NAME,
            download,
            *(
                (path, getattr(self, f"{source}_URL"), getattr(self, f"{source}_MD5"))
                for path, source in zip((image_path, label_path), sources)
            ),
        )
        images, labels = mnist.read_pair(self.image_path, self.label_path)
        super().__init__(images, labels[:, None], transform, backend)
        self.images = images.reshape(len(images), -1).astype("float32")  # As programs that read it expect.

    def _pixels(self, stored: np.ndarray) -> np.ndarray:
        return stored.astype("float32" if self.backend == "cv2" else "uint8", copy=False)


class FashionMNIST(MNIST):
    """Photographs of clothes, in MNIST's format."""

    NAME = "fashion-mnist"
    URL_PREFIX = "https://dataset.bj.bcebos.com/fashion_mnist/"
    TRAIN_IMAGE_URL, TRAIN_IMAGE_MD5 = URL_PREFIX + "train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"
    TRAIN_LABEL_URL, TRAIN_LABEL_MD5 = URL_PREFIX + "train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe"
    TEST_IMAGE_URL, TEST_IMAGE_MD5 = URL_PREFIX + "t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79"
    TEST_LABEL_URL, TEST_LABEL_MD5 = URL_PREFIX + "t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310"
