"""The mesh API under its older names."""

import functools
from collections.abc import Callable
from typing import Any

from oarlock.paddle.distributed.mesh import ProcessMesh, create_mesh, get_mesh, set_mesh, shard_op, shard_tensor

from . import recompute as _recompute

__all__ = ["recompute", "ProcessMesh", "create_mesh", "get_mesh", "set_mesh", "shard_op", "shard_tensor"]


def recompute(op: Callable[..., Any]) -> Callable[..., Any]:
    """Return `op` as a function whose saved values are made again in the backward pass."""
    return functools.partial(_recompute.recompute, op)
