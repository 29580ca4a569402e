"""Fourier transforms, as a DFT node for each axis."""

from __future__ import annotations

import math
from typing import Any

from oarlock.formats.portable import linear
from oarlock.formats.portable.operators import Rule, node, rule
from oarlock.ir import dtypes, prims
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value

RULES: dict[str, Rule] = {}


@rule("fft", RULES)
def _fft(y: Spec, x: Value, *, axes: Any, norm: str, inverse: bool) -> Value:
    """It works in float64, since onnxruntime loses many digits on lengths that are not powers of two."""
    parts = [part(x).astype(dtypes.float64).unsqueeze(x.ndim) for part in (prims.real, prims.imag)]
    pairs = prims.concat(parts, x.ndim)
    for axis in axes:
        # With three axes, every opset's default is the middle one.
        moved = pairs.moveaxis(axis % x.ndim, -2)
        rows = moved.reshape((math.prod(moved.shape[:-2]), *moved.shape[-2:]))
        pairs = node("DFT", [rows], rows.shape, inverse=int(inverse)).reshape(moved.shape).moveaxis(-2, axis % x.ndim)
    if norm != "backward":
        scale = prims.full((), math.prod(x.shape[axis] for axis in axes), pairs.dtype) ** (
            0.5 if norm == "ortho" else 1
        )
        pairs = pairs * scale if inverse else pairs / scale
    return prims.complex_from(*[pairs.select(-1, at).astype(dtypes.real_type(y.dtype)) for at in (0, 1)])


@rule("rfft", RULES)
def _rfft(y: Spec, x: Value, *, axes: Any, norm: str) -> Value:
    return _fft(y, x, axes=axes, norm=norm, inverse=False).narrow(axes[-1], 0, y.shape[axes[-1]])


rule("irfft", RULES)(lambda y, x, **attrs: linear.signal_from_half(_fft, y, x, **attrs))
