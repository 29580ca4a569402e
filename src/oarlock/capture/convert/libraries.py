"""What converted code must know about the library functions that it calls as they are."""

from __future__ import annotations

import bisect
import collections
import heapq
import operator
import random
import time
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.capture.convert.session import current, refuse, warn_traced_once
from oarlock.capture.convert.symbolic import has_items

CONTAINERS = (list, dict, set, collections.deque, bytearray, np.ndarray)
CHANGING_METHODS = frozenset(
    "append appendleft extend extendleft insert pop popleft popitem remove discard clear sort reverse rotate add "
    "update setdefault move_to_end subtract difference_update intersection_update symmetric_difference_update "
    "fill put resize partition __setitem__ __delitem__ __iadd__ __ior__".split()
)
# These change their first argument.
_CHANGING_FUNCTIONS = (
    *(heapq.heappush, heapq.heappop, heapq.heapify, heapq.heapreplace, heapq.heappushpop),
    *(bisect.insort_left, bisect.insort_right, operator.setitem, operator.delitem, operator.iadd, operator.iconcat),
    *(delattr, np.copyto, np.put, np.place, np.putmask, np.fill_diagonal, random.shuffle, np.random.shuffle),
)
_CLOCKS = (time.time, time.perf_counter, time.monotonic)
# Their functions would take the stretch of a list whose length is unknown for one item.
_ITERATING_MODULES = frozenset("builtins functools itertools collections heapq bisect statistics math random".split())
_NOT_ITERATING = frozenset("isinstance type id hasattr callable partial super".split())


def watched(function: Any) -> Callable[..., Any]:
    """Return `function`, made to report what it changes, and to refuse what it would get wrong."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    module = str(getattr(function, "__module__", "")).lstrip("_")
    is_drawn = isinstance(owner, random.Random | np.random.RandomState | np.random.Generator)
    if is_drawn or _is_among(function, _CLOCKS) or (name == "seed" and module.startswith("oarlock.")):
        warn_traced_once(f"`{name}` is called")
    changes = _is_among(function, _CHANGING_FUNCTIONS)
    if isinstance(function, types.MethodDescriptorType | types.WrapperDescriptorType):
        changes = name in CHANGING_METHODS or name == "__setattr__"
    is_error = isinstance(function, type) and issubclass(function, BaseException)
    iterates = module in _ITERATING_MODULES and name not in _NOT_ITERATING and not is_error
    if not (changes or iterates or module.startswith("numpy") or isinstance(function, np.ufunc)):
        return function
    if name in ("locals", "globals", "vars", "dir", "eval", "exec", "super"):
        return function  # They look at their caller's frame.

    def checked(*args: Any, **options: Any) -> Any:
        if iterates and any(map(has_items, args)):
            refuse(f"`{name}` is given a list whose length depends on a tensor", "Use a `for` loop.")
        for target in (*args[:changes], options.get("out")):
            if target is not None:
                current.session.journal.changing(target)
        return function(*args, **options)

    return checked


def _is_among(function: Any, known: tuple[Any, ...]) -> bool:
    return any(function is other for other in known)
