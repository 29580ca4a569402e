"""A dict that forgets."""

from __future__ import annotations

from typing import TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


class BoundedCache(dict[Key, Item]):
    """Looks up at the speed of a dict, and drops its older half when it is full."""

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def remember(self, key: Key, item: Item) -> Item:
        if len(self) >= self.limit:
            for old in list(self)[: self.limit // 2]:
                self.pop(old, None)
        self[key] = item
        return item
