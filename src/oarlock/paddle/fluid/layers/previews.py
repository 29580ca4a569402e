"""The operators that Paddle 1.8 tried out under `fluid.layers`, before 2.0 gave them other arguments."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor

from . import tensor
from ._common import scalar, stored


def _made(result: Tensor, out: Tensor | None, stop_gradient: bool) -> Tensor:
    result.stop_gradient = stop_gradient
    return stored(result, out)


def full(
    shape: Any,
    fill_value: Any,
    out: Tensor | None = None,
    dtype: Any = None,
    device: Any = None,
    stop_gradient: bool = True,
    name: Any = None,
) -> Tensor:
    """Return a tensor with `fill_value` everywhere, by default of float32."""
    return _made(paddle.full(shape, fill_value, dtype or "float32"), out, stop_gradient)


def full_like(
    input: Tensor,
    fill_value: Any,
    out: Tensor | None = None,
    dtype: Any = None,
    device: Any = None,
    stop_gradient: bool = True,
    name: Any = None,
) -> Tensor:
    """Return `fill_value` in the shape of `input`."""
    return _made(paddle.full_like(input, fill_value, dtype), out, stop_gradient)


def arange(start: Any, end: Any, step: Any = 1, dtype: Any = None, name: Any = None) -> Tensor:
    """Return the numbers from `start` up to but not including `end`, by default as float32."""
    return tensor.range(start, end, step, dtype or "float32")


def randn(
    shape: Any,
    out: Tensor | None = None,
    dtype: Any = None,
    device: Any = None,
    stop_gradient: bool = True,
    name: Any = None,
) -> Tensor:
    """Draw from the standard normal distribution."""
    return _made(paddle.randn(shape, dtype or "float32"), out, stop_gradient)


def randint(
    low: int,
    high: int | None = None,
    shape: Any = None,
    out: Tensor | None = None,
    dtype: Any = None,
    device: Any = None,
    stop_gradient: bool = False,
    seed: int = 0,
    name: Any = None,
) -> Tensor:
    """Draw integers from [low, high), or from [0, low). A seed other than 0 gives the same on every call."""
    low, high = (0, low) if high is None else (low, high)
    if low >= high:
        raise ValueError(f"randint: there is no integer in [{low}, {high}).")
    draws = paddle.uniform([1] if shape is None else shape, "float64", low, high, seed)
    return stored(draws.floor().cast(dtype or "int64"), out)


def randperm(
    n: int,
    out: Tensor | None = None,
    dtype: Any = "int64",
    device: Any = None,
    stop_gradient: bool = True,
    seed: int = 0,
) -> Tensor:
    """Return the numbers below `n` in a random order. A seed other than 0 gives the same on every call."""
    return stored(paddle.uniform([n], "float64", seed=seed).argsort().cast(dtype), out)


def clamp(input: Tensor, min: Any = None, max: Any = None, output: Tensor | None = None, name: Any = None) -> Tensor:
    """Limit each element to `[min, max]`."""
    return stored(paddle.clip(input, min, max), output)


def log1p(x: Tensor, out: Tensor | None = None, name: Any = None) -> Tensor:
    """Return `log(1 + x)`."""
    return stored(paddle.log1p(x), out)


def logsumexp(x: Tensor, dim: Any = None, keepdim: bool = False, out: Tensor | None = None, name: Any = None) -> Tensor:
    """Return the logarithm of the sum of exponentials over `dim`."""
    return stored(scalar(paddle.logsumexp(x, dim, keepdim)), out)


def addmm(input: Tensor, x: Tensor, y: Tensor, alpha: float = 1.0, beta: float = 1.0, name: Any = None) -> Tensor:
    """Return `alpha * x @ y + beta * input`."""
    return paddle.addmm(input, x, y, beta=beta, alpha=alpha)


def addcmul(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, value: float = 1.0, out: Tensor | None = None, name: Any = None
) -> Tensor:
    """Return `input + value * tensor1 * tensor2`."""
    return stored(input + tensor1 * tensor2 * value, out)


def dot(x: Tensor, y: Tensor, name: Any = None) -> Tensor:
    """Return the products of vectors on the last axis, which keeps size 1."""
    return (x * y).sum(-1, keepdim=True)


def dist(x: Tensor, y: Tensor, p: float = 2) -> Tensor:
    """Return the p-norm of `x - y`, with shape [1]."""
    return scalar(paddle.dist(x, y, p))


def kron(x: Tensor, y: Tensor, out: Tensor | None = None, name: Any = None) -> Tensor:
    """Return the Kronecker product."""
    return stored(paddle.kron(x, y), out)


def trace(
    input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1, out: Tensor | None = None, name: Any = None
) -> Tensor:
    """Return the sum of a diagonal."""
    return stored(scalar(paddle.trace(input, offset, dim1, dim2)), out)


def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """Return cross products along `dim`, by default the first axis of size 3."""
    return paddle.cross(input, other) if dim is None else paddle.cross(input, other, dim)


def allclose(input: Tensor, other: Tensor, *args: Any, **keywords: Any) -> Tensor:
    """Tell whether all elements are near each other, with shape [1]."""
    return scalar(paddle.allclose(input, other, *args, **keywords))


def elementwise_equal(x: Tensor, y: Tensor, name: Any = None) -> Tensor:
    """Tell which elements are equal."""
    return paddle.equal(x, y)


def flip(input: Tensor, dims: Any, name: Any = None) -> Tensor:
    """Reverse the order of elements along `dims`."""
    return paddle.flip(input, dims)


def roll(input: Tensor, shifts: Any, dims: Any = None) -> Tensor:
    """Move elements round along `dims`, or as if flattened."""
    return paddle.roll(input, shifts, dims)


def t(input: Tensor, name: Any = None) -> Tensor:
    """Transpose a matrix."""
    return paddle.t(input)


def nonzero(input: Tensor, as_tuple: bool = False) -> Any:
    """Return the coordinates of the elements that are not zero: a row each, or a column for each axis."""
    rows = paddle.nonzero(input)
    return tuple(paddle.split(rows, input.ndim, 1)) if as_tuple else rows


def index_select(input: Tensor, index: Tensor, dim: int = 0) -> Tensor:
    """Return the slices along `dim` that `index` names."""
    return paddle.index_select(input, index.flatten(), dim)


def meshgrid(input: Any, name: Any = None) -> list[Tensor]:
    """Spread each of a list of vectors over the grid that they span."""
    return paddle.meshgrid(*input)


def tril(input: Tensor, diagonal: int = 0, name: Any = None) -> Tensor:
    """Zero what lies above a diagonal."""
    return paddle.tril(input, diagonal)


def triu(input: Tensor, diagonal: int = 0, name: Any = None) -> Tensor:
    """Zero what lies below a diagonal."""
    return paddle.triu(input, diagonal)
