"""The indexed forms of the readers in `paddle.dataset`."""

from __future__ import annotations

import numpy as np

from ..dataset import common, imdb, imikolov, uci_housing
from ..io import Dataset


class Imdb(Dataset):
    """Film reviews as (word numbers, [label]). Label 0 is positive; `word_idx` is the vocabulary."""

    def __init__(
        self, data_file: common.File | None = None, mode: str = "train", cutoff: int = 150, download: bool = True
    ) -> None:
        self.mode = common.checked_mode(self, mode, "train", "test")
        self.data_file = imdb.locate(data_file, download)
        self.word_idx = imdb.read_vocabulary(self.data_file, cutoff)
        self.docs, self.labels = map(list, zip(*imdb.read(self.data_file, self.mode, self.word_idx)))

    def __getitem__(self, idx: int) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.docs[idx], "int64"), np.array([self.labels[idx]], "int64")

    def __len__(self) -> int:
        return len(self.docs)


class Imikolov(Dataset):
    """Penn Treebank text as `window_size` words in a row ('NGRAM') or as (sentence, next words) ('SEQ')."""

    def __init__(
        self,
        data_file: common.File | None = None,
        data_type: str = "NGRAM",
        window_size: int = -1,
        mode: str = "train",
        min_word_freq: int = 50,
        download: bool = True,
    ) -> None:
        self.mode = common.checked_mode(self, mode, "train", "test")
        self.data_type, self.window_size = data_type.upper(), window_size
        if self.data_type not in ("NGRAM", "SEQ"):
            raise ValueError(f"Imikolov: data_type must be 'NGRAM' or 'SEQ', but is {data_type!r}.")
        self.data_file = imikolov.locate(data_file, download)
        self.word_idx = imikolov.read_vocabulary(self.data_file, min_word_freq)
        kind = getattr(imikolov.DataType, self.data_type)
        self.data = list(imikolov.read(self.data_file, self.mode, self.word_idx, window_size, kind))

    def __getitem__(self, idx: int) -> tuple[np.ndarray, ...]:
        return tuple(np.array(field, "int64") for field in self.data[idx])

    def __len__(self) -> int:
        return len(self.data)


class UCIHousing(Dataset):
    """Boston house prices as float32 (13 scaled features, [price])."""

    def __init__(self, data_file: common.File | None = None, mode: str = "train", download: bool = True) -> None:
        self.mode = common.checked_mode(self, mode, "train", "test")
        self.data = uci_housing.read(self.mode, data_file, download)

    def __getitem__(self, idx: int) -> tuple[np.ndarray, np.ndarray]:
        row = self.data[idx].astype("float32")
        return row[:-1], row[-1:]

    def __len__(self) -> int:
        return len(self.data)
