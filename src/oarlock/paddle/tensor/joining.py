"""Functions that join tensors and take them apart."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ops import shape as ops
from oarlock.paddle.tensor._api import attribute, public, tensors


@public("concat cat concatenate")
def concat(x: Any, axis: Any = 0) -> Tensor:
    """Join tensors along an axis that they have."""
    return ops.concat(*tensors("concat", x), axis=axis)


@public()
def stack(x: Any, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return ops.stack(*tensors("stack", x), axis=axis)


@public()
def split(x: Tensor, num_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    """Cut `x` into a number of equal parts, or into parts of the given sizes, of which one may be -1."""
    return list(ops.split(x, sections=attribute(num_or_sections), axis=axis))


@public()
def chunk(x: Tensor, chunks: int, axis: Any = 0) -> list[Tensor]:
    """Cut `x` into `chunks` equal parts."""
    return split(x, chunks, axis)


@public()
def unbind(input: Tensor, axis: int = 0) -> list[Tensor]:
    """Return the slices of `input` along `axis`."""
    return list(ops.unbind(input, axis=axis))


@public()
def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    """Return the slices of `x` along `axis`. `num` is how many there must be."""
    return unbind(x, axis) if num is None else unbind(ops.unflatten(x, axis=axis, shape=(num,)), axis)
