"""Keeps the states of all ranks in one checkpoint: the first rank's whole, and for each rank how it differs."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np

from oarlock.core.tensor import Tensor


def _digests(state: Any) -> Any:
    if isinstance(state, Mapping):
        return {key: _digests(value) for key, value in state.items()}
    if isinstance(state, Tensor | np.ndarray):
        values = np.asarray(state)
        return values.shape, values.dtype.name, hashlib.blake2b(values.tobytes()).digest()
    return list(map(_digests, state)) if isinstance(state, list | tuple) else pickle.dumps(state)


def _difference(state: Any, own: Any, first: Any) -> dict[str, Any]:
    if isinstance(own, dict) and isinstance(first, dict) and list(own) == list(first):
        return {
            "changes": {key: _difference(state[key], own[key], first[key]) for key in own if own[key] != first[key]}
        }
    return {"value": state}


def _patched(state: Any, difference: Mapping[str, Any]) -> Any:
    if "value" in difference:
        return difference["value"]
    return {**state, **{key: _patched(state[key], change) for key, change in difference["changes"].items()}}


def gathered(group: Any, state: dict[str, Any]) -> dict[str, Any]:
    """Return what the first rank is to write."""
    own = _digests(state)
    difference = _difference(state, own, group.from_first(own, "Checkpoint.save"))
    return {**state, "ranks": group.gather_at_first(difference, "Checkpoint.save")}


def own_part(saved: dict[str, Any], rank: int, size: int, path: Any) -> dict[str, Any]:
    differences = saved.get("ranks", [{"changes": {}}])
    if len(differences) != size:
        raise ValueError(f"{path} was written by {len(differences)} ranks, so {size} cannot continue it exactly.")
    return _patched({key: value for key, value in saved.items() if key != "ranks"}, differences[rank])
