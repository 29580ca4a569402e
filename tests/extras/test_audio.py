import wave

import pytest
from numpy.testing import assert_allclose

from oarlock import paddle
from oarlock.paddle import audio


def test_a_wav_file_survives_the_round_trip(tmp_path):
    sound, path = paddle.to_tensor([[0.0, 0.5, -1.0, 2.0], [0.25, 0, 0, 0]]), tmp_path / "a.wav"
    audio.save(path, sound, 8000)
    assert audio.info(path)[:4] == (8000, 4, 2, 16)
    assert_allclose(audio.load(path, 1, 3)[0], sound[:, 1:].clip(-1, 1), atol=1e-4)
    with pytest.raises(ValueError, match="frame_offset"):
        audio.load(path, -1)
    path.write_bytes(b"not a sound")
    with pytest.raises(ValueError, match="WAV"):
        audio.load(path)


@pytest.mark.parametrize(("width", "frames"), [(1, b"\x00\xc0"), (3, b"\x00\x00\x80\x00\x00\x40")])
def test_other_sample_widths(tmp_path, width, frames):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, width, 8000, 0, "NONE", ""))
        file.writeframes(frames)
    assert audio.load(tmp_path / "a.wav")[0].tolist() == [[-1, 0.5]]


def test_sound_datasets_hold_out_one_fold(tmp_path, monkeypatch):
    monkeypatch.setattr(paddle.dataset.common, "DATA_HOME", str(tmp_path))
    ESC50, TESS = paddle.audio.datasets.ESC50, paddle.audio.datasets.TESS
    for path in [f"{ESC50.audio_path}/{n}.wav" for n in "ab"] + [
        f"{TESS.audio_path}/x_y_{e}.wav" for e in TESS.label_list
    ]:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        paddle.audio.save(tmp_path / path, paddle.full([1, 64], 0.5), 8000)
    (tmp_path / ESC50.meta).parent.mkdir()
    (tmp_path / ESC50.meta).write_text("filename,fold,target\na.wav,1,7\nb.wav,2,9\n")
    assert [(sound.tolist(), label) for sound, label in ESC50("dev", split=2)] == [([0.5] * 64, 9)]
    assert (ESC50("train", split=2).labels, TESS("dev", n_folds=3, split=1).labels) == ([7], [0, 3, 6])
    assert TESS(feat_type="spectrogram", n_fft=16, hop_length=16)[0][0].shape == [9, 5]
