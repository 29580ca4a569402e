"""The segmentation task of Pascal VOC 2012."""

from __future__ import annotations

from typing import Any

from ...dataset import common
from ...io import Dataset
from ..image import as_rgb, chosen_backend, finished, in_backend
from .archive import ImageArchive
from .arrays import Transform

VOC_URL = "https://dataset.bj.bcebos.com/voc/VOCtrainval_11-May-2012.tar"
VOC_MD5 = "6cd6e144f989b92b3379bac3b3de84fd"
ROOT = "VOCdevkit/VOC2012"
MODE_FLAG_MAP = {"train": "trainval", "test": "train", "valid": "val"}  # Paddle's: 'train' includes both others.


class VOC2012(Dataset):
    """Samples (image, mask). The transform is applied to the image alone."""

    def __init__(
        self,
        data_file: common.File | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        self.mode = common.checked_mode(self, mode, *MODE_FLAG_MAP)
        self.transform, self.backend = transform, chosen_backend(backend)
        (self.data_file,) = common.locate("voc2012", download, (data_file, VOC_URL, VOC_MD5))
        self._archive = ImageArchive(self.data_file)
        listing = self._archive.read(f"{ROOT}/ImageSets/Segmentation/{MODE_FLAG_MAP[self.mode]}.txt")
        names = common.decode_text(listing).split()
        self.data = [f"{ROOT}/JPEGImages/{name}.jpg" for name in names]
        self.labels = [f"{ROOT}/SegmentationClass/{name}.png" for name in names]

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, idx: int) -> tuple[Any, Any]:
        image = in_backend(as_rgb(self._archive.image(self.data[idx])), self.backend)
        mask = in_backend(self._archive.image(self.labels[idx]), self.backend)
        if self.transform is not None:
            image = self.transform(image)
        return finished(image, self.backend), finished(mask, self.backend)
