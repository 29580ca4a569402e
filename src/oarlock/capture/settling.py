"""Works out on sizes what a model works out on the tensors that `paddle.shape` gives.

An operator must read a tensor that it takes as a setting, which ends one plan and starts another.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from oarlock.capture import liveness, nest
from oarlock.capture.program import Instruction, Program
from oarlock.capture.variable import Variable
from oarlock.core.tensor import Tensor
from oarlock.ir.dims import Dim
from oarlock.ops.shape import shape_of

_ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
_ARITHMETIC |= {"floor_divide": operator.floordiv}
_SAME_ELEMENTS = ("cast", "reshape", "unsqueeze", "squeeze", "flatten", "assign", "detach")


def _result(op: Instruction, known: dict[int, np.ndarray]) -> Any:
    name = op.action.name
    if op.action is shape_of:
        return np.array(op.inputs[0]._shape, object)
    given = [np.array(x, object) if isinstance(x, int | Dim) else known.get(id(x)) for x in op.inputs]
    if any(x is None for x in given) or liveness.tensors_in(op.attrs):
        return None
    if name in _ARITHMETIC:
        return _ARITHMETIC[name](*given)
    if name in _SAME_ELEMENTS or (name == "full" and op.outputs[0].size == 1):  # type: ignore[union-attr]
        return given[0]
    if name in ("concat", "stack") and op.outputs[0].ndim == 1:  # type: ignore[union-attr]
        return np.concatenate([np.ravel(x) for x in given])  # type: ignore[arg-type]
    if name == "getitem" and given[0].ndim == 1 and _is_one_plain_index(key := op.attrs["key"]):  # type: ignore[union-attr]
        return given[0][slice(*key[0]) if isinstance(key[0], tuple) else key[0]]  # type: ignore[index]
    return None


def _is_one_plain_index(key: Any) -> bool:
    return len(key) == 1 and key[0] is not None and all(isinstance(part, int | None) for part in nest.leaves(key))


def _with_sizes(attr: Any, known: dict[int, np.ndarray], inside: bool = False) -> Any:
    if isinstance(attr, Tensor) and id(attr) in known:
        values = known[id(attr)]
        return values.item() if not values.ndim or (inside and values.size == 1) else tuple(values.ravel())
    items = nest.children(attr)
    return attr if items is None else nest.rebuild(attr, [_with_sizes(item, known, True) for item in items])


def settle(program: Program) -> None:
    """Put sizes, in place, where the Program's instructions take tensors of sizes as their settings."""
    top, known = program.global_block(), {}  # type: ignore[var-annotated]
    aliases = liveness.Aliases(top)
    written = aliases.roots(key for op in top.ops for key in liveness.footprint(op).writes)
    for op in top.ops:
        op.attrs = {name: _with_sizes(attr, known) for name, attr in op.attrs.items()}
        y = op.outputs[0] if op.single else None
        if not isinstance(y, Variable) or y.dtype.name not in ("int32", "int64") or y.ndim > 1 or -1 in y.shape:
            continue
        if aliases.root(id(y)) not in written and (values := _result(op, known)) is not None:
            known[id(y)] = np.array(values, object).reshape(y._shape)
    program.changed()
