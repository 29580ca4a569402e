"""Injects faults and counts the harm. Usage: python benchmarks/faults [--scale 0.1] [--seed N] [CHECK ...]"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

import calls
import company
import files
import fits
import growth
import parsers

# Each check takes a folder, a count and a generator, and returns how many trials did harm, and a remark.
CHECKS = {
    "killed-saves": (files.killed_saves, 200),
    "full-disk": (files.full_disk, 200),
    "flipped-bits": (files.flipped_bits, 1000),
    "fuzzed-files": (parsers.fuzzed_files, 15_000),
    "killed-fits": (fits.killed_fits, 20),
    "stopped-fits": (fits.stopped_fits, 20),
    "slow-fits": (fits.stopped_slow_fits, 5),
    "bad-calls": (calls.bad_calls, 5000),
    "steps": (growth.many_steps, 100_000),
    "shapes": (growth.many_shapes, 5000),
    "busy-machine": (company.busy_machine, 5),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"any of {', '.join(CHECKS)} (default: all)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of trials")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if unknown := set(args.checks) - CHECKS.keys():
        parser.error(f"there is no check called {unknown.pop()}")
    total = 0
    for name in args.checks or CHECKS:
        check, count = CHECKS[name]
        count = max(round(count * args.scale), 1)
        with tempfile.TemporaryDirectory() as folder:
            failures, remark = check(Path(folder), count, random.Random(args.seed))
        print(f"{name:14}{count:8,} trials{failures:5} failed   {remark}", flush=True)
        total += failures
    return int(total > 0)


sys.exit(main())
