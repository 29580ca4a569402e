"""Random tensors."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.ops import creation
from oarlock.paddle.tensor._api import attribute, dtype_or, public


@public(method=False)
def uniform(shape: Any, dtype: Any = None, min: Any = -1.0, max: Any = 1.0, seed: int = 0) -> Tensor:
    """Draw evenly from [min, max). A seed other than 0 gives the same numbers on every call."""
    if seed:
        return creation.seeded_uniform(seed, min, max, shape=attribute(shape), dtype=dtype_or(dtype))
    return creation.uniform(min, max, shape=attribute(shape), dtype=dtype_or(dtype))


@public(method=False, spread="shape")
def rand(shape: Any, dtype: Any = None) -> Tensor:
    """Draw evenly from [0, 1)."""
    return uniform(shape, dtype, 0.0, 1.0)


@public("randn standard_normal", method=False, spread="shape")
def randn(shape: Any, dtype: Any = None) -> Tensor:
    """Draw from the normal distribution with mean 0 and deviation 1."""
    return creation.normal(0.0, 1.0, shape=attribute(shape), dtype=dtype_or(dtype))


@public(method=False)
def normal(mean: Any = 0.0, std: Any = 1.0, shape: Any = None) -> Tensor:
    """Draw from a normal distribution. If `mean` or `std` is a tensor, the result has its shape and dtype."""
    given = next((x for x in (mean, std) if isinstance(x, Tensor)), None)
    if given is not None:
        return creation.normal(mean, std, shape=None, dtype=given.dtype)
    dtype = dtypes.promote(dtype_or(None), dtypes.complex64) if isinstance(mean, complex) else dtype_or(None)
    return creation.normal(mean, std, shape=attribute(shape), dtype=dtype)


@public(method=False)
def randint(low: Any = 0, high: Any = None, shape: Any = [1], dtype: Any = None) -> Tensor:
    """Draw integers evenly from [low, high), or from [0, low) if there is no `high`."""
    low, high = (0, low) if high is None else (low, high)
    return creation.randint(low, high, shape=attribute(shape), dtype=dtype_or(dtype, dtypes.int64))


@public(method=False)
def bernoulli(x: Tensor, p: Any = None) -> Tensor:
    """Draw ones with the probabilities in `x`, or with probability `p`, and otherwise zeros."""
    return creation.bernoulli(x, p)
