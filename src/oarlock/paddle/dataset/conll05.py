"""The public test set of CoNLL-2005, for labelling the semantic roles around each verb of a sentence."""

from __future__ import annotations

import gzip
import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from ..reader import Reader
from . import common

_SITE = "http://paddlemodels.bj.bcebos.com/conll05st"
DATA_URL, DATA_MD5 = f"{_SITE}/conll05st-tests.tar.gz", "387719152ae52d60422c016e92a742fc"
WORDDICT_URL, WORDDICT_MD5 = f"{_SITE}%2FwordDict.txt", "ea7fb7d4c75cc6254716f0177a506baa"
VERBDICT_URL, VERBDICT_MD5 = f"{_SITE}%2FverbDict.txt", "0d2977293bbb6cbefab5b0f97db1e77c"
TRGDICT_URL, TRGDICT_MD5 = f"{_SITE}%2FtargetDict.txt", "d8c7f03ceb5fc2e5a0fa7503a4353751"
EMB_URL, EMB_MD5 = f"{_SITE}%2Femb", "bf436eb0faa1f6f9103017f8be57cdb7"
UNK_IDX = 0

Dicts = tuple[dict[str, int], ...]


def locate(data_file: common.File | None = None, download: bool = True) -> str:
    """Return the archive's path."""
    return common.locate("conll05st", download, (data_file, DATA_URL, DATA_MD5))[0]


def get_dict(files: Sequence[common.File | None] = (None, None, None), download: bool = True) -> Dicts:
    """Number the words, the verbs and the labels. Roles come in alphabetical order, B- before I-, and 'O' is last."""
    known = (WORDDICT_URL, WORDDICT_MD5), (VERBDICT_URL, VERBDICT_MD5), (TRGDICT_URL, TRGDICT_MD5)
    paths = common.locate("conll05st", download, *[(file, *source) for file, source in zip(files, known)])
    words, verbs, tags = (common.lines(Path(path).read_bytes()) for path in paths)
    roles = sorted({tag[2:] for tag in tags if tag.startswith(("B-", "I-"))})
    labels = [*[f"{part}-{role}" for role in roles for part in "BI"], "O"]
    return tuple({entry: number for number, entry in enumerate(entries)} for entries in (words, verbs, labels))


def get_embedding(emb_file: common.File | None = None, download: bool = True) -> str:
    """Return the path of the trained word vectors."""
    return common.locate("conll05st", download, (emb_file, EMB_URL, EMB_MD5))[0]


def _labels(brackets: Iterable[str]) -> Iterator[str]:
    """Turn a column such as `(A0* * *) *` into B-A0, I-A0, I-A0, O."""
    role = ""
    for cell in brackets:
        opened = cell.partition("*")[0].removeprefix("(")
        role = opened or role
        yield f"{'B' if opened else 'I'}-{role}" if role else "O"
        role = "" if cell.endswith(")") else role


def read(path: str, dicts: Dicts) -> Iterator[tuple[list[int], ...]]:
    """Yield for each verb: the words, the five around the verb, the verb, a mark on those five, and the labels."""
    words, verbs, labels = dicts
    names = [f"conll05st-release/test.wsj/{kind}/test.wsj.{kind}.gz" for kind in ("words", "props")]
    columns = [common.lines(gzip.decompress(data)) for data in common.tar_members(path, *names)]
    for is_sentence, rows in itertools.groupby(zip(*columns), lambda row: bool(row[1])):
        if not is_sentence:
            continue
        sentence, lemmas, *frames = zip(*[(word, *cells.split()) for word, cells in rows])
        padded, length = [words.get(x, UNK_IDX) for x in ("bos", "bos", *sentence, "eos", "eos")], len(sentence)
        for verb, frame in zip([lemma for lemma in lemmas if lemma != "-"], frames):
            tags = list(_labels(frame))
            at = tags.index("B-V")
            repeated = [[number] * length for number in (*padded[at : at + 5], verbs[verb])]
            marks = [int(abs(place - at) <= 2) for place in range(length)]
            yield padded[2:-2], *repeated, marks, [labels[tag] for tag in tags]


def test() -> Reader:
    """Return a reader of the test set. The training set is not public."""
    return partial(read, locate(), get_dict())
