"""Arithmetic, products and rearrangements of sparse tensors. A result has its first operand's format."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.ir import layout
from oarlock.paddle.sparse.creation import SparseTensor, flat, reduce_rows, rows_at, to_sparse_coo

_UNARY = "abs asin asinh atan atanh deg2rad expm1 isnan log1p neg rad2deg sin sinh sqrt square tan tanh".split()
_OTHERS = """add addmm cast coalesce divide is_same_shape mask_as masked_matmul matmul multiply mv pca_lowrank pow
    reshape slice subtract sum transpose""".split()
__all__ = [*_UNARY, *_OTHERS]


def require_sparse(x: Any) -> SparseTensor:
    """Return `x`, which must be sparse."""
    if not isinstance(x, SparseTensor):
        raise TypeError(f"expected a sparse tensor, not {type(x).__name__}. Use to_sparse_coo or to_sparse_csr.")
    return x


def coalesce(x: SparseTensor, name: str | None = None) -> SparseTensor:
    """Return `x` with its positions in order, and the values at equal ones summed."""
    return require_sparse(x).coalesce()


def on_values(function: Callable[..., Tensor]) -> Callable[..., SparseTensor]:
    """Return the sparse form of an elementwise function that leaves 0 as it is."""

    def apply(x: SparseTensor, *args: Any, **options: Any) -> SparseTensor:
        x = coalesce(x)
        return x._with(function(x._values, *args, **options))

    apply.__name__ = apply.__qualname__ = function.__name__
    apply.__doc__ = f"Apply `{function.__name__}` to the stored values."
    return apply


globals().update({name: on_values(getattr(paddle, name)) for name in _UNARY})


def pow(x: SparseTensor, factor: float, name: str | None = None) -> SparseTensor:
    """Raise the stored values to a power."""
    return on_values(paddle.pow)(x, factor)


def cast(x: SparseTensor, index_dtype: Any = None, value_dtype: Any = None, name: str | None = None) -> SparseTensor:
    """Change the type of the positions, of the values, or of both."""
    require_sparse(x)
    positions = x._positions if index_dtype is None else x.indices().astype(index_dtype).numpy()
    return SparseTensor(positions, x._values.astype(value_dtype or x.dtype), x.shape, x._is_csr)


def is_same_shape(x: Any, y: Any) -> bool:
    """Compare the shapes of tensors, sparse or dense."""
    return list(x.shape) == list(y.shape)


def _like(x: SparseTensor, positions: np.ndarray, values: Tensor, shape: Sequence[int]) -> SparseTensor:
    return SparseTensor(
        positions.astype(x._positions.dtype), values, shape, x._is_csr and len(shape) in (2, 3)
    ).coalesce()


def _from_dense(dense: Tensor, x: SparseTensor) -> SparseTensor:
    y = to_sparse_coo(dense, dense.ndim - x.dense_dim())
    return _like(x, y._positions, y._values, y.shape)


def _dense(x: Any) -> Any:
    return x.to_dense() if isinstance(x, SparseTensor) else x


def _require_alike(x: SparseTensor, y: Any) -> None:
    if not is_same_shape(require_sparse(x), y) or (isinstance(y, SparseTensor) and x.sparse_dim() != y.sparse_dim()):
        raise ValueError(f"the operands need one shape and one number of sparse axes, but are {x.shape} and {y.shape}.")


def mask_as(x: Tensor, mask: SparseTensor, name: str | None = None) -> SparseTensor:
    """Return the elements of the dense `x` at the positions of `mask`."""
    _require_alike(mask, x)
    return mask._with(rows_at(x.flatten(0, mask.sparse_dim() - 1), mask._flat))


def add(x: SparseTensor, y: Any, name: str | None = None) -> SparseTensor:
    """Return `x + y`. A dense `y`, such as a bias, is added to the stored values."""
    if not isinstance(y, SparseTensor):
        if np.ndim(y) > require_sparse(x).dense_dim() and math.prod(np.shape(y)) != 1:
            raise ValueError(f"a dense tensor of shape {list(np.shape(y))} is no bias for {x.shape}. Call to_dense.")
        return on_values(paddle.add)(x, y)
    _require_alike(x, y)
    return _like(x, np.hstack([x._positions, y._positions]), paddle.concat([x._values, y._values]), x.shape)


def subtract(x: SparseTensor, y: Any, name: str | None = None) -> SparseTensor:
    """Return `x - y`."""
    return add(x, y._with(-y._values) if isinstance(y, SparseTensor) else -y)


def _number(y: Any) -> float:
    if math.prod(np.shape(y)) != 1:
        raise ValueError(f"expected a sparse tensor or a number, not a dense one of shape {list(np.shape(y))}.")
    return float(y)


def multiply(x: SparseTensor, y: Any, name: str | None = None) -> SparseTensor:
    """Return `x * y`, for a sparse `y` or a number."""
    if not isinstance(y, SparseTensor):
        return on_values(paddle.multiply)(x, _number(y))
    _require_alike(x, y)
    x, y = coalesce(x), coalesce(y)
    _, left, right = np.intersect1d(x._flat, y._flat, True, return_indices=True)
    return _like(x, x._positions[:, left], rows_at(x._values, left) * rows_at(y._values, right), x.shape)


def divide(x: SparseTensor, y: Any, name: str | None = None) -> SparseTensor:
    """Return `x / y`, for a sparse `y` or a number. Where neither has a value the result is NaN."""
    if not isinstance(y, SparseTensor):
        return on_values(paddle.divide)(x, _number(y))
    _require_alike(x, y)
    return _from_dense(x.to_dense() / y.to_dense(), x)


def _elementwise(x: SparseTensor) -> SparseTensor:
    """Return `x` with every axis sparse."""
    if not require_sparse(x).dense_dim():
        return x
    inner = np.indices(x._values.shape).reshape(x._values.ndim, -1)
    return SparseTensor(np.vstack([x._positions[:, inner[0]], inner[1:]]), x._values.flatten(), x.shape)


def transpose(x: SparseTensor, perm: Sequence[int], name: str | None = None) -> SparseTensor:
    """Put the axes in another order."""
    order, x = [layout.normalize_axis(axis, x.ndim) for axis in perm], _elementwise(x)
    if sorted(order) != list(range(x.ndim)):
        raise ValueError(f"{list(perm)} does not list each axis of a tensor of shape {x.shape} once.")
    return _like(x, x._positions[order], x._values, [x.shape[axis] for axis in order])


def reshape(x: SparseTensor, shape: Sequence[int], name: str | None = None) -> SparseTensor:
    """Give the elements another shape, in which 0 keeps a size and -1 takes what is left."""
    x, sizes = _elementwise(x), [size or x.shape[axis] for axis, size in enumerate(shape)]
    sizes = [math.prod(x.shape) // -math.prod(sizes) if size == -1 else size for size in sizes]
    if math.prod(sizes) != math.prod(x.shape) or min(sizes) < 0:
        raise ValueError(f"a tensor of shape {x.shape} cannot take the shape {list(shape)}.")
    return _like(x, np.array(np.unravel_index(x._flat, sizes)), x._values, sizes)


def slice(x: SparseTensor, axes: Any, starts: Any, ends: Any, name: str | None = None) -> SparseTensor:
    """Keep the range from each start to its end along each of `axes`."""
    x = _elementwise(x)
    positions, shape = x._positions.copy(), list(x.shape)
    for axis, start, end in zip(map(int, axes), starts, ends, strict=True):
        kept = range(shape[axis])[int(start) : int(end)]
        positions[axis] -= kept.start
        shape[axis] = len(kept)
    inside = np.flatnonzero(((positions >= 0) & (shape > positions.T).T).all(0))
    return _like(x, positions[:, inside], rows_at(x._values, inside), shape)


def sum(
    x: SparseTensor, axis: Any = None, dtype: Any = None, keepdim: bool = False, name: str | None = None
) -> SparseTensor:
    """Sum over `axis`, or over everything. The result has at least one sparse axis, and in CSR form two."""
    axes, count = layout.normalize_axes(None if axis == [] else axis, x.ndim), require_sparse(x).sparse_dim()
    values = x._values.astype(dtype or (x.dtype if x.dtype.is_inexact else "int64"))
    if inner := [at - count + 1 for at in axes if at >= count]:
        values = values.sum(inner, values.dtype, keepdim)
    kept = [at for at in range(count) if keepdim or at not in axes] or [0]
    if x._is_csr and len(kept) < 2:
        kept = sorted([*kept, next(at for at in axes if at not in kept)])
    positions = np.array([x._positions[at] * (at not in axes) for at in kept])
    return _like(x, positions, values, [*[1 if at in axes else x.shape[at] for at in kept], *values.shape[1:]])


def matmul(x: Any, y: Any, name: str | None = None) -> Any:
    """Multiply a sparse matrix, or a batch of them, by another of the same rank. A dense `y` gives a dense result."""
    if x.ndim < 2 or x.ndim != y.ndim or x.shape[:-2] != y.shape[:-2] or x.shape[-1] != y.shape[-2]:
        raise ValueError(f"the shapes {x.shape} and {y.shape} cannot be multiplied.")
    if not isinstance(x, SparseTensor):
        return x @ _dense(y)
    x, shape = _elementwise(x), [*x.shape[:-1], y.shape[-1]]
    wanted = flat(np.delete(x._positions, -2, 0), y.shape)
    if not isinstance(y, SparseTensor):
        terms = x._values.unsqueeze(1) * rows_at(y.flatten(0, -2), wanted)
        return reduce_rows(terms, flat(x._positions[:-1], x.shape), math.prod(shape[:-1])).reshape(shape)
    y = _elementwise(y).coalesce()
    first, last = (np.searchsorted(flat(y._positions[:-1], y.shape), wanted, side) for side in ("left", "right"))
    left = np.repeat(np.arange(x.nnz()), last - first)
    right = np.arange(len(left)) + (last - np.cumsum(last - first))[left]
    positions = np.vstack([x._positions[:-1, left], y._positions[-1, right]])
    return _like(x, positions, rows_at(x._values, left) * rows_at(y._values, right), shape)


def mv(x: SparseTensor, vec: Tensor, name: str | None = None) -> Tensor:
    """Multiply a sparse matrix by a dense vector."""
    return matmul(x, vec.unsqueeze(-1)).squeeze(-1)


def addmm(input: Any, x: Any, y: Any, beta: float = 1.0, alpha: float = 1.0, name: str | None = None) -> Any:
    """Return `beta * input + alpha * (x @ y)`."""
    product = matmul(x, y)
    if isinstance(input, SparseTensor) and isinstance(product, SparseTensor):
        return add(multiply(input, beta), multiply(product, alpha))
    return beta * _dense(input) + alpha * _dense(product)


def masked_matmul(x: Tensor, y: Tensor, mask: SparseTensor, name: str | None = None) -> SparseTensor:
    """Return the product of dense matrices, worked out only at the positions of `mask`."""
    if require_sparse(mask).shape != [*x.shape[:-1], y.shape[-1]] or y.shape[:-1] != [*x.shape[:-2], x.shape[-1]]:
        raise ValueError(f"the product of {x.shape} and {y.shape} does not have the mask's shape, {mask.shape}.")
    rows = rows_at(x.flatten(0, -2), flat(mask._positions[:-1], x.shape))
    columns = rows_at(y.mT.flatten(0, -2), flat(np.delete(mask._positions, -2, 0), y.mT.shape))
    return mask._with((rows * columns).sum(1))


def pca_lowrank(
    x: SparseTensor, q: int | None = None, center: bool = True, niter: int = 2, name: str | None = None
) -> tuple[Tensor, ...]:
    """Apply `linalg.pca_lowrank`."""
    return paddle.linalg.pca_lowrank(_dense(x), q, center, niter)


_METHODS = {"add": add, "sub": subtract, "mul": multiply, "rmul": multiply, "truediv": divide, "matmul": matmul}
for _name, _function in (_METHODS | {"neg": globals()["neg"]}).items():
    setattr(SparseTensor, f"__{_name}__", _function)
