"""Paddle's experimental names. Each loads on first use."""

import importlib
import importlib.util
from typing import Any

_HOMES = {
    "geometric": "segment_sum segment_mean segment_max segment_min",
    "incubate.operators": "graph_send_recv graph_reindex graph_sample_neighbors graph_khop_sampler "
    "softmax_mask_fuse softmax_mask_fuse_upper_triangle identity_loss",
    "incubate.optimizer": "LookAhead ModelAverage",
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"oarlock.paddle.{home}"), name)
    if not name.startswith("__") and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"Oarlock has no paddle.incubate.{name}.")
