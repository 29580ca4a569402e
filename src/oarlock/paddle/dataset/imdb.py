"""IMDB film reviews as readers of (word numbers, label). Label 0 is positive."""

from __future__ import annotations

import codecs
import re
import string
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from ..reader import Reader
from . import common

URL = "https://dataset.bj.bcebos.com/imdb%2FaclImdb_v1.tar.gz"
MD5 = "7c2ac02c03563afcf9b574c7e56c153a"
LABELLED = r"aclImdb/(train|test)/(pos|neg)/.*\.txt$"


def locate(data_file: common.File | None = None, download: bool = True) -> str:
    """Return the archive's path."""
    return common.locate("imdb", download, (data_file, URL, MD5))[0]


def _reviews(path: str, pattern: str | re.Pattern[str]) -> Iterator[tuple[str, list[bytes]]]:
    name, punctuation = None, string.punctuation.encode()
    for name, text in common.tar_files(path, pattern):
        yield name, text.removeprefix(codecs.BOM_UTF8).translate(None, punctuation).lower().split()
    if name is None:
        raise ValueError(f"{path} has no reviews whose names match {pattern}.")


def read_vocabulary(path: str, cutoff: int, pattern: str | re.Pattern[str] = LABELLED) -> dict[Any, int]:
    """Number the words of an archive. As in Paddle, they are bytes, and '<unk>' is a str."""
    return common.vocabulary(Counter(word for _, words in _reviews(path, pattern) for word in words), cutoff)


def read(path: str, mode: str, word_idx: Mapping[Any, int]) -> list[tuple[list[int], int]]:
    """Return the samples of one split, the positive ones first."""
    unknown = word_idx["<unk>"]
    samples = [
        ([word_idx.get(word, unknown) for word in words], int(name.split("/")[2] == "neg"))
        for name, words in _reviews(path, rf"aclImdb/{mode}/(pos|neg)/.*\.txt$")
    ]
    return sorted(samples, key=lambda sample: sample[1])


def build_dict(pattern: str | re.Pattern[str], cutoff: int) -> dict[Any, int]:
    """Number the words seen more than `cutoff` times in the files whose names match `pattern`."""
    return read_vocabulary(locate(), cutoff, pattern)


def word_dict() -> dict[Any, int]:
    """Number the words seen more than 150 times in the labelled reviews."""
    return build_dict(LABELLED, 150)


def train(word_idx: Mapping[Any, int]) -> Reader:
    """Return a reader of the training reviews."""
    return read(locate(), "train", word_idx).__iter__


def test(word_idx: Mapping[Any, int]) -> Reader:
    """Return a reader of the test reviews."""
    return read(locate(), "test", word_idx).__iter__
