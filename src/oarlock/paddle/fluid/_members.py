"""The members that fluid's tensors, Programs and enums had, and today's lack. Importing fluid adds them."""

from __future__ import annotations

from functools import partial
from types import SimpleNamespace
from typing import Any

from oarlock.capture.evaluation import TRAINING
from oarlock.capture.program import Block
from oarlock.capture.variable import Variable
from oarlock.core.tensor import Tensor
from oarlock.formats.tensor_stream import CODES
from oarlock.ir.dtypes import DType
from oarlock.paddle import inference, static
from oarlock.paddle.base.core import VarDesc
from oarlock.paddle.static.builder import GRADIENT_SUFFIX
from oarlock.paddle.static.modes import labelled


def _clone_variable(block: Block, var: Tensor, force_persistable: bool = True) -> Tensor:
    """Return what stands for another Program's variable here. One that persists serves every Program."""
    return block.create_var(var.name, var.shape, var.dtype, force_persistable) if isinstance(var, Variable) else var


def _for_training(program: Any, *_: Any, **__: Any) -> Any:
    """Mark a block's operators as ones that a clone for testing leaves out."""
    return labelled(TRAINING)


def _set_error_clip(variable: Tensor, error_clip: Any) -> None:
    with labelled(TRAINING):
        variable.register_hook(lambda gradient: gradient.clip(error_clip.min, error_clip.max))  # type: ignore[attr-defined]


def _description(variable: Tensor) -> SimpleNamespace:
    """What Paddle's `desc` tells of a variable, each through a call."""
    names = "name", "shape", "dtype", "persistable", "lod_level"
    facts = {name: partial(getattr, variable, name) for name in names}
    return SimpleNamespace(**facts, type=lambda: getattr(variable, "type", VarDesc.VarType.LOD_TENSOR))


def _numbered(names: str) -> dict[str, Any]:
    """Let `int` give an enum's members Paddle's numbers, which count from 0 in this order."""
    return {"__int__": lambda member: names.split().index(member.name)}


def _to_string(tensor: Tensor, throw_on_error: bool = False, with_details: bool = False) -> str:
    """Return the tensor as text. The options have no effect."""
    return str(tensor)


_MEMBERS: dict[type, dict[str, Any]] = {
    DType: {"__int__": lambda dtype: CODES[dtype.numpy]},
    inference.DataType: _numbered("FLOAT32 INT64 INT32 UINT8 INT8 FLOAT16 BOOL FLOAT64"),
    inference.PrecisionType: _numbered("Float32 Int8 Half Bfloat16"),
    static.BuildStrategy.ReduceStrategy: _numbered("AllReduce Reduce"),
    static.BuildStrategy.GradientScaleStrategy: _numbered("CoeffNumDevice One Customized"),
    Tensor: {
        "lod_level": 0,
        "desc": property(_description),
        "grad_name": property(lambda tensor: tensor.name + GRADIENT_SUFFIX),
        "_set_error_clip": _set_error_clip,
        "to_string": _to_string,
    },
    Block: {"_clone_variable": _clone_variable},
    static.Program: {
        "_inference_optimize": lambda program, prune_read_op=True: program.clone(for_test=True),
        "_optimized_guard": _for_training,
        "_lr_schedule_guard": _for_training,
    },
}


def install() -> None:
    """Add each member that its class lacks."""
    for owner, members in _MEMBERS.items():
        for name, member in members.items():
            if not hasattr(owner, name):
                setattr(owner, name, member)
