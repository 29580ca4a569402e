"""Paddle's distributed API: data-parallel training over MPI. What would divide a model works on one rank only."""

import importlib
from typing import Any

from . import batch_norm, stream
from .checkpoints import ShardedWeight, build_sharded_state_dict, load_state_dict, save_state_dict, shard_weight
from .collectives import (
    P2POp,
    ReduceOp,
    all_gather,
    all_gather_object,
    all_reduce,
    alltoall,
    alltoall_single,
    barrier,
    batch_isend_irecv,
    broadcast,
    broadcast_object_list,
    gather,
    irecv,
    isend,
    recv,
    recv_object_list,
    reduce,
    reduce_scatter,
    scatter,
    scatter_object_list,
    send,
    send_object_list,
    wait,
)
from .groups import (
    Group,
    ParallelEnv,
    ParallelMode,
    destroy_process_group,
    get_backend,
    get_group,
    get_rank,
    get_world_size,
    init_parallel_env,
    is_available,
    is_initialized,
    new_group,
)
from .mesh import (
    ColWiseParallel,
    Partial,
    Placement,
    ProcessMesh,
    ReduceType,
    Replicate,
    RowWiseParallel,
    Shard,
    ShardingStage1,
    ShardingStage2,
    ShardingStage3,
    dtensor_from_fn,
    get_mesh,
    in_auto_parallel_align_mode,
    parallelize,
    reshard,
    set_mesh,
    shard_dataloader,
    shard_layer,
    shard_optimizer,
    shard_scaler,
    shard_tensor,
    unshard_dtensor,
)
from .replicas import DataParallel
from .spawning import spawn


def __getattr__(name: str) -> Any:
    if name not in ("fleet", "launch", "sharding"):
        raise AttributeError(f"Oarlock has no paddle.distributed.{name}.")
    return importlib.import_module(f"{__name__}.{name}")
