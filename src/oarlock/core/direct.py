"""Eager `x[key]` and `x[key] = value` without a plan, for keys of integers and slices where no gradient flows.

A loop over rows has a new key at each step. Planning one costs about a millisecond, and a planned write copies all of
`x`. These give the same results as the operators, and decline whatever is not plain, so that errors come from those.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from oarlock.backends.array import Array
from oarlock.core import mutation
from oarlock.core.state import Defaults, state
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import dtypes, layout

_KINDS = {bool: dtypes.BOOL, int: dtypes.INTEGER, float: dtypes.FLOATING}


def _is_plain(x: Tensor) -> bool:
    array = x._array
    return array.__class__ is Array and array.address is not None and (x.stop_gradient or not state.grad_enabled)


def _part(x: Tensor, key: Any) -> np.ndarray | None:
    """Return the elements that `key` names, in place, if there are some and nothing is capturing operators."""
    if state.tracer is not None or state.recording is not None or Defaults.observer is not None or not _is_plain(x):
        return None
    items = key if key.__class__ is tuple else (key,)
    for item in items:
        if item.__class__ is slice and not {type(item.start), type(item.stop), type(item.step)} <= {int, type(None)}:
            return None
    try:
        # With an ellipsis NumPy gives a view even of one element.
        part = x._array.view()[items if ... in items else (*items, ...)]
    except (IndexError, ValueError, OverflowError):
        return None
    return part if part.size else None


def read(x: Tensor, key: Any) -> Tensor | None:
    """Return a tensor on the memory of `x[key]`, or None if that takes the operator."""
    part = _part(x, key)
    if part is None:
        return None
    strides = layout.canonical(part.shape, [stride // part.itemsize for stride in part.strides])
    return wrap(Array(layout.Spec(part.shape, x.dtype, strides), x._array.buffer, part.ctypes.data))


def _holders(x: Tensor) -> tuple[int, int]:
    return sys.getrefcount(x._array), sys.getrefcount(x._array.buffer)


# What `_holders` reports when one tensor alone can see its memory. The counts differ between Python versions.
_ALONE = _holders(wrap(Array.empty(layout.dense_spec((), dtypes.bool_))))


def write(x: Tensor, key: Any, value: Any) -> bool:
    """Overwrite `x[key]` in memory and return True, unless that could be seen elsewhere or takes the operator."""
    if isinstance(value, Tensor):
        fits = value.dtype is x.dtype and _is_plain(value)
    else:
        fits = _KINDS.get(value.__class__, dtypes.COMPLEX + 1) <= x.dtype.kind and not x.dtype.is_half
    part = _part(x, key) if fits and x._link is None and not mutation._live_views(x) else None
    if part is None or _holders(x) != _ALONE or layout.is_expanded(x._shape, x._array.spec.strides):
        return False
    try:
        with np.errstate(all="ignore"):
            part[...] = value._array.view() if isinstance(value, Tensor) else np.array(value)
    except (ValueError, OverflowError):
        return False
    # A new Array, since packed copies are cached by the old one's identity.
    x._array = Array(x._array.spec, x._array.buffer, x._array.address)
    x.inplace_version += 1
    return True
