"""Discrete Fourier transforms. Each comes for one axis, for two and for any number."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from oarlock.core.operator import freeze
from oarlock.core.tensor import Tensor
from oarlock.ops import fourier
from oarlock.ops.attributes import integers, one_axis
from oarlock.ops.fourier import MIRRORED, Axes
from oarlock.ops.matrices import conj
from oarlock.paddle.tensor._api import Function, dtype_or, flexible
from oarlock.paddle.tensor.construction import arange

Sizes = tuple[Any, ...] | None
Transform = Callable[[Tensor, Sizes, Axes, str], Tensor]


def _resized(x: Tensor, sizes: Sizes, axes: Axes) -> Tensor:
    return x if sizes is None else fourier.resize_axes(x, axes=axes, sizes=sizes)


def _fft(x: Tensor, sizes: Sizes, axes: Axes, norm: str, inverse: bool = False) -> Tensor:
    return fourier.fft(_resized(x, sizes, axes), axes=axes, norm=norm, inverse=inverse)


def _rfft(x: Tensor, sizes: Sizes, axes: Axes, norm: str) -> Tensor:
    return fourier.rfft(_resized(x, sizes, axes), axes=axes, norm=norm)


def _irfft(x: Tensor, sizes: Sizes, axes: Axes, norm: str) -> Tensor:
    length = 2 * (x._shape[axes[-1]] - 1) if sizes is None else sizes[-1]
    half = _resized(x, sizes and (*sizes[:-1], length // 2 + 1), axes)
    return fourier.irfft(half, axes=axes, norm=norm, length=length)


def _checked(name: str, transform: Transform, x: Tensor, s: Any, axes: Any, norm: str | None) -> Tensor:
    norm = "backward" if norm is None else norm
    if norm not in MIRRORED:
        raise ValueError(f"{name}: norm must be 'backward', 'ortho' or 'forward', not {norm!r}.")
    sizes = None if s is None else integers(freeze(s))
    named = range(-len(sizes) if sizes else -x.ndim, 0) if axes is None else integers(freeze(axes))
    found = tuple(one_axis(axis, x.ndim) for axis in named)
    if not x.ndim or not found or len(set(found)) != len(found):
        raise ValueError(f"{name}: {list(named)} are not distinct axes of a tensor of shape {x.shape}.")
    if sizes is not None and (len(sizes) != len(found) or min(sizes) < 1):
        raise ValueError(f"{name}: expected {len(found)} sizes of at least 1, not {list(sizes)}.")
    return transform(x, sizes, found, norm)


def _family(name: str, transform: Transform, meaning: str) -> list[Function]:
    def along_one(x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
        return _checked(name, transform, x, n, axis, norm)

    def along_two(x: Tensor, s: Any = None, axes: Any = (-2, -1), norm: str = "backward") -> Tensor:
        if axes is not None and len(axes) != 2:
            raise ValueError(f"{name}2: expected two axes, not {axes}.")
        return _checked(f"{name}2", transform, x, s, (-2, -1) if axes is None else axes, norm)

    def along_any(x: Tensor, s: Any = None, axes: Any = None, norm: str = "backward") -> Tensor:
        return _checked(f"{name}n", transform, x, s, axes, norm)

    functions: dict[str, Function] = {name: along_one, f"{name}2": along_two, f"{name}n": along_any}
    for function_name, function in functions.items():
        function.__name__ = function.__qualname__ = function_name
        function.__doc__ = f"Return {meaning}. The signal is cropped or padded to the sizes that are given."
    return [flexible(function) for function in functions.values()]


fft, fft2, fftn = _family("fft", _fft, "the spectrum of a signal")
ifft, ifft2, ifftn = _family("ifft", functools.partial(_fft, inverse=True), "the signal of a spectrum")
rfft, rfft2, rfftn = _family("rfft", _rfft, "the half spectrum of a real signal")
irfft, irfft2, irfftn = _family("irfft", _irfft, "the real signal of a half spectrum")
hfft, hfft2, hfftn = _family(
    "hfft",
    lambda x, sizes, axes, norm: _irfft(conj(x), sizes, axes, MIRRORED[norm]),
    "the real spectrum of a Hermitian signal, given its first half",
)
ihfft, ihfft2, ihfftn = _family(
    "ihfft",
    lambda x, sizes, axes, norm: conj(_rfft(x, sizes, axes, MIRRORED[norm])),
    "the first half of the Hermitian signal of a real spectrum",
)


def _frequencies(cycles: Tensor, n: int, d: float, dtype: Any) -> Tensor:
    if n < 1 or not d:
        raise ValueError(f"there are no frequencies for {n} samples that are {d} apart.")
    return (cycles.astype("float64") / (n * d)).astype(dtype_or(dtype))


@flexible
def fftfreq(n: int, d: float = 1.0, dtype: Any = None) -> Tensor:
    """Return the frequency of each element of the spectrum of `n` samples that are `d` apart."""
    return _frequencies(ifftshift(arange(-(n // 2), (n + 1) // 2)), n, d, dtype)


@flexible
def rfftfreq(n: int, d: float = 1.0, dtype: Any = None) -> Tensor:
    """Return the frequency of each element of the half spectrum of `n` samples that are `d` apart."""
    return _frequencies(arange(n // 2 + 1), n, d, dtype)


def _shifted(x: Tensor, axes: Any, direction: int) -> Tensor:
    axes = tuple(range(x.ndim)) if axes is None else integers(freeze(axes))
    return x.roll([direction * (x._shape[one_axis(axis, x.ndim)] // 2) for axis in axes], axes) if x.ndim else x.clone()


@flexible
def fftshift(x: Tensor, axes: Any = None) -> Tensor:
    """Move the zero frequency to the middle of each of `axes`."""
    return _shifted(x, axes, 1)


@flexible
def ifftshift(x: Tensor, axes: Any = None) -> Tensor:
    """Undo `fftshift`."""
    return _shifted(x, axes, -1)


__all__ = [name for name in dir() if "fft" in name and not name.startswith("_")]
