"""The indexed forms of the readers in `paddle.dataset`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..dataset import common, conll05, imdb, imikolov, movielens, uci_housing, wmt14, wmt16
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


class _Samples(Dataset):
    """Samples whose fields become arrays as they are read."""

    data: list[Any]

    def __getitem__(self, idx: int) -> tuple[np.ndarray, ...]:
        return tuple(np.array(field, None if np.size(field) else "int64") for field in self.data[idx])

    def __len__(self) -> int:
        return len(self.data)


class Imikolov(_Samples):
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


class Movielens(_Samples):
    """Ratings as ([viewer], [gender], [age], [job], [film], categories, title words, [score])."""

    def __init__(
        self,
        data_file: common.File | None = None,
        mode: str = "train",
        test_ratio: float = 0.1,
        rand_seed: int = 0,
        download: bool = True,
    ) -> None:
        self.mode = common.checked_mode(self, mode, "train", "test")
        self.data_file = movielens.locate(data_file, download)
        found = movielens.Catalogue(self.data_file)
        self.movie_info, self.user_info = found.movies, found.users
        self.movie_title_dict, self.categories_dict = found.title_words, found.categories
        ratings = found.ratings(self.mode == "test", rand_seed, test_ratio)
        self.data = [[*[[number] for number in rating[:5]], *rating[5:]] for rating in ratings]


class Conll05st(_Samples):
    """Sentences with the semantic roles around one verb, in the nine fields of `paddle.dataset.conll05`."""

    def __init__(
        self,
        data_file: common.File | None = None,
        word_dict_file: common.File | None = None,
        verb_dict_file: common.File | None = None,
        target_dict_file: common.File | None = None,
        emb_file: common.File | None = None,
        download: bool = True,
    ) -> None:
        self.data_file, self._embedding = conll05.locate(data_file, download), (emb_file, download)
        dicts = conll05.get_dict((word_dict_file, verb_dict_file, target_dict_file), download)
        self.word_dict, self.predicate_dict, self.label_dict = dicts
        self.data = list(conll05.read(self.data_file, dicts))

    def get_dict(self) -> conll05.Dicts:
        """Return the numbers of the words, the verbs and the labels."""
        return self.word_dict, self.predicate_dict, self.label_dict

    def get_embedding(self) -> str:
        """Return the path of the trained word vectors."""
        return conll05.get_embedding(*self._embedding)


def _require_sizes(dataset: Dataset, *sizes: int) -> None:
    if min(sizes) <= 0:
        raise ValueError(f"{type(dataset).__name__}: give a positive size for each vocabulary, not {list(sizes)}.")


class WMT14(_Samples):
    """French and English sentences as (source, target, target's next words)."""

    def __init__(
        self, data_file: common.File | None = None, mode: str = "train", dict_size: int = -1, download: bool = True
    ) -> None:
        self.mode = common.checked_mode(self, mode, "train", "test", "gen")
        _require_sizes(self, dict_size)
        self.data_file, self.dict_size = wmt14.locate(data_file, download), dict_size
        self.src_dict, self.trg_dict = self.get_dict()
        self.data = list(wmt14.read(self.data_file, self.mode, dict_size))

    def get_dict(self, reverse: bool = False) -> tuple[dict[Any, Any], ...]:
        """Return both languages' numbers by word, or with `reverse` their words by number."""
        return wmt14.read_dicts(self.data_file, self.dict_size, reverse)


class WMT16(_Samples):
    """English and German captions as (source, target, target's next words). `lang` is the source's."""

    def __init__(
        self,
        data_file: common.File | None = None,
        mode: str = "train",
        src_dict_size: int = -1,
        trg_dict_size: int = -1,
        lang: str = "en",
        download: bool = True,
    ) -> None:
        self.mode, self.lang = common.checked_mode(self, mode, "train", "test", "val"), lang
        _require_sizes(self, src_dict_size, trg_dict_size)
        self.data_file = wmt16.locate(data_file, download)
        self.src_dict, self.trg_dict = dicts = wmt16.read_dicts(self.data_file, src_dict_size, trg_dict_size, lang)
        self.data = list(wmt16.read(self.data_file, self.mode, dicts, lang))

    def get_dict(self, lang: str, reverse: bool = False) -> dict[Any, Any]:
        """Return a language's numbers by word, or with `reverse` its words by number."""
        return wmt14.numbered(list(self.src_dict if lang == self.lang else self.trg_dict), reverse)
