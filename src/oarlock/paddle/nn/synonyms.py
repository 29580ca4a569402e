"""PyTorch's keywords, which Paddle 3.3 accepts beside its own in some places."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

_MEANINGS = {
    "input": "x",
    "x1": "x",
    "x2": "y",
    "target": "label",
    "dim": "axis",
    "eps": "epsilon",
    "norm": "p",
    "lambd": "threshold",
    "return_indices": "return_mask",
    "output_size": "output_sizes",
    "kernel_size": "kernel_sizes",
    "stride": "strides",
    "padding": "paddings",
    "dilation": "dilations",
    "modules": "sublayers",
    "module": "sublayer",
    "recurse": "include_sublayers",
    "persistent": "persistable",
}


def in_paddles_words(keywords: dict[str, Any], known: Any) -> dict[str, Any]:
    """Rename each keyword that is not `known` but has a synonym that is."""
    renamed = {
        _MEANINGS[name] if name not in known and _MEANINGS.get(name) in known else name: value
        for name, value in keywords.items()
    }
    if len(renamed) < len(keywords):
        raise TypeError(f"two of the arguments {', '.join(keywords)} are names for the same thing.")
    return renamed


def with_synonyms(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let `function` take PyTorch's names for its arguments."""
    code = getattr(function, "__wrapped__", function).__code__
    known = frozenset(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])

    @functools.wraps(function)
    def wrapper(*args: Any, **keywords: Any) -> Any:
        return function(*args, **in_paddles_words(keywords, known)) if keywords else function(*args)

    return wrapper


def other_name_for(attribute: str) -> property:
    """Return a property that reads and sets `attribute`."""
    return property(lambda self: getattr(self, attribute), lambda self, value: setattr(self, attribute, value))
