"""Nested lists, tuples and dicts. As in Paddle, a dict's values are taken in the order of its sorted keys."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any


def is_sequence(seq: Any) -> bool:
    """Tell whether `seq` is a container that `flatten` opens."""
    return isinstance(seq, list | tuple | dict)


def flatten(nest: Any) -> list[Any]:
    """Return the leaves."""
    if not is_sequence(nest):
        return [nest]
    items = [nest[key] for key in sorted(nest)] if isinstance(nest, dict) else nest
    return [leaf for item in items for leaf in flatten(item)]


def _refill(nest: Any, leaves: Iterator[Any]) -> Any:
    if not is_sequence(nest):
        return next(leaves)
    if isinstance(nest, dict):
        rebuilt = nest.copy()
        rebuilt.update({key: _refill(nest[key], leaves) for key in sorted(nest)})
        return rebuilt
    items = [_refill(item, leaves) for item in nest]
    return type(nest)(*items) if hasattr(nest, "_fields") else type(nest)(items)


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """Return `structure` with other leaves."""
    if (wanted := len(flatten(structure))) != len(flat_sequence):
        raise ValueError(f"pack_sequence_as: the structure has {wanted} leaves, but {len(flat_sequence)} were given.")
    return _refill(structure, iter(flat_sequence))


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """Apply `func` to corresponding leaves."""
    return pack_sequence_as(structure[0], [func(*leaves) for leaves in zip(*map(flatten, structure), strict=True)])


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    """Raise unless the two are nested in the same way."""
    if is_sequence(nest1) != is_sequence(nest2) or (is_sequence(nest1) and len(nest1) != len(nest2)):
        raise ValueError(f"the structures differ: {nest1!r} and {nest2!r}.")
    if not is_sequence(nest1):
        return
    if check_types and type(nest1) is not type(nest2):
        raise TypeError(f"the structures differ: one has a {type(nest1).__name__}, the other a {type(nest2).__name__}.")
    if isinstance(nest1, dict) and isinstance(nest2, dict) and nest1.keys() != nest2.keys():
        raise ValueError(f"the structures differ: one has the keys {list(nest1)}, the other {list(nest2)}.")
    children = ([nest[key] for key in sorted(nest)] if isinstance(nest, dict) else nest for nest in (nest1, nest2))
    for first, second in zip(*children):
        assert_same_structure(first, second, check_types)


def convert_to_list(value: Any, n: int, name: str, dtype: type = int) -> list[Any]:
    """Return `n` numbers, from that many or from one."""
    values = list(value) if hasattr(value, "__iter__") else [value] * n
    if len(values) != n:
        raise ValueError(f"{name} must be one {dtype.__name__} or {n} of them, not {value!r}.")
    return values
