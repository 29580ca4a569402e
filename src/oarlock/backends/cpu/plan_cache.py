"""Plans of large graphs on disk, beside their kernels. For a deep network, planning is most of a warm first step.

A plan is found by its graph and by all that planning reads: the CPU, the planner's source and its settings.
"""

from __future__ import annotations

import functools
import hashlib
import io
import pickle
import sys
import time
from pathlib import Path
from typing import Any

from oarlock.backends.base import Options
from oarlock.backends.cpu import blueprint, code_cache, isa, llvm
from oarlock.backends.cpu.blueprint import Blueprint
from oarlock.backends.cpu.pool import Pool
from oarlock.ir import debug, dims, origins
from oarlock.ir.graph import Graph

# Smaller graphs are planned in a few hundredths of a second.
LEAST_NODES = 1000
_PACKAGES = ("oarlock.ir.", "oarlock.passes.", "oarlock.backends.cpu.")
# Source that changed later than this may not be what was imported.
_SETTLED_BY = time.time() - 30
# Sizes lie below these words, and the bits of floats above.
_LIKE_ADDRESSES = range(1 << 36, 1 << 52)


def draw_up(graph: Graph, donated: tuple[int, ...], options: Options) -> Blueprint:
    is_plain = not (dims.is_generalising() or debug.level or origins.are_kept())
    key = _key(graph, donated, options) if is_plain and len(graph.nodes) >= LEAST_NODES else None
    if key is None:
        return blueprint.draw_up(graph, donated, options)
    if (content := code_cache.read(key)) and (found := _linked(*pickle.loads(content))):
        return found
    made = blueprint.draw_up(graph, donated, options)
    words = {*made.table, *(made.prelude.table if made.prelude else ())}
    if all(word in code_cache.loaded for word in words if word in _LIKE_ADDRESSES):
        kernels = {word: code_cache.loaded[word] for word in words if word in code_cache.loaded}
        # Launches of one kernel share its description, which would otherwise be most of the file.
        kinds: dict[Any, Any] = {}
        subjects = [subject._replace(kind=kinds.setdefault(subject.kind, subject.kind)) for subject in made.subjects]
        code_cache.write(key, pickle.dumps((made._replace(subjects=subjects), kernels)))
    return made


def _linked(stored: Blueprint, kernels: dict[int, tuple[str, str]]) -> Blueprint | None:
    """Put this process's addresses in place of those that the kernels had. Return None if one is no longer kept."""
    moved = {old: code_cache.load_by_key(key, (name,)) for old, (key, name) in kernels.items()}
    addresses = {old: new[0] for old, new in moved.items() if new}
    if len(addresses) < len(kernels):
        return None
    prelude = stored.prelude and _linked(stored.prelude, kernels)
    return stored._replace(table=list(map(addresses.get, stored.table, stored.table)), prelude=prelude)


class _Describer(pickle.Pickler):
    """Writes equal graphs as equal bytes."""

    def reducer_override(self, graph: Any) -> Any:
        if not isinstance(graph, Graph):
            return NotImplemented
        values = *graph.inputs, *graph.nodes
        number = {value: at for at, value in enumerate(values)}.get
        rows = [(x.prim, [*map(number, x.inputs)], x.attrs, x.shape, x.dtype.name, x.strides, x.weak) for x in values]
        return tuple, ([rows, len(graph.inputs), [*map(number, graph.outputs)], [*map(number, graph.checks)]],)


def _key(graph: Graph, donated: tuple[int, ...], options: Options) -> str | None:
    if (source := _source_digest()) is None:
        return None
    settings = [
        (name, variable, value)
        for name, module in sorted(sys.modules.copy().items())
        if name.startswith(_PACKAGES) and name != __name__
        for variable, value in vars(module).items()
        if type(value) in (bool, int, float)
    ]
    machine = repr(isa.chosen()), isa.level2_bytes(), Pool.threads, llvm.version(), sys.version
    describer = _Describer(text := io.BytesIO())
    describer.fast = True  # Otherwise the bytes would depend on which equal objects are the same object.
    try:
        describer.dump((source, settings, machine, donated, options, graph))
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
    return hashlib.sha256(text.getvalue()).hexdigest()


@functools.cache
def _source_digest() -> bytes | None:
    root = Path(__file__).parents[3]
    files = sorted(file for package in _PACKAGES for file in root.joinpath(*package.split(".")).glob("*.py"))
    try:
        source = b"".join([file.read_bytes() for file in files])
        is_settled = all(file.stat().st_mtime < _SETTLED_BY for file in files)
    except OSError:
        return None
    return hashlib.sha256(source).digest() if files and is_settled else None
