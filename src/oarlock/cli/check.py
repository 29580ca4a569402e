"""`oarlock check`: list the Paddle names that a project uses and Oarlock lacks, without running the project."""

from __future__ import annotations

import argparse
import ast
import contextlib
import functools
import importlib
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from oarlock import paddle
from oarlock.cli import dialect, release_clues
from oarlock.paddle import _release


class _Source(NamedTuple):
    path: Path
    uses: list[dialect.Use]
    # Dotted names that the project itself adds to Paddle, by assigning to them.
    defined: set[str]
    # The first line that indexes a scalar.
    indexed_scalar: int | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a Python file, or a folder of them")


def run(args: argparse.Namespace) -> int:
    """Return 0 if nothing that the project needs is missing, 1 if something is, and 2 if it was not all read."""
    sources, unread = [], 0
    for path in dict.fromkeys(file for given in args.paths for file in _python_files(given)):
        try:
            sources.append(_read(path))
        except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
            print(f"oarlock check: cannot read {path}: {getattr(error, 'strerror', None) or error}", file=sys.stderr)
            unread += 1
    if not sources:
        print("oarlock check: no Python file was read.", file=sys.stderr)
        return 2
    defined, lacking = {name for source in sources for name in source.defined}, set()
    for source in sources:
        gaps = {(use.line, gap, use.optional) for use in source.uses if (gap := first_missing(use.name))}
        for line, name, optional in sorted(gaps):
            if name not in defined:
                print(f"{source.path}:{line}: {name}" + (" (optional)" if optional else ""))
                lacking.update([] if optional else [name])
    used = {use.name for source in sources for use in source.uses}
    print(f"{len(sources)} file(s) use {len(used)} of Paddle's names. Oarlock lacks {len(lacking)} that they need.")
    print(_advice(sources, args.paths))
    return 2 if unread else int(bool(lacking))


def _python_files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, children, files in os.walk(path):
        children[:] = sorted(c for c in children if c[0] != "." and not Path(folder, c, "pyvenv.cfg").exists())
        yield from (file for name in sorted(files) if name.endswith(".py") and (file := Path(folder, name)).is_file())


def _read(path: Path) -> _Source:
    text = path.read_bytes()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree = ast.parse(text, path.name)
    nodes = ast.walk(tree)
    stores = {(n.lineno, n.attr) for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)}
    uses = [use for use in dialect.uses(text, ()) if use.name.startswith("paddle.")]
    defined = {use.name for use in uses if (use.line, use.name.rpartition(".")[2]) in stores}
    return _Source(path, uses, defined, release_clues.indexed_scalar(tree) if b".numpy()" in text else None)


@functools.cache
def first_missing(name: str) -> str | None:
    """Return the shortest start of a dotted name that Oarlock lacks, or None if it has the whole name."""
    holder: Any = paddle
    parts = name.removesuffix(".*").split(".")
    for depth in range(1, len(parts)):
        try:
            holder = _child(holder, ".".join(["oarlock", *parts[:depth]]), parts[depth])
        except (AttributeError, ImportError):
            # Only modules and classes are sure to have all their attributes before the program runs.
            return ".".join(parts[: depth + 1]) if isinstance(holder, ModuleType | type) else None
    return None


def _child(holder: Any, path: str, name: str) -> Any:
    if hasattr(holder, name):
        return getattr(holder, name)
    if hasattr(sys.modules.get(path), name):  # A function can hide the module of the same name.
        return getattr(sys.modules[path], name)
    if name.startswith("__"):  # Importing a `__main__` would run it.
        raise AttributeError(name)
    return importlib.import_module(f"{path}.{name}")


def _advice(sources: list[_Source], roots: list[Path]) -> str:
    for root in filter(Path.is_dir, roots):
        with contextlib.suppress(OSError):
            if pin := release_clues.pinned_release(root):
                return "Run it with --paddle {}: {} asks for such a release.".format(*pin)
    needed = [(source.path, use) for source in sources for use in source.uses if not use.optional]
    for path, use in needed:
        if use.name.split(".")[1] == "fluid":
            release = dialect.choose({use.name for _, use in needed})
            return f"Run it with --paddle {release}: {path}:{use.line} uses paddle.fluid."
    for source in sources:
        if line := source.indexed_scalar:
            return f"Run it with --paddle 2.4: {source.path}:{line} indexes a scalar, which later releases refuse."
    return f"Run it with --paddle {_release.DEFAULT}, the default."
