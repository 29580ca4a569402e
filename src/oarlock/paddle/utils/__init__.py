"""Small tools. Submodules load on first use, because `nn` imports this package."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any

from .checks import deprecated, require_version, run_check, try_import
from .structures import assert_same_structure, convert_to_list, flatten, is_sequence, map_structure, pack_sequence_as


def __getattr__(name: str) -> Any:
    if name == "Checkpoint":
        return importlib.import_module(f"{__name__}.resume").Checkpoint
    if name == "Ploter":
        return importlib.import_module(f"{__name__}.plot").Ploter
    if not name.startswith("__") and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"Oarlock has no paddle.utils.{name}.")
