"""Reading images at computed places."""

from __future__ import annotations

from typing import Any

from oarlock.core.operator import operator
from oarlock.ir import dtypes, prims
from oarlock.ir.prims import where
from oarlock.ir.value import Value
from oarlock.ops.attributes import sizes
from oarlock.ops.checks import require_floats
from oarlock.ops.spatial import sample


@operator
def affine_grid(theta: Value, *, shape: Any, align_corners: bool) -> Value:
    require_floats(theta, "theta")
    shape = sizes(shape)
    rank = len(shape) - 2
    if rank not in (2, 3) or theta.shape[1:] != (rank, rank + 1):
        raise ValueError(f"theta {list(theta.shape)} must be [N, 2, 3] or [N, 3, 4], to fit the shape {list(shape)}.")
    theta = theta.unsqueeze(*range(1, rank + 1))
    grid = theta.select(-1, rank)
    for at, size in enumerate(shape[2:]):
        steps = prims.iota(size, at + 1, rank + 2).astype(dtypes.compute_type(theta.dtype))
        place = steps * 2 / max(size - 1, 1) - 1 if align_corners else (steps * 2 + 1) / size - 1
        grid = grid + theta.select(-1, rank - 1 - at) * place
    return grid.copy()


def _pixel(place: Value, size: Any, padding_mode: str, align_corners: bool) -> Value:
    """Turn coordinates from -1 to 1 into pixels, and bring those outside back as the padding mode says."""
    span, edge = (size - 1, 0.0) if align_corners else (size, -0.5)
    pixel = (place + 1) * (span * 0.5) + edge
    if padding_mode == "zeros":
        return pixel
    if padding_mode == "reflection" and span:
        pixel = span - abs(abs(pixel - edge) % (2 * span) - span) + edge
    return prims.clip(pixel, 0, size - 1)


@operator
def grid_sample(x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: bool) -> Value:
    if mode not in ("bilinear", "nearest") or padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(
            "the mode must be 'bilinear' or 'nearest', and the padding mode 'zeros', 'border' or 'reflection', "
            f"not {mode!r} and {padding_mode!r}."
        )
    require_floats(x)
    require_floats(grid, "the grid")
    rank = x.ndim - 2
    if rank not in (2, 3) or grid.ndim != x.ndim or grid.shape[-1] != rank or grid.shape[0] != x.shape[0]:
        raise ValueError(f"a grid of shape {list(grid.shape)} does not list points in images of shape {list(x.shape)}.")
    # The corners around a point lie along one more axis, so that the gradient is a single scatter.
    corner = prims.iota(2**rank if mode == "bilinear" else 1)
    indices = []
    weight: Any = 1
    for at, size in enumerate(x.shape[2:]):
        pixel = _pixel(grid.narrow(-1, rank - 1 - at, 1).unsqueeze(1), size, padding_mode, align_corners)
        if mode == "bilinear":
            is_upper, lower = (corner // 2**at % 2).ne(0), prims.floor(pixel).detach()
            index, share = where(is_upper, lower + 1, lower), where(is_upper, pixel - lower, 1 - (pixel - lower))
        else:
            index, share = prims.rint(pixel).detach(), pixel * 0 + 1
        inside = (index >= 0) & (index < size)
        indices.append(where(inside, index, 0).astype(dtypes.int64))
        weight = where(inside, share, 0) * weight
    corners = sample(x, indices, x.ndim + 1)
    # The copy has the gradient laid out like the image, so that it is scattered a vector of channels at a time.
    return (corners.copy(corners.order) * weight).sum(-1)
