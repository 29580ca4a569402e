"""Publishes functions as names in `paddle` and methods of `Tensor`, with the keywords that they all share."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.core import mutation
from oarlock.core.state import Defaults
from oarlock.core.tensor import Tensor
from oarlock.ir.dims import Dim
from oarlock.ir.dtypes import DType, as_dtype
from oarlock.ops import shape as shape_ops
from oarlock.paddle import _release
from oarlock.paddle.device import as_place
from oarlock.paddle.device.moving import device_guard, moved

Function = Callable[..., Any]

FUNCTIONS: dict[str, Any] = {}
SCALARS_ARE_1D = _release.current().scalars_are_1d
IS_PADDLE_3 = _release.current().version.startswith("3")

# PyTorch's keywords, each with the parameters that it can stand for. The first that a function has is taken.
_ALIASES = {
    "input": "x arr",
    "x": "input",
    "tensor": "x",
    "tensors": "x input inputs",
    "other": "y",
    "exponent": "y",
    "mat2": "y",
    "dim": "axis axes",
    "axis": "dim axes",
    "dims": "axis axes perm repeat_times",
    "keepdims": "keepdim",
    "size": "shape shape_or_dtype",
    "dtype": "shape_or_dtype",
    "sizes": "shape",
    "start_dim": "start_axis",
    "end_dim": "stop_axis",
    "dim1": "axis1",
    "axis1": "dim1",
    "dim2": "axis2",
    "index": "indices",
    "src": "values updates value",
    "source": "value",
    "value": "updates",
    "vec2": "y",
    "dimension": "axis",
    "dim0": "perm",
    "axis0": "perm",
    "indices_or_sections": "num_or_indices",
    "sections": "num_or_indices",
    "indices": "num_or_indices",
    "end": "stop",
    "steps": "num",
    "n": "num_rows",
    "m": "num_columns",
    "ord": "p",
    "A": "x",
    "B": "y",
    "type": "dtype",
    "device": "place",
    "boundaries": "sorted_sequence",
}


def flexible(function: Function, *, spread: str | None = None, scalar: bool = False, dim_first: str = "") -> Function:
    """Let `function` take `name`, `out`, `device`, `requires_grad`, `pin_memory` and PyTorch's keywords.

    The parameter called `spread` may be given as separate integers, as in `x.reshape(2, 3)`.
    With `scalar`, a 0-D result has shape [1] under the releases that had no 0-D tensors.
    `dim_first` names the arguments after the first in PyTorch's order, which applies if they start with an integer.
    """
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    known = frozenset(names)
    at = names.index(spread) if spread else None
    # Positional arguments beyond this many are spread sizes or a name.
    count = sys.maxsize if code.co_flags & inspect.CO_VARARGS else code.co_argcount
    count = count if at is None else at + 1
    target = at_least_1d(function) if scalar and SCALARS_ARE_1D else function

    @functools.wraps(function)
    def wrapper(*args: Any, **keywords: Any) -> Any:
        if dim_first and len(args) > 1 and args[1].__class__ is int:
            args, keywords = args[:1], dict(zip(dim_first.split()[: len(args) - 1], args[1:], strict=True), **keywords)
        if len(args) > count:
            if at is not None and isinstance(args[at + 1], _SIZES):
                args = (*args[:at], args[at:])
            elif len(args) == code.co_argcount + 1 and isinstance(args[-1], str | bool | None):
                # Paddle's last positional parameter is `name`, where code from PyTorch leaves its `inplace`.
                args = args[:-1]
        try:
            if not keywords:
                return target(*args)
            if known.issuperset(keywords):
                return target(*args, **keywords)
            return _translated(target, known, args, keywords)
        except AttributeError as error:
            if not _is_for_want_of_a_tensor(error, (*args, *keywords.values())):
                raise
            found = type(error.obj).__name__
            raise TypeError(f"{function.__name__}: expected a tensor, but got {found}. Use paddle.to_tensor.") from None

    return wrapper


_SIZES = (int, np.integer, Tensor, Dim)


def _is_for_want_of_a_tensor(error: AttributeError, arguments: tuple[Any, ...]) -> bool:
    is_argument = any(error.obj is argument for argument in arguments)
    return is_argument and not isinstance(error.obj, Tensor) and hasattr(Tensor, error.name or "")


def _translated(function: Function, known: frozenset[str], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    own: dict[str, Any] = {}
    shared: dict[str, Any] = {}
    for keyword, value in keywords.items():
        meaning = next((name for name in (keyword, *_ALIASES.get(keyword, "").split()) if name in known), keyword)
        if meaning in own:
            raise TypeError(f"{function.__name__}: {meaning} was given twice, once under another name.")
        is_shared = meaning not in known and meaning in ("name", "out", "device", "requires_grad", "pin_memory")
        (shared if is_shared else own)[meaning] = value
    with device_guard(device := shared.get("device")):
        result = function(*args, **own)
    result = moved(result, device) if isinstance(result, Tensor) else result
    if (out := shared.get("out")) is not None:
        result = into(out, result)
    if shared.get("requires_grad"):
        result.stop_gradient = False
    return result


def into(out: Any, result: Any) -> Any:
    """Store a result, or each of several, in `out`."""
    if not isinstance(result, Tensor):
        return tuple(into(one, part) for one, part in zip(out, result, strict=True))
    if not isinstance(out, Tensor):
        raise TypeError(f"the output must be a tensor, not {type(out).__name__}.")
    if out._shape != result._shape or out.dtype is not result.dtype:
        return mutation.rebind(out, result)
    return (mutation.assign if mutation.trainable_leaf_under(out) is None else mutation.set_data)(out, result)


def check_place(place: Any) -> None:
    """Raise unless `place` is absent or is one that tensors can live on."""
    if place is not None:
        as_place(place)


def at_least_1d(function: Function) -> Function:
    """Make `function` give the shape [1] in place of each 0-D result."""

    def widened(result: Any) -> Any:
        if isinstance(result, tuple):
            return tuple(map(widened, result))
        return shape_ops.reshape(result, shape=(1,)) if isinstance(result, Tensor) and not result.ndim else result

    return functools.wraps(function)(lambda *args, **keywords: widened(function(*args, **keywords)))


def public(names: str = "", *, method: bool = True, top: bool = True, **options: Any) -> Callable[[Function], Function]:
    """Publish a function under `names`, or its own name: in `paddle` if `top`, and on `Tensor` if `method`."""

    def publish(function: Function) -> Function:
        spellings = names.split() or [function.__name__]
        function.__name__ = function.__qualname__ = spellings[0]
        wrapper = flexible(function, **options)
        if top:
            wrapper.__module__ = __package__
            FUNCTIONS.update(dict.fromkeys(spellings, wrapper))
        for name in spellings if method else ():
            setattr(Tensor, name, wrapper)
        return wrapper

    return publish


def imported_on_use(module: str, name: str) -> Function:
    """Stand in for a function in a module of `paddle` that is built on this package."""

    def call(*args: Any, **keywords: Any) -> Any:
        return getattr(importlib.import_module(f"oarlock.paddle.{module}"), name)(*args, **keywords)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = f"Call `paddle.{module}.{name}` on this tensor."
    return call


def deferred(module: str, names: str) -> None:
    """Make methods of functions in a module of `paddle` that is imported only when one of them is called."""
    for name in names.split():
        setattr(Tensor, name, imported_on_use(module, name))


def attribute(value: Any) -> Any:
    """Return a list as a tuple, which operators look up faster."""
    return tuple(value) if isinstance(value, list) else value


def dtype_or(dtype: Any, default: DType | None = None) -> DType:
    """Return the dtype that was asked for, or else `default`, or else the default floating one."""
    return (default or Defaults.dtype) if dtype is None else as_dtype(dtype)


def tensors(function: str, xs: Any) -> Any:
    """Return `xs`, checked to be a sequence with something in it."""
    if not isinstance(xs, list | tuple | Tensor) or not len(xs):
        raise (ValueError if isinstance(xs, list | tuple) else TypeError)(
            f"{function}: expected a list of at least one tensor, not {xs!r}."
        )
    return xs
