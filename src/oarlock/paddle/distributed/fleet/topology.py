"""The ranks as a grid, with an axis for each kind of parallelism."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.paddle.distributed import groups

_AXES = ("data", "pipe", "sharding", "sep", "context", "model")
_HYBRID_PARALLEL_GROUP: HybridCommunicateGroup | None = None


class ParallelMode(enum.IntEnum):
    DATA_PARALLEL, TENSOR_PARALLEL, PIPELINE_PARALLEL, SHARDING_PARALLEL, SEGMENT_PARALLEL = range(5)


class CommunicateTopology:
    """Converts between ranks and places in the grid."""

    def __init__(self, hybrid_group_names: Sequence[str] = _AXES, dims: Sequence[int] | None = None) -> None:
        self._parallel_names, self._dims = list(hybrid_group_names), list(dims or [1] * len(hybrid_group_names))
        self._grid = np.arange(math.prod(self._dims)).reshape(self._dims)

    def get_hybrid_group_names(self) -> list[str]:
        return self._parallel_names

    def get_dim(self, axis_name: str) -> int:
        return self._dims[self._parallel_names.index(axis_name)]

    get_dim_size = get_dim

    def world_size(self) -> int:
        return self._grid.size

    def get_rank(self, **place: int) -> int:
        return int(self._grid[tuple(place[name] for name in self._parallel_names)])

    def get_axis_list(self, axis_name: str, index: int) -> list[int]:
        """Return the ranks at `index` along an axis."""
        return self._grid.take(index, self._parallel_names.index(axis_name)).ravel().tolist()

    def get_comm_list(self, axis_name: str) -> list[list[int]]:
        """Return the lines of ranks that run along an axis."""
        lines = np.moveaxis(self._grid, self._parallel_names.index(axis_name), -1)
        return lines.reshape(-1, self.get_dim(axis_name)).tolist()


class HybridCommunicateGroup:
    """This rank's group along each axis, through methods such as `get_model_parallel_group`."""

    global_rank = stage_id = 0
    nranks = 1
    is_first_stage = is_last_stage = True

    def __init__(self, topology: CommunicateTopology | None = None) -> None:
        global _HYBRID_PARALLEL_GROUP
        self._topo = topology or CommunicateTopology()
        groups.require_one("the size of the topology", self._topo.world_size())
        self._group, _HYBRID_PARALLEL_GROUP = groups.init_parallel_env(), self

    def topology(self) -> CommunicateTopology:
        return self._topo

    def get_parallel_mode(self) -> ParallelMode:
        return ParallelMode.DATA_PARALLEL

    def get_global_rank(self) -> int:
        return self.global_rank

    def get_stage_id(self) -> int:
        return self.stage_id


_QUESTIONS: dict[str, Any] = {
    "group": lambda self, *_: self._group,
    "rank": lambda self: self._group.rank,
    "world_size": lambda self: self._group.nranks,
    "group_src_rank": lambda self: self._group.ranks[0],
}
for _axis in (*_AXES, "check", "expert", "moe_sharding", "dp_sep", "pp_mp"):
    for _question, _answer in _QUESTIONS.items():
        setattr(HybridCommunicateGroup, f"get_{_axis}_parallel_{_question}", _answer)
