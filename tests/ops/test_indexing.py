import numpy as np
from op_table import Row, bools, floats, given, ints, table

from oarlock import paddle

X = floats(3, 4, 2)
MATRIX = floats(3, 4)
ROWS = given([2, 0, 2])
COLUMNS = given([[1, 1], [3, 0], [-1, 2]])
MASK = given([[True, False, True, True], [False] * 4, [False, True, False, False]])
EACH_ROW = np.arange(3)[:, None]


def written(key, combine=None):
    """Return a reference that sets, or combines, its last array into `x[key(*indices)]`."""

    def write(x, *arguments, **_):
        *indices, value = [a for a in arguments if isinstance(a, np.ndarray)]
        if combine is None:
            x[key(*indices)] = value
        else:
            combine.at(x, key(*indices), value)
        return x

    return write


def read(name, key, *indices):
    """Return a row in which one function indexes both a tensor and an array."""
    return Row(*[lambda x, *indices: x[key(*indices)]] * 2, X, *indices).but(name=f"getitem {name}")


def write(name, key, *indices, value):
    def setitem(x, *arguments):
        x = x * 1
        x[key(*arguments[:-1])] = arguments[-1]
        return x

    return Row(setitem, setitem, X, *indices, value).but(name=f"setitem {name}")


def mean_of_updates(x, index, values, *_):
    totals, counts = np.zeros_like(x), np.zeros_like(x)
    np.add.at(totals, (EACH_ROW, index), values)
    np.add.at(counts, (EACH_ROW, index), 1)
    return np.where(counts, totals / counts, x)


def summed_rows(x, index, updates, _):
    x[index] = 0
    np.add.at(x, index, updates)
    return x


test_subscripts = table(
    read("basic", lambda: np.s_[1:, None, ::-2, -1]),
    read("apart", lambda i, j: np.s_[i, :, j], ROWS, given([1, 0, -1])),
    read("adjacent", lambda i, j: np.s_[:, i, j], COLUMNS, given([1, 0])),
    read("mask", lambda mask: mask, MASK),
    write("basic", lambda: np.s_[::2, 1], value=floats(2)),
    write("indices", lambda i: np.s_[1:, i], given([3, 0]), value=floats(2, 2)),
    write("mask", lambda mask: mask, MASK, value=floats(4, 2)),
    write("mask and number", lambda mask: mask, MASK, value=floats()),
    batched=True,
)

test_reading = table(
    Row(paddle.gather, np.take, X, ROWS, 1),
    Row(paddle.index_select, np.take, MATRIX, ROWS, 0),
    Row(paddle.gather_nd, lambda x, i: x[i[:, 0], i[:, 1]], X, given([[0, 3], [2, 1]])),
    Row(paddle.take_along_axis, np.take_along_axis, MATRIX, COLUMNS, 1),
    Row(paddle.index_sample, lambda x, i: x[EACH_ROW, i], MATRIX, COLUMNS),
    Row(paddle.take, lambda x, i, _: np.take(x, i % x.size), MATRIX, given([13, -2]), "wrap"),
    Row(paddle.masked_select, lambda x, mask: x[:, mask].ravel(), MATRIX, given([True, False, True, True])),
    Row(paddle.nonzero, np.argwhere, bools(3, 4)),
    Row(paddle.multiplex, lambda xs, i: np.stack(xs)[i[:, 0], [0, 1, 2]], [MATRIX, MATRIX], given([[1], [0], [1]])),
    Row(paddle.slice, lambda x, *_: x[1:, -3:3], X, [0, 1], [1, -3], [99, 3]),
    Row(paddle.slice, lambda x, _, start, end: x[start[0] : end[0]], MATRIX, [0], given([1]), [given(3)]),
    Row(paddle.strided_slice, lambda x, *_: x[:, 3:0:-2], X, [1], [3], [0], [-2]),
    Row(paddle.narrow, lambda x, *_: x[:, 1:3], X, 1, -3, 2),
    Row(paddle.crop, lambda x, *_: x[1:3, 1:], MATRIX, [2, -1], [1, 1]),
    Row(paddle.shard_index, lambda x, *_: np.where(x >= 5, x - 5, -1), ints(6, 1), 10, 2, 1),
    batched=True,
)

test_writing = table(
    Row(paddle.scatter, written(lambda i: i), MATRIX, ROWS, MATRIX),
    Row(paddle.scatter, summed_rows, MATRIX, ROWS, MATRIX, False),
    Row(paddle.scatter_nd_add, written(lambda i: tuple(i.T), np.add), X, given([[0, 3], [0, 3]]), floats(2, 2)),
    Row(paddle.index_add, written(lambda i: np.s_[:, i], np.add), MATRIX, ROWS, 1, floats(3, 3)),
    Row(paddle.index_fill, written(lambda i: i), MATRIX, ROWS, 0, floats()),
    Row(paddle.index_put, lambda x, i, v, _: written(lambda: tuple(i), np.add)(x, v), X, (ROWS, ROWS), floats(2), True),
    Row(paddle.put_along_axis, written(lambda i: (EACH_ROW, i)), MATRIX, COLUMNS, floats(3, 2), 1),
    *[
        Row(paddle.put_along_axis, written(lambda i: (EACH_ROW, i), combine), MATRIX, COLUMNS, floats(3, 2), 1, reduce)
        for reduce, combine in {"add": np.add, "mul": np.multiply, "amax": np.maximum}.items()
    ],
    Row(paddle.put_along_axis, mean_of_updates, MATRIX, COLUMNS, floats(3, 2), 1, "mean", False),
    Row(paddle.masked_scatter, lambda x, mask, v: written(lambda: mask)(x, v[:4]), MATRIX, MASK, floats(6)),
    Row(paddle.slice_scatter, written(lambda: np.s_[:, ::2]), MATRIX, floats(3, 2), [1], [0], [4], [2]),
    Row(paddle.select_scatter, written(lambda: np.s_[:, -1]), MATRIX, floats(3), 1, -1),
    batched=True,
)
