import numpy as np
import pytest

from oarlock import paddle
from oarlock.paddle import base, static
from oarlock.paddle.static import nn

ROWS = np.arange(1, 13, dtype="float32").reshape(6, 2)


def ragged(values, *lengths):
    return base.create_lod_tensor(np.array(values), list(lengths))


TWO, NESTED = ragged(ROWS, [2, 4]), ragged(ROWS, [2, 1], [2, 1, 3])


def ones():
    return paddle.ParamAttr(initializer=paddle.nn.initializer.Constant(1.0))


def declare(values):
    feed = {f"x{at}": value for at, value in enumerate(values)}
    levels = [len(value.lod()) if hasattr(value, "lod") else 0 for value in values]
    arrays = map(np.array, values)
    return feed, [static.data(name, [-1, *x.shape[1:]], x.dtype, n) for name, x, n in zip(feed, arrays, levels)]


# Each result is what Paddle 2.6.2 gives.
CASES = {
    "pool": (
        lambda x: nn.sequence_pool(x, "average", pad_value=9),
        [ragged(ROWS, [2, 0, 4])],
        [[2, 3], [9, 9], [8, 9]],
        [],
    ),
    "nested pool": (lambda x: nn.sequence_pool(x, "sum"), [NESTED], [[4, 6], [5, 6], [27, 30]], [[0, 2, 3]]),
    "last": (nn.sequence_last_step, [TWO], ROWS[[1, 5]], []),
    "concat": (
        lambda *xs: nn.sequence_concat(xs),
        [TWO, ragged(-ROWS, [5, 1])],
        [*ROWS[:2], *-ROWS[:5], *ROWS[2:], -ROWS[5]],
        [[0, 7, 12]],
    ),
    "slice": (nn.sequence_slice, [TWO, [[1], [1]], [[1], [2]]], ROWS[[1, 3, 4]], [[0, 1, 3]]),
    "expand": (lambda x, y: nn.sequence_expand(x, y, 0), [TWO, NESTED], [*ROWS[:2], *ROWS], [[0, 2, 4, 8]]),
    "expand rows": (nn.sequence_expand, [ROWS[:3], NESTED], ROWS[[0, 0, 1, 2, 2, 2]], []),
    "expand as": (nn.sequence_expand_as, [ROWS[:2], TWO], ROWS[[0, 0, 1, 1, 1, 1]], [[0, 2, 6]]),
    "pad": (lambda x: nn.sequence_pad(x, paddle.full([1], 7.0))[0], [TWO], [[*ROWS[:2], [7, 7], [7, 7]], ROWS[2:]], []),
    "unpad": (nn.sequence_unpad, [ROWS.reshape(2, 6), [1, 3]], [[1], [7], [8], [9]], [[0, 1, 4]]),
    "reshape": (lambda x: nn.sequence_reshape(x, 4), [TWO], ROWS.reshape(3, 4), [[0, 1, 3]]),
    "scatter": (
        nn.sequence_scatter,
        [ROWS.reshape(2, 6), ragged([[0], [0], [5]], [2, 1]), ragged(ROWS[:3, :1], [2, 1])],
        [[5, 2, 3, 4, 5, 6], [7, 8, 9, 10, 11, 17]],
        [],
    ),
    "enumerate": (
        lambda x: nn.sequence_enumerate(x, 2, 9),
        [ragged([[1], [2], [3]], [2, 1])],
        [[1, 2], [2, 9], [3, 9]],
        [[0, 2, 3]],
    ),
    "reverse": (nn.sequence_reverse, [TWO], ROWS[[1, 0, 5, 4, 3, 2]], [[0, 2, 6]]),
    "conv": (
        lambda x: nn.sequence_conv(x, 1, 4, param_attr=ones()),
        [TWO],
        [[10], [10], [26], [45], [68], [57]],
        [[0, 2, 6]],
    ),
    "row conv": (
        lambda x: nn.row_conv(x, 1, ones()),
        [TWO],
        [[4, 6], [3, 4], [12, 14], [16, 18], [20, 22], [11, 12]],
        [[0, 2, 6]],
    ),
    "reset": (lambda x: nn.lod_reset(x, target_lod=[0, 5, 6]), [TWO], ROWS, [[0, 5, 6]]),
    "with dense": (lambda x, y: nn.fc(x + y, 1, weight_attr=ones()), [TWO, -ROWS], np.zeros((6, 1)), [[0, 2, 6]]),
}


@pytest.mark.parametrize("case", CASES)
def test_rows_and_offsets_are_paddles_and_survive_saving(exe, tmp_path, case):
    function, values, wanted, offsets = CASES[case]
    feed, variables = declare(values)
    y = function(*variables)
    assert y.lod_level == len(offsets)
    exe.run(static.default_startup_program())
    static.save_inference_model(tmp_path / "net", variables, [y], exe)
    loaded, names, outputs = static.load_inference_model(tmp_path / "net", exe)
    assert names == list(feed)
    for program, fetches in [(None, [y]), (loaded, outputs)]:
        [got] = exe.run(program, feed, fetches, return_numpy=False)
        np.testing.assert_array_equal(np.array(got), np.array(wanted, np.array(got).dtype), strict=True)
        assert got.lod() == offsets


def test_any_batch_matches_its_sequences_taken_one_at_a_time(exe):
    x = static.data("x", [-1, 3], lod_level=1)
    x.stop_gradient = False
    y = nn.sequence_pool(nn.sequence_softmax(x) * nn.sequence_reverse(x), "sqrt") + nn.sequence_pool(x, "max")
    fetches, rng = [y, *static.gradients((y * y).sum(), x)], np.random.default_rng(0)
    paddle.disable_static()
    for count in (1, 3):
        parts = [
            paddle.to_tensor(rng.normal(size=(n, 3)), "float32", stop_gradient=False) for n in rng.integers(1, 4, count)
        ]
        feed = base.DataFeeder([x]).feed([(part.numpy(),) for part in parts])
        rows = paddle.stack([(p.exp() / p.exp().sum(0) * p.flip(0)).sum(0) / len(p) ** 0.5 + p.max(0) for p in parts])
        (rows * rows).sum().backward()
        for got, wanted in zip(exe.run(x.block.program, feed, fetches), [rows, paddle.concat([p.grad for p in parts])]):
            np.testing.assert_allclose(got, wanted.numpy(), rtol=1e-4, atol=1e-6)


def test_sequences_may_all_be_empty(exe):
    x = static.data("x", [-1, 2], lod_level=1)
    fetches = [nn.sequence_pool(x, kind, pad_value=5) for kind in ("sum", "max", "first")]
    np.testing.assert_array_equal(
        exe.run(feed={"x": ragged(ROWS[:0], [0, 0])}, fetch_list=fetches), np.full((3, 2, 2), 5)
    )


def test_wrong_sequences_are_refused(exe):
    feed, [x, start] = declare([TWO, [1, 1]])
    with pytest.raises(ValueError, match="'x0' holds sequences"):
        exe.run(feed=feed | {"x0": ROWS}, fetch_list=[nn.sequence_pool(x, "sum")])
    with pytest.raises(IndexError, match="sequence 0 has no 2 rows from position 1"):
        exe.run(feed=feed, fetch_list=[nn.sequence_slice(x, start, start * 2)])
    with pytest.raises(ValueError, match="maxlen is 3, but a sequence has 4"):
        exe.run(feed=feed, fetch_list=[nn.sequence_pad(x, 0.0, 3)[0]])
    with pytest.raises(ValueError, match="do not rise from 0 to the 6 rows"):
        exe.run(feed=feed, fetch_list=[nn.lod_reset(x, target_lod=[0, 9])])
    with pytest.raises(ValueError, match="holds no sequences"):
        nn.sequence_pool(paddle.ones([2, 2]), "sum")
