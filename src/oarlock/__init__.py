"""Oarlock runs PaddlePaddle programs unchanged, and trains them fast on a CPU."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

__version__ = "0.1.0"

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def compile(step: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Make one plan of a whole training step: the forward pass, the backward pass and the optimizer.

    The step's Python runs on every call, and its results have the same bits as before. Return the loss and read it
    outside, since reading a value inside runs what has been queued so far.
    """
    from oarlock.core.recording import recorded  # Importing `oarlock` alone loads no engine.

    if not callable(step):
        raise TypeError(f"oarlock.compile: expected a function, but got {type(step).__name__}.")

    @functools.wraps(step, updated=())
    def compiled(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with recorded():
            return step(*args, **kwargs)

    return compiled
