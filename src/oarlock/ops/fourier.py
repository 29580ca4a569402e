"""Fourier transforms, on SciPy's pocketfft, and the reshaping around them."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core.host import host_operator
from oarlock.core.operator import operator
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes, prims
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value
from oarlock.ops.attributes import integer, integers
from oarlock.ops.checks import checked

# The norm under which a transform in the other direction has the same scale, and so is the adjoint.
MIRRORED = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
Axes = tuple[int, ...]


@operator
def resize_axes(x: Value, *, axes: Axes, sizes: Any) -> Value:
    """Crop each of `axes` to its size, or pad it with zeros."""
    wanted = dict(zip(axes, integers(sizes)))
    return prims.pad(x, [(0, wanted.get(axis, size) - size) for axis, size in enumerate(x.shape)])


def _spectrum(x: Spec, *, axes: Axes, last: Any = None, **_: Any) -> tuple[Any, ...]:
    if any(not x.shape[axis] for axis in axes):
        raise ValueError(f"an empty axis of the shape {list(x.shape)} cannot be transformed.")
    shape = tuple(last if axis == axes[-1] and last is not None else size for axis, size in enumerate(x.shape))
    return shape, dtypes.promote(x.dtype, dtypes.complex64)


@host_operator(infer=_spectrum, checked=True)
def fft(x: np.ndarray, *, axes: Axes, norm: str, inverse: bool) -> np.ndarray:
    import scipy.fft

    return (scipy.fft.ifftn if inverse else scipy.fft.fftn)(x, None, axes, norm)


@fft.gradient
def _fft_gradient(dy: Tensor, y: Tensor, x: Tensor, *, axes: Axes, norm: str, inverse: bool) -> Tensor:
    return fft(dy, axes=axes, norm=MIRRORED[norm], inverse=not inverse)


def _half_spectrum(x: Spec, *, axes: Axes, norm: str) -> tuple[Any, ...]:
    if x.dtype.is_complex:
        raise TypeError(f"x must be real, not {x.dtype.name}.")
    return _spectrum(x, axes=axes, last=x.shape[axes[-1]] // 2 + 1)


@host_operator(infer=_half_spectrum, checked=True)
def rfft(x: np.ndarray, *, axes: Axes, norm: str) -> np.ndarray:
    import scipy.fft

    return scipy.fft.rfftn(x, None, axes, norm)


@rfft.gradient
def _rfft_gradient(dy: Tensor, y: Tensor, x: Tensor, *, axes: Axes, norm: str) -> Tensor:
    whole = resize_axes(dy, axes=axes[-1:], sizes=x.shape[axes[-1]])
    return fft(whole, axes=axes, norm=MIRRORED[norm], inverse=True)


def _signal(x: Spec, *, axes: Axes, norm: str, length: Any) -> tuple[Any, ...]:
    if integer(length) < 1:
        raise ValueError(f"a spectrum of shape {list(x.shape)} gives no samples. Pass their number.")
    shape, dtype = _spectrum(x, axes=axes, last=integer(length))
    return shape, dtypes.real_type(dtype)


@host_operator(infer=_signal, checked=True)
def irfft(x: np.ndarray, *, axes: Axes, norm: str, length: Any) -> np.ndarray:
    """The last of `axes` must have `length // 2 + 1` elements."""
    import scipy.fft

    return scipy.fft.irfftn(x, [*[x.shape[axis] for axis in axes[:-1]], integer(length)], axes, norm)


@irfft.gradient
def _irfft_gradient(dy: Tensor, y: Tensor, x: Tensor, *, axes: Axes, norm: str, length: Any) -> Tensor:
    return count_mirrored(rfft(dy, axes=axes, norm=MIRRORED[norm]), axis=axes[-1], length=length)


@operator
def count_mirrored(x: Value, *, axis: int, length: Any) -> Value:
    """Double the frequencies that a half spectrum also stands for on its other side."""
    at = prims.iota(x.shape[axis], axis, x.ndim)
    return prims.where((at > 0) & (at * 2 < integer(length)), x + x, x)


@operator
def overlap_add(x: Value, *, hop: int) -> Value:
    """Add up frames [count, length, ...] that start `hop` apart."""
    count, length, *rest = x.shape
    at = prims.iota(count, 0, x.ndim) * hop + prims.iota(length, 1, x.ndim)
    return prims.scatter(prims.full((max(count - 1, 0) * hop + length, *rest), 0, x.dtype), x, at).astype(x.dtype)


@operator
def divide_by_window(signal: Value, weight: Value) -> Value:
    message = "istft: the overlapping windows leave a sample without weight. Use a shorter hop, or center=True."
    return signal / checked(weight, weight > 1e-11, message)
