"""Random state. A generator only hands out keys; kernels turn a key and a position into bits."""

from __future__ import annotations

import functools
import secrets

_MASK = (1 << 64) - 1
# The step between positions in a stream, and the rounds of SplitMix64's finaliser: a shift, and then a factor.
STRIDE = 0x9E3779B97F4A7C15
MIXING = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)


def _mix(bits: int) -> int:
    for count, factor in MIXING:
        bits = (bits ^ bits >> count) * factor & _MASK
    return bits


def position_of(seed: int, drawn: int) -> int:
    return _mixed_seed(seed) + drawn * STRIDE & _MASK


_mixed_seed = functools.lru_cache(64)(_mix)


class Generator:
    """Its whole `state` is a seed and the number of keys drawn since."""

    def __init__(self, seed: int | None = None) -> None:
        self.manual_seed(secrets.randbits(63) if seed is None else seed)

    def manual_seed(self, seed: int) -> Generator:
        """Start the stream of `seed` from its beginning, and return this generator."""
        self.state = (int(seed) & _MASK, 0)
        return self

    def initial_seed(self) -> int:
        """Return the seed."""
        return self.state[0]

    def get_state(self) -> tuple[int, int]:
        """Return the seed and the number of keys drawn."""
        return self.state

    def set_state(self, state: tuple[int, int]) -> None:
        """Put back what `get_state` returned."""
        seed, drawn = state
        self.state = int(seed), int(drawn)

    def next_key(self) -> int:
        """Draw the next 63-bit key."""
        seed, drawn = self.state
        self.state = (seed, drawn + 1)
        return _mix(position_of(seed, drawn + 1)) >> 1

    # An operator's key. It is a tensor while a device counts the draws: see `capture.on_device.draws`.
    next_operand = next_key


default_generator = Generator()
