"""What Paddle's variables, blocks and operators can do beyond ours, for programs that work on Programs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from oarlock.capture import liveness
from oarlock.capture.program import Block
from oarlock.core import mutation
from oarlock.core.state import state, using
from oarlock.core.tensor import Parameter, Tensor
from oarlock.ir import dtypes
from oarlock.paddle import _release
from oarlock.paddle.nn.parameters import ParamAttr, make_parameter

from .arguments import listed
from .builder import Builder
from .lod import LoDTensor, holding, plain_tensor
from .modes import default_startup_program
from .program import Program
from .scope import Scope, global_scope


class _AnyTensor(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor)

    def __getattr__(cls, name: str) -> Any:
        return getattr(Tensor, name)


class Variable(metaclass=_AnyTensor):
    """As in Paddle, every tensor counts as one: those of a Program, its parameters, and those of dynamic mode."""

    def __new__(cls, block: Block, *args: Any, **description: Any) -> Any:
        return block.create_var(**description)


def setitem(x: Tensor, index: Any, value: Any) -> Tensor:
    """Return a copy of `x` with `value` at `index`."""
    changed = x.clone()
    changed[index] = value
    return changed


def _get_value(variable: Tensor, scope: Scope | None = None) -> LoDTensor:
    """Return the value that a persistent variable has in a Scope."""
    return holding(plain_tensor((scope or global_scope()).value_of(variable)))


_set_in_place = Tensor.set_value  # type: ignore[attr-defined]


def _set_value(variable: Tensor, value: Any, scope: Scope | None = None) -> None:
    """Overwrite the elements, unseen by autograd: those in `scope`, if one is given."""
    value = np.array(value) if isinstance(value, LoDTensor) else value
    if scope is None:
        return _set_in_place(variable, value)
    holder = Program()
    holder.persistables[variable.name] = variable
    return holder.set_state_dict({variable.name: value}, scope)


def _builder_of(block: Block) -> Any:
    return using(tracer=Builder(block.program, default_startup_program()))  # type: ignore[arg-type]


def _create_parameter(block: Block, *, shape: Any, dtype: Any = None, **attr: Any) -> Parameter:
    """Add a parameter. The other keywords are those of `ParamAttr`."""
    with _builder_of(block):
        return make_parameter(block.program.new_name("parameter"), shape, ParamAttr(**attr), dtype)


def _append_op(
    block: Block,
    type: str,
    inputs: Mapping[str, Any] | None = None,
    outputs: Mapping[str, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
    stop_gradient: bool = False,
) -> Any:
    """Add an operator by Paddle 2's names for its type, slots and attributes."""
    from . import foreign  # The table is large, and few programs need it.

    def variables(given: Any) -> list[Tensor]:
        return [block.var(x) if isinstance(x, str) else x for x in listed(given)]

    entry = foreign.find_rule(type)
    if entry is None:
        raise NotImplementedError(f"append_op: Oarlock has no operator {type!r}.")
    with _builder_of(block), using(grad_enabled=not stop_gradient):
        given = {slot: variables(group) for slot, group in (inputs or {}).items() if group is not None}
        for slots, result in zip(entry.outputs, foreign.apply_by_hand(entry, type, given, attrs or {})):
            targets = [x for slot in slots for x in variables((outputs or {}).get(slot, []))]
            for target, value in zip(targets, liveness.tensors_in(result)):
                mutation.assign(target, value)
    return block.ops[-1]


def _is_given(tensor: Tensor) -> bool:
    """Before Paddle 3 a variable is true, so programs write `if mask:` for `if mask is not None:`.

    A test of a bool variable is a mistake that Paddle let pass. Here it still raises.
    """
    return (isinstance(state.tracer, Builder) and tensor.dtype is not dtypes.bool_) or bool(tensor.item())


def _add_members(kind: type, **members: Any) -> None:
    for name, member in members.items():
        setattr(kind, name, member)


_add_members(Tensor, get_value=_get_value, set_value=_set_value, is_parameter=False)
_add_members(Parameter, is_parameter=True)
_add_members(Block, create_parameter=_create_parameter, append_op=_append_op)
if _release.current().version < "3":
    _add_members(Tensor, __bool__=_is_given)
