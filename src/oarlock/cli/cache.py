"""`oarlock cache`: shows or clears the compiled kernels and plans on disk."""

import argparse
import os

from oarlock.backends.cpu import code_cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("show", "clear"), default="show")


def describe() -> str:
    folder, sizes = code_cache.directory(), [status.st_size for status, _ in code_cache.entries()]
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    warning = "" if nearest.is_dir() and os.access(nearest, os.W_OK) else " (not writable, so nothing is kept)"
    used = f"{sum(sizes) / 2**20:.1f} of {code_cache.LIMIT_BYTES >> 20} MiB"
    return f"{len(sizes)} kernels and plans, {used}, in {folder}{warning}"


def run(args: argparse.Namespace) -> int:
    if args.action == "clear":
        try:
            code_cache.trim(0)
        except OSError as error:
            raise SystemExit(f"oarlock cache: cannot remove {error.filename}: {error.strerror}.") from None
    print(describe())
    return 0
