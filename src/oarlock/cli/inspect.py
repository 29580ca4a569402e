"""`oarlock inspect`: show what a checkpoint or a saved model holds, without running anything in it."""

from __future__ import annotations

import argparse
import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from oarlock import paddle
from oarlock.capture import liveness
from oarlock.formats import envelope, exported_weights, paddle_program, program_file
from oarlock.formats.program_desc.model import REFUSAL
from oarlock.formats.reader import naming
from oarlock.paddle.static import model_files
from oarlock.paddle.static.io import feed_names

_SHOWN = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="FILE", help="a checkpoint, or a model's file, prefix or folder")
    parser.add_argument("--all", action="store_true", help=f"list every tensor, and not only the first {_SHOWN}")


def run(args: argparse.Namespace) -> int:
    """Return 0 if the file can be used, 1 for a model that Oarlock cannot run, and 2 if it cannot be read."""
    path = args.path.with_suffix("") if args.path.suffix == ".pdiparams" else args.path
    try:
        files = None if path.suffix in (".pdparams", ".pdopt") else exported_weights.find(path)
        return _show_checkpoint(path, args.all) if files is None else _show_model(files, args.all)
    except (ValueError, OSError) as error:
        print(f"oarlock inspect: {_printable(error)}", file=sys.stderr)
        return 2


def _printable(text: object) -> str:
    """Names come from the file, and must not be able to steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def _section(title: str, rows: Iterable[str], limit: int | None = None) -> None:
    listed = list(rows)
    print(f"{title}:")
    for row in listed[:limit]:
        print(f"  {_printable(row)}")
    if limit is not None and len(listed) > limit:
        print(f"  ... and {len(listed) - limit} more (--all lists them)")


def _row(name: str, x: Any) -> str:
    levels = getattr(x, "lod_level", 0)
    return f"{name}  {getattr(x.dtype, 'name', x.dtype)}{list(x.shape)}" + (f"  lod_level={levels}" if levels else "")


def _show_tensors(title: str, arrays: Mapping[str, np.ndarray], everything: bool) -> None:
    count, size = sum(math.prod(x.shape) for x in arrays.values()), sum(x.nbytes for x in arrays.values())
    rows = (_row(name, x) for name, x in arrays.items())
    _section(
        f"{title} ({len(arrays)} tensors, {count:,} numbers, {size:,} bytes)", rows, None if everything else _SHOWN
    )


def _entries(value: Any, name: str, seen: dict[int, str]) -> Iterator[tuple[str, Any]]:
    """A container is listed only once, since a small file can share one a million million times."""
    items = vars(value) if isinstance(value, argparse.Namespace) else value
    if not isinstance(items, dict | list | tuple):
        yield name or "value", value
    elif items and seen.setdefault(id(value), name) != name:
        yield name, f"the same as {seen[id(value)]}"
    else:
        for key, item in items.items() if isinstance(items, dict) else enumerate(items):
            yield from _entries(item, f"{name}/{key}" if name else str(key), seen)


def _show_checkpoint(path: Path, everything: bool) -> int:
    entries = dict(_entries(paddle.load(path, return_numpy=True), "", {}))
    with open(path, "rb") as file:
        head = file.read(32)
    kind = "pickle" if head[:1] in b"\x80(}]c" else "binary tensor" if head[:4] == bytes(4) else "safetensors"
    print(f"format: checkpoint ({kind}{', sealed by Oarlock' * (b'oarlock' in head)})")
    arrays = {name: x for name, x in entries.items() if isinstance(x, np.ndarray)}
    _show_tensors("tensors", arrays, everything)
    if others := [f"{name} = {x!r:.80}" for name, x in entries.items() if name not in arrays]:
        _section("other values", others, None if everything else _SHOWN)
    return 0


def _paddles_verdict(theirs: bytes | None) -> str:
    if theirs is None:
        return "no, because it holds only Oarlock's operators"
    refusals = [op.type for op in paddle_program.read(theirs).block.ops if op.type.startswith(REFUSAL)]
    return f"no, because of:{refusals[0].removeprefix(REFUSAL)}" if refusals else "yes"


def _show_model(files: exported_weights.Files, everything: bool) -> int:
    with naming(files.program), exported_weights.trusting():
        data, weights = exported_weights.read_model(files)
    try:
        program, problem = model_files.load_model(files).program, None
    except ValueError as error:
        program, problem = None, error
    ours, theirs = envelope.split(data)
    inputs: dict[str, Any] = {}
    outputs: dict[str, Any] = {}
    types: Counter[str] = Counter()
    if ours is None:
        described = paddle_program.read(data)
        writer = ".".join(map(str, described.release)) if any(described.release) else "(release not recorded)"
        print(f"format: {'PIR' if described.is_pir else 'ProgramDesc'} model, written by Paddle {writer}")
        pairs = [(name, name) for name in described.feeds], described.fetches
        inputs, outputs = ({name: described.vars[v] for name, v in group if v in described.vars} for group in pairs)
        types.update(op.type for op in described.block.walk())
    else:
        print(f"format: Oarlock program, version {program_file.ProgramFile(ours).version}")
        if program is not None:
            inputs = {x.name: x for x in program.inputs if x.name in feed_names(program)}
            outputs = {y.name: y for y in liveness.tensors_in(program.outputs)}
            types.update(op.type for op in program.global_block().walk())
    for title, variables in (("inputs", inputs), ("outputs", outputs)):
        _section(title, [_row(name, x) for name, x in variables.items()])
    _section(f"operators ({types.total()})", [f"{name}  {count}" for name, count in types.most_common()])
    _show_tensors("parameters", {weight.key: weight.array for weight in weights}, everything)
    print(f"runs here: {'yes' if problem is None else f'no, {_printable(problem)}'}")
    if ours is not None:
        print(f"runs in Paddle: {_printable(_paddles_verdict(theirs))}")
    return int(problem is not None)
