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
    from oarlock.capture import nest  # Importing `oarlock` alone loads no engine.
    from oarlock.core.recording import recorded

    if not callable(step):
        raise TypeError(f"oarlock.compile: expected a function, but got {type(step).__name__}.")

    @functools.wraps(step, updated=())
    def compiled(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with (block := recorded()):
            block.hurry(nest.leaves(results := step(*args, **kwargs)))
        return results

    return compiled


def install(release: str | None = None) -> None:
    """Make `import paddle` mean Oarlock in this process and its children, as `oarlock run` does. Use it in a notebook.

    `release` is the Paddle to imitate, as for `--paddle`: "1.8", "2.4", "2.6" or, by default, "3.3".
    """
    from oarlock.cli import run  # It imports this module.

    run.install_here(release)
