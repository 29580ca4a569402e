"""Oxford's 102 flowers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...dataset import common
from ...io import Dataset
from ..image import as_rgb, chosen_backend, finished, in_backend
from .archive import ImageArchive
from .arrays import Transform

URL_PREFIX = "http://paddlemodels.bj.bcebos.com/flowers/"
DATA_URL, DATA_MD5 = URL_PREFIX + "102flowers.tgz", "52808999861908f626f3c1f4e79d11fa"
LABEL_URL, LABEL_MD5 = URL_PREFIX + "imagelabels.mat", "e0620be6f572b9609742df49c70aed4d"
SETID_URL, SETID_MD5 = URL_PREFIX + "setid.mat", "a5357ecc9cb78c4bef273ce3793fc85c"
# Paddle trains on the official test set, which is the larger, and tests on the official training set.
MODE_FLAG_MAP = {"train": "tstid", "test": "trnid", "valid": "valid"}


class Flowers(Dataset):
    """Photographs of flowers. A label has shape [1] and runs from 1 to 102."""

    def __init__(
        self,
        data_file: common.File | None = None,
        label_file: common.File | None = None,
        setid_file: common.File | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        self.mode = common.checked_mode(self, mode, *MODE_FLAG_MAP)
        self.transform, self.backend = transform, chosen_backend(backend)
        sources = (
            (data_file, DATA_URL, DATA_MD5),
            (label_file, LABEL_URL, LABEL_MD5),
            (setid_file, SETID_URL, SETID_MD5),
        )
        data_file, label_file, setid_file = common.locate("flowers", download, *sources)
        self.labels = _matlab_row(label_file, "labels")
        self.indexes = _matlab_row(setid_file, MODE_FLAG_MAP[self.mode])
        self._archive = ImageArchive(data_file)

    def __len__(self) -> int:
        return len(self.indexes)

    def __getitem__(self, idx: int) -> tuple[Any, np.ndarray]:
        number = int(self.indexes[idx])
        image = in_backend(as_rgb(self._archive.image(f"jpg/image_{number:05}.jpg")), self.backend)
        if self.transform is not None:
            image = self.transform(image)
        return finished(image, self.backend), np.array([self.labels[number - 1]], "int64")


def _matlab_row(path: str, name: str) -> np.ndarray:
    from scipy.io import loadmat, matlab

    with open(path, "rb") as file:
        try:
            return loadmat(file)[name].ravel()
        except (matlab.MatReadError, LookupError, OSError, TypeError, ValueError):
            raise ValueError(f"{path} is not a MATLAB file with an array called {name!r}.") from None
