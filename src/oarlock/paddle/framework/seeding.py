"""The global random state."""

from __future__ import annotations

import operator
from typing import Any

from oarlock.core.random import Generator, default_generator


def seed(seed: int) -> Generator:
    """Make initial weights, dropout, shuffling and random tensors repeat from here."""
    try:
        return default_generator.manual_seed(operator.index(seed))
    except TypeError:
        raise TypeError(f"seed: the seed must be an integer, not {seed!r}.") from None


manual_seed = seed


def initial_seed() -> int:
    """Return the seed that the generator started from."""
    return default_generator.initial_seed()


def _manual_program_seed(seed: int) -> None:
    """Seed the Programs, which draw from the global generator too."""
    manual_seed(seed)


def get_rng_state(device: Any = None) -> list[tuple[int, int]]:
    """Return the generator's state as plain data, which `paddle.save` accepts."""
    return [default_generator.state]


def set_rng_state(state_list: Any, device: Any = None) -> None:
    """Continue from what `get_rng_state` returned."""
    try:
        ((key, drawn),) = state_list
        default_generator.state = operator.index(key), operator.index(drawn)
    except (TypeError, ValueError):
        raise ValueError(f"set_rng_state: {state_list!r} is not a result of get_rng_state.") from None


def get_cuda_rng_state() -> list[Any]:
    """Return a state for each GPU, of which there are none."""
    return []


def set_cuda_rng_state(state_list: Any) -> None:
    """Accept what `get_cuda_rng_state` returned."""
    if len(state_list):
        raise ValueError(f"set_cuda_rng_state: got {len(state_list)} states, but there is no GPU.")
