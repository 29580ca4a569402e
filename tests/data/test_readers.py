import gzip
import itertools
import pickle
import random

import numpy as np
import pytest

from oarlock.paddle import dataset, reader, text


def counting(count):
    return lambda: iter(range(count))


def broken():
    yield 1
    raise KeyError("torn")


def test_combinators():
    assert list(reader.batch(counting(5), 2)()) == [[0, 1], [2, 3], [4]]
    assert list(reader.batch(counting(5), 2, drop_last=True)()) == [[0, 1], [2, 3]]
    assert list(reader.firstn(reader.chain(counting(2), itertools.count), 3)()) == [0, 1, 0]
    assert list(reader.map_readers(pow, counting(3), reader.cache(counting(3)))()) == [1, 1, 4]
    assert list(reader.compose(counting(1), lambda: [(5, 6)] * 2, check_alignment=False)()) == [(0, 5, 6)]
    with pytest.raises(reader.ComposeNotAligned):
        list(reader.compose(counting(1), counting(2))())


def test_shuffle_stays_within_its_buffer():
    random.seed(0)
    order = list(reader.shuffle(counting(20), 10)())
    assert order != sorted(order[:10]) + sorted(order[10:]) == list(range(20))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda source: reader.buffered(source, 2),
        lambda source: reader.xmap_readers(int, source, 3, 2),
        lambda source: reader.multiprocess_reader([source]),
    ],
)
def test_background_readers_keep_order_pass_errors_and_stop(wrap):
    assert list(wrap(counting(30))()) == list(range(30))
    assert next(iter(wrap(itertools.count)())) == 0
    with pytest.raises(KeyError, match="torn"):
        list(wrap(broken)())


def install(monkeypatch, module, name, path):
    """Make `module` accept a file in the cache as its download."""
    monkeypatch.setattr(module, name, dataset.common.md5file(path))


def test_imdb(make_tar, monkeypatch):
    reviews = {"train/neg/0": b"Bad, BAD film.\r\n", "train/pos/0": b"A good film!", "test/pos/0": b"film"}
    files = {f"aclImdb/{name}.txt": review for name, review in reviews.items()}
    install(monkeypatch, dataset.imdb, "MD5", make_tar(files, "cache/imdb/imdb%2FaclImdb_v1.tar.gz"))
    data = text.Imdb(cutoff=1)
    assert data.word_idx == {b"film": 0, b"bad": 1, "<unk>": 2}
    assert list(dataset.imdb.train(data.word_idx)()) == [([2, 2, 0], 0), ([1, 1, 0], 1)]
    assert [field.tolist() for field in data[1]] == [[1, 1, 0], [1]]


def test_imikolov(make_tar, monkeypatch):
    splits = {"train": b" a b <unk> \n a \n", "valid": b" b a \n", "test": b" b \n"}
    files = {f"./simple-examples/data/ptb.{name}.txt": lines for name, lines in splits.items()}
    install(monkeypatch, dataset.imikolov, "MD5", make_tar(files, "cache/imikolov/imikolov%2Fsimple-examples.tgz"))
    words = dataset.imikolov.build_dict(1)
    assert words == {"<e>": 0, "<s>": 1, b"a": 2, b"b": 3, "<unk>": 4}
    assert list(dataset.imikolov.train(words, 4)()) == [(1, 2, 3, 4), (2, 3, 4, 0)]
    sentences = text.Imikolov(data_type="SEQ", mode="test", min_word_freq=1)
    assert [field.tolist() for field in sentences[0]] == [[1, 3], [3, 0]]


def test_mnist_and_cifar_readers_scale_their_images(make_tar, tmp_path, monkeypatch):
    (tmp_path / "images").write_bytes(gzip.compress(bytes([0, 0, 8, 3, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 2, 0, 255])))
    (tmp_path / "labels").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 1, 7]))
    ((image, label),) = dataset.mnist.reader_creator(tmp_path / "images", tmp_path / "labels")()
    assert (image.tolist(), image.dtype, label) == ([-1, 1], "float32", 7)

    batch = pickle.dumps({"data": np.full((1, 3072), 255, "uint8"), "fine_labels": [99]})
    archive = make_tar({"cifar-100-python/test": batch}, "cache/cifar/cifar-100-python.tar.gz")
    install(monkeypatch, dataset.cifar, "CIFAR100_MD5", archive)
    ((image, label),) = dataset.cifar.test100()()
    assert (image.tolist(), image.dtype, label) == ([1] * 3072, "float32", 99)


def test_housing(tmp_path):
    path = tmp_path / "housing.data"
    path.write_text("\ufeff" + "".join(f" {row}" * 14 + "\r\n" for row in range(5)) + "\r\n", newline="")
    ((features, price),) = text.UCIHousing(path, "test")
    assert (features.tolist(), price.tolist(), len(text.UCIHousing(path))) == ([0.5] * 13, [4], 4)
    path.write_text("1 " * 14 + "\n" + "1 " * 13 + "NA\n")
    with pytest.raises(ValueError, match="line 2"):
        text.UCIHousing(path)
