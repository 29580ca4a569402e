"""The order in which fusion meets a graph's nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from oarlock.ir import dims
from oarlock.ir.value import VIEWS, Value


def reductions_together(nodes: Iterable[Value]) -> Iterator[Value]:
    """Put off the small work that follows a reduction until larger work needs it.

    Reading a sum ends its loop. Waiting lets other sums over the same array join that loop first.
    """
    # Reductions and the nodes put off, each with the size of the reduced result that it comes from.
    small: dict[Value, int] = {}
    waiting: list[Value] = []
    for node in nodes:
        limit = max([small.get(x, -1) for x in node.inputs], default=-1) if small else -1
        if limit >= 0:
            sizes = [dims.hint(x.size) for x in (node, *node.inputs)]
            if node.prim in VIEWS or (node.prim != "scan" and max(sizes) <= limit):
                small[node] = limit
                waiting.append(node)
                continue
            yield from waiting
            small, waiting = {}, []
        if node.prim == "reduce":
            small[node] = dims.hint(node.size)
        yield node
    yield from waiting
