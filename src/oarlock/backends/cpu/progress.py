"""Tells someone at a terminal or in a notebook why their first step is slow."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

# A burst of compiling ends after this many seconds without any, and is shown once it has lasted as long.
_PATIENCE = 1.5


class _Burst:
    began = ended = -_PATIENCE
    count = 0


@contextmanager
def compiling() -> Iterator[None]:
    now = time.monotonic()
    if now - _Burst.ended >= _PATIENCE:
        _Burst.began, _Burst.count = now, 0
    _Burst.count += 1
    is_watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    is_shown = is_watched and now - _Burst.began >= _PATIENCE
    text = f"oarlock: compiling kernel {_Burst.count}, for this run and later ones"
    if is_shown:
        print(text, end="", file=sys.stderr, flush=True)
    try:
        yield
    finally:
        _Burst.ended = time.monotonic()
        if is_shown:
            # Backspaces leave alone whatever else is on the line.
            print("\b \b" * len(text), end="", file=sys.stderr, flush=True)
