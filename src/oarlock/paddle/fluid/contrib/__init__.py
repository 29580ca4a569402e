"""The parts of `fluid.contrib` that the model zoo uses."""

from __future__ import annotations

import math
from typing import Any

from oarlock.paddle.fluid.optimizer import extend_with_decoupled_weight_decay

from . import layers, reader
from .layers import *
from .reader import distributed_batch_reader


def memory_usage(program: Any, batch_size: int) -> tuple[float, float, str]:
    """Return two bounds on the size of a Program's variables, and their unit: the persistent ones, and all."""
    if not batch_size > 0:
        raise ValueError(f"memory_usage: batch_size must be above 0, not {batch_size}.")
    variables = program.global_block().vars.values()
    sizes = {x: math.prod(batch_size if n < 0 else n for n in x.shape) * x.dtype.itemsize for x in variables}
    return sum(size for x, size in sizes.items() if x.persistable) / 2**20, sum(sizes.values()) / 2**20, "MB"
