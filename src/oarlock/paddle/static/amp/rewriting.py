"""Gives a Program's instructions a mixed-precision policy, which at each run recasts inputs as eager mode does."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from oarlock.backends.array import Array
from oarlock.capture import liveness
from oarlock.capture.evaluation import TRAINING
from oarlock.capture.program import Instruction
from oarlock.capture.type_names import PADDLE_TYPES
from oarlock.core import amp, mutation
from oarlock.core.operator import Operator
from oarlock.core.state import using
from oarlock.core.tensor import Parameter, Tensor, wrap
from oarlock.ir import dtypes, layout
from oarlock.ir.dtypes import DType

from ..builder import Builder, copy_to_master, is_update
from ..lod import plain_tensor
from ..modes import default_startup_program, labelled
from ..program import Program
from ..scope import Scope, global_scope

GUARDED = "low precision"
_FLOAT32 = amp.Policy(dtypes.float32, "O2", promote=False)
_WHITE, _BLACK = (
    frozenset(PADDLE_TYPES.get(name, name) for name in names) for names in (amp.PRODUCTS, amp.SENSITIVE | amp.LOSSES)
)


def half_type(dtype: Any) -> DType:
    """Return the dtype, which must be a 16-bit float."""
    if not dtypes.as_dtype(dtype).is_half:
        raise ValueError(f"mixed precision needs float16 or bfloat16, not {dtype!r}.")
    return dtypes.as_dtype(dtype)


class AutoMixedPrecisionLists:
    """By Paddle's names, the operators that run in 16 bits (white) and in float32 (black and unsupported)."""

    def __init__(
        self,
        custom_white_list: Iterable[str] | None = None,
        custom_black_list: Iterable[str] | None = None,
        custom_black_varnames: Iterable[str] | None = None,
        dtype: Any = "float16",
    ) -> None:
        self._white, self._black = set(custom_white_list or ()), set(custom_black_list or ())
        if both := self._white & self._black:
            raise ValueError(f"{type(self).__name__}: both custom lists have {', '.join(sorted(both))}.")
        self.amp_dtype = half_type(dtype).name
        self.white_list, self.black_list = self._white | (_WHITE - self._black), self._black | (_BLACK - self._white)
        self.gray_list: set[str] = set()
        self.unsupported_list: set[str] = set()
        self.black_varnames = set(custom_black_varnames or ())

    def policy(self, dtype: DType, level: str, promote: bool) -> amp.Policy:
        """Return the engine's policy for these lists as they now stand."""
        white, black = set(self.white_list), set(self.black_list)
        kept = amp.operators_named((black - (_BLACK - self._black)) | set(self.unsupported_list))
        return amp.Policy(dtype, level, amp.operators_named(white - _WHITE) - kept, kept, promote or level != "O2")


def guard() -> Any:
    """Mark the operators that a block adds as those that pure 16-bit training lowers."""
    return labelled(GUARDED)


def apply_policy(program: Program, policy: amp.Policy, lists: AutoMixedPrecisionLists, guarded: bool) -> set[str]:
    """Return the names of the parameters that are then read only in 16 bits."""
    lowered: set[str] = set()
    others: set[str] = set()
    for op in program.global_block().walk():
        if not isinstance(op.action, Operator) or TRAINING in op.labels:
            continue
        is_black = not lists.black_varnames.isdisjoint([*op.input_arg_names, *op.output_arg_names])
        op.amp = _FLOAT32 if is_black or (guarded and GUARDED not in op.labels) else policy
        for at, x in enumerate(op.inputs):
            if isinstance(x, Parameter) and x.dtype.is_floating and x.dtype is not dtypes.float64:
                (others if _needs_float32(op, at) else lowered).add(x.name)
    for x in program.inputs if policy.level == "O2" else ():
        if x.dtype is dtypes.float32:
            x._also_takes = policy.dtype
    program.changed()
    return lowered - others


def _needs_float32(op: Instruction, position: int) -> bool:
    is_statistic = position > 0 and op.action.name.endswith("_norm")
    return is_statistic or op.amp is _FLOAT32 or op.amp.target(op.action) is dtypes.float32


def retype(parameter: Tensor, dtype: DType) -> None:
    """Store a parameter as `dtype`, in the layout that it has."""
    old = parameter._array.spec
    spec = layout.dense_spec(old.shape, dtype, layout.memory_order(old.strides))
    value, parameter._array = wrap(parameter._array), Array.empty(spec)
    with using(tracer=None, grad_enabled=False):
        mutation.set_data(parameter, value)


def cast_parameters(program: Program, scope: Scope | None, names: Iterable[str] | None, dtype: DType) -> None:
    """Store the named parameters as `dtype`, and give them master weights where their optimizer keeps any."""
    scope = scope or global_scope()
    chosen = [x for x in program.all_parameters() if x.name in set(names or ())]
    for parameter in chosen:
        retype(scope.value_of(parameter), dtype)
    for op in filter(is_update, program.global_block().walk()):
        optimizer = op.attrs["optimizer"]
        for parameter in chosen if optimizer._multi_precision else ():
            if id(parameter) in liveness.keys_in(op.inputs[0]) and parameter.name not in optimizer._master_weights:
                op.inputs[2] = [*op.inputs[2], _add_master(program, scope, optimizer, parameter)]
    program.changed()


def _add_master(program: Program, scope: Scope, optimizer: Any, parameter: Tensor) -> Tensor:
    with using(tracer=None, grad_enabled=False):
        master = optimizer._slots_of(parameter).master
        if (saved := vars(parameter).pop("_saved_master", None)) is not None:
            mutation.set_data(master, plain_tensor(saved))
    builder = Builder(program, vars(parameter).get("_startup") or default_startup_program())
    builder.create_parameter(master, lambda: copy_to_master(parameter, master))
    scope.adopt(master)
    return master
