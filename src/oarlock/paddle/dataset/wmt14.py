"""A small part of WMT 2014's French and English sentences. A sample is (source, target, target's next words)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from ..reader import Reader
from . import common

URL_TRAIN = "http://paddlemodels.bj.bcebos.com/wmt/wmt14.tgz"
MD5_TRAIN = "0791583d57d5beb693b9414c5b36798c"
START, END, UNK, UNK_IDX = "<s>", "<e>", "<unk>", 2
_LONGEST = 80

Sample = tuple[list[int], list[int], list[int]]


def locate(data_file: common.File | None = None, download: bool = True) -> str:
    """Return the archive's path."""
    return common.locate("wmt14", download, (data_file, URL_TRAIN, MD5_TRAIN))[0]


def sentence_pairs(text: bytes) -> list[list[str]]:
    """Return the lines that hold two sentences with a tab between them."""
    return [pair for line in common.lines(text) if len(pair := line.split("\t")) == 2]


def encode(pair: Sequence[str], dicts: Sequence[dict[str, int]]) -> Sample:
    """Number a sentence and its translation."""
    source, target = (
        [numbers.get(word, UNK_IDX) for word in (START, *sentence.split(), END)]
        for sentence, numbers in zip(pair, dicts)
    )
    return source, target[:-1], target[1:]


def numbered(words: Sequence[str], reverse: bool = False) -> dict[Any, Any]:
    """Map words to their places, or with `reverse` the other way."""
    return dict(enumerate(words)) if reverse else {word: number for number, word in enumerate(words)}


def read_dicts(path: str, dict_size: int, reverse: bool = False) -> tuple[dict[Any, Any], ...]:
    """Number the first words of both vocabularies."""
    files = common.tar_members(path, "src.dict", "trg.dict")
    return tuple(numbered(common.lines(data)[:dict_size], reverse) for data in files)


def read(path: str, split: str, dict_size: int) -> Iterator[Sample]:
    """Yield the pairs of one split that have at most 80 words a side."""
    dicts, [text] = read_dicts(path, dict_size), common.tar_members(path, f"{split}/{split}")
    samples = (encode(pair, dicts) for pair in sentence_pairs(text))
    return (sample for sample in samples if max(len(sample[0]), len(sample[1]) - 1) <= _LONGEST)


def get_dict(dict_size: int, reverse: bool = True) -> tuple[dict[Any, Any], ...]:
    """Return the source and target words by number, or without `reverse` the numbers by word."""
    return read_dicts(locate(), dict_size, reverse)


def train(dict_size: int) -> Reader:
    """Return a reader of the training pairs."""
    return partial(read, locate(), "train", dict_size)


def test(dict_size: int) -> Reader:
    """Return a reader of the test pairs."""
    return partial(read, locate(), "test", dict_size)


def gen(dict_size: int) -> Reader:
    """Return a reader of the pairs that are kept for generating translations."""
    return partial(read, locate(), "gen", dict_size)
