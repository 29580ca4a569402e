"""Layers that turn samples [batch, time] into features [batch, feature, frame]."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle import nn
from oarlock.paddle.audio import functional


class Spectrogram(nn.Layer):
    """The magnitudes of a short-time Fourier transform, raised to `power`."""

    def __init__(
        self,
        n_fft: int = 512,
        hop_length: int | None = 512,
        win_length: int | None = None,
        window: Any = "hann",
        power: float = 1.0,
        center: bool = True,
        pad_mode: str = "reflect",
        dtype: Any = "float32",
    ) -> None:
        super().__init__()
        if power <= 0:
            raise ValueError(f"Spectrogram: power must be positive, not {power}.")
        self.power, self._sizes, self._edges = power, (n_fft, hop_length, win_length), (center, pad_mode)
        self.register_buffer("fft_window", functional.get_window(window, win_length or n_fft, True, dtype))

    def forward(self, x: Tensor) -> Tensor:
        return paddle.signal.stft(x, *self._sizes, self.fft_window, *self._edges).abs() ** self.power


class MelSpectrogram(nn.Layer):
    """A `Spectrogram` through mel filters."""

    def __init__(
        self,
        sr: int = 22050,
        n_fft: int = 2048,
        hop_length: int | None = 512,
        win_length: int | None = None,
        window: Any = "hann",
        power: float = 2.0,
        center: bool = True,
        pad_mode: str = "reflect",
        n_mels: int = 64,
        f_min: float = 50.0,
        f_max: float | None = None,
        htk: bool = False,
        norm: Any = "slaney",
        dtype: Any = "float32",
    ) -> None:
        super().__init__()
        self._spectrogram = Spectrogram(n_fft, hop_length, win_length, window, power, center, pad_mode, dtype)
        self.n_mels, self.f_min, self.f_max, self.htk, self.norm = n_mels, f_min, f_max, htk, norm
        filters = functional.compute_fbank_matrix(sr, n_fft, n_mels, f_min, f_max or sr // 2, htk, norm, dtype)
        self.register_buffer("fbank_matrix", filters)

    def forward(self, x: Tensor) -> Tensor:
        return self.fbank_matrix @ self._spectrogram(x)


class LogMelSpectrogram(nn.Layer):
    """A `MelSpectrogram` in decibels."""

    def __init__(
        self,
        sr: int = 22050,
        n_fft: int = 512,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: Any = "hann",
        power: float = 2.0,
        center: bool = True,
        pad_mode: str = "reflect",
        n_mels: int = 64,
        f_min: float = 50.0,
        f_max: float | None = None,
        htk: bool = False,
        norm: Any = "slaney",
        ref_value: float = 1.0,
        amin: float = 1e-10,
        top_db: float | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__()
        frames = n_fft, hop_length, win_length, window, power, center, pad_mode
        self._melspectrogram = MelSpectrogram(sr, *frames, n_mels, f_min, f_max, htk, norm, dtype)
        self.ref_value, self.amin, self.top_db = ref_value, amin, top_db

    def forward(self, x: Tensor) -> Tensor:
        return functional.power_to_db(self._melspectrogram(x), self.ref_value, self.amin, self.top_db)


class MFCC(nn.Layer):
    """The first `n_mfcc` cosine coefficients of a `LogMelSpectrogram`, which takes the other arguments."""

    def __init__(self, sr: int = 22050, n_mfcc: int = 40, *args: Any, **options: Any) -> None:
        super().__init__()
        self._log_melspectrogram = LogMelSpectrogram(sr, *args, **options)
        filters = self._log_melspectrogram._melspectrogram.fbank_matrix
        if n_mfcc > len(filters):
            raise ValueError(f"MFCC: n_mfcc is {n_mfcc}, but there are only {len(filters)} mels.")
        self.register_buffer("dct_matrix", functional.create_dct(n_mfcc, len(filters), dtype=filters.dtype))

    def forward(self, x: Tensor) -> Tensor:
        return self.dct_matrix.mT @ self._log_melspectrogram(x)
