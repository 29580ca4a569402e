"""Follows an uncaught error that comes of a missing name, or of the wrong Paddle release, with a line of advice."""

import re
import sys
from types import TracebackType

from oarlock.cli import removed_names
from oarlock.paddle import _release

_OLD_SCALARS = "before Paddle 2.5 a scalar had shape [1]. For such code, use `oarlock run --paddle 2.4`."
_OLD_NAMES = "programs for Paddle 2.4 and older may use this name. For such code, use `oarlock run --paddle 2.4`."
_OLD_MODE = "before Paddle 2.0 programs started in static mode. For such code, use `oarlock run --paddle 1.8`."
_NEW_MODE = "this ran as Paddle 1.8, which starts in static mode. For newer code, use `oarlock run --paddle 2.4`."


def _lacking(error: BaseException) -> str | None:
    """Return the name of Paddle's that an import did not find. Python words these errors, and hides ours."""
    module = (error.name or "").removeprefix("oarlock.") if isinstance(error, ImportError) else ""
    if module.partition(".")[0] != "paddle":
        return None
    if isinstance(error, ModuleNotFoundError):
        return module
    member = re.match(r"cannot import name '(\w+)' from '", str(error))
    return f"{module}.{member[1]}" if member else None


def hint_for(error: BaseException, release: _release.Release) -> str | None:
    """Return advice, if a name is lacking or another release would not have raised `error`."""
    message = f"{type(error).__name__}: {error}"
    if name := _lacking(error):
        return f"Oarlock has no {name}. `oarlock check` lists the names that a project needs and Oarlock lacks."
    if not release.scalars_are_1d:
        if re.match(r"IndexError: .*(array is 0-dimensional|0-D)", message):
            return _OLD_SCALARS
        if re.match(r"AttributeError: module 'numpy' has no attribute '(int|float|object|str)'", message):
            return _OLD_NAMES
    if release.starts_static:
        return _NEW_MODE if re.match(r"NoValueError|.*works only in dynamic mode", message) else None
    return _OLD_MODE if "works only in static mode" in message and "oarlock.paddle.fluid" in sys.modules else None


def install() -> None:
    """Chain onto the hook that prints uncaught errors."""
    previous, release = sys.excepthook, _release.current()

    def report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        previous(kind, error, traceback)
        if hint := hint_for(error, release):
            print(f"oarlock: {hint}", file=sys.stderr)

    sys.excepthook = report
    if release.scalars_are_1d:
        removed_names.restore_in_numpy()
