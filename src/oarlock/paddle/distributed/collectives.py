"""Operations that the members of a group call together. Each finishes before it returns, whatever `sync_op` says."""

from __future__ import annotations

import contextlib
import copy
import enum
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from oarlock import paddle
from oarlock.core import mutation
from oarlock.core.tensor import Tensor

from .groups import Group, init_parallel_env


class ReduceOp(enum.IntEnum):
    """How the ranks' tensors are combined."""

    SUM, MAX, MIN, PROD, AVG = range(5)


def _get_reduce_op(reduce_op: int, func_name: str = "") -> ReduceOp:
    return ReduceOp(reduce_op)


class Task:
    """A collective that has finished."""

    def wait(self) -> bool:
        return True

    is_completed = synchronize = wait


def _group(group: Group | None) -> Group:
    return group or init_parallel_env()


def _sent(tensor: Any) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"a collective takes tensors, not {type(tensor).__name__}.")
    return tensor.detach().clone()


def _from_all(group: Group | None, part: Any) -> list[Any]:
    return _group(group).exchange([part] * _group(group).nranks)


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
        mutation.set_data(target, whole.reshape(target._shape))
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


def all_reduce(
    tensor: Tensor, op: int = ReduceOp.SUM, group: Any = None, sync_op: bool = True, use_calc_stream: bool = False
) -> Task:
    """Replace `tensor` by the combination of every rank's."""
    return _deliver(tensor, _combined(_from_all(group, _sent(tensor)), op))


def reduce(
    tensor: Tensor, dst: int = 0, op: int = 0, group: Any = None, sync_op: bool = True, use_calc_stream: bool = False
) -> Task:
    """`all_reduce`, for the rank `dst` alone."""
    parts: list[Tensor] = []
    gather(tensor, parts, dst, group)
    return _deliver(tensor, _combined(parts, op)) if parts else Task()


def broadcast(tensor: Tensor, src: int, group: Any = None, sync_op: bool = True, use_calc_stream: bool = False) -> Task:
    """Replace `tensor` by that of the rank `src`."""
    return scatter(tensor, [tensor] * _group(group).nranks, src, group)


def all_gather(
    tensor_list: Any, tensor: Tensor, group: Any = None, sync_op: bool = True, use_calc_stream: bool = False
) -> Task:
    """Fill a list, or one long tensor, with every rank's `tensor`."""
    return _deliver(tensor_list, _from_all(group, _sent(tensor)))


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
    parts = group.exchange([_sent(tensor) if at == receiver else None for at in range(group.nranks)])
    return _deliver(gather_list, parts) if group.rank == receiver and gather_list is not None else Task()


def _scattered(group: Group, whole: Any, src: int, pack: Callable[[Any], Any]) -> Any:
    sender = group.position_of(src)
    parts = list(map(pack, _parts(group, whole))) if group.rank == sender else [None] * group.nranks
    return group.exchange(parts)[sender]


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
    return _group(group).exchange(list(map(_sent, _parts(_group(group), whole, sizes))))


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


def alltoall(
    out_tensor_list: Any, in_tensor_list: Any, group: Any = None, sync_op: bool = True, use_calc_stream: bool = False
) -> Task:
    """Send an entry to each rank, and receive one from each."""
    return _deliver(out_tensor_list, _swapped(group, in_tensor_list))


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


def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    """Fill a list with a copy of every rank's object."""
    object_list[:] = _from_all(group, copy.deepcopy(obj))


def broadcast_object_list(object_list: list[Any], src: int, group: Any = None) -> None:
    """Replace the list's contents by those that the rank `src` has."""
    object_list[:] = _scattered(_group(group), [object_list] * _group(group).nranks, src, list)


def scatter_object_list(
    out_object_list: list[Any], in_object_list: Any = None, src: int = 0, group: Any = None
) -> None:
    """Leave in each rank's list just its entry of the list that the rank `src` holds."""
    out_object_list[:] = [_scattered(_group(group), in_object_list, src, copy.deepcopy)]


def barrier(group: Any = None) -> None:
    """Wait until every rank has come here."""
    _from_all(group, None)


def wait(tensor: Tensor, group: Any = None, use_calc_stream: bool = True) -> None:
    """Wait for the collectives on a tensor. They have all finished."""


def send(tensor: Tensor, dst: int = 0, group: Any = None, sync_op: bool = True, use_calc_stream: bool = False) -> Task:
    """Send a tensor to one rank."""
    _group(group).post(_sent(tensor), dst)
    return Task()


def recv(tensor: Tensor, src: int = 0, group: Any = None, sync_op: bool = True, use_calc_stream: bool = False) -> Task:
    """Fill `tensor` with the next one that the rank `src` sent."""
    return _deliver(tensor, [_group(group).collect(src)])


isend, irecv = send, recv


class P2POp(NamedTuple):
    """A call of `isend` or `irecv`, for `batch_isend_irecv`."""

    op: Callable[..., Task]
    tensor: Tensor
    peer: int
    group: Group | None = None


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Task]:
    """Run the sends and then the receives, so that their order in the list cannot deadlock."""
    return [op(*arguments) for op, *arguments in sorted(p2p_op_list, key=lambda call: call.op is recv)]


@contextlib.contextmanager
def _coalescing_manager(group: Any, tasks: Any = None) -> Iterator[None]:
    """Allow a block's messages to travel together. They travel one by one."""
    yield
