"""Random first values for parameters. Each shape is drawn once, so NumPy is done before a kernel would be compiled."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.core.host import HostOperator
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.layout import Shape


def _distribution(draw: Callable[..., np.ndarray]) -> HostOperator:
    def function(rng: np.random.Generator, *numbers: float, shape: Shape, dtype: DType, seed: int) -> np.ndarray:
        precision = np.float64 if dtype is dtypes.float64 else np.float32
        values = draw(np.random.default_rng(seed) if seed else rng, shape, precision, *numbers)
        return np.asarray(values).astype(dtype.numpy, copy=False)

    def infer(*specs: Any, shape: Shape, dtype: DType, seed: int) -> tuple[Shape, DType]:
        return shape, dtype

    return HostOperator(function, f"{draw.__name__}_initializer", infer, random=True)


@_distribution
def uniform(rng: np.random.Generator, shape: Shape, precision: Any, low: float, high: float) -> np.ndarray:
    return rng.random(shape, precision) * (high - low) + low


@_distribution
def normal(rng: np.random.Generator, shape: Shape, precision: Any, mean: float, std: float) -> np.ndarray:
    return rng.standard_normal(shape, precision) * std + mean


@_distribution
def truncated_normal(
    rng: np.random.Generator, shape: Shape, precision: Any, mean: float, std: float, low: float, high: float
) -> np.ndarray:
    values = rng.standard_normal(math.prod(shape), precision) * std + mean
    outside = np.flatnonzero((values < low) | (values > high))
    if outside.size and std:
        from scipy import special

        # The lower tail has the precision, so a range above the mean is mirrored.
        step = -std if low > mean else std
        first, last = sorted(special.ndtr([(low - mean) / step, (high - mean) / step]))
        values[outside] = special.ndtri(rng.uniform(first, last, outside.size)) * step + mean
    return values.clip(low, high).reshape(shape)


@_distribution
def orthogonal(rng: np.random.Generator, shape: Shape, precision: Any, gain: float) -> np.ndarray:
    rows, columns = shape[0], math.prod(shape[1:])
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diagonal(r)) * gain
    return (q.T if rows < columns else q).reshape(shape)
