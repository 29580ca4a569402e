"""The Penn Treebank text of Mikolov's examples, as readers of n-grams or of sentences."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from ..reader import Reader
from . import common

URL = "https://dataset.bj.bcebos.com/imikolov%2Fsimple-examples.tgz"
MD5 = "30177ea32e27c525793142b6bf2c8e2d"


class DataType:
    """What a sample is: `n` words in a row, or a sentence with the same sentence shifted by one word."""

    NGRAM = 1
    SEQ = 2


def locate(data_file: common.File | None = None, download: bool = True) -> str:
    """Return the archive's path."""
    return common.locate("imikolov", download, (data_file, URL, MD5))[0]


def _sentences(path: str, split: str) -> list[list[bytes]]:
    [text] = common.tar_members(path, f"simple-examples/data/ptb.{split}.txt")
    return [line.split() for line in common.decode_text(text).encode().splitlines()]


def read_vocabulary(path: str, min_word_freq: int) -> dict[Any, int]:
    """Number the words of an archive. As in Paddle, they are bytes, and '<s>', '<e>' and '<unk>' are strs."""
    sentences = _sentences(path, "train") + _sentences(path, "valid")
    counts = Counter(word for words in sentences for word in (b"<s>", *words, b"<e>"))
    markers = {b"<s>": "<s>", b"<e>": "<e>"}
    return {markers.get(word, word): number for word, number in common.vocabulary(counts, min_word_freq).items()}


def read(path: str, split: str, word_idx: Mapping[Any, int], n: int, data_type: int) -> Iterator[tuple[Any, ...]]:
    """Yield the samples of one split. Sentences longer than a positive `n` are left out."""
    if data_type not in (DataType.NGRAM, DataType.SEQ) or (data_type == DataType.NGRAM and n < 1):
        raise ValueError(f"imikolov gives SEQ data, or NGRAM data with a positive window size, not size {n}.")
    unknown = word_idx["<unk>"]
    for words in _sentences(path, split):
        numbers = [word_idx.get(word, unknown) for word in ("<s>", *words, "<e>")]
        if data_type == DataType.NGRAM:
            yield from (tuple(numbers[start : start + n]) for start in range(len(numbers) - n + 1))
        elif n <= 0 or len(numbers) - 1 <= n:
            yield numbers[:-1], numbers[1:]


def build_dict(min_word_freq: int = 50) -> dict[Any, int]:
    """Number the words seen more than `min_word_freq` times."""
    return read_vocabulary(locate(), min_word_freq)


def train(word_idx: Mapping[Any, int], n: int, data_type: int = DataType.NGRAM) -> Reader:
    """Return a reader of the training text."""
    return partial(read, locate(), "train", word_idx, n, data_type)


def test(word_idx: Mapping[Any, int], n: int, data_type: int = DataType.NGRAM) -> Reader:
    """Return a reader of the validation text."""
    return partial(read, locate(), "valid", word_idx, n, data_type)
