"""Labelled sounds, cut into folds of which one is held out."""

from __future__ import annotations

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.paddle.audio import backends, features
from oarlock.paddle.dataset import common
from oarlock.paddle.io import Dataset
from oarlock.paddle.utils.download import get_path_from_url

_FEATURES: dict[str, Any] = {
    "raw": None,
    "spectrogram": features.Spectrogram,
    "melspectrogram": features.MelSpectrogram,
    "logmelspectrogram": features.LogMelSpectrogram,
    "mfcc": features.MFCC,
}


class AudioClassificationDataset(Dataset):
    """Pairs of a WAV file's samples or features, and its label. `kwargs` go to the layer that makes the features."""

    def __init__(
        self,
        files: Sequence[str],
        labels: Sequence[int],
        feat_type: str = "raw",
        sample_rate: int | None = None,
        **kwargs: Any,
    ) -> None:
        if feat_type not in _FEATURES:
            raise ValueError(f"feat_type must be one of {', '.join(_FEATURES)}, not {feat_type!r}.")
        self.files, self.labels, self.feat_type, self.feat_config = files, labels, feat_type, kwargs
        self.sample_rate = sample_rate
        self._extractors: dict[int, Any] = {}

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, idx: int) -> tuple[Tensor, int]:
        sound, rate = backends.load(self.files[idx])
        self.sample_rate = rate
        if kind := _FEATURES[self.feat_type]:
            if rate not in self._extractors:
                options = {} if kind is features.Spectrogram else {"sr": rate}
                self._extractors[rate] = kind(**options, **self.feat_config)
            sound = self._extractors[rate](sound)
        return sound.squeeze(0), self.labels[idx]


class _Folded(AudioClassificationDataset):
    archive: dict[str, str]
    audio_path: str

    def _sounds(self, archive: dict[str, str] | None) -> Path:
        """Return the folder of WAV files, downloading them unless it exists."""
        self.archive, folder = archive or self.archive, Path(common.DATA_HOME, self.audio_path)
        if not folder.is_dir():
            get_path_from_url(self.archive["url"], common.DATA_HOME, self.archive["md5"])
        return folder

    def _check_split(self, split: int, folds: int) -> None:
        if split not in range(1, folds + 1):
            raise ValueError(f"{type(self).__name__}: split must be from 1 to {folds}, not {split!r}.")

    def _keep(self, rows: list[tuple[Path, int, int]], mode: str, split: int, feat_type: str, options: Any) -> None:
        """Of rows of file, label and fold, take those outside the fold `split` for training, or else those in it."""
        rows = [row for row in rows if (row[2] != split) == (mode == "train")]
        super().__init__([str(row[0]) for row in rows], [row[1] for row in rows], feat_type, **options)


class ESC50(_Folded):
    """2,000 environmental sounds of 50 kinds, in their five published folds."""

    archive = {
        "url": "https://paddleaudio.bj.bcebos.com/datasets/ESC-50-master.zip",
        "md5": "7771e4b9d86d0945acce719c7a59305a",
    }
    audio_path, meta = "ESC-50-master/audio", "ESC-50-master/meta/esc50.csv"
    label_list = (
        "Dog|Rooster|Pig|Cow|Frog|Cat|Hen|Insects (flying)|Sheep|Crow|Rain|Sea waves|Crackling fire|Crickets|"
        "Chirping birds|Water drops|Wind|Pouring water|Toilet flush|Thunderstorm|Crying baby|Sneezing|Clapping|"
        "Breathing|Coughing|Footsteps|Laughing|Brushing teeth|Snoring|Drinking, sipping|Door knock|Mouse click|"
        "Keyboard typing|Door, wood creaks|Can opening|Washing machine|Vacuum cleaner|Clock alarm|Clock tick|"
        "Glass breaking|Helicopter|Chainsaw|Siren|Car horn|Engine|Train|Church bells|Airplane|Fireworks|Hand saw"
    ).split("|")

    def __init__(
        self,
        mode: str = "train",
        split: int = 1,
        feat_type: str = "raw",
        archive: dict[str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        self._check_split(split, 5)
        folder = self._sounds(archive)
        with Path(common.DATA_HOME, self.meta).open(encoding="utf-8-sig", newline="") as file:
            rows = [(folder / row["filename"], int(row["target"]), int(row["fold"])) for row in csv.DictReader(file)]
        self._keep(rows, mode, split, feat_type, kwargs)


class TESS(_Folded):
    """2,800 words spoken with seven emotions. The files are dealt to `n_folds` folds in order of path."""

    archive = {
        "url": "https://bj.bcebos.com/paddleaudio/datasets/TESS_Toronto_emotional_speech_set.zip",
        "md5": "1465311b24d1de704c4c63e4ccc470c7",
    }
    audio_path = "TESS_Toronto_emotional_speech_set"
    label_list = ["angry", "disgust", "fear", "happy", "neutral", "ps", "sad"]

    def __init__(
        self,
        mode: str = "train",
        n_folds: int = 5,
        split: int = 1,
        feat_type: str = "raw",
        archive: dict[str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        self._check_split(split, n_folds)
        rows = [
            (path, self.label_list.index(path.stem.rpartition("_")[2]), number % n_folds + 1)
            for number, path in enumerate(sorted(self._sounds(archive).rglob("*.wav")))
        ]
        self._keep(rows, mode, split, feat_type, kwargs)
