"""Puts back the names that Python and NumPy have dropped since Paddle 2.4, for the programs of that time."""

import collections
import collections.abc
import functools
import time
from typing import Any

_NUMPY_ALIASES = {"bool": bool, "complex": complex, "float": float, "int": int, "object": object, "str": str}
# fmt: off
_NUMPY_RENAMED = {
    "Inf": "inf", "Infinity": "inf", "NAN": "nan", "NaN": "nan", "alltrue": "all", "cumproduct": "cumprod",
    "float_": "float64", "mat": "asmatrix", "product": "prod", "round_": "round", "row_stack": "vstack",
    "sometrue": "any", "string_": "bytes_", "trapz": "trapezoid", "unicode": "str_", "unicode_": "str_",
}
# fmt: on


def restore_in_python() -> None:
    """This runs at start-up, since a program's imports from `collections` come before that of `paddle`."""
    for name in collections.abc.__all__:
        vars(collections).setdefault(name, vars(collections.abc)[name])
    vars(time).setdefault("clock", time.perf_counter)


def restore_in_numpy() -> None:
    import numpy  # Not at start-up: a program may first set its number of threads.

    names = vars(numpy)
    renamed = {old: names[new] for old, new in _NUMPY_RENAMED.items() if new in names}
    rewritten = {
        "asscalar": lambda a: a.item(),
        "in1d": lambda *args, **keywords: numpy.isin(*args, **keywords).ravel(),
    }
    for name, value in (_NUMPY_ALIASES | renamed | rewritten).items():
        names.setdefault(name, value)
    reshape, fromstring = names["reshape"], names["fromstring"]

    @functools.wraps(reshape)
    def with_newshape(*args: Any, **keywords: Any) -> Any:
        return reshape(*args, *[keywords.pop("newshape")] if "newshape" in keywords else (), **keywords)

    @functools.wraps(fromstring)
    def from_text_or_bytes(string: Any, dtype: Any = float, count: int = -1, sep: str = "") -> Any:
        return fromstring(string, dtype, count, sep=sep) if sep else numpy.frombuffer(string, dtype, count).copy()

    names.update(reshape=with_newshape, fromstring=from_text_or_bytes)
