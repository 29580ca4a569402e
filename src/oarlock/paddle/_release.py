"""Which release of Paddle this process imitates. The launcher reads this file alone, so it imports no other of ours."""

import os
from typing import NamedTuple

VARIABLE = "OARLOCK_PADDLE"
DEFAULT = "3.3"


class Release(NamedTuple):
    """What differs between releases of Paddle under one and the same name."""

    version: str
    starts_static: bool
    scalars_are_1d: bool


RELEASES = {
    "1.8": Release("1.8.5", starts_static=True, scalars_are_1d=True),
    "2.4": Release("2.4.2", starts_static=False, scalars_are_1d=True),
    "2.6": Release("2.6.2", starts_static=False, scalars_are_1d=False),
    "3.3": Release("3.3.1", starts_static=False, scalars_are_1d=False),
}


def current() -> Release:
    """Return the release that `oarlock run --paddle` or the environment variable chose."""
    name = os.environ.get(VARIABLE) or DEFAULT
    if name not in RELEASES:
        raise ValueError(f"{VARIABLE} is {name!r}, but it must be one of {', '.join(RELEASES)}.")
    return RELEASES[name]
