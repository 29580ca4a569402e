"""Small operators, and the older spellings of those on graphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.paddle import geometric
from oarlock.paddle.nn import functional as F


def graph_send_recv(
    x: Tensor, src_index: Tensor, dst_index: Tensor, pool_type: str = "sum", out_size: Any = None, name: Any = None
) -> Tensor:
    """`geometric.send_u_recv`."""
    return geometric.send_u_recv(x, src_index, dst_index, pool_type, out_size)


def graph_reindex(
    x: Tensor,
    neighbors: Tensor,
    count: Tensor,
    value_buffer: Any = None,
    index_buffer: Any = None,
    flag_buffer_hashtable: bool = False,
    name: Any = None,
) -> tuple[Tensor, ...]:
    """`geometric.reindex_graph`."""
    return geometric.reindex_graph(x, neighbors, count)


def graph_sample_neighbors(
    row: Tensor,
    colptr: Tensor,
    input_nodes: Tensor,
    eids: Tensor | None = None,
    perm_buffer: Any = None,
    sample_size: int = -1,
    return_eids: bool = False,
    flag_perm_buffer: bool = False,
    name: Any = None,
) -> tuple[Tensor, ...]:
    """`geometric.sample_neighbors`."""
    return geometric.sample_neighbors(row, colptr, input_nodes, sample_size, eids, return_eids)


def softmax_mask_fuse(x: Tensor, mask: Tensor, name: Any = None) -> Tensor:
    """Return `softmax(x + mask)`."""
    return F.softmax(x + mask)


def softmax_mask_fuse_upper_triangle(x: Tensor) -> Tensor:
    """Return the softmax of each row of attention scores, leaving out later positions."""
    return F.softmax(x + paddle.full(x._shape[-2:], float("-inf"), x.dtype).triu(1))


def identity_loss(x: Tensor, reduction: str | int = "none") -> Tensor:
    """Return the sum (or 0), the mean (1) or the whole (2, "none") of `x`."""
    if reduction not in ("sum", "mean", "none", 0, 1, 2):
        raise ValueError(f"identity_loss: reduction must be 'sum', 'mean' or 'none', not {reduction!r}.")
    return x.sum() if reduction in ("sum", 0) else x.mean() if reduction in ("mean", 1) else x.clone()


def shuffle_batch(x: Tensor, seed: Any = None) -> Tensor:
    """Shuffle the vectors on the last axis over all the other axes. A `seed` gives the same order on every call."""
    rows = x.flatten(0, -2)
    return paddle.gather(rows, paddle.uniform([rows._shape[0]], seed=seed or 0).argsort()).reshape(x._shape)


def graph_khop_sampler(
    row: Tensor,
    colptr: Tensor,
    input_nodes: Tensor,
    sample_sizes: Sequence[int],
    sorted_eids: Tensor | None = None,
    return_eids: bool = False,
    name: Any = None,
) -> tuple[Tensor, ...]:
    """Sample neighbors hop by hop. Return the renumbered edges' ends, the old ids, and the inputs' new ids."""
    frontier = expanded = input_nodes.unique()
    hops = []
    for size in sample_sizes:
        neighbors, counts, *ids = geometric.sample_neighbors(row, colptr, frontier, size, sorted_eids, return_eids)
        hops.append((neighbors, frontier.repeat_interleave(counts), *ids))
        frontier = neighbors[~paddle.isin(neighbors, expanded)].unique()
        expanded = paddle.concat([expanded, frontier])
    sources, destinations, *ids = map(paddle.concat, zip(*hops))
    everyone = paddle.concat([input_nodes, sources, destinations])
    numbers, _, nodes = geometric.reindex_graph(input_nodes[:1], everyone, paddle.to_tensor([len(everyone)]))
    inputs, sources, destinations = numbers.split([len(input_nodes), len(sources), len(sources)])
    return sources.unsqueeze(1), destinations.unsqueeze(1), nodes, inputs, *ids
