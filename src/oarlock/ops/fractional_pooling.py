"""Graham's fractional max pooling, whose windows follow from one number between 0 and 1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from oarlock.core.operator import operator
from oarlock.ir import dims, dtypes, prims
from oarlock.ir.prims import where
from oarlock.ir.value import Value
from oarlock.ops.checks import require_floats
from oarlock.ops.spatial import per_axis, sample, to_channels_first


def _taps(size: Any, count: Any, kernel: int, phase: Value, axis: int, rank: int) -> Value:
    """Return the positions in each window, with the windows along `axis` and the taps `rank` axes further on."""
    if count + max(kernel - 1, 0) > size:
        raise ValueError(f"{count} windows of size {kernel or 1} do not fit in an axis of size {size}.")
    step = (size - kernel) / max(count - bool(kernel), 1)
    if not kernel:
        base = size // count
        phase = phase * min((base + 2) / step - 1, (size + 1 - base) / step - (count - 1))
    window = prims.iota(count, axis, 2 + 2 * rank).astype(dtypes.float32)
    start, after = (
        ((window + later + phase) * step).astype(dtypes.int64) - (phase * step).astype(dtypes.int64) for later in (0, 1)
    )
    last = prims.minimum(start + kernel if kernel else after, size) - 1
    return prims.minimum(start + prims.iota(kernel or dims.ceil_div(size, count) + 1, axis + rank, 2 + 2 * rank), last)


@operator
def fractional_max_pool(x: Value, phase: Value, *, rank: int, sizes: Any, kernel: Any) -> tuple[Value, Value]:
    """Return each window's maximum, and its row-major position in its channel."""
    x = to_channels_first(x, "NCHW", rank)
    require_floats(x)
    if isinstance(sizes, Sequence) and len(sizes) == rank:
        sizes = [size if count is None else count for size, count in zip(x.shape[2:], sizes)]
    axes = zip(x.shape[2:], per_axis(sizes, rank, "output size"), per_axis(kernel or 0, rank, "kernel size", 0))
    taps = [_taps(*axis, phase.astype(dtypes.float32), at, rank) for at, axis in enumerate(axes, 2)]
    steps = [math.prod(x.shape[at + 1 :]) for at in range(2, x.ndim)]
    position: Any = sum(tap * step for tap, step in zip(taps, steps))
    values, inner = sample(x.detach(), taps, 2 + 2 * rank), range(x.ndim, x.ndim + rank)
    best = values.max(inner, keepdim=True)
    winner = where(values.eq(best) | values.ne(values), position, x.size).min(inner)
    return sample(x, [winner // step % size for step, size in zip(steps, x.shape[2:])]), winner.astype(dtypes.int32)
