"""The English and German image captions of WMT 2016. A sample is (source, target, target's next words)."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from ..reader import Reader
from . import common, wmt14

DATA_URL = "http://paddlemodels.bj.bcebos.com/wmt/wmt16.tar.gz"
DATA_MD5 = "0c38be43600334966403524a40dcd81e"
TOTAL_EN_WORDS, TOTAL_DE_WORDS = 11250, 19220
START_MARK, END_MARK, UNK_MARK = wmt14.START, wmt14.END, wmt14.UNK


def locate(data_file: common.File | None = None, download: bool = True) -> str:
    """Return the archive's path."""
    return common.locate("wmt16", download, (data_file, DATA_URL, DATA_MD5))[0]


def _pairs(path: str, split: str, first: str) -> list[list[str]]:
    if first not in ("en", "de"):
        raise ValueError(f"wmt16: the language must be 'en' or 'de', not {first!r}.")
    pairs = wmt14.sentence_pairs(*common.tar_members(path, f"wmt16/{split}"))
    return pairs if first == "en" else [pair[::-1] for pair in pairs]


def read_dict(path: str, lang: str, dict_size: int, reverse: bool = False) -> dict[Any, Any]:
    """Number the three marks, and then the commonest words of the training set."""
    counts = Counter(word for sentence, _ in _pairs(path, "train", lang) for word in sentence.split())
    words = [START_MARK, END_MARK, UNK_MARK, *[word for word, _ in counts.most_common()]]
    return wmt14.numbered(words[: min(dict_size, TOTAL_EN_WORDS if lang == "en" else TOTAL_DE_WORDS)], reverse)


def read_dicts(path: str, src_dict_size: int, trg_dict_size: int, src_lang: str) -> list[dict[str, int]]:
    """Return the source's and the target's numbers by word."""
    return [
        read_dict(path, src_lang, src_dict_size),
        read_dict(path, "de" if src_lang == "en" else "en", trg_dict_size),
    ]


def read(path: str, split: str, dicts: list[dict[str, int]], src_lang: str) -> Iterator[wmt14.Sample]:
    """Yield the pairs of one split."""
    return (wmt14.encode(pair, dicts) for pair in _pairs(path, split, src_lang))


def _reader(split: str, src_dict_size: int, trg_dict_size: int, src_lang: str = "en") -> Reader:
    path = locate()
    return partial(read, path, split, read_dicts(path, src_dict_size, trg_dict_size, src_lang), src_lang)


train, test, validation = (partial(_reader, split) for split in ("train", "test", "val"))


def get_dict(lang: str, dict_size: int, reverse: bool = False) -> dict[Any, Any]:
    """Return a language's numbers by word, or with `reverse` its words by number."""
    return read_dict(locate(), lang, dict_size, reverse)


def fetch() -> None:
    """Download the archive, unless it is there."""
    locate()
