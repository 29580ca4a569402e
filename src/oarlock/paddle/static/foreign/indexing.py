"""Rules for operators that read or write parts of a tensor."""

from __future__ import annotations

from typing import Any

from oarlock import paddle
from oarlock.capture import arrays
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.ops import legacy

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
def unique(x: Tensor, *, axis: Number = None, is_sorted: bool = False) -> tuple[Tensor | None, ...]:
    if is_sorted:
        return tuple(paddle.unique(x, True, True, True, axis))
    values, places, counts = unique_with_counts(x)
    return values, None, places, counts


@rule("unique_with_counts", "Out Index Count")
def unique_with_counts(x: Tensor) -> tuple[Tensor, ...]:
    return legacy.unique_in_order(x, dtype=dtypes.int64)


@rule("unique_consecutive", "Out Index Counts")
def unique_consecutive(x: Tensor, *, axis: Number = None) -> tuple[Tensor, ...]:
    return tuple(paddle.unique_consecutive(x, True, True, axis))


@rule("cummax cummin", "out indices")
def running_extreme(x: Tensor, *, type: str, axis: int = -1) -> tuple[Tensor, ...]:
    return tuple(getattr(paddle, type)(x, axis))


@rule("kthvalue", "Out Indices")
def kthvalue(x: Tensor, *, k: int = 1, axis: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    return tuple(paddle.kthvalue(x, k, axis, keepdim))


@rule("mode", "Out Indices")
def mode(x: Tensor, *, axis: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    return tuple(paddle.mode(x, axis, keepdim))


@rule("max_with_index min_with_index")
def extreme(x: Tensor, dim: Number, *, type: str, keepdim: bool = False, flatten: bool = False) -> tuple[Tensor, ...]:
    x, dim = (x.flatten(), 0) if flatten else (x, dim)
    found = paddle.topk(x, 1, dim, largest=type.startswith("max"))
    return tuple(part if keepdim else part.squeeze(dim) for part in found)


@rule("multiplex", inputs="X", index="Ids")
def multiplex(inputs: Tensors, index: Tensor) -> Tensor:
    return paddle.multiplex(inputs, index)


@rule("shard_index")
def shard_index(x: Tensor, *, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Tensor:
    return paddle.shard_index(x, index_num, nshards, shard_id, ignore_value)


@rule("segment_pool")
def segment_pool(x: Tensor, segment_ids: Tensor, *, pooltype: str) -> Tensor:
    return getattr(paddle.geometric, f"segment_{pooltype.lower()}")(x, segment_ids)


@rule("graph_send_recv graph_send_ue_recv")
def pass_messages(
    x: Tensor,
    y: Tensor | None = None,
    *,
    src_index: Tensor,
    dst_index: Tensor,
    out_size: Number = 0,
    message_op: str = "ADD",
    reduce_op: str = "SUM",
) -> Tensor:
    options = reduce_op.lower(), None if are_plain([out_size]) and out_size <= 0 else out_size
    if y is None:
        return paddle.geometric.send_u_recv(x, src_index, dst_index, *options)
    return paddle.geometric.send_ue_recv(x, y, src_index, dst_index, message_op.lower(), *options)


@rule("send_u_recv")
def send_nodes(x: Tensor, src_index: Tensor, dst_index: Tensor, out_size: Number, *, reduce_op: str) -> Tensor:
    return pass_messages(x, src_index=src_index, dst_index=dst_index, out_size=out_size, reduce_op=reduce_op)


@rule("send_ue_recv")
def send_edges(
    x: Tensor, y: Tensor, src_index: Tensor, dst_index: Tensor, out_size: Number, *, message_op: str, reduce_op: str
) -> Tensor:
    options = {"out_size": out_size, "message_op": message_op, "reduce_op": reduce_op}
    return pass_messages(x, y, src_index=src_index, dst_index=dst_index, **options)


@rule("graph_send_uv send_uv")
def send_pairs(x: Tensor, y: Tensor, src_index: Tensor, dst_index: Tensor, *, message_op: str = "ADD") -> Tensor:
    return paddle.geometric.send_uv(x, y, src_index, dst_index, message_op.lower())
