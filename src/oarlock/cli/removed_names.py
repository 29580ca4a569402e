"""Puts back the names that Python and NumPy have dropped since Paddle 2.4, for the programs of that time."""

import collections
import collections.abc
import time

_NUMPY_ALIASES = {"bool": bool, "complex": complex, "float": float, "int": int, "object": object, "str": str}
_NUMPY_RENAMED = {"Inf": "inf", "NaN": "nan", "float_": "float64", "product": "prod", "string_": "bytes_"}


def restore_in_python() -> None:
    """This runs at start-up, since a program's imports from `collections` come before that of `paddle`."""
    for name in collections.abc.__all__:
        vars(collections).setdefault(name, vars(collections.abc)[name])
    vars(time).setdefault("clock", time.perf_counter)


def restore_in_numpy() -> None:
    import numpy  # Not at start-up: a program may first set its number of threads.

    for name, value in (_NUMPY_ALIASES | {old: getattr(numpy, new) for old, new in _NUMPY_RENAMED.items()}).items():
        vars(numpy).setdefault(name, value)
