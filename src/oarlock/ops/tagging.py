"""Sequence labelling: a linear-chain CRF, chunk counts, edit distance and greedy CTC decoding.

Each takes ragged rows with their offsets as `extent`, or with `padded`, [batch, steps, ...] and the lengths.
A CRF's `transition` has the weights for starting, then those for ending, and then a row for each tag to leave.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.core.host import host_operator
from oarlock.ops.sequence import offsets_from

# For each scheme: how many tags a type has, those that open a chunk, and those that close one.
_SCHEMES = {"IOB": (2, [0], []), "IOE": (2, [], [1]), "IOBES": (4, [0, 3], [2, 3]), "plain": (1, [], [])}


class _Layout:
    """Which of the flattened rows is each step of each sequence."""

    def __init__(self, x: np.ndarray, extent: np.ndarray, padded: bool) -> None:
        extent = extent.ravel()
        self.starts = np.arange(len(x)) * x.shape[1] if padded else extent[:-1]
        self.lengths = extent if padded else np.diff(extent)
        fits = len(extent) == len(x) and ((extent >= 0) & (extent <= x.shape[1])).all() if padded else True
        if not fits or (not padded and extent[-1] != len(x)):
            raise ValueError(f"sequences of lengths {self.lengths.tolist()} do not fit the shape {list(x.shape)}.")
        times = np.arange(max(self.lengths.max(initial=0), 1))[:, None]
        # Both are [steps, batch].
        self.is_real = times < self.lengths
        self.rows = np.where(self.is_real, self.starts + times, 0)

    def sequences(self, x: np.ndarray) -> list[np.ndarray]:
        return [x.ravel()[start : start + length] for start, length in zip(self.starts, self.lengths)]


def _batch_size(extent: Any, padded: bool) -> Any:
    return extent.shape[0] - (not padded)


def _emissions(emission: np.ndarray, transition: np.ndarray, layout: _Layout) -> np.ndarray:
    """Return [steps, batch, tags], with the weights for starting and ending added in."""
    tags = emission.shape[-1]
    if transition.shape != (tags + 2, tags):
        raise ValueError(f"{tags} tags need transitions of shape {[tags + 2, tags]}, not {list(transition.shape)}.")
    scores = emission.reshape(-1, tags)[layout.rows].astype(np.float64)
    scores[0] += transition[0]
    scores[layout.lengths - 1, np.arange(len(layout.lengths))] += transition[1]
    return np.where(layout.is_real[..., None], scores, 0)


class _Chain:
    """The forward pass of a CRF, in probabilities that are rescaled at each step."""

    def __init__(self, emission: np.ndarray, transition: np.ndarray, label: np.ndarray, layout: _Layout) -> None:
        scores, real = _emissions(emission, transition, layout), layout.is_real
        if label.size * emission.shape[-1] != emission.size:
            raise ValueError(f"labels of shape {list(label.shape)} do not fit an input of {list(emission.shape)}.")
        self.gold = gold = np.where(real, label.ravel()[layout.rows], 0)
        if ((gold < 0) | (gold >= scores.shape[-1])).any():
            raise ValueError(f"labels must be from 0 to {scores.shape[-1] - 1}.")
        peaks, moves = scores.max(-1, keepdims=True), transition[2:].astype(np.float64)
        self.likely, self.moves = np.exp(scores - peaks), np.exp(moves - moves.max())
        self.forward, self.totals = self.likely.copy(), np.ones(peaks.shape)
        for time, row in enumerate(self.forward):
            if time:
                row *= self.forward[time - 1] @ self.moves
            self.totals[time] = row.sum(-1, keepdims=True)
            row /= self.totals[time]
        losses = (np.log(self.totals) + peaks - np.take_along_axis(scores, gold[..., None], -1))[..., 0]
        losses[1:] += moves.max() - moves[gold[:-1], gold[1:]]
        self.loss = np.where(real, losses, 0).sum(0)


@host_operator(infer=lambda emission, _, __, extent, padded: ((_batch_size(extent, padded), 1), emission.dtype))
def linear_chain_crf(
    emission: np.ndarray, transition: np.ndarray, label: np.ndarray, extent: np.ndarray, *, padded: bool
) -> np.ndarray:
    """Return each sequence's negative log-likelihood."""
    return _Chain(emission, transition, label, _Layout(emission, extent, padded)).loss[:, None].astype(emission.dtype)


@host_operator(infer=lambda dy, emission, transition, *_, **__: [(x.shape, x.dtype) for x in (emission, transition)])
def linear_chain_crf_grad(
    dy: np.ndarray, emission: np.ndarray, transition: np.ndarray, label: np.ndarray, extent: np.ndarray, *, padded: bool
) -> tuple[np.ndarray, np.ndarray]:
    layout = _Layout(emission, extent, padded)
    chain, real, tags = _Chain(emission, transition, label, layout), layout.is_real, emission.shape[-1]
    backward, ahead = np.ones(chain.forward.shape), chain.likely / chain.totals
    for time in range(len(real) - 1, 0, -1):
        ahead[time] *= backward[time]
        backward[time - 1] = np.where(real[time, :, None], ahead[time] @ chain.moves.T, 1)
    weights = real[..., None] * dy
    d_scores = (chain.forward * backward - (chain.gold[..., None] == np.arange(tags))) * weights
    d_moves = chain.moves * (chain.forward[:-1].reshape(-1, tags).T @ (ahead * weights)[1:].reshape(-1, tags))
    np.subtract.at(d_moves, (chain.gold[:-1], chain.gold[1:]), weights[1:, :, 0])
    d_ends = d_scores[layout.lengths - 1, np.arange(len(layout.lengths))].sum(0)
    d_emission = np.zeros((emission.size // tags, tags), emission.dtype)
    d_emission[layout.rows[real]] = d_scores[real]
    return d_emission.reshape(emission.shape), np.vstack([d_scores[0].sum(0), d_ends, d_moves]).astype(transition.dtype)


@linear_chain_crf.gradient
def _(dy: Any, y: Any, *inputs: Any, padded: bool) -> Any:
    return *linear_chain_crf_grad(dy, *inputs, padded=padded), None, None


@host_operator(infer=lambda emission, *_, padded: (emission.shape[:2] if padded else (emission.shape[0], 1), "int64"))
def crf_decoding(emission: np.ndarray, transition: np.ndarray, extent: np.ndarray, *, padded: bool) -> np.ndarray:
    """Return the most likely tags, with zeros for padding."""
    layout = _Layout(emission, extent, padded)
    best, real, batch = _emissions(emission, transition, layout), layout.is_real, np.arange(len(layout.lengths))
    origins = np.zeros(best.shape, np.int64)
    for time in range(1, len(best)):
        routes = best[time - 1, :, :, None] + transition[2:]
        origins[time] = routes.argmax(1)
        best[time] += routes.max(1)
    tags = best.argmax(-1)
    for time in range(len(best) - 1, 0, -1):
        tags[time - 1] = np.where(real[time], origins[time, batch, tags[time]], tags[time - 1])
    path = np.zeros(emission.shape[:2] if padded else (len(emission), 1), np.int64)
    path.reshape(-1)[layout.rows[real]] = tags[real]
    return path


def _chunks(labels: np.ndarray, scheme: str, types: int, excluded: Sequence[int]) -> set[tuple[int, ...]]:
    count, opening, closing = _SCHEMES[scheme]
    if ((labels < 0) | (labels > types * count)).any():
        raise ValueError(f"with {types} types in the scheme {scheme}, labels must be from 0 to {types * count}.")
    kinds, tags = np.divmod(labels, count)
    breaks = (kinds[1:] != kinds[:-1]) | np.isin(tags[1:], opening) | np.isin(tags[:-1], closing)
    bounds = [0, *np.flatnonzero(breaks) + 1, len(labels)]
    return {(a, b, kinds[a]) for a, b in itertools.pairwise(bounds) if a < b and kinds[a] not in (types, *excluded)}


@host_operator(infer=lambda *_, **__: [((1,), "float32")] * 3 + [((1,), "int64")] * 3)
def chunk_eval(
    predicted: np.ndarray,
    label: np.ndarray,
    extent: np.ndarray,
    *,
    padded: bool,
    scheme: str,
    types: int,
    excluded: Any,
) -> list[np.ndarray]:
    """Return precision, recall and F1, and the numbers of predicted, labelled and matching chunks."""
    if scheme not in _SCHEMES or predicted.size != label.size:
        raise ValueError(f"the scheme must be one of {', '.join(_SCHEMES)}, and each prediction needs a label.")
    layout, counts = _Layout(label, extent, padded), np.zeros(3, np.int64)
    for pair in zip(layout.sequences(predicted), layout.sequences(label)):
        found, wanted = (_chunks(labels, scheme, types, excluded) for labels in pair)
        counts += len(found), len(wanted), len(found & wanted)
    shares = counts[2] * np.array([1, 1, 2]) / np.maximum([counts[0], counts[1], counts[0] + counts[1]], 1)
    return [*shares.astype(np.float32)[:, None], *counts[:, None]]


def _distance(guess: np.ndarray, truth: np.ndarray) -> int:
    row = steps = np.arange(len(truth) + 1)
    for done, token in enumerate(guess, 1):
        row = np.concatenate([[done], np.minimum(row[1:] + 1, row[:-1] + (truth != token))])
        row = np.minimum.accumulate(row - steps) + steps
    return row[-1]


@host_operator(
    infer=lambda x, y, extent, _, padded, **__: (((_batch_size(extent, padded), 1), "float32"), ((1,), "int64"))
)
def edit_distance(
    x: np.ndarray,
    y: np.ndarray,
    x_extent: np.ndarray,
    y_extent: np.ndarray,
    *,
    padded: bool,
    normalized: bool,
    ignored: Any,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair's Levenshtein distance, and the number of pairs."""
    guesses, truths = (
        [tokens[~np.isin(tokens, ignored)] for tokens in _Layout(values, extent, padded).sequences(values)]
        for values, extent in ((x, x_extent), (y, y_extent))
    )
    if len(guesses) != len(truths):
        raise ValueError(f"there are {len(guesses)} sequences, but {len(truths)} labels.")
    distances = [_distance(a, b) / (max(len(b), 1) if normalized else 1) for a, b in zip(guesses, truths)]
    return np.array(distances, np.float32).reshape(-1, 1), np.array([len(truths)])


def _decoded_specs(best: Any, extent: Any, padded: bool, **_: Any) -> tuple[Any, ...]:
    return (best.shape if padded else (-1, 1), "int64"), ((best.shape[0], 1) if padded else extent.shape, "int64")


@host_operator(infer=_decoded_specs)
def ctc_align(best: np.ndarray, extent: np.ndarray, *, padded: bool, blank: int, fill: int) -> tuple[np.ndarray, ...]:
    """Merge repeats and drop blanks. Return the tokens with their lengths if `padded`, and else their offsets."""
    runs = [tokens[np.diff(tokens, prepend=-1) != 0] for tokens in _Layout(best, extent, padded).sequences(best)]
    decoded = [tokens[tokens != blank] for tokens in runs]
    lengths = np.array(list(map(len, decoded)), np.int64)
    if not padded:
        return np.concatenate(decoded)[:, None], offsets_from(lengths)
    table = np.full(best.shape, fill, np.int64)
    table[np.arange(best.shape[1]) < lengths[:, None]] = np.concatenate(decoded)
    return table, lengths[:, None]
