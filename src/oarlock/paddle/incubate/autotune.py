"""Paddle's tuning switches. Kernels and layouts here are chosen from shapes, never by timing."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any


def set_config(config: Any = None) -> None:
    """Check a dict of settings, or a JSON file of them. They change nothing."""
    settings = json.loads(Path(config).read_text()) if isinstance(config, str) else config or {}
    if unknown := set(settings) - {"kernel", "layout", "dataloader"}:
        raise ValueError(f"the things to tune are 'kernel', 'layout' and 'dataloader', not {sorted(unknown)}.")
