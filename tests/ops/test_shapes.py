import numpy as np
import scipy.linalg
from op_table import Row, complexes, fixed, floats, given, ints, table

from oarlock import paddle
from oarlock.paddle import Tensor

X = floats(2, 3, 4)
MATRIX = floats(3, 4)
windows = np.lib.stride_tricks.sliding_window_view


def with_diagonal(x, y, offset):
    x[np.arange(len(y)), np.arange(len(y)) + offset] = y
    return x


def filled_diagonal(x):
    np.fill_diagonal(x, 9, wrap=True)
    return x


test_views = table(
    Row(paddle.reshape, lambda x, _: x.reshape(2, 6, 2), X, [0, -1, 2]),
    Row(paddle.flatten, lambda x, _: x.reshape(2, 12), X, 1),
    Row(paddle.unflatten, lambda x, *_: x.reshape(2, 3, 2, 2), X, -1, [2, -1]),
    Row(paddle.squeeze, lambda x, _: x[:, 0], floats(3, 1, 2), [0, 1]),
    Row(paddle.unsqueeze, np.expand_dims, MATRIX, (0, 3)),
    Row(paddle.transpose, np.transpose, X, [2, 0, 1]),
    Row(paddle.moveaxis, np.moveaxis, X, [0, 1], [-1, 0]),
    Row(paddle.t, np.transpose, MATRIX),
    Row(paddle.matrix_transpose, lambda x: x.swapaxes(-1, -2), X),
    Row(paddle.view_as, lambda x, y: x.reshape(y.shape), MATRIX, fixed(floats(6, 2))),
    Row(paddle.view, lambda x, _: x.view("uint8"), ints(2, 3, dtype="int32"), "uint8"),
    Row(paddle.as_strided, lambda x, *_: windows(x.ravel(), 3)[:8:2], MATRIX, [4, 3], [2, 1]),
    Row(paddle.unfold, lambda x, *_: windows(x, 3, 1)[:, ::2], floats(2, 7, 2), 1, 3, 2),
    Row(paddle.atleast_3d, np.atleast_3d, floats(3), floats(2, 3)),
    Row(paddle.as_real, lambda x: np.stack([x.real, x.imag], -1), complexes(3)),
    Row(paddle.as_complex, lambda x: x[:, 0] + 1j * x[:, 1], floats(3, 2)),
    batched=True,
)

test_copies = table(
    Row(paddle.expand, lambda x, _: np.broadcast_to(x, (2, 3, 4)), floats(3, 1), [2, -1, 4]),
    Row(paddle.broadcast_tensors, lambda xs: np.broadcast_arrays(*xs), [floats(3, 1), floats(4)]),
    Row(paddle.tile, np.tile, MATRIX, [2, 1, 2]),
    Row(paddle.repeat_interleave, np.repeat, MATRIX, 2, 1),
    Row(paddle.repeat_interleave, np.repeat, MATRIX, given([2, 0, 3]), 0),
    Row(paddle.flip, np.flip, X, [0, -1]),
    Row(paddle.roll, np.roll, MATRIX, [1, -5], [0, 1]),
    Row(paddle.rot90, np.rot90, MATRIX, 3),
    Row(paddle.tril, np.tril, X, -1),
    Row(paddle.triu, np.triu, MATRIX, 1),
    Row(paddle.meshgrid, np.meshgrid, floats(2), floats(3), indexing="xy"),
    Row(paddle.cartesian_prod, lambda xs: np.array([[a, b] for a in xs[0] for b in xs[1]]), [floats(2), floats(3)]),
    Row(paddle.combinations, lambda x: x[[[0, 1], [0, 2], [1, 2]],], floats(3)).but(batched=False),
    batched=True,
)

test_joining = table(
    Row(paddle.concat, np.concatenate, [MATRIX, floats(3, 1)], -1),
    Row(paddle.stack, np.stack, [MATRIX, MATRIX], 1),
    Row(paddle.hstack, np.hstack, [floats(2), floats()]),
    Row(paddle.vstack, np.vstack, [floats(4), MATRIX]),
    Row(paddle.dstack, np.dstack, [floats(2, 3), X]),
    Row(paddle.column_stack, np.column_stack, [floats(3), MATRIX]),
    Row(paddle.split, lambda x, *_: np.split(x, [1], 1), MATRIX, [1, -1], 1),
    Row(paddle.chunk, np.split, MATRIX, 2, 1),
    Row(paddle.tensor_split, np.array_split, MATRIX, 3, 1),
    Row(paddle.hsplit, np.hsplit, MATRIX, [1, 9]),
    Row(paddle.unbind, list, MATRIX).but(batched=False),
    Row(paddle.compat.split, lambda x, _: np.split(x, [2]), MATRIX, 2).but(batched=False),
    batched=True,
)

test_diagonals = table(
    Row(paddle.diagonal, np.diagonal, X, -1, 2, 1),
    Row(paddle.trace, np.trace, MATRIX, 1),
    Row(paddle.diag, np.diag, floats(3), -1),
    Row(paddle.diagflat, np.diagflat, floats(2, 2), 1),
    Row(paddle.diag_embed, lambda x, *_: np.stack([np.diag(row, 1).T for row in x], 1), floats(2, 3), 1, 2, 0),
    Row(paddle.diagonal_scatter, with_diagonal, MATRIX, floats(3), 1),
    Row(lambda x: Tensor.fill_diagonal_(x.clone(), 9, wrap=True), filled_diagonal, floats(7, 3)),
    Row(paddle.block_diag, lambda xs: scipy.linalg.block_diag(*xs), [MATRIX, floats(2)]),
    Row(paddle.vander, np.vander, floats(3), 4),
    Row(paddle.tril_indices, lambda m, n, k: np.stack(np.tril_indices(m, k, n)), 3, 4, -1),
    Row(paddle.triu_indices, lambda m: np.stack(np.triu_indices(m)), 3),
    batched=True,
)
