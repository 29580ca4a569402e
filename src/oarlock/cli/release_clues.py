"""Signs, short of `paddle.fluid` itself, that a project was written for an old release of Paddle."""

from __future__ import annotations

import ast
import re
from pathlib import Path

_MEASURE = re.compile(r"loss|cost|acc(?![a-z])|accuracy", re.IGNORECASE)
_REDUCTIONS = ("mean", "sum", "max", "min")
_PIN = re.compile(rb"^[^#\n]*?\bpaddlepaddle(?:[-_]gpu)?[\w.,>= ]*?(==|<=|~=|<) *(\d+)(?:\.(\d+))?", re.MULTILINE)
# The first release that each of the imitated ones is too old for.
_ENDS = {"1.8": (2, 0), "2.4": (2, 5), "2.6": (3, 0)}


def pinned_release(folder: Path) -> tuple[str, Path] | None:
    """Return the old release that a project's list of requirements asks for, and that file."""
    lists = *sorted(folder.glob("requirements*.txt")), folder / "pyproject.toml", folder / "setup.py"
    for path in filter(Path.is_file, lists):
        if pin := _PIN.search(path.read_bytes()):
            newest = int(pin[2]), int(pin[3] or 0) - (pin[1] == b"<")
            return next(((release, path) for release, end in _ENDS.items() if newest < end), None)
    return None


def indexed_scalar(tree: ast.AST) -> int | None:
    """Return the first line with `loss.numpy()[0]`, also by way of a variable or a list. That fails since 2.5."""
    return min(filter(None, map(_indexed_in, filter(_is_scope, ast.walk(tree)))), default=None)


def _is_scope(node: ast.AST) -> bool:
    return isinstance(node, ast.Module | ast.FunctionDef)


def _indexed_in(scope: ast.AST) -> int | None:
    nodes = list(ast.iter_child_nodes(scope))
    for node in nodes:
        nodes += [] if _is_scope(node) else ast.iter_child_nodes(node)
    # What each variable holds: a scalar "tensor" or "array", or a list of "arrays".
    kinds: dict[str, str] = {}
    for _ in range(3):
        for node in nodes:
            if isinstance(node, ast.Assign):
                target, kind = node.targets[0], _kind(node.value, kinds)
            elif isinstance(node, ast.For | ast.comprehension) and isinstance(node.iter, ast.Name):
                target = node.target
                kind = "array" if kinds.get(node.iter.id) == "arrays" else _kind(node.iter, kinds)
            else:
                continue
            if isinstance(target, ast.Name) and kind and kinds.get(target.id, "tensor") == "tensor":
                kinds[target.id] = kind
    firsts = (node for node in nodes if isinstance(node, ast.Subscript) and getattr(node.slice, "value", None) == 0)
    return min((node.lineno for node in firsts if _kind(node.value, kinds) == "array"), default=None)


def _kind(node: ast.expr, kinds: dict[str, str]) -> str | None:
    match node:
        case ast.Name(id=name):
            return kinds.get(name) or ("tensor" if _MEASURE.search(name) else None)
        case ast.Call(func=ast.Attribute(value=owner, attr="numpy")):
            return "array" if _kind(owner, kinds) in ("tensor", "array") else None
        case ast.Call(func=ast.Attribute(attr=name), args=[], keywords=[]) if name in _REDUCTIONS:
            return "tensor"
        case ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(value=str(name))):
            return "tensor" if _MEASURE.search(name) else None
        case ast.ListComp(elt=element):
            return "arrays" if _kind(element, kinds) == "array" else None
    return None
