"""The collectives again. In Paddle these choose a GPU stream, and one orders its arguments differently."""

from __future__ import annotations

from typing import Any

from . import collectives
from .collectives import (
    all_gather,
    all_reduce,
    alltoall,
    broadcast,
    gather,
    recv,
    reduce,
    reduce_scatter,
    scatter,
    send,
)

__all__ = [
    "all_gather",
    "all_reduce",
    "alltoall",
    "alltoall_single",
    "broadcast",
    "gather",
    "recv",
    "reduce",
    "reduce_scatter",
    "scatter",
    "send",
]


def alltoall_single(
    out_tensor: Any,
    in_tensor: Any,
    out_split_sizes: Any = None,
    in_split_sizes: Any = None,
    group: Any = None,
    sync_op: bool = True,
    use_calc_stream: bool = False,
) -> collectives.Task:
    """`alltoall` on the slices of one tensor along its first axis."""
    return collectives.alltoall_single(out_tensor, in_tensor, in_split_sizes, out_split_sizes, group)
