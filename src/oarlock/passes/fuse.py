"""Fusion: groups elementwise work, gathers and reductions into loops, in one walk over the graph.

A group stays open, taking in nodes of its own shape, until something outside it needs one of its results. Then it
closes and joins the schedule. An open group reads only from closed ones, so no merge can make a cycle.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from oarlock.ir import dtypes, layout
from oarlock.ir.graph import Graph, is_check
from oarlock.ir.layout import Shape, Strides
from oarlock.ir.prims import Region
from oarlock.ir.value import ELEMENTWISE, SOURCES, VIEWS, Value
from oarlock.passes.ordering import reductions_together
from oarlock.passes.schedule import (
    Access,
    Expression,
    Invocation,
    Loop,
    Output,
    Reduction,
    Schedule,
    Step,
    Storage,
    Write,
    in_order,
)

# Beyond this many nodes a kernel spills registers and compiles slowly, for no saving in memory traffic.
_LARGEST_GROUP = 160
# A few of these on one loaded element cost less than storing the result and loading it again.
CHEAP = frozenset("add sub mul fma neg abs maximum minimum where eq ne lt le and or not cast copy".split())
_MOST_REPEATED, _LONGEST_UNIFORM = 8, 24


class _Group:
    __slots__ = ("loop", "strides", "members", "is_open", "merged_into")

    def __init__(self, shape: Shape, reduction: Reduction | None, strides: set[Strides]) -> None:
        self.loop = Loop(shape, reduction)
        self.strides = strides
        self.members = 1
        self.is_open = True
        self.merged_into: _Group | None = None

    def current(self) -> _Group:
        group = self
        while group.merged_into is not None:
            group = group.merged_into
        return group

    def admits(self, strides: set[Strides], reduction: Reduction | None = None) -> bool:
        """Tell whether the loops of a reduction, which fix its bits, could stay as they are."""
        own = self.loop.reduction
        if own is not None and reduction is not None and own != reduction:
            return False
        fixed = own or reduction
        pairs = [pair for run in fixed.loops for pair in itertools.pairwise(run)] if fixed else []
        shape = self.loop.shape
        return all(s[outer] == s[inner] * shape[inner] for outer, inner in pairs for s in self.strides | strides)

    def join(self, other: _Group) -> _Group:
        """Move this group into `other` if they can share a loop, and return the group that now holds this one."""
        if other is self or not other.is_open or self.members + other.members > _LARGEST_GROUP:
            return self
        if not other.admits(self.strides, self.loop.reduction):
            return self
        other.loop.reduction = other.loop.reduction or self.loop.reduction
        other.loop.writes += self.loop.writes
        other.loop.checks += self.loop.checks
        other.loop.serials += self.loop.serials
        other.strides |= self.strides
        other.members += self.members
        self.merged_into = other
        return other


class _Fuser:
    def __init__(self, graph: Graph, enabled: bool) -> None:
        self.enabled = enabled
        self.serial = -1
        self.steps: list[Step] = []
        self.groups: list[_Group] = []
        # Each value is a window, at an offset, on the elements of a root that is no view.
        self.places: dict[Value, tuple[Value, Any]] = {}
        self.storage: dict[Value, Storage] = {}
        self.expressions: dict[Value, Expression] = {}
        self.homes: dict[Value, _Group] = {}
        self.writers: dict[Value, list[_Group]] = {}
        # Roots with one value everywhere, made of numbers alone. Every loop works those out for itself.
        # Each has its count of operations.
        self.uniform: dict[Value, int] = {}
        # For expressions that are worth repeating: their operation count, and their loads.
        self.repeatable: dict[Expression, tuple[int, frozenset[Expression]]] = {}
        self.loads: dict[tuple[Access, Shape], Expression] = {}
        self.big_loads: set[Expression] = set()
        self.last_reader: dict[Expression, _Group] = {}
        self.scan_results: dict[Value, list[Storage]] = {}
        self.inputs = [Storage(x.size, x.dtype, position) for position, x in enumerate(graph.inputs)]
        for x, storage in zip(graph.inputs, self.inputs):
            self.places[x] = x, 0
            if x.prim == "scalar":
                self._set_uniform(x, Expression("scalar", x.dtype, attrs=(storage,)))
            else:
                self.storage[x] = storage

    def add(self, node: Value) -> None:
        prim, self.serial = node.prim, node.serial
        if prim in VIEWS:
            root, offset = self.places[node.inputs[0]]
            if prim == "slice":
                offset = offset + node.attrs[1] * node.inputs[0].strides[node.attrs[0]]
            self.places[node] = root, offset + node.attrs[0] if prim == "strided" else offset
            return
        self.places[node] = node, 0
        if prim == "constant":
            self._set_uniform(node, Expression("constant", node.dtype, attrs=node.attrs))
        elif prim == "result":
            self.storage[node] = self.scan_results[node.inputs[0]][node.attrs[0]]
        elif 0 in node.shape:
            self.storage[node] = Storage(0, node.dtype)
        elif prim in ELEMENTWISE:
            self._add_elementwise(node)
        elif prim not in SOURCES:
            getattr(self, f"_add_{prim}", self._add_invocation)(node)

    def _set_uniform(self, node: Value, expression: Expression, count: int = 0) -> None:
        self.expressions[node] = expression
        self.uniform[node] = count
        self.repeatable[expression] = 0, frozenset()

    def _add_elementwise(self, node: Value) -> None:
        roots = [self.places[x][0] for x in node.inputs]
        count = 1 + sum([self.uniform.get(root, _LONGEST_UNIFORM) for root in roots]) if not node.shape else 0
        if 0 < count <= _LONGEST_UNIFORM and not is_check(node):
            operands = tuple([self.expressions[root] for root in roots])
            self._set_uniform(node, Expression(node.prim, node.dtype, operands, node.attrs), count)
            return
        if node.prim == "copy" and self._would_turn_loads(node.inputs[0], node):
            self.access(node.inputs[0])
        group, operands = self._group_for(node.inputs, node.shape, {node.strides})
        expression = self.expressions[node] = Expression(node.prim, node.dtype, operands, node.attrs)
        self.homes[node] = group
        if is_check(node):
            group.loop.checks.append(expression)
        elif self.enabled and node.prim in CHEAP and all(x in self.repeatable for x in operands):
            count = 1 + sum([self.repeatable[x][0] for x in operands])
            loads = frozenset().union(*[self.repeatable[x][1] for x in operands])
            if count <= _MOST_REPEATED and len(loads & self.big_loads) <= 1:
                self.repeatable[expression] = count, loads

    def _would_turn_loads(self, x: Value, copy: Value) -> bool:
        """Tell whether fusing a transposition with what makes `x` would transpose several loads in place of one."""
        if not self._is_in_registers(x, copy.shape) or self.expressions[self.places[x][0]] in self.repeatable:
            return False
        return 1 in x.strides and 1 in copy.strides and x.strides.index(1) != copy.strides.index(1)

    def _add_gather(self, node: Value) -> None:
        source, *indices = node.inputs
        access, bounds = _split_indexed(self.access(source), source.shape, len(indices))
        self.homes[node], operands = self._group_for(indices, node.shape, {node.strides, access.strides})
        self.expressions[node] = Expression("gather", node.dtype, operands, bounds, access)

    def _add_reduce(self, node: Value) -> None:
        (x,), (combine, *rest) = node.inputs, node.attrs
        reduction = Reduction(*rest)
        group, (value,) = self._group_for([x], x.shape, set(), reduction)
        chunked = node.ndim - x.ndim
        access = Access(self._allocate(node), 0, node.strides[chunked:])
        group.loop.writes.append(Write(value, access, combine, extra=node.strides[:chunked]))
        self.writers[node] = [group]

    def _add_assemble(self, node: Value) -> None:
        storage = self._allocate(node)
        pieces = [(piece, region) for piece, region in zip(node.inputs, node.attrs) if 0 not in piece.shape]
        self.writers[node] = [self._write(x, _within(storage, node.strides, region, x.shape)) for x, region in pieces]

    def _add_place(self, node: Value) -> None:
        (base, piece), (region,), storage = node.inputs, node.attrs, self._allocate(node)
        self.close(self._write(base, Access(storage, 0, node.strides)))
        if 0 not in piece.shape:
            self.writers[node] = [self._write(piece, _within(storage, node.strides, region, piece.shape))]

    def _add_scatter(self, node: Value) -> None:
        base, updates, *indices = node.inputs
        whole = Access(self._allocate(node), 0, node.strides)
        self.close(self._write(base, whole))
        if 0 not in updates.shape:
            access, bounds = _split_indexed(whole, node.shape, len(indices))
            value, *picks = [self._read(x, updates.shape) for x in (updates, *indices)]
            self.steps.append(
                Loop(
                    updates.shape,
                    writes=[Write(value, access, node.attrs[0], tuple(picks), bounds)],
                    serials=[node.serial],
                )
            )

    def _add_scan(self, node: Value) -> None:
        step, length, carried, _, reverse = node.attrs[:5]
        stacks = [Storage((length + (at < carried)) * y.size, y.dtype) for at, y in enumerate(step.outputs)]
        for initial, y, stack in zip(node.inputs[:carried], step.outputs, stacks):
            if 0 not in y.shape:
                self.close(self._write(initial, Access(stack, length * y.size if reverse else 0, y.strides)))
        self.scan_results[node] = stacks
        # A back end may ask for working memory, in bytes, in further attributes.
        working = [Storage(size, dtypes.uint8) for size in node.attrs[6:]]
        self.steps.append(Invocation(node, [self.access(x) for x in node.inputs[carried:]], stacks + working))

    def _add_invocation(self, node: Value) -> None:
        self.steps.append(Invocation(node, [self.access(x) for x in node.inputs], [self._allocate(node)]))

    def _allocate(self, node: Value) -> Storage:
        storage = self.storage[node] = Storage(node.size, node.dtype)
        return storage

    def _write(self, x: Value, target: Access) -> _Group:
        group, (value,) = self._group_for([x], x.shape, {target.strides})
        group.loop.writes.append(Write(value, target))
        return group

    def _group_for(
        self, operands: Sequence[Value], shape: Shape, strides: set[Strides], reduction: Reduction | None = None
    ) -> tuple[_Group, tuple[Expression, ...]]:
        """Return an open group over `shape`, and an expression in it for each of `operands`."""
        found = [None if self._is_in_registers(x, shape) else self._read(x, shape) for x in operands]
        strides.update([layout.broadcast_strides(x.strides, len(shape)) for x in operands])
        group = _Group(shape, reduction, strides)
        group.loop.serials.append(self.serial)
        self.groups.append(group)
        for at, x in enumerate(operands):
            if found[at] is None:
                root = self.places[x][0]
                group = group.join(self.homes[root].current())
                found[at] = self._reuse(root, group) or self._read(x, shape)
        expressions = tuple([expression for expression in found if expression is not None])
        # Loops that read the same big array are better made one.
        for expression in expressions if self.enabled else ():
            for load in self.repeatable.get(expression, (0, ()))[1]:
                if load in self.big_loads:
                    if load in self.last_reader:
                        group = group.join(self.last_reader[load].current())
                    self.last_reader[load] = group
        return group, expressions

    def _is_in_registers(self, x: Value, shape: Shape) -> bool:
        """Tell whether a loop over `shape` could compute `x` as it goes."""
        root, offset = self.places[x]
        if not self.enabled or root not in self.homes:
            return False
        return x.shape == shape and (x is root or (root.shape == shape and root.strides == x.strides and not offset))

    def _reuse(self, root: Value, group: _Group) -> Expression | None:
        expression = self.expressions[root]
        if self.homes[root].current() is group:
            return expression
        if expression not in self.repeatable or root in self.storage:
            return None
        strides = {load.access.strides for load in self.repeatable[expression][1] if load.access}
        if not group.admits(strides):
            return None
        group.strides |= strides
        return expression

    def _read(self, x: Value, shape: Shape) -> Expression:
        root, offset = self.places[x]
        if root in self.uniform:
            return self.expressions[root]
        storage = None if root.prim == "iota" else self.access(x).storage
        access = Access(storage, offset, layout.broadcast_strides(x.strides, len(shape)))
        load = self.loads.get((access, shape))
        if load is None:
            load = self.loads[access, shape] = Expression("load", root.dtype, access=access)
            self.repeatable[load] = 0, frozenset([load])
            if storage is not None and not layout.is_expanded(shape, access.strides):
                self.big_loads.add(load)
                if self._is_in_registers(x, shape) and self.expressions[root] in self.repeatable:
                    load.formula = self.expressions[root]
        return load

    def access(self, x: Value) -> Access:
        """Make sure that `x` is in memory by the next step, and return where."""
        root, offset = self.places[x]
        if root in self.homes and root not in self.storage:
            home = self.homes[root].current()
            home.loop.writes.append(Write(self.expressions[root], Access(self._allocate(root), 0, root.strides)))
            self.close(home)
        elif root not in self.storage:
            storage = Storage(root.size, root.dtype)
            if 0 not in root.shape:
                write = Write(self._read(root, root.shape), Access(storage, 0, root.strides))
                self.steps.append(Loop(root.shape, writes=[write]))
            self.storage[root] = storage
        for group in self.writers.pop(root, ()):
            self.close(group)
        return Access(self.storage[root], offset, x.strides)

    def close(self, group: _Group) -> None:
        group = group.current()
        if group.is_open:
            group.is_open = False
            self.steps.append(group.loop)

    def finish(self, loop: Loop) -> None:
        """Fill in the loop's body, working out again what it would otherwise load beside its ingredients."""
        roots = [*loop.checks, *[e for write in loop.writes for e in (write.value, *write.indices)]]
        loop.body = in_order(roots)
        present = set(loop.body)
        for load in [e for e in loop.body if e.formula is not None]:
            loads = self.repeatable[load.formula][1]  # type: ignore[index]
            strides = {e.access.strides for e in loads if e.access}
            if loads & self.big_loads & present and _Group(loop.shape, loop.reduction, set()).admits(strides):
                _substitute(loop, load)
                return self.finish(loop)


def _substitute(loop: Loop, load: Expression) -> None:
    """Use the formula of `load` in this loop. Other loops share the expressions, so those above it are copied."""
    assert load.formula is not None
    copies = {load: load.formula}
    for e in loop.body:
        if any(operand in copies for operand in e.operands):
            copies[e] = Expression(e.op, e.dtype, tuple([copies.get(x, x) for x in e.operands]), e.attrs, e.access)
    loop.checks = [copies.get(check, check) for check in loop.checks]
    loop.writes = [
        write._replace(
            value=copies.get(write.value, write.value), indices=tuple(copies.get(e, e) for e in write.indices)
        )
        for write in loop.writes
    ]


def _split_indexed(access: Access, shape: Shape, count: int) -> tuple[Access, tuple[Any, ...]]:
    return access._replace(strides=access.strides[count:]), tuple(zip(shape[:count], access.strides[:count]))


def _within(storage: Storage, strides: Strides, region: Region, shape: Shape) -> Access:
    offset = sum([start * stride for (start, _), stride in zip(region, strides)])
    return Access(storage, offset, layout.canonical(shape, [step * s for (_, step), s in zip(region, strides)]))


def fuse(graph: Graph, enabled: bool = True) -> Schedule:
    """Return the steps that compute `graph`. If not `enabled`, each primitive gets a loop of its own."""
    fuser = _Fuser(graph, enabled)
    for node in reductions_together(graph.nodes):
        fuser.add(node)
    outputs = []
    for y in graph.outputs:
        storage, offset, _ = fuser.access(y)
        assert storage is not None
        outputs.append(Output(storage, offset, y.spec))
    for group in fuser.groups:
        fuser.close(group)
    # Walking backwards, drop the writes that nothing ended up reading.
    needed, steps = {output.storage for output in outputs}, []
    for step in reversed(fuser.steps):
        if isinstance(step, Loop):
            step.writes = [write for write in step.writes if write.access.storage in needed]
            if not step.writes and not step.checks:
                continue
            fuser.finish(step)
        needed.update(step.reads())
        steps.append(step)
    return Schedule(fuser.inputs, steps[::-1], outputs)
