"""Views, writes in place, and what autograd makes of them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from op_table import on_reference

from oarlock import paddle

# Each works alike on a tensor and on an array with two axes, and gives a view with two axes.
VIEWS = [
    lambda x: x.T,
    lambda x: x[1:],
    lambda x: x[:, ::-1],
    lambda x: x[::2, :-1],
    lambda x: x[..., None][..., 0],
    lambda x: x[0][None] if len(x) else x,
]
CUTS = {
    "reshape": (lambda x: x.reshape([6]), [[0, 1, 2], [3, 4, 5]]),
    "flatten": (lambda x: x.flatten()[1:3], [[-1, 0, 1], [-1, -1, -1]]),
    "transpose": (lambda x: x.transpose([1, 0]), [[0, 2, 4], [1, 3, 5]]),
    "unbind": (lambda x: x.unbind(1)[2], [[-1, -1, 0], [-1, -1, 1]]),
    "slice": (lambda x: paddle.slice(x, [0], [1], [2]), [[-1, -1, -1], [0, 1, 2]]),
    "diagonal": (lambda x: x.diagonal(1), [[-1, 0, -1], [-1, -1, 1]]),
    "unfold": (lambda x: x.unfold(1, 1, 2), [[0, -1, 1], [2, -1, 3]]),
    "as_strided": (lambda x: x.as_strided([2], [4], 4), [[-1, 0, -1], [-1, -1, 1]]),
    "detach": (lambda x: x.detach(), [[0, 1, 2], [3, 4, 5]]),
    "split": (lambda x: x.split(2)[0], [[-1] * 3] * 2),
    "index tensor": (lambda x: x[[0]], [[-1] * 3] * 2),
    "clone": (lambda x: x.clone(), [[-1] * 3] * 2),
}


@pytest.mark.parametrize("name", CUTS)
def test_writes_reach_the_base_through_views_alone(name):
    cut, expected = CUTS[name]
    x = paddle.full([2, 3], -1.0)
    part = cut(x)
    part[...] = paddle.arange(part.size).reshape(part.shape)
    assert x.tolist() == expected


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(0, 99), st.sampled_from([*VIEWS, None, None, None])), max_size=10))
def test_any_family_of_views_behaves_as_in_numpy(steps):
    arrays = [np.arange(20.0).reshape(4, 5)]
    with on_reference():
        tensors = [paddle.to_tensor(arrays[0])]
        for number, view in steps:
            at = number % len(arrays)
            if view is None:
                arrays[at] += number
                tensors[at].add_(number)
            else:
                arrays.append(view(arrays[at]))
                tensors.append(view(tensors[at]))
    for tensor, array in zip(tensors, arrays):
        np.testing.assert_array_equal(tensor.numpy(), array)


def test_aliases_survive_a_change_of_shape_in_place():
    x = paddle.zeros([2, 2])
    row, flat = x[1], x.reshape([4])
    row.unsqueeze_(0)[0, 1] = 7
    x.t_()[0, 1] = 5
    assert (row.tolist(), flat.tolist(), x.tolist()) == ([[5, 7]], [0, 0, 5, 7], [[0, 5], [0, 7]])


def test_a_large_write_reuses_memory_but_not_a_clones():
    x = paddle.ones([1 << 15])
    kept = x.clone()
    x.add_(1)
    address = x.data_ptr()
    x.add_(1)
    assert (x.data_ptr(), x[0].item(), kept[0].item()) == (address, 3, 1)


def test_gradients_follow_a_write_through_a_view():
    x, w = (paddle.to_tensor(values, stop_gradient=False) for values in ([1.0, 2.0, 3.0], 5.0))
    y = x * x
    y[1:].multiply_(w)
    y.sum().backward()
    assert (x.grad.tolist(), w.grad.item()) == ([2, 20, 30], 13)


def test_a_write_cannot_corrupt_what_the_gradient_needs():
    x = paddle.to_tensor([0.0], stop_gradient=False)
    y = x.exp()
    loss = y.sum()
    y.zero_()
    loss.backward()
    assert x.grad.item() == 1


def test_a_trainable_leaf_changes_only_without_gradients():
    x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    for target in (x, x[:1]):
        with pytest.raises(ValueError, match="leaf that takes a gradient"):
            target.add_(1)
    with paddle.no_grad():
        x[:1].add_(1)
    assert (x.tolist(), x.is_leaf, x.stop_gradient) == ([2, 2], True, False)


def test_a_trainable_leaf_can_be_refilled_through_a_view():
    x = paddle.ones([2, 2], requires_grad=True)
    x[0].zero_()
    x[1][0] = 5
    assert (x.tolist(), x.is_leaf) == ([[0, 0], [5, 1]], True)
    with pytest.raises(ValueError, match="leaf that takes a gradient"):
        x[0] = 1


def test_a_failed_write_changes_nothing():
    x = paddle.zeros([1 << 15])
    with pytest.raises(IndexError, match="index 99999 is out of range"):
        x[paddle.to_tensor([0, 99999])] = 1
    with pytest.raises(ValueError, match="in place"):
        x.add_(paddle.ones([2, 1]))
    assert not x.any()


def test_an_integer_tensor_never_loses_a_fraction_in_place():
    x = paddle.to_tensor([1, 2])
    assert x.divide_(2) is x
    assert x.tolist() == [0.5, 1]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("exp", ()), ("clip", (0, 2)), ("lgamma", ()), ("cumsum", ()), ("less_than", (3,)), ("cast", ("int32",))],
)
def test_the_in_place_form_stores_the_plain_result(name, arguments):
    x = paddle.to_tensor([[1.5, 2.5], [3.5, 4.5]])
    expected = getattr(paddle, name)(x, *arguments)
    assert getattr(x, f"{name}_")(*arguments) is x
    assert (x.dtype, x.tolist()) == (expected.dtype, expected.tolist())


def test_the_in_place_form_takes_the_keywords_of_the_plain_one():
    base, ones = paddle.ones([1, 1]), paddle.ones([1, 1])
    assert paddle.addmm_(base, x=ones, y=ones) is paddle.addmm_(input=base, x=ones, y=ones) is paddle.neg_(x=base)
    assert base.item() == -3
    with pytest.raises(TypeError, match="neg_: expected a tensor"):
        paddle.neg_([1.0])


def test_augmented_assignment_makes_a_new_tensor():
    x = y = paddle.ones([1])
    x += 1
    assert (x.item(), y.item()) == (2, 1)


def test_layout_members_describe_a_view():
    x = paddle.zeros([2, 1, 3])
    assert (x.strides, x.T.stride(0), x[1].offset) == ([3, 3, 1], 1, 12)
    assert x.contiguous() is x
    assert not x.T.is_contiguous() and x.T.contiguous().is_contiguous()


def test_unstack_copies_although_unbind_gives_views():
    x = paddle.zeros([2, 2])
    paddle.unstack(x)[0][0], paddle.unbind(x)[1][1] = 1, 2
    assert x.tolist() == [[0, 0], [0, 2]]


def test_a_write_through_a_flattened_image_reaches_it_even_when_detached():
    image = paddle.nn.Conv2D(2, 3, 1)(paddle.ones([1, 2, 2, 2])).detach()
    image.reshape([-1])[1] = 5
    assert image[0, 0, 0, 1].item() == 5


def test_a_step_that_saved_only_numbers_can_be_gone_through_twice():
    weight = paddle.to_tensor([1.0], stop_gradient=False)
    scaled, squared = weight * 2, weight * weight
    for y in (scaled, scaled, squared):
        y.sum().backward()
    assert weight.grad.item() == 6
    with pytest.raises(RuntimeError, match="retain_graph"):
        squared.sum().backward()
