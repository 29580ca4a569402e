"""`to_static` and its older spellings."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.capture.convert import calls
from oarlock.paddle import _release
from oarlock.paddle.nn.base import Layer
from oarlock.paddle.static.compiler import BuildStrategy

from .static_function import StaticFunction, convert_call


def to_static(
    function: Any = None,
    input_spec: Any = None,
    build_strategy: BuildStrategy | None = None,
    backend: str | None = "CINN",
    *,
    full_graph: bool | None = None,
    property: bool = False,
) -> Any:
    """Compile a function, a method or a layer's `forward`. The results have the same bits as before.

    By default its Python runs on every call, and its operators run together. With `full_graph` it is traced into a
    Program, which later calls run without the Python. There is one compiler, whichever `backend` is named.
    """
    if not isinstance(build_strategy, BuildStrategy | None):
        raise TypeError(f"to_static: build_strategy must be a BuildStrategy, not {type(build_strategy).__name__}.")
    if backend not in ("CINN", None):
        raise ValueError(f"to_static: backend must be 'CINN' or None, not {backend!r}.")
    if full_graph is None:
        # Releases before 2.6 had no other way, and programs for them count on arrays becoming tensors.
        full_graph = _release.current().scalars_are_1d
    settings = input_spec, build_strategy, bool(full_graph), property

    def decorate(target: Any) -> Any:
        if not callable(target):
            raise TypeError(f"to_static: expected a function or a Layer, but got {type(target).__name__}.")
        plain = target.forward if isinstance(target, Layer) else target
        compiled = StaticFunction(plain.dygraph_function if isinstance(plain, StaticFunction) else plain, *settings)
        if not isinstance(target, Layer):
            return compiled
        target.forward = compiled
        return target

    return decorate if function is None else decorate(function)


@functools.wraps(to_static, assigned=())
def declarative(*args: Any, **options: Any) -> Any:
    """Compile a function or a method as `to_static` does with `full_graph=True`."""
    options.setdefault("full_graph", True)
    return to_static(*args, **options)


def dygraph_to_static_func(dygraph_func: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function with Python's control flow be called while a static Program is being built."""
    return convert_call(dygraph_func)


def ignore_module(modules: Sequence[types.ModuleType]) -> None:
    """Have traced code call the functions of these modules, and of those below them, as they are."""
    if not isinstance(modules, list | tuple) or not all(isinstance(module, types.ModuleType) for module in modules):
        raise TypeError("ignore_module: expected a list of modules.")
    calls.IGNORED.update(module.__name__ for module in modules)
