"""Operators that make tensors from numbers: ramps and random samples."""

from __future__ import annotations

import math
from typing import Any

from oarlock.core.operator import Operator, operator
from oarlock.ir import dims, dtypes, layout, prims
from oarlock.ir.dtypes import DType
from oarlock.ir.value import Value
from oarlock.ops.attributes import single, sizes

# Turns a key into an unrelated one, for operators that draw twice.
_SECOND_DRAW = 0x2545F4914F6CDD1D


@operator(narrow=False)
def arange(start: Value, step: Value, *, bounds: tuple[Any, Any, Any], dtype: DType) -> Value:
    first, end, stride = map(single, bounds)
    if any(isinstance(bound, dims.Dim) for bound in (first, end, stride)):
        length = end if (first, stride) == (0, 1) else dims.symbol(f"arange {hash(bounds)}")
    elif not stride or not math.isfinite(end - first):
        raise ValueError(f"there is no range from {first} to {end} in steps of {stride}.")
    elif isinstance(end - first + stride, int):
        length = len(range(first, end, stride))
    else:
        length = max(math.ceil((end - first) / stride), 0)
    wide = dtypes.float64 if start.dtype.is_floating or step.dtype.is_floating else dtypes.int64
    start, step = start.reshape(()).astype(wide), step.reshape(()).astype(wide)
    return (prims.iota(length).astype(wide) * step + start).astype(dtype).detach()


@operator(narrow=False)
def linspace(start: Value, stop: Value, *, count: Any, dtype: DType) -> Value:
    (count,) = sizes(count)
    at = prims.iota(count)
    start, stop = start.reshape(()).astype(dtypes.float64), stop.reshape(()).astype(dtypes.float64)
    ramp = start + at * ((stop - start) / max(count - 1, 1))
    return prims.where(at.eq(max(count - 1, 1)), stop, ramp).astype(dtype).detach()


@operator(narrow=False)
def eye(*, shape: Any, dtype: DType) -> Value:
    rows, columns = sizes(shape)
    return prims.iota(rows, 0, 2).eq(prims.iota(columns)).astype(dtype).copy()


def _floating(dtype: DType) -> DType:
    if not dtype.is_inexact:
        raise TypeError(f"the dtype must be a floating one, not {dtype.name}.")
    return dtypes.real_type(dtype)


def _uniform(key: Value, low: Value, high: Value, *, shape: Any, dtype: DType) -> Value:
    real = _floating(dtype)
    if dtype.is_complex:
        return prims.complex_from(*[_uniform(k, low, high, shape=shape, dtype=real) for k in (key, key ^ _SECOND_DRAW)])
    unit = prims.random_uniform(key, sizes(shape), dtype)
    if dtype.is_half:
        steps = 2.0 ** (11 if dtype is dtypes.float16 else 8)
        unit = prims.floor(unit * steps) / steps  # Otherwise rounding would reach 1.
    low, high = low.reshape(()).astype(unit.dtype), high.reshape(()).astype(unit.dtype)
    return (unit * (high - low) + low).astype(dtype).detach()


uniform = Operator(_uniform, name="uniform", random=True, narrow=False)
# This one takes its key from the caller.
seeded_uniform = Operator(_uniform, name="seeded_uniform", narrow=False)


@operator(random=True, narrow=False)
def normal(key: Value, mean: Value, std: Value, *, shape: Any, dtype: DType) -> Value:
    """Use the Box-Muller transform. With no shape, that of `mean` and `std` is taken."""
    shape = layout.broadcast_shapes(mean.shape, std.shape) if shape is None else sizes(shape)
    radius = -prims.log(1 - prims.random_uniform(key, shape, _floating(dtype)))
    angle = prims.random_uniform(key ^ _SECOND_DRAW, shape, _floating(dtype)) * (2 * math.pi)
    if dtype.is_complex:
        noise = prims.complex_from(prims.cos(angle), prims.sin(angle)) * prims.sqrt(radius)
    else:
        noise = prims.cos(angle) * prims.sqrt(2 * radius)
    return (noise * std + mean).astype(dtype)


@operator(random=True, narrow=False)
def randint(key: Value, low: Value, high: Value, *, shape: Any, dtype: DType) -> Value:
    upper, lower = (prims.random_bits(k, sizes(shape)).astype(dtypes.int64) for k in (key, key ^ _SECOND_DRAW))
    bits = prims.shift_left(upper & 0x7FFFFFFF, 32) | (lower & 0xFFFFFFFF)
    low, high = low.reshape(()).astype(dtypes.int64), high.reshape(()).astype(dtypes.int64)
    span = prims.require(high - low, high > low, ValueError, "randint: high must be above low, not {value} from it.")
    return (bits % span + low).astype(dtype)


@operator(random=True, narrow=False)
def bernoulli(key: Value, x: Value, p: Value | None) -> Value:
    p = x if p is None else p
    hit = (prims.random_uniform(key, x.shape, p.dtype if p is x else dtypes.float32) < p).astype(dtypes.int32)
    hit = prims.require(hit, (p >= 0) & (p <= 1), ValueError, "probabilities must be between 0 and 1.")
    return hit.astype(x.dtype).detach()


@operator(narrow=False)
def fill(value: Value, *, shape: Any, dtype: DType) -> Value:
    return prims.full(sizes(shape), value.reshape(()), dtype).copy().detach()
