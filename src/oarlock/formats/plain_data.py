"""Plain data: the values that a checkpoint can hold without needing code to rebuild them."""

from argparse import Namespace
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.formats.reader import FormatError

MAX_DEPTH = 100
MAX_DIMENSIONS = 32
NUMBER_DTYPES = {np.dtype(code).name for code in "bhiqBHIQefdFD"}


def is_plain_dtype(dtype: np.dtype) -> bool:
    """Tell whether arrays of this dtype are booleans, numbers, text or Python objects."""
    return dtype.kind in "biufcSUO" and dtype.type.__module__ == "numpy"


def transform(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Copy nested containers, replacing each value for which `convert` returns something else.

    Shared values stay shared. Subclasses of dict, list and tuple become the built-in type, OrderedDict apart.
    """
    done: dict[int, tuple[Any, Any]] = {}

    def visit(item: Any, depth: int) -> Any:
        if item is None or type(item) in (bool, int, float, str):
            return item
        if id(item) in done:
            return done[id(item)][1]
        if depth > MAX_DEPTH:
            raise FormatError(f"contains itself, or is nested more than {MAX_DEPTH} deep.")
        result = convert(item)
        if result is item:
            if isinstance(item, dict):
                kind = OrderedDict if isinstance(item, OrderedDict) else dict
                result = kind((key, visit(inner, depth + 1)) for key, inner in item.items())
            elif isinstance(item, list | tuple):
                result = (list if isinstance(item, list) else tuple)(visit(inner, depth + 1) for inner in item)
            elif type(item) is Namespace:
                result = Namespace()
                vars(result).update(visit(vars(item), depth))
        done[id(item)] = item, result  # holding the item keeps its id from being reused
        return result

    return visit(value, 0)
