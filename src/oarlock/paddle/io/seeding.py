"""Control of the three global generators that datasets draw from: Python's, NumPy's and our own."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from oarlock.core.random import default_generator


def fresh_rng() -> np.random.Generator:
    """Return a NumPy generator that follows from `paddle.seed`."""
    return np.random.default_rng(default_generator.next_key())


def seed_all(*parts: int | str) -> None:
    """Seed the global generators from `parts`, in the same way in every process."""
    seed = int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=7).digest(), "little")
    random.seed(seed)
    np.random.seed(seed & 0xFFFFFFFF)
    default_generator.manual_seed(seed)


def next_draws() -> tuple[float, float, int]:
    """Draw once from each global generator: the cheapest way to compare their states."""
    return random.random(), np.random.random(), default_generator.next_key()


def snapshot() -> Any:
    """Return the states of the global generators."""
    numpy_state: Any = np.random.get_state(legacy=False)
    if numpy_state["bit_generator"] == "MT19937":  # NumPy restores a list in 2 us and an array in 40.
        numpy_state["state"]["key"] = numpy_state["state"]["key"].tolist()
    return random.getstate(), numpy_state, default_generator.state


def restore(states: Any) -> None:
    """Put back what `snapshot` returned."""
    random.setstate(states[0])
    np.random.set_state(states[1])
    default_generator.state = states[2]


@contextmanager
def borrowed_generators() -> Iterator[None]:
    """Leave the global generators as they were found, as if the block had run in another process."""
    states = snapshot()
    try:
        yield
    finally:
        restore(states)
