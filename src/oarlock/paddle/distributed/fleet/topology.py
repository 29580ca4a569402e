"""The ranks as a grid, with an axis for each kind of parallelism."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.paddle.distributed import groups
from oarlock.paddle.distributed.groups import ParallelMode

_AXES = ("data", "pipe", "sharding", "sep", "context", "model")
_HYBRID_PARALLEL_GROUP: HybridCommunicateGroup | None = None


class CommunicateTopology:
    """Converts between ranks and places in the grid."""

    def __init__(self, hybrid_group_names: Sequence[str] = _AXES, dims: Sequence[int] | None = None) -> None:
        self._parallel_names, self._dims = list(hybrid_group_names), list(dims or [1] * len(hybrid_group_names))
        self._grid = np.arange(math.prod(self._dims)).reshape(self._dims)

    def get_hybrid_group_names(self) -> list[str]:
        """Return the names of the axes."""
        return self._parallel_names

    def get_dim(self, axis_name: str) -> int:
        """Return the number of ranks along an axis."""
        return self._dims[self._parallel_names.index(axis_name)]

    get_dim_size = get_dim

    def world_size(self) -> int:
        """Return the number of ranks in the grid."""
        return self._grid.size

    def get_rank(self, **place: int) -> int:
        """Return the rank at a place, given as an index for each axis's name."""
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

    stage_id = 0
    is_first_stage = is_last_stage = True

    def __init__(self, topology: CommunicateTopology | None = None) -> None:
        global _HYBRID_PARALLEL_GROUP
        everyone = groups.init_parallel_env()
        self.global_rank, self.nranks = everyone.rank, everyone.nranks
        self._topo = topology or CommunicateTopology(dims=[self.nranks] + [1] * (len(_AXES) - 1))
        if self._topo.world_size() != self.nranks:
            raise ValueError(f"the topology has {self._topo.world_size()} ranks, but the job has {self.nranks}.")
        self._alone = everyone if self.nranks == 1 else groups.new_group([self.global_rank])
        self._groups: dict[str, groups.Group] = {}
        for axis in self._topo.get_hybrid_group_names():
            if axis not in ("data", "sharding"):
                groups.require_one(f"the size of the {axis} axis", self._topo.get_dim(axis))
            elif self._topo.get_dim(axis) > 1:
                lines = [groups.new_group(line) for line in self._topo.get_comm_list(axis)]
                [self._groups[axis]] = [group for group in lines if group.is_member()]
        _HYBRID_PARALLEL_GROUP = self

    def topology(self) -> CommunicateTopology:
        """Return the grid of ranks."""
        return self._topo

    def get_parallel_mode(self) -> ParallelMode:
        """Tell whether the job divides the optimizer's state, or only the data."""
        return ParallelMode.SHARDING_PARALLEL if "sharding" in self._groups else ParallelMode.DATA_PARALLEL

    def get_global_rank(self) -> int:
        """Return this process's rank in the whole job."""
        return self.global_rank

    def get_stage_id(self) -> int:
        """Return 0: a pipeline has one stage here."""
        return self.stage_id


def _add_getter(axis: str, ending: str, meaning: str, answer: Callable[[groups.Group], Any]) -> None:
    def getter(self: HybridCommunicateGroup, *_: Any) -> Any:
        return answer(self._groups.get("data" if axis == "dp_sep" else axis, self._alone))

    getter.__name__, getter.__doc__ = f"get_{axis}_parallel_{ending}", f"Return {meaning} along the {axis} axis."
    setattr(HybridCommunicateGroup, getter.__name__, getter)


for _axis in (*_AXES, "check", "expert", "moe_sharding", "dp_sep", "pp_mp"):
    _add_getter(_axis, "group", "this rank's group", lambda group: group)
    _add_getter(_axis, "rank", "this rank's position", lambda group: group.rank)
    _add_getter(_axis, "world_size", "the number of ranks", lambda group: group.nranks)
    _add_getter(_axis, "group_src_rank", "the first rank of this one's group", lambda group: group.ranks[0])
