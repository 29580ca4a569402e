"""Activations, attention, and convolutions over the occupied sites of channels-last images."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.core.operator import freeze
from oarlock.core.tensor import Tensor
from oarlock.ir import layout, prims
from oarlock.ops.spatial import is_channels_last, per_axis, resolve_padding
from oarlock.paddle.nn import functional as F
from oarlock.paddle.sparse import operations
from oarlock.paddle.sparse.creation import SparseTensor, flat, reduce_rows, rows_at

relu, relu6, leaky_relu = map(operations.on_values, (F.relu, F.relu6, F.leaky_relu))


def softmax(x: SparseTensor, axis: int = -1, name: str | None = None) -> SparseTensor:
    """Return the softmax along `axis` of the stored values alone."""
    x, axis = operations.coalesce(x), layout.normalize_axis(axis, x.ndim)
    if axis >= x.sparse_dim():
        return x._with(F.softmax(x._values, axis - x.sparse_dim() + 1))
    lines, homes = np.unique(
        flat(np.delete(x._positions, axis, 0), np.delete(x.shape, axis).tolist()), return_inverse=True
    )
    powers = (x._values - rows_at(reduce_rows(x._values.detach(), homes, len(lines), "max"), homes)).exp()
    return x._with(powers / rows_at(reduce_rows(powers, homes, len(lines)), homes))


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_mask: SparseTensor,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Attend over [batch, heads, length, width], where `sparse_mask` has a position and the other masks are not 0."""
    matrix, row, column = operations.require_sparse(sparse_mask)._positions
    kept = np.ones(len(row), bool) if attn_mask is None else attn_mask.numpy()[row, column] != 0
    if key_padding_mask is not None:
        kept &= key_padding_mask.numpy()[matrix // query.shape[1], column] != 0
    mask = SparseTensor(sparse_mask._positions[:, kept], paddle.ones([int(kept.sum())]), sparse_mask.shape)
    scores = operations.masked_matmul(query.flatten(0, 1) * query.shape[-1] ** -0.5, key.flatten(0, 1).mT, mask)
    return operations.matmul(softmax(scores), value.flatten(0, 1)).reshape([*query.shape[:-1], value.shape[-1]])


def _sites(x: SparseTensor, rank: int, data_format: str) -> SparseTensor:
    x = operations.coalesce(x)
    if not is_channels_last(data_format) or (x.sparse_dim(), x.dense_dim()) != (rank + 1, 1):
        raise ValueError(f"x must be channels-last, with {rank + 1} sparse axes and dense channels. It is {x.shape}.")
    return x


def _window(x: SparseTensor, taps: Any, stride: Any, padding: Any, dilation: Any) -> prims.Window:
    stride, dilation = per_axis(freeze(stride), len(taps), "stride"), per_axis(freeze(dilation), len(taps), "dilation")
    spans = tuple(gap * (count - 1) + 1 for gap, count in zip(dilation, taps))
    return prims.Window(stride, resolve_padding(padding, tuple(x.shape[1:-1]), spans, stride, "NHWC"), dilation)


def _links(x: SparseTensor, taps: Any, window: prims.Window, keeps_sites: bool = False) -> tuple[Any, ...]:
    """Return the outputs' positions and grid, and for each link from an input to one: the input, tap and output."""
    grid = [x.shape[0], *window.output_sizes(tuple(x.shape[1:-1]), taps)]
    offsets = np.indices(taps).reshape(len(taps), -1).T * window.dilation - [before for before, _ in window.padding]
    places, remainders = np.divmod(x._positions[1:].T[:, None] - offsets, window.stride)
    source, tap = np.nonzero(((remainders == 0) & (places >= 0) & (places < grid[1:])).all(-1))
    reached = flat(np.vstack([x._positions[0, source], places[source, tap].T]), grid)
    sites = x._flat if keeps_sites else np.unique(reached)
    live = np.isin(reached, sites)
    positions = np.array(np.unravel_index(sites, grid), x._positions.dtype)
    return positions, grid, source[live], tap[live], np.searchsorted(sites, reached[live])


def _convolution(title: str, rank: int, keeps_sites: bool) -> Callable[..., SparseTensor]:
    def convolve(
        x: SparseTensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        data_format: str = "NDHWC" if rank == 3 else "NHWC",
        key: Any = None,
        name: str | None = None,
    ) -> SparseTensor:
        x, (*taps, inputs, outputs) = _sites(x, rank, data_format), weight.shape
        if groups != 1 or len(taps) != rank or inputs != x.shape[-1]:
            raise ValueError(
                f"{title} takes one group and a weight [*taps, {x.shape[-1]}, outputs], not {weight.shape}."
            )
        window = _window(x, taps, stride, padding, dilation)
        if keeps_sites:
            reach = [(n // 2 * gap, (n - 1) // 2 * gap) for n, gap in zip(taps, window.dilation)]
            window = window._replace(stride=(1,) * rank, padding=tuple(reach))
        positions, grid, source, tap, target = _links(x, tuple(taps), window, keeps_sites)
        count, width = positions.shape[1], math.prod(taps)
        patches = reduce_rows(rows_at(x._values, source), target * width + tap, count * width)
        values = F.linear(patches.reshape([count, width * inputs]), weight.flatten(0, -2), bias)
        return SparseTensor(positions, values, [*grid, outputs])

    convolve.__name__ = convolve.__qualname__ = title
    where = "at the input's sites, whatever the stride and padding" if keeps_sites else "wherever a site is in reach"
    convolve.__doc__ = f"Convolve with a weight [*taps, inputs, outputs], giving values {where}. `key` goes unused."
    return convolve


conv2d, conv3d = _convolution("conv2d", 2, False), _convolution("conv3d", 3, False)
subm_conv2d = subm_conv2d_igemm = _convolution("subm_conv2d", 2, True)
subm_conv3d = subm_conv3d_igemm = _convolution("subm_conv3d", 3, True)


def max_pool3d(
    x: SparseTensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    data_format: str = "NDHWC",
    name: str | None = None,
) -> SparseTensor:
    """Take the largest stored value in each window that has one."""
    x, taps = _sites(x, 3, data_format), per_axis(freeze(kernel_size), 3, "kernel size")
    window = _window(x, taps, stride or taps, padding, 1)
    if ceil_mode:
        window = window._replace(
            padding=tuple((a, b + step - 1) for (a, b), step in zip(window.padding, window.stride))
        )
    positions, grid, source, _, target = _links(x, taps, window)
    values = reduce_rows(rows_at(x._values, source), target, positions.shape[1], "max")
    return SparseTensor(positions, values, [*grid, x.shape[-1]])
