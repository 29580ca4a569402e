"""Which names a piece of syntax binds and reads, and which are live around each branch and loop."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
SCOPES = (*FUNCTIONS, ast.Lambda, ast.ClassDef)


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Walk `nodes` without entering nested functions and classes, or the targets of comprehensions."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):
            yield from in_scope([node.iter, *node.ifs])
        elif not isinstance(node, SCOPES):
            yield from in_scope(ast.iter_child_nodes(node))


def bound(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names that `nodes` may assign or delete."""
    names: set[str | None] = set()
    for node in in_scope(nodes):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()):
                names.add(name)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case ast.MatchMapping():
                names.add(node.rest)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                names.add(node.name)
            case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
                names.add(node.name)
    return {name for name in names if name}


def read(nodes: Iterable[ast.AST]) -> set[str]:
    """Return every name that `nodes`, or a function inside them, may need the value of."""
    names = set()
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        match node:
            case ast.Name(name, ast.Load() | ast.Del()) | ast.AugAssign(ast.Name(name)):
                names.add(name)
    return names


def declared(nodes: Iterable[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> set[str]:
    return {name for node in in_scope(nodes) if isinstance(node, kind) for name in node.names}


def blocks_of(statement: ast.stmt) -> list[tuple[ast.AST, str]]:
    """Return the owner and field of each list of statements directly inside `statement`."""
    if isinstance(statement, SCOPES):
        return []
    clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    own = [(statement, field) for field in ("body", "orelse", "finalbody") if getattr(statement, field, None)]
    return [*own, *[(clause, "body") for clause in clauses]]


class Liveness:
    """`after[node]` has the names that may be read after an `if`, or at the head of a loop. Jumps must be gone."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self.after: dict[ast.stmt, set[str]] = {}
        # A closure may be called at any time, and an outer function may read what this one leaves behind.
        closures = [node for node in in_scope(body) if isinstance(node, (*SCOPES, ast.GeneratorExp))]
        self._block(body, set(), read(closures) | declared(body, ast.Nonlocal))

    def _block(self, body: list[ast.stmt], live: set[str], always: set[str]) -> set[str]:
        for statement in reversed(body):
            live = self._statement(statement, live | always, always)
        return live

    def _statement(self, node: ast.stmt, live: set[str], always: set[str]) -> set[str]:
        match node:
            case ast.If(test, body, orelse):
                self.after[node] = live
                return read([test]) | self._block(body, live, always) | self._block(orelse, live, always)
            case ast.While(test, body):
                # One pass is enough: what the body reads before writing does not depend on what follows it.
                head = self.after[node] = live | read([test]) | self._block(body, set(), always)
                self._block(body, head, always)
                return head
            case ast.For(target, iterable, body):
                entering = self._block(body, set(), always) - bound([target])
                head = self.after[node] = live | entering | read([target, *getattr(node, "stop", ())])
                self._block(body, head, always)
                return head | read([iterable])
            case ast.With(items, body):
                return read(items) | self._block(body, live, always)
            case ast.Assign(targets):
                return live - bound(targets) | read([node])
        live = live | read([node])
        for owner, field in blocks_of(node):
            self._block(getattr(owner, field), live, live)  # An exception may leave a block at any point.
        return live
