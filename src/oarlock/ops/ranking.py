"""Scores of rankings and of tag sequences, worked out on the host."""

from __future__ import annotations

import numpy as np

from oarlock.core.host import host_operator
from oarlock.ir import dtypes


@host_operator(infer=lambda *_, bins: (((1, bins), dtypes.int64),) * 2)
def auc_histograms(scores: np.ndarray, label: np.ndarray, *, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Count the positive and the negative samples by the score in their last column."""
    scores, label = scores[:, -1] if scores.ndim > 1 else scores, label.ravel()
    if len(scores) != len(label) or not ((scores >= 0) & (scores <= 1)).all():
        raise ValueError("each label needs one row of probabilities, from 0 to 1.")
    places = (scores * (bins - 1)).astype(np.int64)
    return np.bincount(places[label > 0], minlength=bins)[None], np.bincount(places[label == 0], minlength=bins)[None]


def area_under_curve(positives: np.ndarray, negatives: np.ndarray, curve: str) -> float:
    """Return the area under the "ROC" or "PR" curve, from counts of samples by rising score."""
    positives, negatives = positives[::-1].astype(np.float64), negatives[::-1].astype(np.float64)
    true, false = np.cumsum(positives), np.cumsum(negatives)
    if curve == "PR":
        return float(np.sum(positives * true / np.maximum(true + false, 1)) / max(true[-1], 1))
    return float(np.sum(negatives * (true - positives / 2)) / max(true[-1] * false[-1], 1))


@host_operator(infer=lambda *_, curve: ((), dtypes.float64))
def auc(positives: np.ndarray, negatives: np.ndarray, *, curve: str) -> float:
    return area_under_curve(positives.sum(0), negatives.sum(0), curve)


@host_operator(infer=lambda x, *_, ends: ((x.shape[:1], x.dtype), ((x.shape[0], -1), dtypes.int64)))
def viterbi_decode(
    potentials: np.ndarray, transitions: np.ndarray, lengths: np.ndarray, *, ends: bool
) -> tuple[np.ndarray, np.ndarray]:
    """With `ends`, the last row of `transitions` scores the first tag, and the row before it the last tag."""
    count, longest, tags = potentials.shape
    if transitions.shape != (tags, tags) or lengths.shape != (count,) or lengths.max(initial=0) > longest:
        raise ValueError(
            f"potentials of shape {list(potentials.shape)} need {tags} x {tags} transitions, and {count} lengths "
            f"of at most {longest}."
        )
    best = potentials[:, 0] + (transitions[-1] if ends else 0)
    steps, choices = lengths.max(initial=0), []
    for step in range(1, steps):
        options, is_live = best[:, :, None] + transitions, (step < lengths)[:, None]
        choices.append(np.where(is_live, options.argmax(1), np.arange(tags)))
        best = np.where(is_live, options.max(1) + potentials[:, step], best)
    best = best + (transitions[-2] if ends else 0)
    paths, tag = np.zeros((count, steps), np.int64), best.argmax(1)
    for step in reversed(range(steps)):
        paths[:, step] = np.where(step < lengths, tag, 0)
        tag = choices[step - 1][np.arange(count), tag] if step else tag
    return best.max(1), paths
