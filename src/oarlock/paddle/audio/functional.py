"""Mel scales, filter banks, windows and decibels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.core.tensor import Tensor

# Slaney's scale is linear up to 1 kHz, which is 15 mels, and takes 27 mels for each factor of 6.4 above that.
_KNEE_HZ, _KNEE_MELS, _LOG_STEP = 1000.0, 15.0, math.log(6.4) / 27


def _library(x: Any) -> Any:
    return paddle if isinstance(x, Tensor) else np


def hz_to_mel(freq: Any, htk: bool = False) -> Any:
    """Convert a number or a tensor to mels, on Slaney's scale or on HTK's."""
    lib = _library(freq)
    if htk:
        return 2595 * lib.log10(1 + freq / 700)
    return lib.clip(freq / _KNEE_HZ, None, 1.0) * _KNEE_MELS + lib.log(lib.clip(freq / _KNEE_HZ, 1.0, None)) / _LOG_STEP


def mel_to_hz(mel: Any, htk: bool = False) -> Any:
    """Undo `hz_to_mel`."""
    if htk:
        return 700 * (10 ** (mel / 2595) - 1)
    lib, above = _library(mel), mel / _KNEE_MELS
    return _KNEE_HZ * lib.clip(above, None, 1.0) * lib.exp((lib.clip(above, 1.0, None) - 1) * _KNEE_MELS * _LOG_STEP)


def _mel_spaced(count: int, low: float, high: float, htk: bool) -> np.ndarray:
    return mel_to_hz(np.linspace(hz_to_mel(low, htk), hz_to_mel(high, htk), count), htk)


def mel_frequencies(
    n_mels: int = 64, f_min: float = 0.0, f_max: float = 11025.0, htk: bool = False, dtype: Any = "float32"
) -> Tensor:
    """Return frequencies in hertz that are evenly spaced in mels."""
    return paddle.to_tensor(_mel_spaced(n_mels, f_min, f_max, htk), dtype)


def fft_frequencies(sr: int, n_fft: int, dtype: Any = "float32") -> Tensor:
    """Return `n_fft // 2 + 1` evenly spaced frequencies, from 0 to half the sample rate."""
    return paddle.to_tensor(np.linspace(0, sr / 2, n_fft // 2 + 1), dtype)


def compute_fbank_matrix(
    sr: int,
    n_fft: int,
    n_mels: int = 64,
    f_min: float = 0.0,
    f_max: float | None = None,
    htk: bool = False,
    norm: Any = "slaney",
    dtype: Any = "float32",
) -> Tensor:
    """Return triangular mel filters [n_mels, n_fft // 2 + 1], each of unit area, unit p-norm or height 1."""
    corners = _mel_spaced(n_mels + 2, f_min, sr / 2 if f_max is None else f_max, htk)
    bins = np.linspace(0, sr / 2, n_fft // 2 + 1)
    filters = np.array([np.interp(bins, corners[at : at + 3], [0, 1, 0]) for at in range(n_mels)])
    if norm == "slaney":
        filters *= 2 / (corners[2:] - corners[:-2])[:, None]
    elif norm is not None:
        filters /= np.linalg.norm(filters, float(norm), 1, keepdims=True).clip(1e-12)
    return paddle.to_tensor(filters, dtype)


def power_to_db(spect: Tensor, ref_value: float = 1.0, amin: float = 1e-10, top_db: float | None = 80.0) -> Tensor:
    """Return power in decibels over `ref_value`, at most `top_db` below its peak."""
    if amin <= 0 or ref_value <= 0 or (top_db or 0) < 0:
        raise ValueError(f"amin, ref_value and top_db must be positive, not {amin}, {ref_value} and {top_db}.")
    level = 10 * (spect.clip(min=amin).log10() - math.log10(max(ref_value, amin)))
    return level if top_db is None else paddle.maximum(level, level.max() - top_db)


def create_dct(n_mfcc: int, n_mels: int, norm: str | None = "ortho", dtype: Any = "float32") -> Tensor:
    """Return the matrix [n_mels, n_mfcc] of a type-II discrete cosine transform."""
    if norm not in (None, "ortho"):
        raise ValueError(f"create_dct: norm must be 'ortho' or None, not {norm!r}.")
    waves = np.cos(np.outer(np.arange(n_mels) + 0.5, np.arange(n_mfcc)) * math.pi / n_mels)
    return paddle.to_tensor(waves * (np.sqrt((1 + (np.arange(n_mfcc) > 0)) / n_mels) if norm else 2), dtype)


def get_window(window: Any, win_length: int, fftbins: bool = True, dtype: Any = "float64") -> Tensor:
    """Return one of SciPy's windows: a name, or a name and its parameters. It is periodic if `fftbins` is set."""
    from scipy import signal

    return paddle.to_tensor(signal.get_window(window, win_length, fftbins), dtype)
