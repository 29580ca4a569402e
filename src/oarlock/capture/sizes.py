"""Unknown sizes. Each symbol is measured on one axis of the variable that introduced it."""

from __future__ import annotations

import itertools
from typing import Any

from oarlock.ir import dims
from oarlock.ir.dims import Dim

_serials = itertools.count()


def fresh(example: int = dims.UNKNOWN_EXAMPLE) -> Any:
    return dims.symbol(f"n{next(_serials)}", example)


def is_unknown(size: Any) -> bool:
    """Tell whether a size is spelled None or -1."""
    return size is None or (not isinstance(size, Dim) and size < 0)


def symbols_in(size: Any) -> set[str]:
    return _symbols(size.terms) if isinstance(size, Dim) else set()


def _symbols(terms: dims.Polynomial) -> set[str]:
    found: set[str] = set()
    for atoms, _ in terms:
        for atom in atoms:
            found |= {atom[1]} if atom[0] == "symbol" else _symbols(atom[1]) | _symbols(atom[2])
    return found


def bare_symbol(size: Any) -> str | None:
    """Return the name of a size that is just one symbol."""
    match size.terms if isinstance(size, Dim) else None:
        case (((("symbol", name),), 1),):
            return name
    return None


def with_example(size: Any, example: int) -> Any:
    """Return the same expression, with another example value for each of its symbols."""
    if not isinstance(size, Dim):
        return size
    return dims.evaluate(size.terms, {name: dims.symbol(name, example) for name in symbols_in(size)})


def common_shape(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the sizes on which two shapes of one rank agree, and -1 for the others."""
    return tuple(x if dims.same(x, y) else -1 for x, y in zip(a, b))
