"""Marks on functions that tell conversion how to treat them."""

from __future__ import annotations

import functools
from typing import Any

from oarlock.capture.convert.calls import NOT_CONVERTED


def not_to_static(func: Any = None) -> Any:
    """Have traced code call this function as it is. Its operators are traced, but its control flow is Python's."""
    if func is None:
        return not_to_static
    setattr(getattr(func, "__func__", func), NOT_CONVERTED, True)
    return func


def unified(fn: Any = None, *, for_sot: bool = True, for_ast: bool = True) -> Any:
    """Mark a function that works as it is in every mode, and so needs no converting."""
    if fn is None:
        return functools.partial(unified, for_ast=for_ast)
    return not_to_static(fn) if for_ast else fn
