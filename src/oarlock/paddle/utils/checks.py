"""Checks on the installation, on versions and on optional packages."""

from __future__ import annotations

import functools
import importlib
import re
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

import oarlock
from oarlock.core import autograd, basic
from oarlock.core.state import using
from oarlock.core.tensor import Parameter
from oarlock.paddle import _release

_PACKAGE_OF = {"cv2": "opencv-python", "PIL": "pillow", "yaml": "pyyaml", "sklearn": "scikit-learn"}


def try_import(module_name: str, err_msg: str | None = None) -> ModuleType:
    """Import a module, or raise an ImportError that says how to install it."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        root = module_name.partition(".")[0]
        advice = f"{module_name} cannot be imported ({error}). Try: pip install {_PACKAGE_OF.get(root, root)}"
        raise ImportError(err_msg or advice) from None


def deprecated(update_to: str = "", since: str = "", reason: str = "", level: int = 0) -> Callable[[Any], Any]:
    """Mark a function as deprecated: at level 0 in its docstring, at 1 with a warning too, at 2 with an error."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        message = f"{function.__module__}.{function.__name__} is deprecated{since and f' since {since}'}."
        message += (update_to and f" Use {update_to}.") + (reason and f" {reason}")

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if level == 2:
                raise RuntimeError(message)
            warnings.warn(message, DeprecationWarning, stacklevel=2)
            return function(*args, **kwargs)

        marked = call if level else function
        marked.__doc__ = f"{message}\n\n{function.__doc__ or ''}"
        return marked

    return decorate


def _numbers(version: str) -> list[int]:
    if not isinstance(version, str):
        raise TypeError(f"require_version: a version is a string such as '2.6.0', not {version!r}.")
    if not re.fullmatch(r"\d+(\.\d+){0,3}", version):
        raise ValueError(f"require_version: {version!r} is not a version such as '2.6.0'.")
    return [*map(int, version.split(".")), 0, 0, 0][:4]


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Raise unless the release of Paddle that is being offered lies in the range."""
    offered = _release.current().version
    if not _numbers(min_version) <= _numbers(offered) <= _numbers(max_version or offered):
        wanted = f"{min_version} to {max_version}" if max_version else f"{min_version} or later"
        raise RuntimeError(f"this program needs Paddle {wanted}, not {offered}. See `oarlock run --paddle`.")


def run_check() -> None:
    """Compile and run a small computation and its gradient, and say so."""
    with using(tracer=None, grad_enabled=True, amp=None):
        x = Parameter(np.arange(4, dtype=np.float32))
        y = basic.add(x, x)
        autograd.backward([y], [None])
        found = y.tolist(), np.asarray(x._grad).tolist()
    if found != ([0, 2, 4, 6], [2, 2, 2, 2]):
        raise RuntimeError(f"run_check: x + x and its gradient came out as {found}.")
    print(f"Oarlock {oarlock.__version__} works on this CPU, with the API of Paddle {_release.current().version}.")
