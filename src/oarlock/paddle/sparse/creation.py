"""Sparse tensors. Positions are NumPy arrays, and values are a dense tensor, through which gradients flow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.ops.segments import segment_reduce
from oarlock.paddle.tensor._api import check_place
from oarlock.paddle.tensor.printing import elements


def rows_at(x: Tensor, positions: np.ndarray) -> Tensor:
    """Return the rows of `x` with these numbers."""
    return paddle.gather(x, paddle.to_tensor(positions, "int64"))


def reduce_rows(x: Tensor, homes: np.ndarray, count: int, reduction: str = "sum") -> Tensor:
    """Return `count` rows, each the reduction of the rows of `x` whose home it is."""
    return segment_reduce(x, paddle.to_tensor(homes, "int64"), paddle.zeros([count, 0]), reduction=reduction)


def flat(positions: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Return the row-major number of each column of `positions`, within the leading axes of `shape`."""
    if not positions.size:
        return np.zeros(positions.shape[1], np.int64)
    return np.asarray(np.ravel_multi_index(tuple(positions), tuple(shape[: len(positions)])))


def _of_values(name: str) -> Any:
    return property(lambda self: getattr(self._values, name), lambda self, value: setattr(self._values, name, value))


class SparseTensor:
    """Values at listed positions of the leading axes, and zeros elsewhere. CSR is a way to show the positions."""

    dtype, place, stop_gradient, is_leaf, name = map(_of_values, "dtype place stop_gradient is_leaf name".split())

    def __init__(self, positions: np.ndarray, values: Tensor, shape: Sequence[int], is_csr: bool = False) -> None:
        self._positions, self._values, self.shape, self._is_csr = positions, values, list(map(int, shape)), is_csr

    def _with(self, values: Tensor) -> SparseTensor:
        return SparseTensor(
            self._positions, values, [*self.shape[: self.sparse_dim()], *values.shape[1:]], self._is_csr
        )

    @property
    def _flat(self) -> np.ndarray:
        return flat(self._positions, self.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements, stored or not."""
        return math.prod(self.shape)

    @property
    def grad(self) -> SparseTensor | None:
        """The gradient at the stored positions, or None."""
        return None if self._values.grad is None else self._with(self._values.grad)

    def sparse_dim(self) -> int:
        """Count the axes that the positions run over."""
        return len(self._positions)

    def dense_dim(self) -> int:
        """Count the axes that each value has."""
        return self.ndim - self.sparse_dim()

    def nnz(self) -> int:
        """Count the stored positions."""
        return self._positions.shape[1]

    def is_sparse(self) -> bool:
        """Return True."""
        return True

    def is_dense(self) -> bool:
        """Return False."""
        return False

    def is_sparse_coo(self) -> bool:
        """Tell whether the positions are shown as coordinates."""
        return not self._is_csr

    def is_sparse_csr(self) -> bool:
        """Tell whether the positions are shown as compressed rows."""
        return self._is_csr

    def is_same_shape(self, y: Any) -> bool:
        """Compare the shape with that of another tensor, sparse or dense."""
        return self.shape == list(y.shape)

    def is_coalesced(self) -> bool:
        """Tell whether the positions are in order, and none comes twice."""
        return bool((np.diff(self._flat) > 0).all())

    def values(self) -> Tensor:
        """Return the stored values, a row for each position."""
        return self._values

    def indices(self) -> Tensor:
        """Return the positions, a column each."""
        return paddle.to_tensor(self._positions)

    def cols(self) -> Tensor:
        """Return each stored value's column."""
        return paddle.to_tensor(self._positions[-1])

    def crows(self) -> Tensor:
        """Return where each row starts and the last ends, for one matrix of the batch after another."""
        counts = np.bincount(flat(self._positions[:-1], self.shape), minlength=math.prod(self.shape[:-1]))
        ends = counts.reshape(math.prod(self.shape[:-2]), self.shape[-2]).cumsum(1)
        return paddle.to_tensor(np.pad(ends, ((0, 0), (1, 0))).ravel().astype(self._positions.dtype))

    def coalesce(self, name: str | None = None) -> SparseTensor:
        """Return the tensor with its positions in order, and the values at equal ones summed."""
        if self.is_coalesced():
            return self
        _, first, homes = np.unique(self._flat, return_index=True, return_inverse=True)
        values = reduce_rows(self._values, homes, len(first))
        return SparseTensor(self._positions[:, first], values, self.shape, self._is_csr)

    def to_dense(self) -> Tensor:
        """Return an ordinary tensor. Values at one position add up."""
        return reduce_rows(self._values, self._flat, math.prod(self.shape[: self.sparse_dim()])).reshape(self.shape)

    def to_sparse_coo(self, sparse_dim: int | None = None) -> SparseTensor:
        """Return the tensor in COO form, with `sparse_dim` sparse axes or as many as it has."""
        if sparse_dim not in (None, self.sparse_dim()):
            return to_sparse_coo(self.to_dense(), sparse_dim)
        return SparseTensor(self._positions, self._values, self.shape)

    def to_sparse_csr(self) -> SparseTensor:
        """Return the tensor in CSR form. It needs 2 or 3 axes."""
        if self.ndim not in (2, 3):
            raise ValueError(f"a CSR tensor has 2 or 3 axes, but the shape is {self.shape}.")
        ordered = self.to_sparse_coo(self.ndim).coalesce()
        return SparseTensor(ordered._positions, ordered._values, self.shape, True)

    def numpy(self) -> np.ndarray:
        """Return a dense array."""
        return self.to_dense().numpy()

    def detach(self) -> SparseTensor:
        """Return the same elements, with no path for gradients."""
        return self._with(self._values.detach())

    def clone(self) -> SparseTensor:
        """Return a copy that gradients flow through."""
        return self._with(self._values.clone())

    def cpu(self) -> SparseTensor:
        """Return the tensor with its values on the CPU."""
        return self._with(self._values.cpu())

    def clear_gradient(self, set_to_zero: bool = True) -> None:
        """Zero the gradient, or else drop it."""
        self._values.clear_gradient(set_to_zero)

    def retain_grads(self) -> None:
        """Keep the gradient, though this is no leaf."""
        self._values.retain_grads()

    def astype(self, dtype: Any) -> SparseTensor:
        """Return the tensor with its values as `dtype`."""
        return self._with(self._values.astype(dtype))

    def backward(self, grad_tensor: SparseTensor | None = None, retain_graph: bool = False) -> None:
        """Send gradients back from the stored values: ones, or those of `grad_tensor` at their positions."""
        seed = None if grad_tensor is None else paddle.sparse.mask_as(grad_tensor.to_dense(), self)._values
        self._values.backward(seed, retain_graph)

    def __repr__(self) -> str:
        parts = {"crows": self.crows(), "cols": self.cols()} if self._is_csr else {"indices": self.indices()}
        lines = [
            f"Tensor(shape={self.shape}, dtype={self.dtype}, place={self.place}, stop_gradient={self.stop_gradient}"
        ]
        for name, part in (parts | {"values": self._values}).items():
            lines.append(f"{name}=" + elements(part).replace("\n", "\n " + " " * len(name)))
        return ",\n       ".join(lines) + ")"


def _integers(values: Any, what: str) -> np.ndarray:
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"the {what} must be integers, not {array.dtype}.")
    return array.astype(np.int32 if array.dtype == np.int32 else np.int64)


def sparse_coo_tensor(
    indices: Any, values: Any, shape: Any = None, dtype: Any = None, place: Any = None, stop_gradient: bool = True
) -> SparseTensor:
    """Return a tensor with `values[i]` at `indices[:, i]`. The default shape is the smallest that fits."""
    check_place(place)
    positions = _integers(indices, "indices")
    if isinstance(values, Tensor) and not (stop_gradient or values.stop_gradient):
        values = values.astype(dtype or values.dtype)
    else:
        values = paddle.to_tensor(values.detach() if isinstance(values, Tensor) else values, dtype, None, stop_gradient)
    if positions.ndim != 2 or values.shape[:1] != [positions.shape[1]]:
        raise ValueError(f"indices {list(positions.shape)} need a column for each row of the values {values.shape}.")
    needed = [*(positions.max(1, initial=-1) + 1).tolist(), *values.shape[1:]]
    shape, count = needed if shape is None else [int(size) for size in shape], len(positions)
    if (
        len(shape) != len(needed)
        or shape[count:] != needed[count:]
        or np.less(shape, needed).any()
        or (positions < 0).any()
    ):
        raise ValueError(f"the indices must be from 0 up and fit the shape {shape}, but these need {needed}.")
    return SparseTensor(positions, values, shape)


def sparse_csr_tensor(
    crows: Any,
    cols: Any,
    values: Any,
    shape: Any = None,
    dtype: Any = None,
    place: Any = None,
    stop_gradient: bool = True,
) -> SparseTensor:
    """Return a matrix, or a batch of them, whose rows start at the offsets `crows` into `cols` and `values`."""
    starts, columns = _integers(crows, "crows"), _integers(cols, "cols")
    if shape is None:
        matrices = max(int((np.diff(starts) < 0).sum()) + 1, 1)
        shape = [matrices, len(starts) // matrices - 1, columns.max(initial=-1) + 1][matrices == 1 :]
    if len(shape) not in (2, 3) or starts.shape != (math.prod(shape[:-2]) * (shape[-2] + 1),):
        raise ValueError(
            f"a CSR tensor has 2 or 3 axes, and one more offset than rows: {len(starts)} do not fit {shape}."
        )
    counts = np.diff(starts.reshape(-1, shape[-2] + 1)).ravel()
    if starts[:: shape[-2] + 1].any() or (counts < 0).any() or columns.shape != (counts.sum(),):
        raise ValueError(f"crows must rise from 0 to the number of columns given, {columns.size}.")
    rows = np.repeat(np.indices(shape[:-1]).reshape(len(shape) - 1, -1), counts, 1)
    x = sparse_coo_tensor(np.vstack([rows, columns]).astype(columns.dtype), values, shape, dtype, place, stop_gradient)
    return SparseTensor(x._positions, x._values, shape, True)


def to_sparse_coo(x: Tensor, sparse_dim: int | None = None) -> SparseTensor:
    """Return the slices along the first `sparse_dim` axes of a dense tensor that are not all 0."""
    count = x.ndim if sparse_dim is None else sparse_dim
    if not 1 <= count <= x.ndim:
        raise ValueError(f"sparse_dim must be from 1 to {x.ndim}, not {sparse_dim}.")
    positions = np.array(np.nonzero((x.numpy() != 0).any(tuple(range(count, x.ndim)))))
    return SparseTensor(positions, rows_at(x.flatten(0, count - 1), flat(positions, x.shape)), x.shape)


def to_sparse_csr(x: Tensor) -> SparseTensor:
    """Return a dense matrix, or a batch of them, in CSR form."""
    return to_sparse_coo(x).to_sparse_csr()
