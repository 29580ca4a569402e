"""Rules for operators that read or write parts of a tensor."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.capture import arrays
from oarlock.core.tensor import Tensor

from .known import as_tensor
from .shapes import are_plain, listed_values
from .table import Number, Numbers, Tensors, rule

# Paddle spells "to the end" as a number at least this large.
_ENDLESS = 10**7


@rule("slice strided_slice", folds=True)
def slice_(
    x: Tensor,
    starts: Numbers,
    ends: Numbers,
    strides: Numbers = None,
    *,
    axes: Numbers,
    release: Any,
    decrease_axis: Numbers = None,
) -> Any:
    if isinstance(x, arrays.TensorArray):
        if not decrease_axis:
            raise NotImplementedError("it takes a range of a tensor array.")
        return arrays.array_read(x, starts[0])
    steps = [1] * len(axes) if strides is None else strides
    if release < (3,) and are_plain(ends, steps):
        # Going backwards, an end of -1 meant the place before the first element.
        ends = [-_ENDLESS if end == -1 and step < 0 else end for end, step in zip(ends, steps)]
    index = _index(x, (starts, ends, steps), axes, decrease_axis)
    return (x if are_plain(starts, ends, steps) else as_tensor(x))[tuple(index)]


def _python_slice(start: Any, end: Any, step: Any) -> slice:
    """With no bounds, a whole axis of unknown size is known to keep that size."""
    if not are_plain([start, end, step]):
        return slice(start, end, step)
    is_open = abs(end) >= _ENDLESS and (end < 0) == (step < 0)
    return slice(None if (start, step) == (0, 1) else start, None if is_open else end, step)


def _index(x: Tensor, bounds: Any, axes: Any, decreased: Any) -> list[Any]:
    index: list[Any] = [slice(None)] * x.ndim
    for at, axis in enumerate(axes):
        start, end, step = (n.reshape([]) if isinstance(n := each[at], Tensor) else n for each in bounds)
        index[axis] = start if axis in (decreased or ()) else _python_slice(start, end, step)
    return index


def _with_slice_set(x: Tensor, value: Any, bounds: Any, axes: Any, decreased: Any, added: Any) -> Tensor:
    index = _index(x, bounds, axes, decreased)
    for axis in added or ():
        index.insert(axis, None)
    y = x.clone()
    y[tuple(index)] = value
    return y


@rule("set_value", value="ValueTensor", values="fp32_values")
def set_value(
    x: Tensor,
    starts: Numbers,
    ends: Numbers,
    steps: Numbers,
    axes: Numbers,
    decrease_axes: Numbers = None,
    none_axes: Numbers = None,
    value: Tensor | None = None,
    shape: Numbers = None,
    values: Any = None,
    fp64_values: Any = None,
    int32_values: Any = None,
    int64_values: Any = None,
    bool_values: Any = None,
) -> Tensor:
    if value is None:
        value = as_tensor(listed_values(x.dtype, shape, values, fp64_values, int32_values, int64_values, bool_values))
    return _with_slice_set(x, value, (starts, ends, steps), axes, decrease_axes, none_axes)


@rule("set_value_with_tensor")
def set_value_with_tensor(
    x: Tensor,
    value: Tensor,
    starts: Numbers,
    ends: Numbers,
    steps: Numbers,
    axes: Numbers,
    decrease_axes: Numbers = None,
    none_axes: Numbers = None,
) -> Tensor:
    return _with_slice_set(x, value, (starts, ends, steps), axes, decrease_axes, none_axes)


@rule("gather")
def gather(x: Tensor, index: Tensor, axis: Number = 0) -> Tensor:
    return paddle.gather(x, index, axis)


@rule("index_select", axis="dim")
def index_select(x: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    return paddle.index_select(x, index, axis)


def _add_lookup(name: str) -> None:
    @rule(name, index="Mask")
    def lookup(x: Tensor, index: Tensor) -> Tensor:
        return getattr(paddle, name)(x, index)


for _name in ("gather_nd", "index_sample", "masked_select"):
    _add_lookup(_name)


@rule("take_along_axis")
def take_along_axis(x: Tensor, index: Tensor, axis: int) -> Tensor:
    return paddle.take_along_axis(x, index, axis, broadcast=False)


@rule("put_along_axis")
def put_along_axis(
    x: Tensor, index: Tensor, value: Tensor, axis: int, reduce: str = "assign", include_self: bool = True
) -> Tensor:
    return paddle.put_along_axis(x, index, value, axis, reduce, include_self, broadcast=False)


@rule("scatter", index="Ids")
def scatter(x: Tensor, index: Tensor, updates: Tensor, overwrite: bool = True) -> Tensor:
    return paddle.scatter(x, index, updates, overwrite)


@rule("scatter_nd_add")
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    return paddle.scatter_nd_add(x, index, updates)


@rule("index_put")
def index_put(x: Tensor, indices: Tensors, value: Tensor, accumulate: bool = False) -> Tensor:
    return paddle.index_put(x, tuple(indices), value, accumulate)


@rule("where_index nonzero")
def nonzero(condition: Tensor) -> Tensor:
    return paddle.nonzero(condition)


@rule("unique", "Out Indices Index Counts")
def unique(x: Tensor, axis: Number = None, is_sorted: bool = False) -> tuple[Tensor, ...]:
    if not is_sorted:
        raise NotImplementedError("it keeps values in the order in which they first come.")
    return tuple(paddle.unique(x, True, True, True, axis))
