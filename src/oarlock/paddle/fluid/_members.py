"""The members that fluid's tensors and Programs had, and today's lack. Importing fluid adds them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.capture.arrays import TensorArray
from oarlock.capture.evaluation import TRAINING
from oarlock.capture.program import Block
from oarlock.core.state import state
from oarlock.core.tensor import Tensor
from oarlock.paddle import _release, static
from oarlock.paddle.base.core import VarDesc
from oarlock.paddle.static.lod import LoDTensor, holding
from oarlock.paddle.static.modes import labelled

from . import layers
from .dygraph.base import BackwardStrategy
from .layer_helper import append_op


class _Default:
    """An attribute that an instance may set for itself."""

    def __init__(self, find: Callable[[Any], Any]) -> None:
        self._find = find

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else self._find(instance)


def _kind(tensor: Tensor) -> str:
    return VarDesc.VarType.LOD_TENSOR_ARRAY if isinstance(tensor, TensorArray) else VarDesc.VarType.LOD_TENSOR


def _get_tensor(tensor: Tensor) -> LoDTensor:
    return holding(tensor)


def _append_op(block: Block, *args: Any, **keywords: Any) -> None:
    if state.tracer is None or state.tracer.program is block.program:
        return append_op(*args, **keywords)
    with static.program_guard(block.program):  # type: ignore[arg-type]
        return append_op(*args, **keywords)


def _for_training(program: Any, *_: Any, **__: Any) -> Any:
    """Mark a block's operators as ones that a clone for testing leaves out."""
    return labelled(TRAINING)


_MEMBERS: dict[type, dict[str, Any]] = {
    Tensor: {
        "block": _Default(lambda _: static.default_main_program().global_block()),
        "type": _Default(_kind),
        "lod_level": 0,
        "value": lambda tensor: tensor,
        "get_tensor": _get_tensor,
        "to_string": lambda tensor, throw_on_error=False, with_details=False: str(tensor),
    },
    Block: {"append_op": _append_op, "iter_parameters": lambda x: iter(x.all_parameters())},
    static.Program: {"_optimized_guard": _for_training, "_lr_schedule_guard": _for_training},
}


def _use_first_meanings() -> None:
    """Under Paddle 1.8 integers divide to integers, and `backward` takes a strategy."""
    backward, divide = Tensor.backward, Tensor.__truediv__  # type: ignore[attr-defined]

    def old_backward(tensor: Tensor, backward_strategy: Any = None, retain_graph: bool = False) -> None:
        backward(tensor, None if isinstance(backward_strategy, BackwardStrategy) else backward_strategy, retain_graph)

    def old_divide(x: Tensor, y: Any) -> Tensor:
        are_integers = x.dtype.is_integer and (y.dtype.is_integer if isinstance(y, Tensor) else isinstance(y, int))
        return layers.elementwise_floordiv(x, y) if are_integers else divide(x, y)

    for name, member in {
        "backward": old_backward,
        "__truediv__": old_divide,
        "__floordiv__": layers.elementwise_floordiv,
    }.items():
        setattr(Tensor, name, member)


def install() -> None:
    for owner, members in _MEMBERS.items():
        for name, member in members.items():
            if not hasattr(owner, name):
                setattr(owner, name, member)
    if _release.current().version.startswith("1."):
        _use_first_meanings()
