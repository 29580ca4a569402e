"""Uncompressed WAV files."""

from __future__ import annotations

import contextlib
import io
import os
import wave
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.formats import atomic

_BACKEND = "wave_backend"


class AudioInfo(NamedTuple):
    """What `info` returns. `num_samples` is that of one channel."""

    sample_rate: int
    num_samples: int
    num_channels: int
    bits_per_sample: int
    encoding: str


def list_available_backends() -> list[str]:
    """Return the names that `set_backend` takes."""
    return [_BACKEND]


def get_current_backend() -> str:
    """Return the name of what reads and writes files."""
    return _BACKEND


def set_backend(backend_name: str) -> None:
    """Choose what reads and writes files. There is one choice."""
    if backend_name != _BACKEND:
        raise NotImplementedError(f"the only audio backend is {_BACKEND!r}, not {backend_name!r}.")


@contextlib.contextmanager
def _opened(source: Any) -> Iterator[wave.Wave_read]:
    try:
        with wave.open(source if hasattr(source, "read") else os.fspath(source), "rb") as file:
            yield file
    except (wave.Error, EOFError, RuntimeError) as error:  # The last is for a chunk of a false size.
        raise ValueError(f"{source} is not a PCM WAV file: {str(error) or 'it is damaged or cut short.'}") from None


def info(filepath: Any) -> AudioInfo:
    """Describe a WAV file."""
    with _opened(filepath) as file:
        channels, width, rate, frames, *_ = file.getparams()
    return AudioInfo(rate, frames, channels, 8 * width, "PCM_S" if width > 1 else "PCM_U")


def load(
    filepath: Any, frame_offset: int = 0, num_frames: int = -1, normalize: bool = True, channels_first: bool = True
) -> tuple[Tensor, int]:
    """Return float32 samples, from -1 to 1 if `normalize` is set, and the sample rate."""
    if frame_offset < 0:
        raise ValueError(f"audio.load: frame_offset cannot be negative, but is {frame_offset}.")
    with _opened(filepath) as file:
        channels, width, rate, frames, *_ = file.getparams()
        file.setpos(min(frame_offset, frames))
        raw = np.frombuffer(file.readframes(frames if num_frames < 0 else num_frames), np.uint8)
    raw = raw[: len(raw) - len(raw) % (channels * width)].reshape(-1, width)
    # In the high bytes of an int32, samples of every width keep their sign. Those of 8 bits are stored unsigned.
    wide = np.pad(raw ^ 0x80 if width == 1 else raw, ((0, 0), (4 - width, 0))).view("<i4").reshape(-1, channels)
    samples = (wide / 2 ** (31 if normalize else 32 - 8 * width)).astype(np.float32)
    return paddle.to_tensor(samples.T if channels_first else samples), rate


def save(
    filepath: Any,
    src: Tensor,
    sample_rate: int,
    channels_first: bool = True,
    encoding: str | None = None,
    bits_per_sample: int | None = 16,
) -> None:
    """Write 16-bit samples. Floats are taken to run from -1 to 1, and are clipped to that."""
    if src.ndim != 2 or sample_rate <= 0:
        raise ValueError(f"audio.save needs 2 axes and a positive rate, not the shape {src.shape} at {sample_rate}.")
    if bits_per_sample not in (None, 16) or encoding not in (None, "PCM_S", "PCM_16"):
        raise ValueError(f"audio.save writes 16-bit PCM only, not {encoding} with {bits_per_sample} bits.")
    samples = src.numpy().astype(np.float64) * (2**15 if src.dtype.is_inexact else 1)
    samples = (samples.T if channels_first else samples).clip(-(2**15), 2**15 - 1).astype("<i2")
    if not 0 < samples.shape[1] < 2**15:
        raise ValueError(f"audio.save: a WAV file cannot have {samples.shape[1]} channels. Check channels_first.")
    with wave.open(contents := io.BytesIO(), "wb") as file:
        file.setparams((samples.shape[1], 2, sample_rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    atomic.write_files({filepath: [contents.getvalue()]})
