"""Dividing an optimizer's state among the ranks: each updates some of the parameters, and sends them to the others."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from oarlock.core import mutation
from oarlock.core.tensor import Tensor
from oarlock.paddle import serialization
from oarlock.paddle.optimizer import Optimizer

from .collectives import packed, unpacked
from .groups import Group, get_rank, init_parallel_env
from .replicas import DataParallel


class Shard:
    """Says which parameters this rank updates. An optimizer that has one as `_shard` keeps state only for those."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self._owners: dict[Tensor, int] = {}
        self._loads = [0] * group.nranks

    def own(self, parameters: Sequence[Tensor]) -> list[Tensor]:
        """Return this rank's. Those not seen before go, largest first, to the rank that has least."""
        for x in sorted([x for x in parameters if x not in self._owners], key=lambda x: -x.size):
            self._owners[x] = owner = self._loads.index(min(self._loads))
            self._loads[owner] += 0 if x.stop_gradient else x.size
        return [x for x in parameters if self._owners[x] == self.group.rank]

    def share(self, parameters: Sequence[Tensor]) -> None:
        """Give every rank the values that their owners have."""
        received = self.group.gather(list(map(packed, self.own(parameters))), "a sharded optimizer's step")
        remaining = list(map(iter, received))
        for x in parameters:
            if self._owners[x] != self.group.rank:
                mutation.set_data(x, unpacked(next(remaining[self._owners[x]]), x))


def innermost(optimizer: Any) -> Any:
    """Return the optimizer under the wrappers of fleet and of static mixed precision."""
    while (inner := vars(optimizer).get("_inner_opt") or vars(optimizer).get("_optimizer")) is not None:
        optimizer = inner
    return optimizer


def shard_state(optimizer: Any, group: Group | None) -> None:
    """From now on, keep only this rank's part of the optimizer's state."""
    group, optimizer = group or init_parallel_env(), innermost(optimizer)
    if group.nranks == 1 or getattr(optimizer, "_shard", None) is not None:
        return
    if not isinstance(optimizer, Optimizer) or type(optimizer).step is not Optimizer.step:
        raise NotImplementedError(f"{type(optimizer).__name__} has a step of its own, so its state cannot be sharded.")
    optimizer._shard = Shard(group)
    own = set(optimizer._shard.own(optimizer._parameters()))
    optimizer._slots = {x: slots for x, slots in optimizer._slots.items() if x in own}


def whole_state(optimizer: Any) -> Any:
    """Return the optimizer's state dict. If that is sharded, all ranks call this, and the first gets all of it."""
    inner = innermost(optimizer)
    if not isinstance(inner, Optimizer) or inner._shard is None:
        return optimizer.state_dict()
    own = inner.state_dict()
    keys = {at: list(inner._slots[x].by_key()) for at, x in enumerate(inner._parameters()) if x in inner._slots}
    parts = inner._shard.group.gather_at_first((keys, own), "the saving of a sharded optimizer")
    entries = {at: {key: state[key] for key in names} for keys, state in parts for at, names in keys.items()}
    whole = {key: value for at in sorted(entries) for key, value in entries[at].items()}
    if masters := {key: value for _, state in parts for key, value in state.get("master_weights", {}).items()}:
        whole["master_weights"] = masters
    return whole | {key: value for key, value in own.items() if key not in whole}


def group_sharded_parallel(
    model: Any, optimizer: Any, level: str, scaler: Any = None, group: Any = None, *args: Any, **kwargs: Any
) -> tuple[Any, Any, Any]:
    """Return the model, the optimizer and the scaler to train with. Every level divides the optimizer's state only."""
    if level not in ("os", "os_g", "p_g_os"):
        raise ValueError(f"group_sharded_parallel: level must be 'os', 'os_g' or 'p_g_os', not {level!r}.")
    shard_state(optimizer, group)
    if init_parallel_env().nranks > 1 and not isinstance(model, DataParallel):
        model = DataParallel(model, group=None if kwargs.get("dp_group") else group)
    return model, optimizer, scaler


def save_group_sharded_model(model: Any, output: Any, optimizer: Any = None) -> None:
    """Write `model.pdmodel` and `model.pdopt`, which are both state dicts, into the folder `output`. All ranks call."""
    states = {"model.pdmodel": model.state_dict(), "model.pdopt": optimizer and whole_state(optimizer)}
    if get_rank() == 0:
        serialization.save_set({os.path.join(output, name): state for name, state in states.items()})
    init_parallel_env().gather(None, "save_group_sharded_model")
