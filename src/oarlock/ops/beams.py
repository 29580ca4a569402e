"""Beam search over ragged batches. The outer offsets group prefixes by source, the inner ones words by prefix."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.core.host import host_operator
from oarlock.ops.sequence import offsets_from


def _step_specs(last_ids: Any, last_scores: Any, *_: Any, **__: Any) -> tuple[Any, ...]:
    return ((-1, 1), "int64"), ((-1, 1), last_scores.dtype), ((-1,), "int32"), ((-1,), "int64"), ((-1,), "int64")


@host_operator(infer=_step_specs)
def beam_search(
    last_ids: np.ndarray,
    last_scores: np.ndarray,
    ids: np.ndarray | None,
    scores: np.ndarray,
    *levels: np.ndarray,
    width: int,
    end: int,
    accumulated: bool,
) -> tuple[np.ndarray, ...]:
    """Keep each source's best continuations. Return their ids, scores and prefixes, and both levels of offsets."""
    sources = levels[0]
    for inner in levels[1:]:
        sources = inner[sources]
    last_ids, last_scores = last_ids.ravel(), last_scores.ravel()
    if not sources[-1] == len(last_ids) == len(last_scores) == len(scores):
        raise ValueError(f"there are {sources[-1]} prefixes, and each needs an id, a score and a row of candidates.")
    totals = scores.copy() if accumulated else last_scores[:, None] + np.log(scores)
    words = np.array(np.broadcast_to(np.arange(scores.shape[1]) if ids is None else ids, scores.shape), np.int64)
    # A prefix that has ended has one candidate: to stay as it is.
    has_ended, is_open = last_ids == end, np.ones(scores.shape, bool)
    totals[has_ended, 0], words[has_ended, 0], is_open[has_ended, 1:] = last_scores[has_ended], end, False
    chosen = [np.zeros((2, 0), np.int64)]
    for low, high in itertools.pairwise(sources):
        rows, columns = np.nonzero(is_open[low:high])
        rows += low
        best = np.lexsort((-rows, -totals[rows, columns]))[:width]
        best = best[np.argsort(rows[best], kind="stable")]
        if not has_ended[rows[best]].all():
            chosen.append(np.stack([rows[best], columns[best]]))
    rows, columns = np.concatenate(chosen, 1)
    by_prefix = offsets_from(np.bincount(rows, minlength=len(scores)))
    return words[rows, columns, None], totals[rows, columns, None], rows.astype(np.int32), sources, by_prefix


def trace_back(steps: Sequence[tuple[np.ndarray, ...]], end: int) -> tuple[np.ndarray, ...]:
    """Follow each hypothesis back through steps of (ids, scores, offsets by source, offsets by prefix)."""
    counts, paths = [], []
    for source in range(len(steps[0][2]) - 1):
        places, found = np.zeros(0, np.int64), []
        for ids, scores, by_source, by_prefix in reversed(steps):
            if not len(places):
                places = np.arange(*by_prefix[by_source[source : source + 2]])
                found = [[(ids[place], scores[place])] for place in places]
            else:
                for path, place in zip(found, places):
                    path += [(ids[place], scores[place])] if ids[place] != end else []
            places = np.searchsorted(by_prefix, places, "right") - 1
        counts.append(len(found))
        paths += [path[::-1] for path in sorted(found, key=lambda path: -path[0][1])]
    words = np.array([word for path in paths for word, _ in path], np.int64)
    scores = np.array([score for path in paths for _, score in path], steps[0][1].dtype)
    return words, scores, offsets_from(counts), offsets_from(list(map(len, paths)))
