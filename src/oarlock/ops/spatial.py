"""What operators on images share: data formats, Paddle's ways to spell sizes and padding, and sampling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.ir import dims, prims
from oarlock.ir.layout import Shape
from oarlock.ir.value import Value

Padding = tuple[tuple[Any, Any], ...]
_CHANNELS_LAST = dict.fromkeys(("NC", "NCL", "NCW", "NCHW", "NCDHW"), False) | dict.fromkeys(
    ("NLC", "NWC", "NHWC", "NDHWC"), True
)


def is_channels_last(data_format: str) -> bool:
    if not isinstance(data_format, str) or data_format.upper() not in _CHANNELS_LAST:
        raise ValueError(f"the data format must be one of {', '.join(_CHANNELS_LAST)}, not {data_format!r}.")
    return _CHANNELS_LAST[data_format.upper()]


def to_channels_first(x: Value, data_format: str, rank: int | None = None) -> Value:
    """Return `x` as [batch, channels, *sizes], checking that it has `rank` spatial axes."""
    if x.ndim < 2 or (rank is not None and x.ndim != rank + 2):
        wanted = "at least 2" if rank is None else rank + 2
        raise ValueError(f"x must have {wanted} dimensions ({data_format}), but its shape is {list(x.shape)}.")
    return x.moveaxis(-1, 1) if is_channels_last(data_format) else x


def to_format(x: Value, data_format: str) -> Value:
    return x.moveaxis(1, -1) if is_channels_last(data_format) else x


def per_channel(values: Value, image: Value, what: str = "bias") -> Value:
    """Return one value per channel, shaped to broadcast against `image`."""
    if values.size != image.shape[1]:
        raise ValueError(f"the {what} has shape {list(values.shape)}, but there are {image.shape[1]} channels.")
    return values.reshape((1, image.shape[1]) + (1,) * (image.ndim - 2))


def per_axis(value: Any, rank: int, what: str, least: int = 1) -> tuple[Any, ...]:
    """Return one integer for each spatial axis, from one for all or a list."""
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    values = values * rank if len(values) == 1 else values
    if len(values) != rank or not all(isinstance(item, int | dims.Dim) and item >= least for item in values):
        raise ValueError(f"the {what} must be one integer or {rank} of them, each at least {least}, not {value!r}.")
    return values


def resolve_padding(padding: Any, sizes: Shape, spans: Shape, strides: Shape, data_format: str) -> Padding:
    """Return `(before, after)` for each spatial axis, for windows that cover `spans` elements."""
    rank = len(sizes)
    if isinstance(padding, str):
        if padding.upper() not in ("SAME", "VALID"):
            raise ValueError(f"the padding must be 'SAME', 'VALID' or numbers, not {padding!r}.")
        if padding.upper() == "VALID":
            return ((0, 0),) * rank
        totals = [
            dims.larger((dims.ceil_div(size, stride) - 1) * stride + span - size, 0)
            for size, span, stride in zip(sizes, spans, strides)
        ]
        return tuple((total // 2, total - total // 2) for total in totals)
    if isinstance(padding, Sequence) and padding and isinstance(padding[0], Sequence):
        pairs = list(padding)
        if len(pairs) == rank + 2:
            outer = pairs.pop(-1 if is_channels_last(data_format) else 1), pairs.pop(0)
            if any(any(pair) for pair in outer):
                raise ValueError(f"the batch and channel axes cannot be padded, but the padding is {padding}.")
        padding = [width for pair in pairs for width in pair]
    if isinstance(padding, Sequence) and len(padding) == 2 * rank:
        widths = per_axis(padding, 2 * rank, "padding", 0)
        return tuple(zip(widths[::2], widths[1::2]))
    return tuple((width, width) for width in per_axis(padding, rank, "padding", 0))


def sample(image: Value, indices: Sequence[Value], rank: int | None = None) -> Value:
    """Return `image[n, c, *indices]`, clamping the indices. They broadcast to `rank` axes, of which n and c lead."""
    source = image.permute((*range(2, image.ndim), 0, 1))
    return prims.gather(source.reshape(source.shape + (1,) * ((rank or image.ndim) - 2)), *indices)


def take(x: Value, axis: int, index: Value) -> Value:
    """Return the elements at `index` along `axis`, clamping it. The index broadcasts against the result."""
    return prims.gather(x.moveaxis(axis, 0).unsqueeze(axis + 1), index)
