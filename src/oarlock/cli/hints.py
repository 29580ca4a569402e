"""Follows an uncaught error that looks like a mismatch of Paddle releases with a line that names the flag."""

import sys
from types import TracebackType

from oarlock.paddle import _release


def install() -> None:
    """Chain onto the hook that prints uncaught errors."""
    previous = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        previous(kind, error, traceback)
        # NumPy raises this one, for `loss.numpy()[0]`, so Oarlock cannot word it.
        if kind is IndexError and "array is 0-dimensional" in str(error):
            print(
                "oarlock: before Paddle 2.5 a scalar had shape [1]. For such code, use `oarlock run --paddle 2.4`.",
                file=sys.stderr,
            )

    if not _release.current().scalars_are_1d:
        sys.excepthook = report
