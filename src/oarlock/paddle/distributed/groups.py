"""Ranks and their groups. Every collective is built on `Group.exchange`, which is all that a transport must supply."""

from __future__ import annotations

import collections
import os
from collections.abc import Sequence
from typing import Any


def require_one(what: str, count: Any) -> None:
    """Raise unless `count` asks for one process, or leaves the choice to us with -1."""
    if count not in (1, -1):
        raise NotImplementedError(f"Oarlock trains in one process, but {what} is {count}.")


class ParallelEnv:
    """This process's place in the job, from the variables that a launcher sets."""

    dev_id = device_id = 0
    device_type, nrings = "cpu", 1

    def __init__(self) -> None:
        self.rank = self.local_rank = int(os.environ.get("PADDLE_TRAINER_ID", 0))
        self.world_size = self.nranks = int(os.environ.get("PADDLE_TRAINERS_NUM", 1))
        self.current_endpoint = os.environ.get("PADDLE_CURRENT_ENDPOINT", "")
        self.trainer_endpoints = os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")


class Group:
    """Some of the job's ranks. `rank` is this process's position among them."""

    backend = "local"

    def __init__(self, rank_in_group: int, id: int, ranks: Sequence[int], pg: Any = None, name: Any = None) -> None:
        self.rank, self.id, self.ranks, self.name = rank_in_group, id, list(ranks), name or f"_default_pg{id}"
        self.nranks = self.world_size = len(self.ranks)
        self._letters: collections.deque[Any] = collections.deque()

    def __repr__(self) -> str:
        return f"Group(rank={self.rank}, ranks={self.ranks})"

    def is_member(self) -> bool:
        return self.rank >= 0

    def get_group_rank(self, rank: int) -> int:
        """Return the position of one of the job's ranks, or -1."""
        return self.ranks.index(rank) if rank in self.ranks else -1

    def position_of(self, rank: int) -> int:
        if rank not in self.ranks:
            raise ValueError(f"there is no rank {rank} in this group, whose ranks are {self.ranks}.")
        return self.ranks.index(rank)

    def exchange(self, parts: Sequence[Any]) -> list[Any]:
        """Give each member its entry of `parts`, and return what each member gave this one."""
        require_one("the size of the group", self.nranks)
        return list(parts)

    def post(self, letter: Any, rank: int) -> None:
        """Send to one rank, without waiting."""
        self.position_of(rank)
        self._letters += self.exchange([letter])

    def collect(self, rank: int) -> Any:
        """Return the oldest thing that `rank` has posted here."""
        self.position_of(rank)
        if not self._letters:
            raise RuntimeError("recv would wait for ever: nothing was sent, and there is no other process.")
        return self._letters.popleft()


_groups: dict[int, Group] = {}


def get_rank(group: Group | None = None) -> int:
    """Return this process's rank."""
    return ParallelEnv().rank if group is None else group.rank


def get_world_size(group: Group | None = None) -> int:
    """Return the number of ranks."""
    return ParallelEnv().world_size if group is None else group.nranks


def init_parallel_env(nccl_config: Any = None) -> Group:
    """Join the job, and return the group of all its ranks."""
    require_one("PADDLE_TRAINERS_NUM", get_world_size())
    return _groups.get(0) or _groups.setdefault(0, Group(0, 0, [0]))


_get_global_group = init_parallel_env


def is_initialized() -> bool:
    """Tell whether this process has joined the job."""
    return 0 in _groups


_is_parallel_ctx_initialized = is_initialized


def is_available() -> bool:
    """Tell whether several processes can train together."""
    return False


def new_group(ranks: Sequence[int] | None = None, backend: Any = None, timeout: Any = None, **_: Any) -> Group:
    """Return a group of some ranks, by default all."""
    world = init_parallel_env()
    members = sorted(map(world.position_of, ranks or world.ranks))
    group = _groups[max(_groups) + 1] = Group(members.index(world.rank), max(_groups) + 1, members)
    return group


def get_group(id: int = 0) -> Group | None:
    """Return the group with that number, if there is one."""
    return _groups.get(id)


def get_backend(group: Group | None = None) -> str:
    """Return the name of a group's transport."""
    return (group or init_parallel_env()).backend


def destroy_process_group(group: Group | None = None) -> None:
    """Forget a group, or all of them."""
    for number in [group.id] if group and group.id else list(_groups):
        _groups.pop(number, None)
