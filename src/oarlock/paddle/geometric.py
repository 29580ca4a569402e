"""Message passing and sampling on graphs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.ops import segments

_MESSAGES = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}


def _segment_function(reduction: str) -> Callable[..., Tensor]:
    def function(data: Tensor, segment_ids: Tensor, name: str | None = None) -> Tensor:
        return segments.segment_reduce(data, segment_ids, segments.rows_for(segment_ids, None), reduction=reduction)

    function.__name__ = function.__qualname__ = f"segment_{reduction}"
    function.__doc__ = f"Return, for each id up to the largest, the {reduction} of the rows that have it, or 0."
    return function


segment_sum, segment_mean, segment_max, segment_min = map(_segment_function, ("sum", "mean", "max", "min"))


def _combine(x: Tensor, y: Tensor, message_op: str) -> Tensor:
    if message_op not in _MESSAGES:
        raise ValueError(f"message_op must be one of {list(_MESSAGES)}, not {message_op!r}.")
    if x.shape[:1] != y.shape[:1] and -1 not in (*x.shape[:1], *y.shape[:1]):
        raise ValueError(f"each edge needs a row of both parts, but their shapes are {x.shape} and {y.shape}.")
    # The first axis counts edges, so broadcasting starts after it.
    rank = max(x.ndim, y.ndim, 2)
    x, y = (z.reshape([z._shape[0], *[1] * (rank - z.ndim), *z._shape[1:]]) for z in (x, y))
    return _MESSAGES[message_op](x, y)


def _receive(messages: Tensor, x: Tensor, dst_index: Tensor, reduce_op: str, out_size: Any) -> Tensor:
    is_given = isinstance(out_size, Tensor) or (out_size is not None and out_size > 0)
    rows = segments.rows_for(None, out_size) if is_given else x.detach()
    return segments.segment_reduce(messages, dst_index, rows, reduction=reduce_op)


def send_u_recv(
    x: Tensor,
    src_index: Tensor,
    dst_index: Tensor,
    reduce_op: str = "sum",
    out_size: Any = None,
    name: str | None = None,
) -> Tensor:
    """Send each edge's source row to its destination, and reduce what arrives there."""
    return _receive(paddle.gather(x, src_index), x, dst_index, reduce_op, out_size)


def send_ue_recv(
    x: Tensor,
    y: Tensor,
    src_index: Tensor,
    dst_index: Tensor,
    message_op: str = "add",
    reduce_op: str = "sum",
    out_size: Any = None,
    name: str | None = None,
) -> Tensor:
    """As `send_u_recv`, with each message first combined with its edge's row of `y`."""
    return _receive(_combine(paddle.gather(x, src_index), y, message_op), x, dst_index, reduce_op, out_size)


def send_uv(
    x: Tensor, y: Tensor, src_index: Tensor, dst_index: Tensor, message_op: str = "add", name: str | None = None
) -> Tensor:
    """Combine, for each edge, its source's row of `x` with its destination's row of `y`."""
    return _combine(paddle.gather(x, src_index), paddle.gather(y, dst_index), message_op)


def reindex_graph(
    x: Tensor,
    neighbors: Tensor,
    count: Tensor,
    value_buffer: Any = None,
    index_buffer: Any = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Renumber a subgraph from 0, starting with `x`. Return sources, destinations and old ids. Buffers go unused."""
    return segments.reindex_graph(x, neighbors, count)


def reindex_heter_graph(
    x: Tensor,
    neighbors: Sequence[Tensor],
    count: Sequence[Tensor],
    value_buffer: Any = None,
    index_buffer: Any = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """As `reindex_graph`, for several kinds of edge among the same nodes."""
    return segments.reindex_graph(x, paddle.concat(neighbors), paddle.concat(count))


def weighted_sample_neighbors(
    row: Tensor,
    colptr: Tensor,
    edge_weight: Tensor | None,
    input_nodes: Tensor,
    sample_size: int = -1,
    eids: Tensor | None = None,
    return_eids: bool = False,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """Draw neighbors in a CSC graph in proportion to their edges' weights. Return them and each node's count."""
    if return_eids and eids is None:
        raise ValueError("return_eids needs eids.")
    edges, counts = segments.sample_edges(colptr, input_nodes, edge_weight, size=sample_size)
    found = paddle.gather(row.flatten(), edges), counts
    return (*found, paddle.gather(paddle.flatten(eids), edges)) if return_eids else found


def sample_neighbors(
    row: Tensor,
    colptr: Tensor,
    input_nodes: Tensor,
    sample_size: int = -1,
    eids: Tensor | None = None,
    return_eids: bool = False,
    perm_buffer: Any = None,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """Draw neighbors in a CSC graph evenly. Return them and each node's count. The buffer goes unused."""
    return weighted_sample_neighbors(row, colptr, None, input_nodes, sample_size, eids, return_eids)
