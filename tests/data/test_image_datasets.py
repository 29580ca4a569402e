import gzip
import pickle
from io import BytesIO

import numpy as np
import pytest
import scipy.io
from PIL import Image

from oarlock.cli import demo_data
from oarlock.core.random import default_generator
from oarlock.paddle import io, vision
from oarlock.paddle.vision import datasets
from oarlock.paddle.vision import transforms as T

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 28, 28), dtype="uint8")
LABELS = np.arange(6, dtype="uint8")
ROWS = np.random.default_rng(1).integers(0, 256, (4, 3072), dtype="uint8")


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def encoded(mode, color, kind="PNG"):
    file = BytesIO()
    Image.new(mode, (5, 4), color).save(file, kind)
    return file.getvalue()


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return [root / name for name in files]


@pytest.fixture
def mnist_files(tmp_path):
    return write(tmp_path, {"images": gzip.compress(idx(IMAGES)), "labels.gz": idx(LABELS)})


@pytest.fixture
def cifar_file(make_tar):
    def batch(rows, labels):
        return pickle.dumps({b"data": rows, b"labels": labels}, 2)

    return make_tar({"c/data_batch_2": batch(ROWS[2:], [2, 3]), "c/data_batch_1": batch(ROWS[:2], [0, 1])})


def test_mnist_samples(mnist_files):
    image, label = datasets.MNIST(*mnist_files)[2]
    assert (image.mode, label.tolist(), label.dtype) == ("L", [2], "int64")
    np.testing.assert_array_equal(image, IMAGES[2])
    np.testing.assert_array_equal(datasets.MNIST(*mnist_files, backend="cv2")[2][0], IMAGES[2].astype("f"), strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(IMAGES)[:-1], "cut short"),
        (gzip.compress(idx(IMAGES))[:-9], "cut short"),
        (idx(IMAGES)[:4] + b"\xff" * 12, "cut short"),
        (b"<!DOCTYPE html><html>", "DOCTYPE"),
        (idx(LABELS), "swapped"),
        (idx(IMAGES[:5]), "5 images"),
    ],
    ids=range(6),
)
def test_bad_idx_files(mnist_files, content, message):
    mnist_files[0].write_bytes(content)
    with pytest.raises(ValueError, match=message):
        datasets.MNIST(*mnist_files)


@pytest.mark.parametrize("backend", ["pil", "cv2"])
@pytest.mark.parametrize(
    "transform",
    [
        None,
        T.ToTensor("HWC"),
        T.Compose([T.ToTensor(), T.Normalize([0.13], [0.3])]),
        T.Compose([T.Transpose(), T.Normalize(127.5, 127.5, to_rgb=True)]),
        T.Normalize([127.5], [127.5]),
        T.Compose([T.RandomCrop(20), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize([0.5], [0.2])]),
        T.Compose([T.ToTensor(), T.RandomErasing(), T.Normalize([0.5], [0.2])]),
    ],
)
def test_whole_batches_equal_single_samples(mnist_files, cifar_file, transform, backend):
    options = {"transform": transform, "backend": backend}
    for data in (datasets.MNIST(*mnist_files, **options), datasets.Cifar10(cifar_file, **options)):
        batches = []
        for collate_fn in (None, lambda samples: io.default_collate_fn(samples)):  # Any other needs single samples.
            default_generator.manual_seed(1)
            batches += io.DataLoader(io.Subset(data, [3, 1, 0]), batch_size=3, collate_fn=collate_fn)
        for fast, slow in zip(*batches, strict=True):
            np.testing.assert_array_equal(fast.numpy(), slow.numpy(), strict=True)


def test_array_datasets_make_no_single_images(mnist_files, monkeypatch):
    monkeypatch.delattr(Image, "fromarray")
    data = datasets.MNIST(*mnist_files, transform=T.Compose([T.ToTensor(), T.Normalize([0.5], [0.5])]))
    assert next(iter(io.DataLoader(data, batch_size=4)))[0].shape == [4, 1, 28, 28]


def test_overrides_switch_off_whole_batches(mnist_files):
    class Relabelled(datasets.MNIST):
        def __getitem__(self, index):
            return super().__getitem__(index)[0], 9

    class Blank(T.ToTensor):
        def _apply_image(self, image):
            return 0

    assert next(iter(io.DataLoader(Relabelled(*mnist_files))))[1].tolist() == [9]
    assert next(iter(io.DataLoader(datasets.MNIST(*mnist_files, transform=Blank()))))[0].tolist() == [0]


def test_cifar_is_in_order_and_can_be_cut_short(cifar_file):
    data = datasets.Cifar10(cifar_file)
    assert [label.tolist() for _, label in data] == [0, 1, 2, 3]
    data.data = data.data[2:]
    assert len(data) == 2
    np.testing.assert_array_equal(data[0][0], ROWS[2].reshape(3, 32, 32).transpose(1, 2, 0))
    with pytest.raises(ValueError, match="CIFAR-100"):
        datasets.Cifar100(cifar_file)


def test_cifar_runs_no_pickled_call(make_tar, tmp_path):
    with pytest.raises(ValueError, match="mkdir"):
        datasets.Cifar10(make_tar({"data_batch_1": f"cos\nmkdir\n(V{tmp_path}/made\ntR.".encode()}))
    assert not (tmp_path / "made").exists()


def test_a_damaged_archive_is_named(cifar_file):
    content = bytearray(cifar_file.read_bytes())
    content[len(content) // 2] ^= 1
    cifar_file.write_bytes(content)
    with pytest.raises(ValueError, match=r"archive\.tar\.gz"):
        datasets.Cifar10(cifar_file)


def test_flowers(make_tar, tmp_path):
    archive = make_tar({f"jpg/image_0000{n}.jpg": encoded("L", 50 * n, "JPEG") for n in (1, 2)})
    scipy.io.savemat(tmp_path / "meta.mat", {"labels": [[7, 102]], "tstid": [[2]]})
    ((image, label),) = datasets.Flowers(archive, tmp_path / "meta.mat", tmp_path / "meta.mat")
    assert (image.getpixel((0, 0)), label.tolist()) == ((100, 100, 100), [102])


@pytest.mark.parametrize("name", ["voc.tar", "voc.tgz"])
def test_voc_list_may_have_a_bom_and_crlf(make_tar, name):
    files = {
        "ImageSets/Segmentation/val.txt": b"\xef\xbb\xbfa\r\n\r\n",
        "JPEGImages/a.jpg": encoded("RGB", 0, "JPEG"),
        "SegmentationClass/a.png": encoded("L", 3),
    }
    archive = make_tar({f"./VOCdevkit/VOC2012/{member}": content for member, content in files.items()}, name)
    ((image, mask),) = io.DataLoader(datasets.VOC2012(archive, "valid", T.Transpose()), num_workers=1)
    assert (image.shape, mask.tolist()) == ([1, 3, 4, 5], [[[3] * 5] * 4])


def test_folders_as_people_have_them(tmp_path):
    images = {
        "cat/A.PNG": encoded("RGBA", (9, 9, 9, 128)),
        "cat/deep/b.png": encoded("I;16", 9 * 256),
        "狗/c.jpg": encoded("L", 9),
    }
    clutter = ["cat/._A.PNG", "cat/Thumbs.db", ".ipynb_checkpoints/x.png", "__MACOSX/cat/y.png", "notes.txt"]
    write(tmp_path, images | dict.fromkeys(clutter, b"junk"))
    (tmp_path / "cat" / "loop").symlink_to(tmp_path / "cat")
    data = datasets.DatasetFolder(tmp_path)
    assert (data.classes, data.targets) == (["cat", "狗"], [0, 0, 1])
    assert [image.getpixel((0, 0)) for image, _ in data] == [(9, 9, 9)] * 3
    assert len(datasets.ImageFolder(tmp_path, is_valid_file=lambda path: path.endswith("jpg"))) == 1


def test_folder_errors_name_the_cause(tmp_path):
    write(tmp_path, {"torn.png": encoded("L", 0)[:45]})
    with pytest.raises(RuntimeError, match="use ImageFolder"):
        datasets.DatasetFolder(tmp_path)
    with pytest.raises(OSError, match=r"torn\.png is not a readable image"):
        datasets.ImageFolder(tmp_path)[0]


def test_image_load_backends(tmp_path):
    (path,) = write(tmp_path, {"a.png": encoded("RGB", (1, 2, 3))})
    assert vision.image_load(path).getpixel((0, 0)) == (1, 2, 3)
    assert vision.image_load(path, "cv2")[0, 0].tolist() == [3, 2, 1]
    assert vision.image_load(path, "tensor").shape == [3, 4, 5]


def test_shipped_digits_are_split_evenly_and_do_not_overlap():
    train, held_out = demo_data.load(None)
    assert (train.images.shape, train.images.dtype) == ((4000, 28, 28), "uint8")
    assert (np.bincount(train.labels).tolist(), np.bincount(held_out.labels).tolist()) == ([400] * 10, [100] * 10)
    assert len({image.tobytes() for image in (*train.images, *held_out.images)}) == 5000


def test_demo_reads_a_folder_of_idx_files(tmp_path):
    files = {
        "train-images.idx3-ubyte": idx(IMAGES),
        "train-labels-idx1-ubyte.gz": gzip.compress(idx(LABELS)),
        "t10k-images-idx3-ubyte/t10k-images-idx3-ubyte": idx(IMAGES[:2]),
    }
    write(tmp_path, files)
    with pytest.raises(FileNotFoundError, match="t10k-labels-idx1-ubyte"):
        demo_data.load(tmp_path)
    write(tmp_path, {"t10k-labels-idx1-ubyte": idx(LABELS[:2])})
    train, held_out = demo_data.load(tmp_path)
    np.testing.assert_array_equal(train.images, IMAGES)
    assert held_out.labels.tolist() == [0, 1]
