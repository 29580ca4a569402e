"""Ranks and their groups. Every collective is built on `Group.exchange` or `Group.combine`."""

from __future__ import annotations

import collections
import copy
import enum
import functools
import importlib
import importlib.util
import itertools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.backends import launcher, select, world
from oarlock.backends.allocator import Buffer, size_class
from oarlock.paddle.device import current_place

_TAGS_PER_GROUP = 256
# Up to this size, one round in which each rank gets everything beats two rounds of slices.
_ONE_ROUND_BYTES = 1 << 14

if world.from_environment().size > 1:
    for _name, _value in world.from_environment().as_paddle_variables().items():
        os.environ.setdefault(_name, _value)


def require_one(what: str, count: Any) -> None:
    """Raise unless `count` asks for one process, or leaves the choice to us with -1."""
    if count not in (1, -1):
        raise NotImplementedError(f"Oarlock keeps the whole model in one process on each rank, but {what} is {count}.")


class ParallelMode(enum.IntEnum):
    """What a job divides among its ranks."""

    DATA_PARALLEL, TENSOR_PARALLEL, PIPELINE_PARALLEL, SHARDING_PARALLEL, SEGMENT_PARALLEL = range(5)


class ParallelEnv:
    """This process's place in the job, from the variables that a launcher sets."""

    nrings = 1

    def __init__(self) -> None:
        self.rank, self.world_size, _ = world.from_environment()
        self.local_rank, self.nranks = self.rank, self.world_size  # Paddle's older names for the same two.
        self.dev_id = self.device_id = select.preferred_index()
        self.device_type = current_place()._kind
        self.current_endpoint = os.environ.get("PADDLE_CURRENT_ENDPOINT", "")
        self.trainer_endpoints = os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")


@functools.cache
def transport() -> Any:
    """Return the module that talks to MPI. Importing it joins the job, so that waits until now."""
    if not is_available():
        raise RuntimeError(launcher.INSTALL)
    return importlib.import_module("oarlock.paddle.distributed.transport")


def _fold_into(result: np.ndarray, parts: Sequence[np.ndarray], fold: np.ufunc, divisor: int) -> None:
    """Fold the parts in order, overwriting the first. `result` may be any one of them."""
    with np.errstate(all="ignore"):
        for part in parts[1:-1]:
            fold(parts[0], part, out=parts[0])
        if len(parts) > 1:
            fold(parts[0], parts[-1], out=result)
        if divisor != 1:
            (np.divide if result.dtype.kind in "fc" else np.floor_divide)(result, divisor, out=result)


class Group:
    """Some of the job's ranks. `rank` is this process's position among them, or -1."""

    def __init__(self, rank_in_group: int, id: int, ranks: Sequence[int], pg: Any = None, name: Any = None) -> None:
        self.rank, self.id, self.ranks, self.name = rank_in_group, id, list(ranks), name or f"_default_pg{id}"
        self.nranks = self.world_size = len(self.ranks)
        self.backend = "local" if self.nranks == 1 else "mpi"
        # Messages between two ranks have the next tag, and channels those after it.
        self._tag, self._channels = 1 + id * _TAGS_PER_GROUP, itertools.cycle(range(2, _TAGS_PER_GROUP))
        self._letters: collections.deque[Any] = collections.deque()
        # Receives that have been asked for but not waited for, oldest first.
        self.expected: list[Any] = []

    def __repr__(self) -> str:
        return f"Group(rank={self.rank}, ranks={self.ranks})"

    def __deepcopy__(self, memo: Any) -> Group:
        return self

    def is_member(self) -> bool:
        """Tell whether this process is one of the ranks."""
        return self.rank >= 0

    def get_group_rank(self, rank: int) -> int:
        """Return the position of one of the job's ranks, or -1."""
        return self.ranks.index(rank) if rank in self.ranks else -1

    def position_of(self, rank: int) -> int:
        """Return the position of one of the job's ranks, which must be a member."""
        if rank not in self.ranks:
            raise ValueError(f"there is no rank {rank} in this group, whose ranks are {self.ranks}.")
        return self.ranks.index(rank)

    def channel(self) -> Group:
        """Return the same group for another thread, whose messages do not mix with this one's."""
        twin = copy.copy(self)
        twin._tag += next(self._channels)
        return twin

    def _others(self) -> list[int]:
        """Each rank starts with its neighbour, so that they do not all send to the same one at once."""
        return [(self.rank + step) % self.nranks for step in range(1, self.nranks)]

    def exchange(self, parts: Sequence[Any], purpose: str = "a collective") -> list[Any]:
        """Give each member its entry of `parts`, and return what each member gave this one. All name one `purpose`."""
        if not self.is_member():
            raise ValueError(f"rank {get_rank()} is not in this group, whose ranks are {self.ranks}.")
        others = self._others()
        for at in others:
            transport().send((purpose, parts[at]), self.ranks[at], self._tag)
        received = list(parts)
        letters = transport().receive([self.ranks[at] for at in others], self._tag) if others else []
        for at, (theirs, received[at]) in zip(others, letters):
            if theirs != purpose:
                raise RuntimeError(f"rank {get_rank()} is in {purpose}, but rank {self.ranks[at]} is in {theirs}.")
        return received

    def gather(self, part: Any, purpose: str = "a collective") -> list[Any]:
        """Return every member's `part`."""
        return self.exchange([part] * self.nranks, purpose)

    def gather_at_first(self, part: Any, purpose: str) -> list[Any]:
        """Return every member's `part` to the first member, and nothing to the others."""
        parts = self.exchange([part] + [None] * (self.nranks - 1), purpose)
        return [] if self.rank else parts

    def from_first(self, part: Any, purpose: str) -> Any:
        """Return the first member's `part`."""
        return self.gather(None if self.rank else part, purpose)[0]

    def combine(self, flat: np.ndarray, fold: np.ufunc, divisor: int = 1, purpose: str = "a collective") -> None:
        """Replace the elements of `flat` by the fold of all members', divided by `divisor`.

        Each element is folded in the order of the ranks, so its bits depend on neither the rank nor its position.
        """
        purpose += f" of {flat.size} {flat.dtype.name} elements"
        if flat.nbytes <= _ONE_ROUND_BYTES or self.nranks == 1:
            first, *rest = self.gather(flat.copy(), purpose)
            _fold_into(flat, [first.copy(), *rest], fold, divisor)  # This rank's part may still be on its way out.
            return
        # Each rank folds one slice. Past this check that all agree, bytes travel with no pickling and no copies.
        self.gather(None, purpose)
        slices, others = np.array_split(flat, self.nranks), self._others()
        own, peers = slices[self.rank], [self.ranks[at] for at in others]
        theirs = [slices[at] for at in others]
        # The allocator's blocks are reused. Fresh pages would cost more than the transfer does.
        scratch = Buffer(size_class(len(others) * own.nbytes))
        parts = list(scratch.block[0][: len(others) * own.nbytes].view(flat.dtype).reshape(len(others), own.size))
        transport().swap(peers, theirs, parts, self._tag, scratch)
        by_rank = {self.rank: own, **dict(zip(others, parts))}
        _fold_into(own, [by_rank[at] for at in range(self.nranks)], fold, divisor)
        transport().swap(peers, [own] * len(peers), theirs, self._tag)

    def post(self, letter: Any, rank: int) -> None:
        """Send to one rank, without waiting."""
        if self.position_of(rank) == self.rank:
            self._letters.append(letter)
        else:
            transport().send(letter, rank, self._tag + 1)

    def collect(self, rank: int) -> Any:
        """Return the oldest thing that `rank` has posted here."""
        if self.position_of(rank) != self.rank:
            return transport().receive([rank], self._tag + 1)[0]
        if not self._letters:
            raise RuntimeError("recv would wait for ever: nothing was sent by this rank to itself.")
        return self._letters.popleft()


_groups: dict[int, Group] = {}
_group_numbers = itertools.count(1)


def get_rank(group: Group | None = None) -> int:
    """Return this process's rank."""
    return world.from_environment().rank if group is None else group.rank


def get_world_size(group: Group | None = None) -> int:
    """Return the number of ranks."""
    return world.from_environment().size if group is None else group.nranks


@functools.cache
def _join(rank: int, size: int) -> Group:
    everyone = Group(rank, 0, range(size))
    if size > 1:
        if (transport().rank, transport().size) != (rank, size):
            raise RuntimeError(
                f"the environment says that this is rank {rank} of {size}, but MPI finds {transport().size}. "
                "Start the job with `oarlock launch`, or with the mpiexec of the MPI that mpi4py loads."
            )
        transport().take_cores(everyone.gather)
    return everyone


def init_parallel_env(nccl_config: Any = None) -> Group:
    """Join the job, and return the group of all its ranks."""
    return _groups.get(0) or _groups.setdefault(0, _join(get_rank(), get_world_size()))


_get_global_group = init_parallel_env


def several() -> Group | None:
    """Return the group of all ranks if there are several, joining the job if need be."""
    return init_parallel_env() if get_world_size() > 1 else None


def is_initialized() -> bool:
    """Tell whether this process has joined the job."""
    return 0 in _groups


_is_parallel_ctx_initialized = is_initialized


def is_available() -> bool:
    """Tell whether several processes can train together."""
    return importlib.util.find_spec("mpi4py") is not None


def new_group(ranks: Sequence[int] | None = None, backend: Any = None, timeout: Any = None, **_: Any) -> Group:
    """Return a group of some ranks, by default all. Every rank of the job makes the same groups in the same order."""
    everyone = init_parallel_env()
    members, number = sorted(set(map(everyone.position_of, ranks or everyone.ranks))), next(_group_numbers)
    _groups[number] = Group(members.index(everyone.rank) if everyone.rank in members else -1, number, members)
    return _groups[number]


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
