"""Guesses from a program's source, without running it, whether it was written for an old release of Paddle."""

import ast
import os
import warnings
import zipfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# Bounds the delay before a program starts; modules nearest to the script are read first.
_MAX_FILES = 200
# fmt: off
_NAMES_IN_1_8 = {
    "__version__", "batch", "compat", "complex", "dataset", "distributed", "fluid", "incubate", "manual_seed",
    "reader", "sysconfig", "utils", "version",
}
# fmt: on

_File = Path | zipfile.Path


class Guess(NamedTuple):
    """A release, and the file that called for it."""

    release: str
    witness: str


class _Module(NamedTuple):
    file: _File
    package: tuple[str, ...] = ()


class Use(NamedTuple):
    """A dotted name that a module imports or mentions."""

    name: str
    is_import: bool
    in_function: bool
    optional: bool  # under a `try` that handles failure, or a test of the version
    line: int


def guess_release(kind: str, target: str) -> Guess | None:
    """Return the release for a "script", a module ("m") or code ("c"), or None if it does not need `paddle.fluid`."""
    roots: list[_File] = [Path(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    queue: deque[_Module] = deque()
    if kind == "script":
        script = Path(os.path.realpath(target))
        if os.path.isdir(script) or (os.path.isfile(script) and zipfile.is_zipfile(script)):
            roots.insert(0, script if script.is_dir() else zipfile.Path(script))
            queue.extend(_local_modules("__main__", roots))
        elif os.path.isfile(script):  # not a pipe, which reading would empty
            # Scripts in a project's tools/ folder commonly add its root to sys.path.
            roots = [script.parent, *roots, Path(), script.parent.parent]
            queue.append(_Module(script))
    else:
        roots.insert(0, Path())
    if kind == "m":
        queue.extend(_local_modules(f"{target}.__main__", roots))
    entries = {str(module.file) for module in queue}
    seen = set(entries)
    names: set[str] = set()
    witness = None

    def scan(source: str | bytes, package: tuple[str, ...], label: str, is_entry: bool) -> None:
        nonlocal witness
        for use in uses(source, package):
            # A helper's function that imports fluid may well serve some other script.
            if use.optional or (use.in_function and use.is_import and not is_entry):
                continue
            if use.name.startswith("paddle."):
                names.add(use.name)
                if use.name.split(".")[1] == "fluid" and (is_entry or not use.in_function):
                    witness = witness or label
            elif use.is_import:
                for module in _local_modules(use.name, roots):
                    if str(module.file) not in seen and len(seen) < _MAX_FILES:
                        seen.add(str(module.file))
                        queue.append(module)

    if kind == "c":
        scan(target, (), "the code", is_entry=True)
    while queue:
        file, package = queue.popleft()
        try:
            source = file.read_bytes()
        except (OSError, zipfile.BadZipFile):
            continue  # Python reports it, if it matters.
        scan(source, package, file.name, str(file) in entries)
    return Guess(choose(names), witness) if witness else None


def choose(names: set[str]) -> str:
    """Pick between the last release that starts in static mode and the last that has all of fluid."""
    words = {word for name in names for word in name.split(".")}
    if words & {"enable_static", "disable_static"}:
        return "2.4"
    if names & {"paddle.fluid.data", "paddle.fluid.layers.data"}:
        return "1.8"
    if any(name.split(".")[1] not in _NAMES_IN_1_8 for name in names):
        return "2.4"
    assumes_dygraph = "to_variable" in words and not words & {"guard", "enable_dygraph", "enable_imperative"}
    return "2.4" if assumes_dygraph else "1.8"


def _local_modules(name: str, roots: list[_File]) -> list[_Module]:
    """Return the source files under `roots` that importing the dotted name would run."""
    parts = name.split(".")
    for folder in roots if parts[0] not in ("paddle", "oarlock") else []:
        found = []
        for depth, part in enumerate(parts):
            if _is_file(folder / part / "__init__.py"):
                found.append(_Module(folder / part / "__init__.py", tuple(parts[: depth + 1])))
            elif _is_file(folder / f"{part}.py"):
                found.append(_Module(folder / f"{part}.py", tuple(parts[:depth])))
                break
            folder = folder / part
        if found:
            return found
    return []


def _is_file(file: _File) -> bool:
    return os.path.isfile(file) if isinstance(file, Path) else file.exists() and file.is_file()


def uses(source: str | bytes, package: tuple[str, ...]) -> Iterator[Use]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python will warn of the same things itself.
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    bound: dict[str, str] = {}
    pending: list[tuple[ast.AST, bool, bool]] = [(tree, False, False)]
    while pending:
        node, in_function, optional = pending.pop()
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                bound[alias.asname or top] = alias.name if alias.asname else top
                yield Use(alias.name, True, in_function, optional, node.lineno)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            for alias in node.names:
                name = ".".join([*base, *filter(None, [node.module]), alias.name])
                bound[alias.asname or alias.name] = name
                yield Use(name, True, in_function, optional, node.lineno)
        elif isinstance(node, ast.Attribute) and (dotted := _dotted(node)):
            origin = bound.get(dotted[0], "")
            if origin.partition(".")[0] == "paddle":
                yield Use(".".join([origin, *dotted[1:]]), False, in_function, optional, node.lineno)
        else:
            in_function |= isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
            optional |= _is_optional(node)
            pending.extend((child, in_function, optional) for child in reversed(list(ast.iter_child_nodes(node))))


def _dotted(node: ast.expr) -> list[str]:
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return [node.id, *reversed(parts)] if isinstance(node, ast.Name) else []


def _is_optional(node: ast.AST) -> bool:
    """Tell whether the node tries alternatives, as code written for several releases does."""
    if isinstance(node, ast.Try):
        return any(isinstance(inner, ast.Import | ast.ImportFrom) for inner in node.body) and any(
            not isinstance(handler.body[-1], ast.Raise) for handler in node.handlers
        )
    if isinstance(node, ast.If | ast.IfExp):
        return any(word in ast.unparse(node.test).lower() for word in ("version", "hasattr"))
    return False
