"""Dividing an optimizer's state among the ranks. One rank keeps it all."""

from __future__ import annotations

import os
from typing import Any

from oarlock.paddle import serialization

from .groups import get_world_size, require_one


def group_sharded_parallel(
    model: Any, optimizer: Any, level: str, scaler: Any = None, group: Any = None, *args: Any, **kwargs: Any
) -> tuple[Any, Any, Any]:
    """Return the model, the optimizer and the scaler to train with."""
    if level not in ("os", "os_g", "p_g_os"):
        raise ValueError(f"group_sharded_parallel: level must be 'os', 'os_g' or 'p_g_os', not {level!r}.")
    require_one("the number of ranks", get_world_size(group))
    return model, optimizer, scaler


def save_group_sharded_model(model: Any, output: Any, optimizer: Any = None) -> None:
    """Write `model.pdmodel` and `model.pdopt`, which are both state dicts, into the folder `output`."""
    states = {"model.pdmodel": model.state_dict(), "model.pdopt": optimizer and optimizer.state_dict()}
    serialization.save_set({os.path.join(output, name): state for name, state in states.items()})
