import numpy as np
import scipy.fft
from op_table import Row, complexes, fixed, floats, positives, table

from oarlock import paddle
from oarlock.paddle import fft, signal

windows = np.lib.stride_tricks.sliding_window_view
WINDOWS = {"hann": np.hanning, "hamming": np.hamming, "blackman": np.blackman, "bartlett": np.bartlett}


def transforms(names, *arguments, **keywords):
    return [Row(getattr(fft, name), getattr(scipy.fft, name), *arguments, **keywords) for name in names.split()]


def stft(x, n_fft, hop, window):
    return np.fft.rfft(windows(np.pad(x, [(0, 0), (2, 2)], "reflect"), n_fft, -1)[:, ::hop] * window).swapaxes(1, 2)


def round_trip(x, window):
    return signal.istft(signal.stft(x, 4, 1, 3, window, normalized=True), 4, 1, 3, window, normalized=True, length=9)


test_transforms = table(
    *transforms("fft ifft irfft hfft", complexes(2, 4)),
    *transforms("fft rfft ihfft", floats(5, 2), 4, 0, "ortho"),
    *transforms("ifft2 irfft2 hfftn", complexes(2, 3, 3), (4, 5), norm="forward"),
    *transforms("rfftn ihfft2", floats(2, 3, 5), axes=(2, 0)),
    *transforms("fftshift ifftshift", floats(3, 4)),
    *transforms("fftfreq rfftfreq", 5, 0.5),
    batched=True,
)

test_signal = table(
    Row(signal.frame, lambda x, *_: windows(x, 3, -1)[:, ::2].swapaxes(1, 2), floats(2, 8), 3, 2),
    Row(signal.overlap_add, lambda x, *_: np.r_[x[0], 0, 0] + np.r_[0, 0, x[1]], floats(2, 3), 2, 0),
    Row(signal.stft, stft, floats(2, 9), 4, 2, window=positives(4)),
    Row(round_trip, lambda x, _: x, floats(9), fixed(positives(3))),
    *[
        Row(getattr(paddle, f"{name}_window"), lambda n, theirs=theirs: theirs(n + 1)[:-1], 6)
        for name, theirs in WINDOWS.items()
    ],
    Row(paddle.kaiser_window, lambda n, _, beta: np.kaiser(n, beta), 6, False, 5.0),
    batched=True,
)
