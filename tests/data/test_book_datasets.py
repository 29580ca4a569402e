"""The datasets of the Paddle book, on small archives. Paddle 1.8.5 reads the same text, numbered in any order."""

import gzip
import io
import zipfile

import numpy as np
import pytest
import scipy.io
from PIL import Image

from oarlock.paddle import text
from oarlock.paddle.dataset import common, conll05, flowers, image, movielens, wmt14, wmt16


@pytest.fixture
def serve(monkeypatch):
    """Make these files the ones that a dataset would have downloaded, in turn."""

    def serve(*paths):
        queue = list(map(str, paths))
        monkeypatch.setattr(common, "cached_file", lambda *_: queue.pop(0) if queue[1:] else queue[0])

    return serve


def test_movielens(tmp_path, serve):
    with zipfile.ZipFile(path := tmp_path / "ml.zip", "w") as archive:
        films = "1::Café (Noir) (1995)::Drama|Comedy\n7::Noir Days (1990)::Drama\n"
        archive.writestr("ml-1m/movies.dat", films.encode("latin-1"))
        archive.writestr("ml-1m/users.dat", "1::F::18::10::48067\n2::M::56::16::70072\n")
        archive.writestr("ml-1m/ratings.dat", "1::7::5::0\n2::1::1::0\n2::7::3::0\n")
    serve(path)
    assert list(movielens.test(test_ratio=0.58)()) == [[1, 1, 1, 10, 7, [1], [3, 2], [5.0]]]
    assert next(movielens.train(test_ratio=0.58)()) == [2, 0, 6, 16, 1, [1, 0], [1, 0], [-3.0]]
    assert (movielens.max_user_id(), movielens.max_movie_id(), movielens.max_job_id()) == (2, 7, 16)
    assert list(movielens.get_movie_title_dict()) == ["(noir)", "café", "days", "noir"]
    assert movielens.movie_categories() == {"Comedy": 0, "Drama": 1}
    assert [field.tolist() for field in text.Movielens(path)[0]] == [[1], [1], [1], [10], [7], [1], [3, 2], [5.0]]


def test_conll05(tmp_path, make_tar, serve):
    words = b"the\ncat\nsat\nand\nslept\n\nhm\n\n"
    props = b"- (A0* (A0*\n- *) *)\nsit (V*) *\n- * *\nsleep * (V*)\n\n-\n\n"
    name = "conll05st-release/test.wsj/{0}/test.wsj.{0}.gz".format
    archive = make_tar({name("words"): gzip.compress(words), name("props"): gzip.compress(props)})
    lists = {"words": "<unk> the cat sat eos", "verbs": "sleep sit", "tags": "O B-V I-A0 B-A0"}
    for file, entries in lists.items():
        (tmp_path / file).write_text("\n".join(entries.split()))
    serve(archive, *[tmp_path / file for file in lists])
    first, second = conll05.test()()
    assert first == ([1, 2, 3, 0, 0], *[[n] * 5 for n in (1, 2, 3, 0, 0, 1)], [1] * 5, [0, 1, 2, 4, 4])
    assert second[1:] == (*[[n] * 5 for n in (3, 0, 0, 4, 4, 0)], [0, 0, 1, 1, 1], [0, 1, 4, 4, 2])
    indexed = text.Conll05st(archive, *[tmp_path / file for file in lists], "vectors")
    assert (len(indexed), indexed[1][-1].tolist(), indexed.get_embedding()) == (2, second[-1], "vectors")


def test_wmt14(make_tar, serve):
    marks, pairs = b"<s>\n<e>\n<unk>\n", b"le chat\tthe cat\nno tab\n" + b"le " * 79 + b"\tlong\n"
    path = make_tar({"w/src.dict": marks + b"le\nchat", "w/trg.dict": marks + b"cat\nthe", "w/train/train": pairs})
    serve(path)
    assert list(wmt14.train(4)()) == [([0, 3, 2, 1], [0, 2, 3], [2, 3, 1])]
    assert wmt14.get_dict(4)[1][3] == "cat"
    assert text.WMT14(path, dict_size=5)[0][2].tolist() == [4, 3, 1]
    with pytest.raises(ValueError, match="no file test/test"):
        text.WMT14(path, "test", 5)


def test_wmt16(make_tar, serve):
    path = make_tar({"wmt16/train": b"a dog\tein Hund\ndog runs\tHund rennt\n", "wmt16/val": b"dog a cat\trennt\n"})
    serve(path)
    assert list(wmt16.validation(5, 9)()) == [([0, 3, 4, 2, 1], [0, 5], [5, 1])]
    assert next(wmt16.train(4, 4, "de")()) == ([0, 2, 3, 1], [0, 2, 3], [2, 3, 1])
    assert wmt16.get_dict("de", 4, True)[3] == text.WMT16(path, "val", 4, 4).get_dict("de", True)[3] == "Hund"


def test_flowers_are_flat_centred_and_blue_first(tmp_path, make_tar, serve):
    Image.new("RGB", (40, 30), (200, 100, 0)).save(photo := io.BytesIO(), "PNG")
    scipy.io.savemat(tables := tmp_path / "tables.mat", {"labels": [[9, 102]], "trnid": [[2]]})
    serve(make_tar({"jpg/image_00002.jpg": photo.getvalue()}), tables)
    [(pixels, label)] = flowers.test()()
    assert (pixels.dtype, label) == ("float32", 101)
    np.testing.assert_allclose(pixels.reshape(3, 224 * 224)[:, 0], [-103.94, -16.78, 76.32], 1e-5)


def test_image_helpers():
    grey = np.arange(24, dtype="uint8").reshape(4, 6)
    assert image.resize_short(grey, 2).shape == (2, 3)
    assert image.left_right_flip(image.center_crop(grey, 2), False).tolist() == [[9, 8], [15, 14]]
    assert image.simple_transform(grey, 4, 3, True, False).shape == (3, 3)
    with pytest.raises(ValueError, match="no square of size 5"):
        image.random_crop(grey, 5)
