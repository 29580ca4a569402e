"""Printing, copying, other libraries' arrays and PyTorch's spellings."""

import copy
import importlib
import pickle
import sys

import numpy as np
import pytest

from oarlock import paddle


@pytest.mark.parametrize(
    ("data", "body"),
    [
        (1.5, "1.50000000"),
        ([True, False], "[True , False]"),
        ([[1.0, -0.25], [30.0, np.nan]], "[[ 1.        , -0.25000000],\n        [ 30.       ,  nan       ]]"),
        ([1j, -1 + 0j], "[ (0.00000000+1.00000000j), (-1.00000000+0.00000000j)]"),
        (np.arange(2000), "[0   , 1   , 2   , ..., 1997, 1998, 1999]"),
    ],
)
def test_repr_is_paddles(data, body):
    x = paddle.to_tensor(data)
    head = f"Tensor(shape={x.shape}, dtype={x.dtype.name}, place=Place(cpu), stop_gradient=True,"
    assert repr(x) == f"{head}\n       {body})"


def test_one_element_is_a_number():
    x = paddle.to_tensor([2.75])
    assert (f"{x:.1f}", int(x), float(x), bool(x), "abc"[paddle.to_tensor(1)]) == ("2.8", 2, 2.75, True, "b")


def test_shape_and_size_serve_both_apis():
    x = paddle.ones([2, 3])
    assert x.shape == [2, 3] and x.shape == (2, 3) and x.shape[:1] + (4,) == [2, 4]  # noqa: RUF005
    assert (x.size, x.size(), x.size(-1), x.shape.numel()) == (6, [2, 3], 3, 6)
    assert [type(plain) for plain in pickle.loads(pickle.dumps([x.shape, x.size]))] == [list, int]


def test_arrays_mix_with_tensors_and_never_share_memory():
    array = np.ones(2, np.float32)
    x = paddle.to_tensor(array)
    array[0] = np.asarray(x)[1] = x.numpy()[1] = 5
    assert x.tolist() == [1, 1]
    assert [y.tolist() for y in (array - x, x - array, np.float32(2) * x)] == [[4, 0], [-4, 0], [2, 2]]
    assert isinstance(array - x, paddle.Tensor)


def test_dlpack_goes_both_ways():
    x = paddle.arange(6).reshape([2, 3]).T
    assert np.from_dlpack(x).tolist() == x.tolist()
    for source in (x.numpy(), x, paddle.to_dlpack(x)):
        assert paddle.from_dlpack(source).tolist() == x.tolist()
    with pytest.raises(BufferError):
        paddle.from_dlpack(x, copy=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_an_independent_leaf(duplicate):
    x = paddle.to_tensor([1.0], stop_gradient=False) * 2
    twin = duplicate(x)
    x.add_(1)
    assert (twin.item(), twin.is_leaf, twin.stop_gradient) == (2, True, False)


def test_get_tensor_reads_and_replaces_the_elements():
    x = paddle.zeros([2])
    x.value().get_tensor().set(np.arange(3), paddle.CPUPlace())
    assert np.array(x.get_tensor()).tolist() == x.tolist() == [0, 1, 2]
    assert x.resize_([2, 2]).tolist() == [[0, 1], [2, 0]]


def test_pytorchs_arguments_are_accepted():
    x, index = paddle.arange(4.0).view(2, 2), paddle.LongTensor([[1], [0]])
    assert x.sum(dim=1, keepdim=True).tolist() == [[1], [5]]
    assert x.gather(1, index=index).tolist() == [[1], [2]]
    assert x.scatter(1, index, value=9).tolist() == [[0, 9], [9, 3]]
    assert x.index_select(1, index[0]).tolist() == [[1], [3]]
    assert x.transpose(0, 1).repeat(1, 2).long().tolist() == [[0, 2, 0, 2], [1, 3, 1, 3]]
    assert x.new_ones(1, 2).tolist() == paddle.tensor([[1.0, 1.0]]).tolist()
    assert paddle.add(input=x, other=x, alpha=2, out=x) is x and x[1].tolist() == [6, 9]


def test_the_safetensors_package_saves_and_loads_tensors_of_any_layout(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "paddle", paddle)
    theirs = importlib.import_module("safetensors.paddle")
    conv = paddle.nn.Conv2D(2, 3, 2)
    tensors = {**conv.state_dict(), "image": conv(paddle.randn([1, 2, 3, 3])).detach(), "empty": paddle.zeros([0, 2])}
    tensors |= {"half": conv.weight.astype("bfloat16"), "count": paddle.to_tensor(7), "mask": conv.weight > 0}
    theirs.save_file(tensors, tmp_path / "file")
    for loaded in (theirs.load_file(tmp_path / "file"), theirs.load(theirs.save(tensors))):
        assert {name: (x.dtype, x.tolist()) for name, x in loaded.items()} == {
            name: (x.dtype, x.tolist()) for name, x in tensors.items()
        }


def test_an_image_shows_row_major_order_whatever_its_layout():
    image = paddle.nn.Conv2D(2, 3, 1)(paddle.ones([1, 2, 2, 2]))
    assert image.is_contiguous() and image.strides == [12, 4, 2, 1] and image.data_ptr() == image.detach().data_ptr()
    with pytest.raises(TypeError, match="not a supported dtype"):
        image.astype(paddle.float8_e4m3fn)
