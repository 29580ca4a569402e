"""The syntax pass. Blocks become nested functions that share their variables, and are handed to `runtime`."""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Iterable
from typing import Any

from oarlock.capture.convert.jumps import lower_jumps
from oarlock.capture.convert.names import Liveness, bound, declared, in_scope

# The free variable through which converted code reaches `oarlock.capture.convert.runtime`.
RUNTIME = "_jit"


def rewrite(function: ast.FunctionDef | ast.Lambda) -> None:
    """Convert a function's body in place. A generator is left alone, since its blocks cannot become functions."""
    if isinstance(function, ast.Lambda):
        function.body = _Rewriter(function, []).visit(function.body)
    elif not _has(function.body, ast.Yield, ast.YieldFrom):
        body = lower_jumps([_Asserts().visit(statement) for statement in function.body])
        function.body = _Rewriter(function, body).function_body()


def _has(nodes: Iterable[ast.AST], *kinds: type[ast.AST]) -> bool:
    return any(isinstance(node, kinds) for node in in_scope(nodes))


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _call(function: str, at: ast.AST, *arguments: ast.expr) -> ast.Call:
    # Python takes the line of a method call from the end of its attribute.
    start: Any = {"lineno": getattr(at, "lineno", None), "col_offset": getattr(at, "col_offset", None)}
    span = {**start, "end_lineno": start["lineno"], "end_col_offset": start["col_offset"]} if start["lineno"] else {}
    return ast.copy_location(
        ast.Call(ast.Attribute(_name(RUNTIME), function, ast.Load(), **span), [*arguments], []), at
    )


def _parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _lambda(body: ast.expr, *parameters: str) -> ast.expr:
    return ast.copy_location(ast.Lambda(_parameters(*parameters), body), body)


def _cells(names: Iterable[str]) -> ast.expr:
    """Return a lambda that is never called: its closure has the cells of these variables."""
    return _lambda(ast.Tuple([_name(name) for name in sorted(names)], ast.Load()))


def _statement(expression: ast.expr) -> ast.stmt:
    return ast.copy_location(ast.Expr(expression), expression)


class _Asserts(ast.NodeTransformer):
    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        error = ast.Call(_name("AssertionError"), [node.msg] if node.msg else [], [])
        failed = ast.BoolOp(ast.And(), [_name("__debug__"), ast.UnaryOp(ast.Not(), node.test)])
        return ast.copy_location(ast.If(failed, [ast.copy_location(ast.Raise(error), node)], []), node)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, function: ast.FunctionDef | ast.Lambda, body: list[ast.stmt]) -> None:
        self.function, self.body = function, body
        self.globals, self.nonlocals = declared(body, ast.Global), declared(body, ast.Nonlocal)
        self.live = Liveness(body).after
        self.numbers = itertools.count()

    def function_body(self) -> list[ast.stmt]:
        # A bare annotation makes a name local without giving it a value, so that blocks can call it nonlocal.
        local = sorted(bound(self.body) - self.globals - self.nonlocals)
        head: list[ast.stmt] = [ast.AnnAssign(ast.Name(name, ast.Store()), _name("object"), None, 1) for name in local]
        if self.nonlocals:
            head += [ast.Nonlocal(sorted(self.nonlocals))]
            head += [_statement(_call("changing_cells", self.function, _cells(self.nonlocals)))]
        return head + self.block(self.body, self.globals)

    def block(self, body: list[ast.stmt], written_globals: set[str]) -> list[ast.stmt]:
        head: list[ast.stmt] = [ast.Global(sorted(self.globals))] if self.globals else []
        if written_globals:
            head.append(_statement(_call("changing", self.function, ast.Call(_name("globals"), [], []))))
        module = ast.Module(body, [])
        self.generic_visit(module)
        return head + module.body or [ast.Pass()]

    def define(self, role: str, body: list[ast.stmt], at: ast.AST, *parameters: str) -> ast.FunctionDef:
        written = bound(body)
        shared = sorted(written - self.globals)
        statements = ([ast.Nonlocal(shared)] if shared else []) + self.block(body, written & self.globals)
        definition: Any = ast.parse(f"def _jit_{role}_{next(self.numbers)}({', '.join(parameters)}): pass").body[0]
        for node in ast.walk(definition):
            ast.copy_location(node, at)
        definition.body = statements
        return definition

    def control(self, function: str, node: ast.stmt, changed: set[str], *parts: Any) -> list[ast.stmt]:
        """Return the definitions among `parts`, then the call that takes them, the live variables and the dead."""
        changed = changed - self.globals
        arguments = [_name(part.name) if isinstance(part, ast.FunctionDef) else part for part in parts]
        call = _call(function, node, *arguments, _cells(changed & self.live[node]), _cells(changed - self.live[node]))
        return [*[part for part in parts if isinstance(part, ast.FunctionDef)], _statement(call)]

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        changed = bound(node.body + node.orelse)
        arms = self.define("then", node.body, node), self.define("else", node.orelse, node)
        return self.control("if_", node, changed, self.condition(node.test), *arms)

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        changed = bound([node])
        test = ast.copy_location(ast.Return(node.test), node)
        test.is_condition = True  # type: ignore[attr-defined]
        parts = self.define("test", [test], node), self.define("body", node.body, node)
        return self.control("while_", node, changed, *parts)

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        changed = bound([node.target, *node.body])
        take = ast.copy_location(ast.Assign([node.target], _name("_jit_item")), node)
        body = self.define("body", [take, *node.body], node, "_jit_item")
        [stop] = getattr(node, "stop", [ast.Constant(False)])
        is_named = isinstance(node.iter, ast.Attribute) or getattr(node.iter, "id", None) in self.live[node]
        parts = self.visit(node.iter), body, _lambda(self.condition(stop))
        return self.control("for_named" if is_named else "for_", node, changed, *parts)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        is_unpacked = any(isinstance(target, ast.Tuple | ast.List) for target in node.targets)
        if is_unpacked and not isinstance(node.value, ast.Tuple):
            node.value = _call("known", node, node.value, ast.Constant("unpacked"))
        return node

    def visit_Match(self, node: ast.Match) -> ast.AST:
        self.generic_visit(node)
        node.subject = _call("known", node, node.subject, ast.Constant("matched"))
        return node

    def visit_DictComp(self, node: ast.DictComp | ast.SetComp) -> ast.AST:
        self.generic_visit(node)
        for clause in node.generators:
            clause.iter = _call("known", node, clause.iter, ast.Constant("made into a dict or a set"))
        return node

    visit_SetComp = visit_DictComp

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.BinOp(ast.Constant(str()), ast.Mod()):
                return _call("interpolated", node, node.left, node.right)
        return node

    def visit_Return(self, node: ast.Return) -> ast.AST:
        if node.value and hasattr(node, "is_condition"):
            node.value = self.condition(node.value)
            return node
        return self.generic_visit(node)

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        if node.exc:
            node.exc = _call("raised", node, self.visit(node.exc))
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        # Python refuses to annotate a nonlocal name.
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return self.visit(ast.copy_location(plain, node))

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        # `+=` changes a list in place. Looking at the target once more is safe unless that calls something.
        current = copy.deepcopy(node.target)
        current.ctx = ast.Load()
        self.generic_visit(node)
        if _has([current], ast.Call, ast.NamedExpr):
            return node
        if isinstance(current, ast.Subscript):
            return [_statement(_call("augmenting_item", node, current.value)), node]
        if isinstance(current, ast.Attribute):
            is_count = ast.Constant(isinstance(node.op, ast.Add | ast.Sub))
            operands = self.visit(current.value), ast.Constant(current.attr), is_count
            return [_statement(_call("augmenting_attribute", node, *operands)), node]
        return [_statement(_call("augmenting", node, current)), node]

    def visit_Try(self, node: ast.Try) -> ast.AST:
        self.generic_visit(node)
        if node.handlers:
            node.body = [ast.copy_location(ast.With([ast.withitem(_call("catching", node))], node.body), node)]
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        parts = [self.visit(part) for part in node.values]
        return _call("text", node, *parts)

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        spec = self.visit(node.format_spec) if node.format_spec else ast.Constant("")
        conversion = ast.Constant({-1: "", 97: "ascii", 114: "repr", 115: "str"}[node.conversion])
        return _call("formatted", node, self.visit(node.value), conversion, spec)

    def visit_Global(self, node: ast.stmt) -> ast.AST:
        return ast.copy_location(ast.Pass(), node)

    visit_Nonlocal = visit_Global

    def visit_FunctionDef(self, node: Any) -> ast.AST:
        rewrite(node)
        return node

    visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_AsyncFunctionDef = visit_ClassDef

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        pattern, node.pattern = node.pattern, ast.MatchAs()
        self.generic_visit(node)
        node.pattern = pattern
        return node

    def condition(self, node: ast.expr) -> ast.expr:
        """Convert an expression of which only the truth matters, so that `and` and `or` may join unlike operands."""
        if isinstance(node, ast.BoolOp) and not _has(node.values[1:], ast.NamedExpr):
            return self.chain(node, [_call("truth", node, self.condition(value)) for value in node.values])
        return self.visit(node)

    def chain(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        function = "and_" if isinstance(node.op, ast.And) else "or_"
        return (
            values[0] if len(values) == 1 else _call(function, node, values[0], _lambda(self.chain(node, values[1:])))
        )

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if _has(node.values[1:], ast.NamedExpr):  # In a lambda it would bind the lambda's own variable.
            return self.generic_visit(node)
        return self.chain(node, [self.visit(value) for value in node.values])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return _call("not_", node, self.condition(node.operand))
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if _has([node.body, node.orelse], ast.NamedExpr):
            return self.generic_visit(node)
        arms = _lambda(self.visit(node.body)), _lambda(self.visit(node.orelse))
        return _call("select", node, self.condition(node.test), *arms)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if _has(node.comparators, ast.NamedExpr):
            return self.generic_visit(node)
        relations = ast.Tuple([ast.Constant(type(op).__name__) for op in node.ops], ast.Load())
        operands = [_lambda(self.visit(operand)) for operand in node.comparators]
        return _call("compare", node, self.visit(node.left), relations, *operands)

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> ast.AST:
        if _has([node], ast.NamedExpr):
            return self.generic_visit(node)
        first, *others = node.generators
        nothing = ast.List([], ast.Load())
        items: ast.expr = ast.ListComp(node.elt, others) if others else ast.List([node.elt], ast.Load())
        for test in reversed(first.ifs):
            items = ast.IfExp(test, ast.copy_location(items, node), nothing)
        # The comprehension that is left runs once, only to unpack the item into its target.
        once = ast.comprehension(first.target, ast.List([_name("_jit_item")], ast.Load()), [], 0)
        each = ast.copy_location(ast.ListComp(self.visit(ast.copy_location(items, node)), [once]), node)
        function = "collect" if isinstance(node, ast.ListComp) else "generate"
        return _call(function, node, self.visit(first.iter), _lambda(each, "_jit_item"))

    visit_GeneratorExp = visit_ListComp

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        positional = [*self.function.args.posonlyargs, *self.function.args.args]
        match node:
            case ast.Call(ast.Name("super"), [], []) if positional:
                node.args = [_name("__class__"), _name(positional[0].arg)]
            case _:
                node.func = _call("call", node.func, node.func)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            return _call("attribute", node, node.value, ast.Constant(node.attr))
        node.value = _call("changing", node.value, node.value)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        node.value = _call("indexed" if isinstance(node.ctx, ast.Load) else "changing_item", node.value, node.value)
        return node
