"""Walks lists, tuples, dicts and slices inside one another."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def children(node: Any) -> list[Any] | None:
    """Return what a container holds, or None for a leaf."""
    if isinstance(node, list | tuple):
        return list(node)
    if isinstance(node, dict):
        return list(node.values())
    return [node.start, node.stop, node.step] if isinstance(node, slice) else None


def rebuild(container: Any, items: Iterable[Any]) -> Any:
    """Return a container like the given one, with other contents."""
    if isinstance(container, dict):
        rebuilt = container.copy()
        rebuilt.update(zip(container, items))
        return rebuilt
    if isinstance(container, slice) or hasattr(container, "_fields"):
        return type(container)(*items)
    return list(items) if isinstance(container, list) else tuple(items)


def leaves(node: Any) -> list[Any]:
    items = children(node)
    return [node] if items is None else [leaf for item in items for leaf in leaves(item)]


def map_leaves(function: Callable[[Any], Any], node: Any) -> Any:
    items = children(node)
    return function(node) if items is None else rebuild(node, [map_leaves(function, item) for item in items])


def refill(node: Any, new_leaves: Iterable[Any]) -> Any:
    """Return the structure of `node` with other leaves."""
    supply = iter(new_leaves)
    return map_leaves(lambda _: next(supply), node)


def outline(node: Any) -> Any:
    """Return the structure alone, to compare and to show. Lists and tuples count as alike."""
    items = children(node)
    if items is None:
        return "value"
    return dict(zip(node, map(outline, items))) if isinstance(node, dict) else list(map(outline, items))
