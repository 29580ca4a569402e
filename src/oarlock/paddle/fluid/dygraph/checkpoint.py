"""State dicts on disk, under a prefix."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from oarlock.core.tensor import Parameter
from oarlock.paddle import serialization

_SUFFIXES = (".pdparams", ".pdopt")


def save_dygraph(state_dict: Mapping[str, Any], model_path: Any) -> None:
    """Write a layer's state to `model_path`.pdparams, or an optimizer's to `model_path`.pdopt."""
    prefix = os.fspath(model_path)
    if not os.path.basename(prefix):
        raise ValueError(f"save_dygraph: {prefix!r} is a folder. Add a name for the files, such as 'model'.")
    values = list(state_dict.values())
    holds_arrays = bool(values) and not any(hasattr(x, "stop_gradient") or isinstance(x, dict) for x in values)
    is_layer = holds_arrays or any(isinstance(x, Parameter) for x in values)
    serialization.save(state_dict, prefix + _SUFFIXES[not is_layer], protocol=2)


def load_dygraph(model_path: Any, keep_name_table: bool = False, **configs: Any) -> tuple[Any, Any]:
    """Return the layer's and the optimizer's state as dicts of arrays, with None for one that was not saved.

    It also reads the weights that `jit.save` or `save_inference_model` wrote.
    """
    prefix = os.fspath(model_path)
    prefix = os.path.splitext(prefix)[0] if prefix.endswith(_SUFFIXES) else prefix
    weights, optimizer = serialization.load_set([prefix + suffix for suffix in _SUFFIXES], True, keep_name_table)
    if weights is None and optimizer is None:
        weights = serialization.load(prefix, return_numpy=True, keep_name_table=keep_name_table, **configs)
    return weights, optimizer
