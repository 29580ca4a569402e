"""Reductions over rows that share an index, and the bookkeeping of sampled graphs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock.core.host import host_operator
from oarlock.core.operator import operator
from oarlock.ir import dtypes, prims
from oarlock.ir.value import Value


@operator
def segment_reduce(x: Value, index: Value, rows: Value, *, reduction: str) -> Value:
    """Reduce the rows of `x` into as many as `rows` has. A row that no index names is 0."""
    if reduction not in ("sum", "mean", "max", "min"):
        raise ValueError(f"the reduction must be 'sum', 'mean', 'max' or 'min', not {reduction!r}.")
    if not x.ndim or index.size != x.shape[0]:
        raise ValueError(f"each row of a tensor of shape {list(x.shape)} needs one index, but there are {index.size}.")
    count, ones = rows.shape[0], (1,) * (x.ndim - 1)
    at = prims.checked_index(index, count, negatives=False).reshape((x.shape[0], *ones))

    def gathered(values: Value, start: Any = 0, combine: str = "add") -> Value:
        base = prims.full((count, 1, *values.shape[1:]), start, values.dtype)
        return prims.scatter(base, values, at, combine=combine).squeeze(1)

    members = gathered(prims.full(at.shape, 1, dtypes.int64))
    if reduction in ("sum", "mean"):
        total = gathered(x)
        return total if reduction == "sum" else (total / prims.maximum(members, 1)).astype(total.dtype)
    limits = (-math.inf, math.inf) if x.dtype.is_inexact else (np.iinfo(x.dtype.numpy).min, np.iinfo(x.dtype.numpy).max)
    extreme = gathered(x, limits[reduction == "min"], f"{reduction}imum")
    return prims.where(members > 0, extreme, 0)


@host_operator(infer=lambda *_: ((-1, 0), dtypes.bool_))
def rows_for(index: np.ndarray | None, count: Any) -> np.ndarray:
    """Return an empty array with `count` rows, or else with one for each number up to the largest index."""
    return np.empty((int(np.ravel(count)[0]) if index is None else int(index.max(initial=-1)) + 1, 0), bool)


@host_operator(
    infer=lambda x, neighbors, *_: ((neighbors.shape, x.dtype), (neighbors.shape, x.dtype), ((-1,), x.dtype))
)
def reindex_graph(x: np.ndarray, neighbors: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Number nodes by first appearance. `counts` runs over `x` once for each kind of edge."""
    if counts.sum() != len(neighbors) or len(counts) % max(len(x), 1):
        raise ValueError(f"the counts must share {len(neighbors)} neighbors among {len(x)} nodes.")
    nodes, first, inverse = np.unique(np.concatenate([x, neighbors]), return_index=True, return_inverse=True)
    order = np.argsort(first)
    numbers = np.argsort(order)[inverse].astype(x.dtype)
    return numbers[len(x) :], np.repeat(np.resize(numbers[: len(x)], len(counts)), counts), nodes[order].astype(x.dtype)


@host_operator(
    random=True,
    infer=lambda _, nodes, *__, size: (((-1,), dtypes.int64), ((math.prod(nodes.shape),), dtypes.int32)),
)
def sample_edges(
    rng: np.random.Generator, starts: np.ndarray, nodes: np.ndarray, weights: np.ndarray | None, *, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of up to `size` of each node's edges, drawn without replacement, and how many each has."""
    starts, nodes, chosen = starts.ravel(), nodes.ravel(), []
    if ((nodes < 0) | (nodes >= len(starts) - 1)).any():
        raise IndexError(f"the graph has {len(starts) - 1} nodes, and not all of the input nodes are among them.")
    for node in nodes:
        edges = np.arange(starts[node], starts[node + 1])
        if 0 <= size < len(edges):
            # Each edge waits an exponential time at a rate of its weight, and the first to finish are taken.
            waits = rng.exponential(size=len(edges)) / (1 if weights is None else weights.ravel()[edges])
            edges = edges[np.argsort(waits)[:size]]
        chosen.append(edges)
    return np.concatenate([np.empty(0, np.int64), *chosen]), np.array([len(edges) for edges in chosen], np.int32)
