"""From a function to its syntax, and from the converted syntax back to a function with the same file and lines."""

from __future__ import annotations

import ast
import copy
import dis
import functools
import itertools
import linecache
import types
from collections.abc import Callable
from typing import Any

from oarlock.capture.convert.rewrite import RUNTIME, rewrite


def converted(function: Any, runtime: types.ModuleType) -> Callable[..., Any]:
    """Return the converted form of a plain function, or the function itself if its source cannot be found."""
    original = function.__code__
    if RUNTIME in original.co_freevars:
        return function
    linecache.lazycache(original.co_filename, function.__globals__)
    code = _compiled(original, original.co_filename, _class_name(function))
    if code is None:
        return function
    cells = dict(zip(original.co_freevars, function.__closure__ or ())) | {RUNTIME: types.CellType(runtime)}
    closure = tuple(cells[name] for name in code.co_freevars)
    result = types.FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


def converted_source(function: Any) -> str:
    tree = _converted_tree(function.__code__, _class_name(function))
    if tree is None:
        raise OSError(f"the source of {function.__qualname__} cannot be found.")
    return ast.unparse(tree)


def _class_name(function: Any) -> str:
    path = getattr(function.__code__, "co_qualname", function.__qualname__).split(".")
    classes = [name for name, inner in itertools.pairwise(path) if "<locals>" not in (name, inner)]
    return classes[-1].lstrip("_") if classes else ""


@functools.lru_cache(maxsize=2048)
def _compiled(original: types.CodeType, filename: str, class_name: str) -> types.CodeType | None:
    """Equal code from two files compares equal, so the file is part of the key."""
    tree = _converted_tree(original, class_name)
    if tree is None:
        return None
    # An enclosing function gives the free variables somewhere to come from.
    module: Any = ast.parse(f"def _jit_outer({', '.join([RUNTIME, *original.co_freevars])}): pass")
    if isinstance(tree, ast.FunctionDef):
        tree.name = "_jit_function"  # Under its own name it would hide the global that a recursive call means.
    module.body[0].body = [tree if isinstance(tree, ast.stmt) else ast.Expr(tree)]
    code = compile(ast.fix_missing_locations(module), filename, "exec", dont_inherit=True)
    [outer] = _inner_code(code)
    [inner] = _inner_code(outer)
    return _renamed(inner, original.co_name)


def _inner_code(code: types.CodeType) -> list[types.CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]


def _renamed(code: types.CodeType, name: str) -> types.CodeType:
    """Make tracebacks show the user's function where they would show one of its blocks."""
    name = name if code.co_name.startswith("_jit_") else code.co_name
    constants = [_renamed(c, name) if isinstance(c, types.CodeType) else c for c in code.co_consts]
    return code.replace(co_name=name, co_consts=tuple(constants))


def _converted_tree(code: types.CodeType, class_name: str) -> ast.FunctionDef | ast.Lambda | None:
    tree = copy.deepcopy(_definition(code))
    if tree is None:
        return None
    # The function object already has its defaults, and its decorators have been applied.
    arguments = tree.args
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if isinstance(tree, ast.FunctionDef):
        tree.decorator_list, tree.returns = [], None
    if class_name:
        _mangle(tree, class_name)
    rewrite(tree)
    return ast.fix_missing_locations(tree)


@functools.lru_cache(maxsize=16)
def _functions_in(text: str) -> list[ast.FunctionDef | ast.Lambda]:
    try:
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef | ast.Lambda)]
    except SyntaxError:
        return []


def _definition(code: types.CodeType) -> ast.FunctionDef | ast.Lambda | None:
    count = code.co_argcount
    found = [
        node
        for node in _functions_in("".join(linecache.getlines(code.co_filename)))
        if min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) == code.co_firstlineno
        and getattr(node, "name", "<lambda>") == code.co_name
        and len(node.args.posonlyargs + node.args.args) == count
    ]
    if len(found) > 1 and hasattr(code, "co_positions"):
        # Of the lambdas on one line, it is the innermost one that covers all of the code.
        return next((node for node in reversed(found) if _covers(node, code)), None)
    return found[0] if len(found) == 1 else None


def _covers(node: Any, code: types.CodeType) -> bool:
    body = node.body
    spans: list[Any] = [
        step.positions for step in dis.get_instructions(code) if not step.opname.startswith(("RESUME", "RETURN"))
    ]
    return all(
        (body.lineno, body.col_offset) <= (line, column) and (end_line, end) <= (body.end_lineno, body.end_col_offset)
        for line, end_line, column, end in spans
        if end
    )


def _mangle(tree: ast.AST, class_name: str) -> None:
    """Spell private names as the class body did, since the function is compiled outside it."""
    fields = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg"}
    for node in ast.walk(tree):
        name = getattr(node, field) if (field := fields.get(type(node))) else ""
        if field and name.startswith("__") and not name.endswith("__"):
            setattr(node, field, f"_{class_name}{name}")
