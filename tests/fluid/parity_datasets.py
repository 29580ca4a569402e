"""Parity cases for readers, and for the book's datasets on small archives that stand in their cache."""

import gzip
import hashlib
import io
import os
import pickle
import struct
import sys
import tarfile
import zipfile

import numpy as np
from parity import numbers
from parity_cases import script
from parity_names import members
from PIL import Image

SOURCES = {
    "cifar": "CIFAR10_URL CIFAR10_MD5 CIFAR100_URL CIFAR100_MD5",
    "conll05": "DATA_URL DATA_MD5 EMB_URL EMB_MD5 TRGDICT_URL TRGDICT_MD5 VERBDICT_URL VERBDICT_MD5 WORDDICT_URL "
    "WORDDICT_MD5",
    "imdb": "URL MD5",
    "mnist": "TEST_IMAGE_URL TEST_IMAGE_MD5 TEST_LABEL_URL TEST_LABEL_MD5 TRAIN_IMAGE_URL TRAIN_IMAGE_MD5 "
    "TRAIN_LABEL_URL TRAIN_LABEL_MD5",
    "movielens": "URL MD5 age_table",
    "wmt14": "URL_TRAIN MD5_TRAIN",
}


def cached(k, dataset, content, prefix="", folder=None):
    """Put `content` where a dataset's file would have been downloaded, and have the dataset expect it."""
    module = k.module("dataset." + dataset)
    path = k.folder / (folder or dataset) / getattr(module, prefix + "URL").rpartition("/")[2]
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    k.patch(k.module("dataset.common"), "DATA_HOME", str(k.folder))
    k.patch(module, prefix + "MD5", hashlib.md5(content).hexdigest())
    return module


def tar(files):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def pixels(key, *shape):
    return numbers(key, shape, 0, 256).astype("uint8")


def columns(name, reader):
    images, labels = zip(*reader())
    return {name: np.array(images), name + " labels": [int(label) for label in labels]}


@script
def dataset_sources(k, L):
    found = {dataset: members(k.module("dataset." + dataset), names) for dataset, names in SOURCES.items()}
    return dict(found, home=os.path.relpath(k.module("dataset.common").DATA_HOME, os.path.expanduser("~")))


@script
def cifar(k, L):
    batches = {
        name: {b"data": pixels(name, 2, 3072), b"labels": [len(name) - 9, 9]} for name in ("data_batch_1", "test_batch")
    }
    module = cached(k, "cifar", tar({"c/" + name: pickle.dumps(x, 3) for name, x in batches.items()}), "CIFAR10_")
    path = k.module("dataset.common").download(module.CIFAR10_URL, "cifar", module.CIFAR10_MD5)
    return dict(
        columns("train", module.train10()), **columns("test", module.test10()), path=os.path.relpath(path, k.folder)
    )


@script
def mnist(k, L):
    cached(
        k,
        "mnist",
        gzip.compress(struct.pack(">4I", 2051, 100, 28, 28) + pixels("x", 100, 784).tobytes()),
        "TEST_IMAGE_",
    )
    module = cached(k, "mnist", gzip.compress(struct.pack(">2I", 2049, 100) + bytes(range(10)) * 10), "TEST_LABEL_")
    images, labels = zip(*module.test()())
    return {"images": np.array(images), "labels": np.array(labels)}


@script
def imdb(k, L):
    reviews = {"train/pos/1": b"Good, film! " * 160, "test/neg/2": b"bad FILM " * 151, "train/neg/3": b"rare " * 150}
    module = cached(k, "imdb", tar({f"aclImdb/{name}.txt": text for name, text in reviews.items()}))
    words = module.word_dict()
    return {"words": words, "samples": [(ids[:3], label) for ids, label in module.train(words)()]}


@script
def imikolov(k, L):
    texts = {"train": b" a b a \n b a <unk> \n a a a\n", "valid": b" c b a \n b b c c\n c c c c c\n"}
    module = cached(k, "imikolov", tar({f"./simple-examples/data/ptb.{name}.txt": x for name, x in texts.items()}))
    return {"words": module.build_dict(6)}


@script
def movielens(k, L):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("ml-1m/movies.dat", "1::Long Night (1995)::Drama|Comedy\n7::Night Days (1990)::Drama\n")
        archive.writestr("ml-1m/users.dat", "1::F::18::10::48067\n2::M::56::16::70072\n")
    module = cached(k, "movielens", stream.getvalue())
    return {
        "films": [(key, x.index, x.title, x.categories) for key, x in module.movie_info().items()],
        "most": (module.max_user_id(), module.max_movie_id(), module.max_job_id()),
        # Paddle numbers these in the order of a set.
        "words": (sorted(module.get_movie_title_dict()), sorted(module.movie_categories())),
    }


@script
def wmt16_and_conll05(k, L):
    wmt16 = cached(k, "wmt16", tar({"wmt16/train": b"a dog\tein Hund\ndog runs\tHund rennt\n"}), "DATA_")
    next(wmt16.train(5, 4)())  # Paddle's `get_dict` only reads what a reader has left in the cache.
    conll05 = cached(k, "conll05", b"vectors", "EMB_", "conll05st")
    return {
        "words": (wmt16.get_dict("en", 5), wmt16.get_dict("de", 4, True)),
        "vectors": os.path.relpath(conll05.get_embedding(), k.folder),
    }


@script
def load_image(k, L):
    path, image = k.folder / "image.png", k.module("dataset.image")
    # Colours whose grey is the same whether it is rounded or, as by OpenCV's PNG reader, cut.
    Image.fromarray(np.uint8([[[255, 0, 0], [0, 0, 255], [0, 111, 0]], [[9, 9, 9], [0, 121, 0], [200, 0, 3]]])).save(
        str(path)
    )
    return {"colour": image.load_image(str(path)), "grey": image.load_image(str(path), False)}


@script
def reader_decorators(k, L):
    def count():
        return iter(range(7))

    k.patch(os, "environ", dict(os.environ, PADDLE_TRAINERS_NUM="2", PADDLE_TRAINER_ID="1"))
    shuffled = list(k.paddle.reader.shuffle(count, 4)())
    return {
        "batch": [list(k.paddle.batch(count, 3, drop_last)()) for drop_last in (False, True)],
        "shuffle": (sorted(shuffled[:4]), sorted(shuffled[4:])),
        "mapped": list(k.fluid.io.xmap_readers(lambda x: x * x, count, 1, 4, True)()),
        "merged": sorted(map(list, k.fluid.io.multiprocess_reader([lambda: [[1], [2]], lambda: [[3]]], False)())),
        "dealt": list(k.fluid.contrib.reader.distributed_batch_reader(k.paddle.batch(count, 1))()),
    }


@script
def data_generators(k, L):
    module = k.module("fluid.incubate.data_generator")
    for base, kind in [(module.MultiSlotDataGenerator, float), (module.MultiSlotStringDataGenerator, str)]:

        class Lines(base):
            def generate_sample(self, line, kind=kind):
                return lambda: [[("x", [kind(word) for word in line.split()]), ("y", [kind(1)])]]

        k.patch(sys, "stdin", io.StringIO("1 2.5\n3\n"))
        Lines().run_from_stdin()
    return {"printed": k.printed.getvalue()}
