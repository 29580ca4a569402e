"""Operations that the members of a group call together. All but `irecv` finish before they return."""

from __future__ import annotations

import contextlib
import copy
import enum
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock import paddle
from oarlock.backends.array import Array
from oarlock.capture.routine import Routine
from oarlock.core import mutation
from oarlock.core.state import state, using
from oarlock.core.tensor import Tensor, from_numpy, wrap
from oarlock.ir import dtypes, layout
from oarlock.paddle.device.moving import moved

from .groups import Group, init_parallel_env

_FILLED_LISTS = {"all_gather": "tensor_list", "gather": "gather_list", "alltoall": "out_tensor_list"}


class ReduceOp(enum.IntEnum):
    """How the ranks' tensors are combined."""

    SUM, MAX, MIN, PROD, AVG = range(5)


def _get_reduce_op(reduce_op: int, func_name: str = "") -> ReduceOp:
    return ReduceOp(reduce_op)


class Task:
    """A collective that has finished."""

    def wait(self) -> bool:
        """Return True once the operation has finished."""
        return True

    is_completed = synchronize = wait


def _group(group: Group | None) -> Group:
    return group or init_parallel_env()


def _collective(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a collective do nothing on a rank outside its group. In a Program, one that fills a tensor runs with it."""
    signature = inspect.signature(function)
    in_program = Routine(lambda arguments: function(**arguments), function.__name__, writes=(0,), effect=True)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(*args, **kwargs).arguments
        group = _group(arguments.get("group"))
        if not group.is_member():
            return None
        if state.tracer is None or group.nranks == 1 or "object" in function.__name__:
            with using(grad_enabled=False):
                return function(**arguments)
        # A Program's variables must exist before it runs, so an empty list that is to be filled gets them now.
        filled = arguments.get(_FILLED_LISTS.get(function.__name__, ""))
        if isinstance(filled, list) and not filled:
            like = [arguments["tensor"]] * group.nranks if "tensor" in arguments else arguments["in_tensor_list"]
            filled += map(paddle.zeros_like, _parts(group, like))
        state.tracer.emit(in_program, [dict(arguments)])
        return Task()

    return call


def packed(tensor: Tensor) -> tuple[np.ndarray, Any]:
    """Return a copy of a tensor's bytes as they lie in memory, which MPI sends without another, and their layout."""
    shape, dtype, strides = tensor._array.spec
    order = layout.order_to_keep(shape, strides)
    values = tensor._array.view().transpose(order).copy()
    return values.reshape(-1).view(np.uint8), layout.dense_spec(shape, dtype, order)


def unpacked(letter: tuple[np.ndarray, Any], like: Tensor) -> Tensor:
    """Return the tensor that was packed, on the device of `like`."""
    data, spec = letter
    array = Array.empty(spec)
    array.buffer.block[0][: data.size] = data
    return wrap(array.on(like._array.device))


def _sent(tensor: Any) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"a collective takes tensors, not {type(tensor).__name__}.")
    return tensor.clone() if state.tracer is not None else wrap(tensor._array)


def _parts(group: Group, whole: Any, sizes: Sequence[int] | None = None) -> list[Any]:
    """Return a list with an entry for each rank, from such a list or from a tensor to split."""
    parts = paddle.split(whole, sizes or group.nranks) if isinstance(whole, Tensor) else list(whole or ())
    if len(parts) != group.nranks:
        raise ValueError(f"a collective needs an entry for each of {group.nranks} ranks, but got {len(parts)}.")
    return parts


def _deliver(target: Any, parts: Sequence[Tensor]) -> Task:
    """Fill a tensor with the parts end to end, or a list with the parts themselves."""
    if isinstance(target, Tensor):
        whole = parts[0] if len(parts) == 1 else paddle.concat([paddle.atleast_1d(part) for part in parts])
        mutation.set_data(target, moved(whole, target.place).reshape(target._shape))
    elif len(target) == len(parts) and all(isinstance(x, Tensor) and x.shape == y.shape for x, y in zip(target, parts)):
        for tensor, part in zip(target, parts):
            mutation.set_data(tensor, part)
    else:
        target[:] = map(_sent, parts)
    return Task()


def _combined(parts: Sequence[Tensor], op: int) -> list[Tensor]:
    combine = (paddle.add, paddle.maximum, paddle.minimum, paddle.multiply, paddle.add)[ReduceOp(op)]
    total = functools.reduce(combine, parts)
    return [total / len(parts) if op == ReduceOp.AVG else total]


@_collective
def all_reduce(
    tensor: Tensor, op: int = ReduceOp.SUM, group: Any = None, sync_op: bool = True, use_calc_stream: bool = False
) -> Task:
    """Replace `tensor` by the combination of every rank's. All ranks get the same bits."""
    group, op, own = _group(group), ReduceOp(op), _sent(tensor)
    if group.nranks == 1:
        return Task()
    values = own.numpy().astype(dtypes.compute_type(own.dtype).numpy, copy=False)
    fold = (np.add, np.maximum, np.minimum, np.multiply, np.add)[op]
    group.combine(values.reshape(-1), fold, group.nranks if op is ReduceOp.AVG else 1, f"all_reduce {op.name}")
    return _deliver(tensor, [from_numpy(values, own.dtype)])


@_collective
def reduce(
    tensor: Tensor, dst: int = 0, op: int = 0, group: Any = None, sync_op: bool = True, use_calc_stream: bool = False
) -> Task:
    """`all_reduce`, for the rank `dst` alone."""
    parts: list[Tensor] = []
    gather(tensor, parts, dst, group)
    return _deliver(tensor, _combined(parts, op)) if parts else Task()


@_collective
def broadcast(tensor: Tensor, src: int, group: Any = None, sync_op: bool = True, use_calc_stream: bool = False) -> Task:
    """Replace `tensor` by that of the rank `src`."""
    group, own = _group(group), _sent(tensor)
    sender = group.position_of(src)
    if group.nranks > 1:
        letter = group.gather(packed(own) if group.rank == sender else None, "broadcast")[sender]
        return _deliver(tensor, [unpacked(letter, tensor)])
    return Task()


@_collective
def all_gather(
    tensor_list: Any, tensor: Tensor, group: Any = None, sync_op: bool = True, use_calc_stream: bool = False
) -> Task:
    """Fill a list, or one long tensor, with every rank's `tensor`."""
    return _deliver(tensor_list, _group(group).gather(_sent(tensor), "all_gather"))


@_collective
def gather(
    tensor: Tensor,
    gather_list: Any = None,
    dst: int = 0,
    group: Any = None,
    sync_op: bool = True,
    use_calc_stream: bool = False,
) -> Task:
    """`all_gather`, for the rank `dst` alone."""
    group = _group(group)
    receiver = group.position_of(dst)
    parts = group.exchange([_sent(tensor) if at == receiver else None for at in range(group.nranks)], "gather")
    return _deliver(gather_list, parts) if group.rank == receiver and gather_list is not None else Task()


def _scattered(group: Group, whole: Any, src: int, pack: Callable[[Any], Any]) -> Any:
    sender = group.position_of(src)
    parts = list(map(pack, _parts(group, whole))) if group.rank == sender else [None] * group.nranks
    return group.exchange(parts, "scatter")[sender]


@_collective
def scatter(
    tensor: Tensor,
    tensor_list: Any = None,
    src: int = 0,
    group: Any = None,
    sync_op: bool = True,
    use_calc_stream: bool = False,
) -> Task:
    """Fill each rank's `tensor` with its entry of the list that the rank `src` holds."""
    return _deliver(tensor, [_scattered(_group(group), tensor_list, src, _sent)])


def _swapped(group: Group | None, whole: Any, sizes: Sequence[int] | None = None) -> list[Tensor]:
    return _group(group).exchange(list(map(_sent, _parts(_group(group), whole, sizes))), "alltoall")


@_collective
def reduce_scatter(
    tensor: Tensor,
    tensor_list: Any,
    op: int = 0,
    group: Any = None,
    sync_op: bool = True,
    use_calc_stream: bool = False,
) -> Task:
    """Fill each rank's `tensor` with the combination of its entries in all the ranks' lists."""
    return _deliver(tensor, _combined(_swapped(group, tensor_list), op))


@_collective
def alltoall(
    out_tensor_list: Any, in_tensor_list: Any, group: Any = None, sync_op: bool = True, use_calc_stream: bool = False
) -> Task:
    """Send an entry to each rank, and receive one from each."""
    return _deliver(out_tensor_list, _swapped(group, in_tensor_list))


@_collective
def alltoall_single(
    out_tensor: Tensor,
    in_tensor: Tensor,
    in_split_sizes: Sequence[int] | None = None,
    out_split_sizes: Sequence[int] | None = None,
    group: Any = None,
    sync_op: bool = True,
) -> Task:
    """`alltoall` on the slices of one tensor along its first axis."""
    parts = _swapped(group, in_tensor, in_split_sizes)
    if out_split_sizes and list(out_split_sizes) != (sizes := [len(part) for part in parts]):
        raise ValueError(f"alltoall_single: out_split_sizes are {list(out_split_sizes)}, but {sizes} rows arrived.")
    return _deliver(out_tensor, parts)


@_collective
def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    """Fill a list with a copy of every rank's object."""
    object_list[:] = _group(group).gather(copy.deepcopy(obj), "all_gather_object")


@_collective
def broadcast_object_list(object_list: list[Any], src: int, group: Any = None) -> None:
    """Replace the list's contents by those that the rank `src` has."""
    object_list[:] = _scattered(_group(group), [object_list] * _group(group).nranks, src, list)


@_collective
def scatter_object_list(
    out_object_list: list[Any], in_object_list: Any = None, src: int = 0, group: Any = None
) -> None:
    """Leave in each rank's list just its entry of the list that the rank `src` holds."""
    out_object_list[:] = [_scattered(_group(group), in_object_list, src, copy.deepcopy)]


@_collective
def barrier(group: Any = None) -> None:
    """Wait until every rank has come here."""
    _group(group).gather(None, "barrier")


def wait(tensor: Tensor, group: Any = None, use_calc_stream: bool = True) -> None:
    """Wait for what `irecv` is to put into a tensor. Every other collective has finished."""
    for task in [task for task in _group(group).expected if task.tensor is tensor]:
        task.wait()


@_collective
def send(tensor: Tensor, dst: int = 0, group: Any = None, sync_op: bool = True, use_calc_stream: bool = False) -> Task:
    """Send a tensor to one rank."""
    _group(group).post(_sent(tensor), dst)
    return Task()


@_collective
def send_object_list(
    object_list: Sequence[Any], dst: int | None = None, group: Any = None, dst_in_group: int | None = None
) -> None:
    """Send copies of some objects to one rank, which is named by its number in the job or in the group."""
    _group(group).post(copy.deepcopy(list(object_list)), _peer(_group(group), dst, dst_in_group))


@_collective
def recv_object_list(
    object_list: list[Any], src: int | None = None, group: Any = None, src_in_group: int | None = None
) -> None:
    """Replace the list's contents by the next objects that one rank sent."""
    source = _peer(_group(group), src, src_in_group)
    for earlier in [task for task in _group(group).expected if task.source == source]:
        earlier.wait()
    object_list[:] = _group(group).collect(source)


def _peer(group: Group, rank: int | None, position: int | None) -> int:
    if position is None:
        return rank or 0
    if rank is not None:
        raise ValueError("name the other rank by its number in the job or by its position in the group, not by both.")
    return group.ranks[position]


class _Receiving(Task):
    """A message that is taken when it is waited for, so that the rank can send in the meantime."""

    def __init__(self, tensor: Tensor, source: int, group: Group) -> None:
        self.tensor, self.source, self.group = tensor, source, group
        group.expected.append(self)

    def wait(self) -> bool:
        expected = self.group.expected
        while self in expected:
            expected.remove(oldest := next(task for task in expected if task.source == self.source))
            with using(grad_enabled=False):
                _deliver(oldest.tensor, [self.group.collect(self.source)])
        return True

    is_completed = synchronize = wait


@_collective
def recv(tensor: Tensor, src: int = 0, group: Any = None, sync_op: bool = True, use_calc_stream: bool = False) -> Task:
    """Fill `tensor` with the next one that the rank `src` sent. Without `sync_op`, that happens in `task.wait()`."""
    _group(group).position_of(src)
    task = _Receiving(tensor, src, _group(group))
    if sync_op:
        task.wait()
    return task


def irecv(tensor: Tensor, src: int = 0, group: Any = None) -> Task:
    """`recv` without `sync_op`."""
    return recv(tensor, src, group, False)


isend = send


class P2POp(NamedTuple):
    """A call of `isend` or `irecv`, for `batch_isend_irecv`."""

    op: Callable[..., Task]
    tensor: Tensor
    peer: int
    group: Group | None = None


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Task]:
    """Run the sends and then the receives, so that their order in the list cannot deadlock."""
    tasks = [op(*arguments) for op, *arguments in sorted(p2p_op_list, key=lambda call: call.op is not send)]
    for task in filter(None, tasks):
        task.wait()
    return tasks


@contextlib.contextmanager
def _coalescing_manager(group: Any, tasks: Any = None) -> Iterator[None]:
    """Allow a block's messages to travel together. They travel one by one."""
    yield
