"""What the fusion pass produces: steps that read and write storage."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from oarlock.ir.dtypes import DType
from oarlock.ir.layout import Order, Shape, Spec, Strides
from oarlock.ir.value import Value


@dataclass(eq=False, slots=True)
class Storage:
    """A stretch of memory that holds `size` elements. `position` is set for the graph's inputs."""

    size: Any
    dtype: DType
    position: int | None = None

    @property
    def nbytes(self) -> Any:
        return self.size * self.dtype.itemsize


class Access(NamedTuple):
    """Where each position of a step finds its element. An iota has no storage: its element is the offset itself."""

    storage: Storage | None
    offset: Any
    strides: Strides


@dataclass(eq=False, slots=True)
class Expression:
    """One element's worth of work: an elementwise primitive, or a "load", "gather", "scalar" or "constant"."""

    op: str
    dtype: DType
    operands: tuple[Expression, ...] = ()
    attrs: tuple[Any, ...] = ()
    access: Access | None = None
    # A load can be replaced by this cheap formula for it, where the formula's own big load is made anyway.
    formula: Expression | None = None


class Write(NamedTuple):
    """A result of a loop. With `combine` it is folded: over the reduced axes, or into the place that `indices` pick."""

    value: Expression
    access: Access
    combine: str | None = None
    indices: tuple[Expression, ...] = ()
    # For a scatter, the size and stride of each indexed axis. For a chunked reduction, the stride between chunks.
    extra: tuple[Any, ...] = ()


class Reduction(NamedTuple):
    axes: tuple[int, ...]
    loops: tuple[Order, ...]
    # Rows of the outermost reduced loop in each partial result, or None if there is one result.
    chunk: Any = None


@dataclass(eq=False, slots=True)
class Loop:
    """One pass over `shape`."""

    shape: Shape
    reduction: Reduction | None = None
    writes: list[Write] = field(default_factory=list)
    checks: list[Expression] = field(default_factory=list)
    # Every expression that the writes and checks need, operands first.
    body: list[Expression] = field(default_factory=list)
    # The serial numbers of the nodes that it computes.
    serials: list[int] = field(default_factory=list)

    def reads(self) -> Iterator[Storage]:
        return (e.access.storage for e in self.body if e.access is not None and e.access.storage is not None)

    def written(self) -> Iterator[Storage]:
        return (write.access.storage for write in self.writes if write.access.storage is not None)


@dataclass(eq=False, slots=True)
class Invocation:
    """A primitive that has a kernel of its own."""

    node: Value
    operands: list[Access]
    results: list[Storage]
    # A loop that it runs on each finished element, which is the "result" there. That writes the last of `results`.
    epilogue: Loop | None = None

    @property
    def serials(self) -> list[int]:
        return [self.node.serial, *(self.epilogue.serials if self.epilogue else ())]

    def reads(self) -> Iterator[Storage]:
        yield from (access.storage for access in self.operands if access.storage is not None)
        yield from self.epilogue.reads() if self.epilogue else ()
        if self.node.prim == "scan":
            # It starts from the initial states, which earlier steps wrote into its results.
            yield from self.results[: self.node.attrs[2]]

    def written(self) -> Iterator[Storage]:
        return iter(self.results)


Step = Loop | Invocation


class Output(NamedTuple):
    storage: Storage
    offset: Any
    spec: Spec


@dataclass(slots=True)
class Schedule:
    inputs: list[Storage]
    steps: list[Step]
    outputs: list[Output]


def in_order(roots: Iterable[Expression]) -> list[Expression]:
    """Return the roots and what they use, operands first."""
    ordered: dict[Expression, None] = {}

    def visit(expression: Expression) -> None:
        if expression not in ordered:
            for operand in expression.operands:
                visit(operand)
            ordered[expression] = None

    for root in roots:
        visit(root)
    return list(ordered)
