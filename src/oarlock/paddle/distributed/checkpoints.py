"""Checkpoints in a folder that all ranks can read. The first rank writes them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oarlock import paddle
from oarlock.core import mutation
from oarlock.core.tensor import Tensor

from .groups import get_world_size, init_parallel_env, require_one


@dataclass
class ShardedWeight:
    """A rank's part of a weight, and where it lies in the whole."""

    key: str
    local_tensor: Tensor
    local_shape: tuple[int, ...]
    global_shape: tuple[int, ...]
    global_offset: tuple[int, ...]
    is_flattened: bool = False
    flattened_range: slice | None = None


def make_replicated_sharded_weight(key: str, tensor: Tensor) -> ShardedWeight:
    """Describe a weight that every rank has whole."""
    return ShardedWeight(key, tensor, tuple(tensor.shape), tuple(tensor.shape), (0,) * tensor.ndim)


def shard_weight(key: str, weight: Tensor, axis: int, group: Any) -> ShardedWeight:
    """Describe a weight that the ranks of `group` divide along `axis`."""
    require_one("the size of the group", get_world_size(group))
    return make_replicated_sharded_weight(key, weight)


def build_sharded_state_dict(state_dict: Any, shard_rules: Any = None, prefix: str = "") -> dict[str, ShardedWeight]:
    """Describe each weight of a state dict. No model is divided here, so `shard_rules` leave each whole."""
    return {prefix + key: make_replicated_sharded_weight(prefix + key, weight) for key, weight in state_dict.items()}


def _leaves(state: Any, prefix: str = "") -> dict[str, tuple[Any, Any]]:
    """Return, by dotted name, the dict that holds each value and its key there."""
    found: dict[str, tuple[Any, Any]] = {}
    for key, value in state.items():
        found |= _leaves(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": (state, key)}
    return found


def _local(value: Any) -> Any:
    return value.local_tensor if isinstance(value, ShardedWeight) else value


def _latest(folder: Any) -> int | None:
    numbers = [re.fullmatch(r"0_(\d+)\.distcp", path.name) for path in Path(folder).glob("*.distcp")]
    return max((int(match[1]) for match in numbers if match), default=None)


def save_state_dict(
    state_dict: Mapping[str, Any],
    path: Any,
    process_group: Any = None,
    coordinator_rank: int = 0,
    unique_id: int | None = None,
    async_save: bool = False,
    safetensors: bool = False,
    save_replicas: bool = False,
) -> None:
    """Write a nested dict into the folder `path`, as the version after those that are there."""
    group = process_group or init_parallel_env()
    flat = {name: _local(holder[key]) for name, (holder, key) in _leaves(state_dict).items()}
    earlier = {name for names in group.gather(list(flat), "save_state_dict")[: group.rank] for name in names}
    parts = group.gather_at_first({name: flat[name] for name in flat if name not in earlier}, "save_state_dict")
    if parts:
        if unique_id is None:
            unique_id = 0 if (latest := _latest(path)) is None else latest + 1
        whole = {name: value for part in parts for name, value in part.items()}
        paddle.save(whole, Path(path, f"0_{unique_id}.distcp"), safetensors=safetensors)
    group.gather(None, "save_state_dict")


def load_state_dict(
    state_dict: Any,
    path: Any,
    process_group: Any = None,
    coordinator_rank: int = 0,
    unique_id: int | None = None,
    offload: bool = False,
    safetensors: bool = False,
) -> None:
    """Fill the tensors of a nested dict from the folder's latest version. If one does not fit, nothing changes."""
    if (version := _latest(path) if unique_id is None else unique_id) is None:
        raise FileNotFoundError(f"load_state_dict: {path} holds no .distcp file.")
    require_one(f"the number of ranks that wrote {path}", len(list(Path(path).glob(f"*_{version}.distcp"))) or 1)
    saved, leaves = paddle.load(Path(path, f"0_{version}.distcp")), _leaves(state_dict)
    for name, (holder, key) in leaves.items():
        shape = getattr(_local(holder[key]), "shape", None)
        if name not in saved or getattr(saved[name], "shape", None) != shape:
            raise ValueError(f"load_state_dict: {path} has no {name}" + (f" of shape {shape}." if shape else "."))
    for name, (holder, key) in leaves.items():
        if isinstance(target := _local(holder[key]), Tensor):
            mutation.set_data(target, paddle.to_tensor(saved[name]))
        else:
            holder[key] = saved[name]
