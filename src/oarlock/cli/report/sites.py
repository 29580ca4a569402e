"""Finds, from the stack, the user's line and the layer behind an operator."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import oarlock
from oarlock.capture.program import Instruction
from oarlock.core import tape
from oarlock.ir.cache import BoundedCache
from oarlock.paddle.nn.base import Layer

_PACKAGE = os.path.dirname(oarlock.__file__) + os.sep
_LAYER_FILE = Layer.__call__.__code__.co_filename


class Site(NamedTuple):
    """The user's line, and the innermost layer that was running: its path in the network, and its class."""

    file: str = ""
    line: int = 0
    path: str = ""
    kind: str = ""
    is_leaf: bool = False


NOWHERE = Site()
OPTIMIZER = "optimizer"


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _path(layers: list[Any]) -> str:
    """Name the first of `layers`, each of which was called by the next, as a state dict would."""
    names = []
    for child, parent in itertools.pairwise(layers):
        found = (name for name, layer in parent.named_sublayers() if layer is child)
        names.append(next(found, type(child).__name__))
    return ".".join(reversed(names))


class Sites:
    def __init__(self) -> None:
        # By the serial number of a tape node, where its operator was called.
        self._forward: BoundedCache[int, Site] = BoundedCache(1 << 17)
        # By the ids of the running layers, which each entry keeps alive so that the ids stay theirs.
        self._owners: BoundedCache[tuple[int, ...], tuple[Site, list[Any]]] = BoundedCache(1 << 14)

    def of_operator(self) -> Site:
        """Return the site of the operator that is about to run. A gradient has the site of its forward operator."""
        site = self._forward[tape.next_serial() + 1] = self.here()
        return site if len(self._forward) < self._forward.limit else self._forward.remember(-1, site)

    def here(self) -> Site:
        layers: list[Any] = []
        owner, place = NOWHERE, None
        for frame in _frames():
            code = frame.f_code
            if not code.co_filename.startswith(_PACKAGE):
                if place is None and os.path.basename(code.co_filename) != "contextlib.py":
                    place = code.co_filename, frame.f_lineno
            elif code.co_name == "__call__" and code.co_filename == _LAYER_FILE:
                # A trace runs a converted copy of this method, which has several frames.
                if not layers or layers[-1] is not frame.f_locals["self"]:
                    layers.append(frame.f_locals["self"])
            elif code is tape.CallNode.backward.__code__ and (
                known := self._forward.get(frame.f_locals["self"].serial)
            ):
                return known
            elif code.co_name == "_apply_gradients":
                owner = Site(path=OPTIMIZER, kind=type(frame.f_locals["self"]).__name__, is_leaf=True)
            elif place is None and code.co_name == "run" and isinstance(op := frame.f_locals.get("op"), Instruction):
                if op.site is not None and op.site.kind and not layers and owner is NOWHERE:
                    return op.site
                file, _, line = op.line.rpartition(", line ")
                place = (file, int(line)) if line.isdecimal() else None
        if layers and owner is NOWHERE:
            owner = self._owner(layers)
        return owner._replace(file=place[0], line=place[1]) if place else owner

    def _owner(self, layers: list[Any]) -> Site:
        key = tuple(map(id, layers))
        if known := self._owners.get(key):
            return known[0]
        owner = Site(path=_path(layers), kind=type(layers[0]).__name__, is_leaf=not layers[0].sublayers())
        return self._owners.remember(key, (owner, layers))[0]
