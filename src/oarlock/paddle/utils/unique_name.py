"""Automatic names such as `linear_0`. Optimizer checkpoints and exported models are keyed by them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["generate", "guard", "switch"]


class UniqueNameGenerator:
    """Numbers each key from 0."""

    def __init__(self, prefix: str | None = None) -> None:
        self.prefix = prefix or ""
        self.ids: defaultdict[str, int] = defaultdict(int)

    def __call__(self, key: str) -> str:
        self.ids[key] += 1
        return f"{self.prefix}{key}_{self.ids[key] - 1}"

    generate = __call__

    def clone(self) -> UniqueNameGenerator:
        """Return a generator that goes on from the same numbers by itself."""
        twin = UniqueNameGenerator(self.prefix)
        twin.ids.update(self.ids)
        return twin


generator = UniqueNameGenerator()


def generate(key: str) -> str:
    """Return `key` followed by the number of times that it was asked for before."""
    return generator(key)


generate_with_ignorable_key = generate


def switch(
    new_generator: UniqueNameGenerator | None = None, new_para_name_checker: None = None
) -> tuple[UniqueNameGenerator, None]:
    """Number names with another generator, by default a fresh one. Return the arguments that switch back."""
    global generator
    old, generator = generator, new_generator or UniqueNameGenerator()
    return old, None


@contextmanager
def guard(new_generator: UniqueNameGenerator | str | bytes | None = None) -> Iterator[None]:
    """Number names afresh inside a block. A string is put before each name."""
    if isinstance(new_generator, bytes):
        new_generator = new_generator.decode()
    old = switch(UniqueNameGenerator(new_generator) if isinstance(new_generator, str) else new_generator)
    try:
        yield
    finally:
        switch(*old)
