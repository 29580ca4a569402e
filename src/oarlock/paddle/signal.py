"""Framing, windows and the short-time Fourier transform."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.core.tensor import Tensor, from_numpy
from oarlock.ir import dtypes
from oarlock.ops import fourier, padding
from oarlock.paddle import fft
from oarlock.paddle.tensor._api import dtype_or, flexible
from oarlock.paddle.tensor.construction import ones

__all__ = ["stft", "istft"]


def _check_hop(function: str, hop_length: int, axis: int) -> None:
    if axis not in (0, -1) or hop_length < 1:
        raise ValueError(f"{function}: axis must be 0 or -1 and hop_length at least 1, not {axis} and {hop_length}.")


@flexible
def frame(x: Tensor, frame_length: int, hop_length: int, axis: int = -1) -> Tensor:
    """Cut a signal into frames: [..., frame_length, frames] for axis -1, or [frames, frame_length, ...] for axis 0."""
    _check_hop("frame", hop_length, axis)
    windows = x.unfold(axis, frame_length, hop_length)
    return (windows.mT if axis else windows.moveaxis(-1, 1)).clone()


@flexible
def overlap_add(x: Tensor, hop_length: int, axis: int = -1) -> Tensor:
    """Add up frames that are laid out as `frame` gives them."""
    _check_hop("overlap_add", hop_length, axis)
    if x.ndim < 2:
        raise ValueError(f"overlap_add: x needs at least 2 dimensions, but has shape {x.shape}.")
    if not axis:
        return fourier.overlap_add(x, hop=hop_length)
    return fourier.overlap_add(x.moveaxis([-1, -2], [0, 1]), hop=hop_length).moveaxis(0, -1)


def _padded(x: Tensor, before: Any, after: Any, mode: str = "constant") -> Tensor:
    return padding.pad(x, 0, mode=mode, widths=(*[(0, 0)] * (x.ndim - 1), (before, after)))


def _centred_window(function: str, window: Tensor | None, length: int | None, n_fft: int, like: Tensor) -> Tensor:
    length = n_fft if length is None else length
    window = ones([length], dtypes.real_type(like.dtype)) if window is None else window
    if not 0 < length <= n_fft or window._shape != (length,):
        raise ValueError(f"{function}: the window {window.shape} needs win_length ({length}) elements, at most n_fft.")
    return _padded(window, (n_fft - length) // 2, (n_fft - length + 1) // 2)


@flexible
def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
) -> Tensor:
    """Return the spectra [..., frequencies, frames] of the windowed frames of a signal, or of a batch of them."""
    if x.ndim not in (1, 2):
        raise ValueError(f"stft: x must have 1 or 2 dimensions, but has shape {x.shape}.")
    window = _centred_window("stft", window, win_length, n_fft, x)
    x = _padded(x, n_fft // 2, n_fft // 2, pad_mode) if center else x
    frames = x.unfold(-1, n_fft, n_fft // 4 if hop_length is None else hop_length) * window
    transform = fft.rfft if (not frames.dtype.is_complex if onesided is None else onesided) else fft.fft
    return transform(frames, norm="ortho" if normalized else "backward").mT


@flexible
def istft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool = True,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """Return the signal whose `stft` is closest to `x`."""
    bins, hop = n_fft // 2 + 1 if onesided else n_fft, n_fft // 4 if hop_length is None else hop_length
    if x.ndim not in (2, 3) or x._shape[-2] != bins:
        raise ValueError(f"istft: expected spectra of shape [..., {bins}, frames], not {x.shape}.")
    if onesided and return_complex:
        raise ValueError("istft: a one-sided spectrum has no complex signal.")
    window = _centred_window("istft", window, win_length, n_fft, x).unsqueeze(1)
    frames = (fft.irfft if onesided else fft.ifft)(x, n_fft, -2, "ortho" if normalized else "backward")
    signal = overlap_add((frames if return_complex else frames.real()) * window.conj(), hop)
    weight = overlap_add((window.abs() ** 2).expand([-1, x._shape[-1]]), hop)
    start = n_fft // 2 if center else 0
    kept = slice(start, (-start or None) if length is None else start + length)
    signal = fourier.divide_by_window(signal[..., kept], weight[kept])
    return signal if length is None else fourier.resize_axes(signal, axes=(signal.ndim - 1,), sizes=length)


def _window(symmetric: Callable[[int], np.ndarray], length: int, periodic: bool, dtype: Any) -> Tensor:
    if length < 0:
        raise ValueError(f"a window cannot have {length} elements.")
    return from_numpy(symmetric(length + (periodic and length > 1))[:length], dtype_or(dtype))


@flexible
def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, *, dtype: Any = None
) -> Tensor:
    """Return the raised cosine `alpha - beta * cos`."""
    return _window(lambda n: np.hanning(n) * 2 * beta + (alpha - beta), window_length, periodic, dtype)


@flexible
def hann_window(window_length: int, periodic: bool = True, *, dtype: Any = None) -> Tensor:
    """Return the raised cosine that falls to zero."""
    return _window(np.hanning, window_length, periodic, dtype)


@flexible
def blackman_window(window_length: int, periodic: bool = True, *, dtype: Any = None) -> Tensor:
    """Return Blackman's sum of three cosines."""
    return _window(np.blackman, window_length, periodic, dtype)


@flexible
def bartlett_window(window_length: int, periodic: bool = True, *, dtype: Any = None) -> Tensor:
    """Return the triangle that falls to zero."""
    return _window(np.bartlett, window_length, periodic, dtype)


@flexible
def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, *, dtype: Any = None) -> Tensor:
    """Return Kaiser's window, which a larger `beta` narrows."""
    return _window(lambda n: np.kaiser(n, beta), window_length, periodic, dtype)
