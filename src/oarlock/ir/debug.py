"""The one debug switch, `OARLOCK_DEBUG`: 1 checks the IR after each pass, 2 also prints it, 3 adds LLVM IR."""

from __future__ import annotations

import os
import sys

from oarlock.ir import dims
from oarlock.ir.graph import Graph

level = int(os.environ.get("OARLOCK_DEBUG") or 0)


def show(title: str, subject: object, from_level: int = 2) -> None:
    if level >= from_level:
        print(f"# {title}\n{subject}\n", file=sys.stderr)


def after_pass(name: str, graph: Graph) -> Graph:
    # Looking at generalised sizes would add guards.
    if level and not dims.is_generalising():
        show(f"after {name}", graph)
        graph.check()
    return graph
