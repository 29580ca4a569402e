"""Random state. A generator only hands out keys; kernels turn a key and a position into bits."""

from __future__ import annotations

import secrets

_MASK = (1 << 64) - 1


def _mix(bits: int) -> int:
    """Scramble 64 bits with the finaliser of SplitMix64."""
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & _MASK
    return bits ^ bits >> 31


class Generator:
    """Its whole `state` is a seed and the number of keys drawn since."""

    def __init__(self, seed: int | None = None) -> None:
        self.manual_seed(secrets.randbits(63) if seed is None else seed)

    def manual_seed(self, seed: int) -> Generator:
        self.state = (int(seed) & _MASK, 0)
        return self

    def initial_seed(self) -> int:
        return self.state[0]

    def get_state(self) -> tuple[int, int]:
        return self.state

    def set_state(self, state: tuple[int, int]) -> None:
        seed, drawn = state
        self.state = int(seed), int(drawn)

    def next_key(self) -> int:
        seed, drawn = self.state
        self.state = (seed, drawn + 1)
        return _mix(_mix(seed) + (drawn + 1) * 0x9E3779B97F4A7C15 & _MASK) >> 1


default_generator = Generator()
