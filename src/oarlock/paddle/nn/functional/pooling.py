"""Pooling."""

from __future__ import annotations

import math
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ops import pooling as ops
from oarlock.ops.fractional_pooling import fractional_max_pool
from oarlock.paddle import tensor
from oarlock.paddle.nn.synonyms import with_synonyms
from oarlock.paddle.tensor._api import attribute, flexible


def _sliding(rank: int, data_format: str, kernel: Any, stride: Any, padding: Any, ceil_mode: bool) -> ops.Geometry:
    return rank, data_format, attribute(kernel), attribute(stride), attribute(padding), ceil_mode


def _max_pool(x: Tensor, geometry: ops.Geometry, return_mask: bool) -> Any:
    y, winner = ops.max_pool(x, geometry=geometry)
    return (y, ops.max_pool_indices(x, winner, geometry=geometry)) if return_mask else y


def _lp_pool(x: Tensor, power: float, geometry: ops.Geometry) -> Tensor:
    if power == 0:
        raise ValueError("lp_pool: norm_type cannot be 0.")
    if power == math.inf:
        return _max_pool(x, geometry, False)
    return ops.avg_pool(x**power, geometry=geometry, divisor=1) ** (1 / power)


@flexible
def max_pool1d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
) -> Any:
    """Return the maximum of each window of sequences, and with `return_mask` its position."""
    return _max_pool(x, _sliding(1, "NCL", kernel_size, stride, padding, ceil_mode), return_mask)


@flexible
def max_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
) -> Any:
    """Return the maximum of each window of images, and with `return_mask` its position."""
    return _max_pool(x, _sliding(2, data_format, kernel_size, stride, padding, ceil_mode), return_mask)


@flexible
def max_pool3d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCDHW",
) -> Any:
    """Return the maximum of each window of volumes, and with `return_mask` its position."""
    return _max_pool(x, _sliding(3, data_format, kernel_size, stride, padding, ceil_mode), return_mask)


@flexible
def avg_pool1d(
    x: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, exclusive: bool = True, ceil_mode: bool = False
) -> Tensor:
    """Return the mean of each window of sequences. With `exclusive`, padding does not count."""
    geometry = _sliding(1, "NCL", kernel_size, stride, padding, ceil_mode)
    return ops.avg_pool(x, geometry=geometry, exclusive=exclusive)


@flexible
def avg_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """Return the mean of each window of images. With `exclusive`, padding does not count."""
    geometry = _sliding(2, data_format, kernel_size, stride, padding, ceil_mode)
    return ops.avg_pool(x, geometry=geometry, exclusive=exclusive, divisor=divisor_override)


@flexible
def avg_pool3d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCDHW",
) -> Tensor:
    """Return the mean of each window of volumes. With `exclusive`, padding does not count."""
    geometry = _sliding(3, data_format, kernel_size, stride, padding, ceil_mode)
    return ops.avg_pool(x, geometry=geometry, exclusive=exclusive, divisor=divisor_override)


@flexible
def lp_pool1d(
    x: Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    data_format: str = "NCL",
) -> Tensor:
    """Return the root of the sum of powers in each window of sequences."""
    return _lp_pool(x, norm_type, _sliding(1, data_format, kernel_size, stride, padding, ceil_mode))


@flexible
def lp_pool2d(
    x: Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
) -> Tensor:
    """Return the root of the sum of powers in each window of images."""
    return _lp_pool(x, norm_type, _sliding(2, data_format, kernel_size, stride, padding, ceil_mode))


@flexible
def adaptive_avg_pool1d(x: Tensor, output_size: Any) -> Tensor:
    """Shrink sequences to `output_size` by averaging."""
    return ops.avg_pool(x, geometry=(1, "NCL", attribute(output_size)))


@flexible
def adaptive_avg_pool2d(x: Tensor, output_size: Any, data_format: str = "NCHW") -> Tensor:
    """Shrink images to `output_size` by averaging."""
    return ops.avg_pool(x, geometry=(2, data_format, attribute(output_size)))


@flexible
def adaptive_avg_pool3d(x: Tensor, output_size: Any, data_format: str = "NCDHW") -> Tensor:
    """Shrink volumes to `output_size` by averaging."""
    return ops.avg_pool(x, geometry=(3, data_format, attribute(output_size)))


@with_synonyms
@flexible
def adaptive_max_pool1d(x: Tensor, output_size: Any, return_mask: bool = False) -> Any:
    """Shrink sequences to `output_size` by taking maxima."""
    return _max_pool(x, (1, "NCL", attribute(output_size)), return_mask)


@with_synonyms
@flexible
def adaptive_max_pool2d(x: Tensor, output_size: Any, return_mask: bool = False) -> Any:
    """Shrink images to `output_size` by taking maxima."""
    return _max_pool(x, (2, "NCHW", attribute(output_size)), return_mask)


@with_synonyms
@flexible
def adaptive_max_pool3d(x: Tensor, output_size: Any, return_mask: bool = False) -> Any:
    """Shrink volumes to `output_size` by taking maxima."""
    return _max_pool(x, (3, "NCDHW", attribute(output_size)), return_mask)


@flexible
def max_unpool1d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    data_format: str = "NCL",
    output_size: Any = None,
) -> Tensor:
    """Put the results of `max_pool1d` back at their positions, among zeros."""
    geometry = _sliding(1, data_format, kernel_size, stride, padding, False)
    return ops.max_unpool(x, indices, geometry=geometry, output_size=output_size)


@flexible
def max_unpool2d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    data_format: str = "NCHW",
    output_size: Any = None,
) -> Tensor:
    """Put the results of `max_pool2d` back at their positions, among zeros."""
    geometry = _sliding(2, data_format, kernel_size, stride, padding, False)
    return ops.max_unpool(x, indices, geometry=geometry, output_size=output_size)


@flexible
def max_unpool3d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    data_format: str = "NCDHW",
    output_size: Any = None,
) -> Tensor:
    """Put the results of `max_pool3d` back at their positions, among zeros."""
    geometry = _sliding(3, data_format, kernel_size, stride, padding, False)
    return ops.max_unpool(x, indices, geometry=geometry, output_size=output_size)


def _fractional(x: Tensor, rank: int, sizes: Any, kernel: Any, random_u: float | None, return_mask: bool) -> Any:
    if random_u and not 0 < random_u < 1:
        raise ValueError(f"fractional_max_pool: random_u must be between 0 and 1, not {random_u}.")
    phase = random_u or tensor.rand([], "float32")
    y, winner = fractional_max_pool(x, phase, rank=rank, sizes=attribute(sizes), kernel=attribute(kernel))
    return (y, winner) if return_mask else y


@flexible
def fractional_max_pool2d(
    x: Tensor, output_size: Any, kernel_size: Any = None, random_u: float | None = None, return_mask: bool = False
) -> Any:
    """Shrink images by taking maxima over uneven windows, which `random_u` fixes or else each call draws."""
    return _fractional(x, 2, output_size, kernel_size, random_u, return_mask)


@flexible
def fractional_max_pool3d(
    x: Tensor, output_size: Any, kernel_size: Any = None, random_u: float | None = None, return_mask: bool = False
) -> Any:
    """Shrink volumes as `fractional_max_pool2d` does images."""
    return _fractional(x, 3, output_size, kernel_size, random_u, return_mask)
