"""Conversions between text and bytes, which `paddle.compat` offered while Paddle ran on Python 2."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def _converted(obj: Any, convert: Callable[[Any], Any], inplace: bool) -> Any:
    result: Any
    if isinstance(obj, dict):
        result = {convert(key): convert(value) for key, value in obj.items()}
    elif isinstance(obj, list | set):
        result = type(obj)(map(convert, obj))
    else:
        return convert(obj)
    if inplace:
        obj.clear()
        (obj.extend if isinstance(obj, list) else obj.update)(result)
    return obj if inplace else result


def to_text(obj: Any, encoding: str = "utf-8", inplace: bool = False) -> Any:
    """Decode bytes, or those in a list, a set or a dict."""
    return _converted(obj, lambda x: x.decode(encoding) if isinstance(x, bytes) else x, inplace)


def to_bytes(obj: Any, encoding: str = "utf-8", inplace: bool = False) -> Any:
    """Encode text, or that in a list, a set or a dict."""
    return _converted(obj, lambda x: x.encode(encoding) if isinstance(x, str) else x, inplace)
