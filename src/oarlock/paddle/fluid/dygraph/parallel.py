"""Data-parallel training in dygraph, over `paddle.distributed`."""

from __future__ import annotations

from typing import Any

from oarlock.paddle import distributed

DataParallel = distributed.DataParallel
Env = ParallelEnv = distributed.ParallelEnv


def prepare_context(strategy: Any = None) -> Any:
    """Join the other trainers, if there are any. Return what `DataParallel` takes as its strategy."""
    distributed.init_parallel_env()
    return strategy or ParallelEnv()
