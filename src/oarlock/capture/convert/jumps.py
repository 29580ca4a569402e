"""Replaces `break`, `continue` and early `return` by flags, so that every block has one way out."""

from __future__ import annotations

import ast
import itertools
from typing import Any, NamedTuple

from oarlock.capture.convert.names import blocks_of, in_scope

RETURNED, RESULT = "_jit_returned", "_jit_result"


class _Loop(NamedTuple):
    broke: str
    continued: str


def lower_jumps(body: list[ast.stmt]) -> list[ast.stmt]:
    """Return a function's body without jumps. A `for` that may end early gets a list `stop` with the condition."""
    lowering = _Lowering(any(isinstance(node, ast.Return) and node not in body for node in in_scope(body)))
    if not lowering.lowers_returns:
        return lowering.block(body, None)[0]
    first, last = body[0], body[-1]
    if not _always_jumps(body):
        body = [*body, ast.copy_location(ast.Return(None), last)]
    result = ast.copy_location(ast.Return(ast.Name(RESULT, ast.Load())), last)
    return [_set(RETURNED, False, first), *lowering.block(body, None)[0], result]


def _set(name: str, value: bool | ast.expr, at: ast.AST) -> ast.stmt:
    expression = ast.Constant(value) if isinstance(value, bool) else value
    return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], expression), at)


def _any(flags: set[str]) -> ast.expr:
    names: list[ast.expr] = [ast.Name(flag, ast.Load()) for flag in sorted(flags)]
    return names[0] if len(names) == 1 else ast.BoolOp(ast.Or(), names)


def _unless(flags: set[str], body: list[ast.stmt]) -> list[ast.stmt]:
    if not flags or not body:
        return body
    # The empty arm restates the one flag, so that tracing knows that it belongs to a function that has returned.
    skipped = [_set(RETURNED, True, body[0])] if flags == {RETURNED} else []
    return [ast.copy_location(ast.If(ast.UnaryOp(ast.Not(), _any(flags)), body, skipped), body[0])]


def _breaks(body: list[ast.stmt], kind: Any = ast.Break) -> bool:
    for node in body:
        inner = [node.orelse] if isinstance(node, ast.For | ast.While) else [getattr(*at) for at in blocks_of(node)]
        if isinstance(node, kind) or any(_breaks(block, kind) for block in inner):
            return True
    return False


def _always_jumps(body: list[ast.stmt]) -> bool:
    match body[-1:]:
        case [ast.Return() | ast.Break() | ast.Continue() | ast.Raise()]:
            return True
        case [ast.If(_, then, orelse)]:
            return _always_jumps(then) and _always_jumps(orelse)
        case [ast.While(ast.Constant(test), inner)]:
            return bool(test) and not _breaks(inner)
    return False


def _only_one_arm_goes_on(node: ast.If) -> bool:
    """An arm that can only raise does not count, since it needs no flag."""
    ending = [arm for arm in (node.body, node.orelse) if _always_jumps(arm)]
    return len(ending) == 1 and (_breaks(ending[0], ast.Break | ast.Continue) or _has_return(ending[0]))


def _has_return(body: list[ast.stmt]) -> bool:
    return any(isinstance(node, ast.Return) for node in in_scope(body))


class _Lowering:
    def __init__(self, lowers_returns: bool) -> None:
        self.lowers_returns = lowers_returns
        self.numbers = itertools.count()

    def block(self, body: list[ast.stmt], loop: _Loop | None) -> tuple[list[ast.stmt], set[str]]:
        """Return the new statements, and the flags that they may raise."""
        done: list[ast.stmt] = []
        for at, node in enumerate(body):
            rest = body[at + 1 :]
            if isinstance(node, ast.If) and rest and _only_one_arm_goes_on(node):
                # What follows belongs to the arm that goes on, and then needs no flag.
                (node.orelse if _always_jumps(node.body) else node.body).extend(rest)
                rest = []
            statements, flags = self.statement(node, loop)
            done += statements
            if flags or not rest:
                following, later = self.block(rest, loop)
                return done + _unless(flags, following), flags | later
        return done, set()

    def statement(self, node: ast.stmt, loop: _Loop | None) -> tuple[list[ast.stmt], set[str]]:
        match node:
            case ast.Return(value) if self.lowers_returns:
                return [_set(RESULT, value or ast.Constant(None), node), _set(RETURNED, True, node)], {RETURNED}
            case ast.Break() if loop:
                return [_set(loop.broke, True, node)], {loop.broke}
            case ast.Continue() if loop:
                return [_set(loop.continued, True, node)], {loop.continued}
            case ast.For() | ast.While():
                return self.loop(node, loop)
        flags: set[str] = set()
        is_try = hasattr(node, "handlers")
        for owner, field in blocks_of(node):
            body, raised = self.block(getattr(owner, field), loop)
            setattr(owner, field, _unless(flags, body) if is_try and field == "orelse" else body)
            flags |= raised
        return [node], flags

    def loop(self, node: ast.For | ast.While, outer: _Loop | None) -> tuple[list[ast.stmt], set[str]]:
        number = next(self.numbers)
        loop = _Loop(f"_jit_broke_{number}", f"_jit_continued_{number}")
        node.body, flags = self.block(node.body, loop)
        if loop.continued in flags:
            node.body.insert(0, _set(loop.continued, False, node))
        stops = flags - {loop.continued}
        if stops and isinstance(node, ast.While):
            node.test = ast.BoolOp(ast.And(), [ast.UnaryOp(ast.Not(), _any(stops)), node.test])
        elif stops:
            node.stop = [_any(stops)]  # type: ignore[union-attr]
        orelse, raised = self.block(node.orelse, outer)
        node.orelse = []
        before = [_set(loop.broke, False, node)] if loop.broke in flags else []
        return [*before, node, *_unless(stops, orelse)], flags & {RETURNED} | raised
