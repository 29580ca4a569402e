"""Random samples whose algorithms branch or loop, and so run on NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core.host import host_operator
from oarlock.ir import dtypes, layout
from oarlock.ir.dtypes import DType
from oarlock.ir.layout import Spec
from oarlock.ops.attributes import integer, sizes


def _like_floats(x: Spec) -> tuple[Any, ...]:
    if not x.dtype.is_floating:
        raise TypeError(f"x must hold real floats, not {x.dtype.name}.")
    return x.shape, x.dtype


@host_operator(infer=lambda count, dtype: (sizes(count), dtype), random=True, checked=True)
def randperm(rng: np.random.Generator, *, count: Any, dtype: DType) -> np.ndarray:
    return rng.permutation(integer(count))


@host_operator(infer=_like_floats, random=True, checked=True)
def poisson(rng: np.random.Generator, x: np.ndarray) -> Any:
    return rng.poisson(x)


@host_operator(infer=_like_floats, random=True, checked=True)
def standard_gamma(rng: np.random.Generator, x: np.ndarray) -> Any:
    return rng.standard_gamma(x)


@host_operator(infer=lambda n, p: (layout.broadcast_shapes(n.shape, p.shape), dtypes.int64), random=True, checked=True)
def binomial(rng: np.random.Generator, count: np.ndarray, probability: np.ndarray) -> Any:
    return rng.binomial(count.astype(np.int64), probability)


def _samples_per_row(x: Spec, *, count: Any, replacement: bool) -> tuple[Any, ...]:
    if len(_like_floats(x)[0]) not in (1, 2):
        raise ValueError(f"the weights must be a vector or a matrix, but have shape {list(x.shape)}.")
    return (*x.shape[:-1], *sizes(count)), dtypes.int64


@host_operator(infer=_samples_per_row, random=True, checked=True)
def multinomial(rng: np.random.Generator, x: np.ndarray, *, count: Any, replacement: bool) -> np.ndarray:
    count, weights = integer(count), np.atleast_2d(x).astype(np.float64)
    if not (weights.min(initial=0) >= 0 and weights.max(initial=0) < np.inf):
        raise ValueError("the weights must be finite and not negative.")
    if (np.count_nonzero(weights, -1) < (needed := 1 if replacement else max(count, 1))).any():
        raise ValueError(f"each row needs at least {needed} weights above zero.")
    if count == 1:
        totals = weights.cumsum(-1)
        found = (totals / totals[:, -1:] > rng.random((len(weights), 1))).argmax(-1)
    elif replacement:
        found = np.empty((len(weights), count), np.int64)
        for row, totals in zip(found, weights.cumsum(-1)):
            row[:] = np.searchsorted(totals / totals[-1], rng.random(count), "right")
    else:
        # The order in which exponential clocks with these rates ring is that of draws without replacement.
        found = np.argsort(rng.standard_exponential(weights.shape) / weights, -1)[:, :count]
    return found.reshape(*x.shape[:-1], count)
