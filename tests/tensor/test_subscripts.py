import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from op_table import on_reference

from oarlock import paddle

quick = settings(max_examples=100, deadline=None, derandomize=True, database=None)
shapes = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)


@st.composite
def basic_keys(draw):
    shape = draw(shapes)
    return shape, draw(arrays.basic_indices(shape, allow_newaxis=True))


@st.composite
def keys_with_arrays(draw):
    shape = draw(arrays.array_shapes(max_dims=4, max_side=4))
    key = []
    for size in shape:
        index = arrays.arrays(np.int64, st.sampled_from([(2,), (3, 1), (1,)]), elements=st.integers(-size, size - 1))
        key.append(draw(st.slices(size) | index))
    if draw(st.booleans()):
        start = draw(st.integers(0, len(shape) - 1))
        key = [*[slice(None)] * start, draw(arrays.arrays(bool, shape[start : start + 2]))]
    return shape, tuple(key)


@quick
@given(basic_keys() | keys_with_arrays())
def test_reading_and_writing_match_numpy(case):
    shape, key = case
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    with on_reference():
        x = paddle.to_tensor(array)
        np.testing.assert_array_equal(x[key].numpy(), array[key], strict=True)
        x[key] = array[key] = -array[key] - 1
    np.testing.assert_array_equal(x.numpy(), array)


@quick
@given(basic_keys())
def test_without_a_plan_a_key_gives_the_same_layout_and_elements(case):
    shape, key = case
    x, twin = (paddle.to_tensor(np.arange(np.prod(shape)).reshape(shape).T).T.clone() for _ in range(2))
    with on_reference():
        expected = twin[key].clone()
        twin[key] = -expected
    assert (x[key].tolist(), x[key]._array.spec) == (expected.tolist(), expected._array.spec)
    x[key] = paddle.to_tensor(-expected.numpy())
    assert x.tolist() == twin.tolist()


def test_filling_rows_copies_only_memory_that_something_else_can_see():
    x, weight = paddle.zeros([3, 2]), paddle.ones([2], requires_grad=True)
    address = x.data_ptr()
    x[0] = 1
    assert x.data_ptr() == address
    kept, loss = x.clone(), (x * weight).sum()
    x[1] = 2
    row = x[2]
    x[2, 0] = 3
    loss.backward()
    assert (kept[1].tolist(), weight.grad.tolist(), row.tolist()) == ([0, 0], [1, 1], [3, 0])


def test_a_product_sees_a_write_to_its_weight():
    x, weight = paddle.ones([32, 32]), paddle.ones([32, 32])
    for step in range(4):
        weight[step] = 0
        assert paddle.matmul(x, weight, transpose_y=True)[0, step].item() == 0


def test_an_integer_is_applied_before_index_tensors():
    assert paddle.zeros([2, 3, 4])[0, :, [0, 1]].shape == [3, 2]


def test_tensors_serve_as_integers_and_bounds():
    x, one = paddle.arange(6).reshape([3, 2]), paddle.to_tensor(1)
    assert (x[one].tolist(), x[one : one + 1].tolist(), x[[one, one]].shape) == ([2, 3], [[2, 3]], [2, 2])
    assert (x[True].shape, x[False].shape, x[[]].shape) == ([1, 3, 2], [0, 3, 2], [0, 2])


def test_a_tensor_is_a_sequence_of_its_rows():
    x = paddle.arange(4).reshape([2, 2])
    assert [row.tolist() for row in reversed(x)] == [[2, 3], [0, 1]]
    assert (len(x), 3 in x, 4 in x) == (2, True, False)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (2, "index 2 is out of range"),
        ((0, -4), "index -4 is out of range"),
        ([0, 2], "index 2 is out of range"),
        ((0, 0, 0), "3 indices"),
        ((..., ...), "one ellipsis"),
        (1.5, "not an index"),
        (np.array([0.0]), "integers or bools"),
        ([True, False, True], "mask of shape"),
    ],
)
def test_a_bad_key_is_an_index_error(key, message):
    x = paddle.zeros([2, 3])
    with pytest.raises(IndexError, match=message):
        x[key]
    with pytest.raises(IndexError, match=message):
        x[key] = 1
    assert not x.any()
