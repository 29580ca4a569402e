"""Compares a step on Oarlock, PaddlePaddle and PyTorch. Each rival needs the path of a Python that has it installed."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import report
from models import CASES

# PyTorch has no caching allocator on the CPU. Telling malloc to keep its pages gives it the same advantage.
KEEP_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}


def measure(python, runner, model, args):
    command = [python, Path(__file__).with_name("measure.py"), *runner.split(), model, str(args.seconds)]
    # Paddle uses one thread unless it is told otherwise.
    environment = {"OMP_NUM_THREADS": str(len(os.sched_getaffinity(0)))} | dict(os.environ)
    environment |= KEEP_PAGES if runner.startswith("torch") else {}
    try:
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=args.timeout)
    except subprocess.TimeoutExpired:
        print(f"  {runner:16} took over {args.timeout:.0f} s", flush=True)
        return None
    if done.returncode:
        print(f"  {runner:16} failed: {done.stderr.strip().splitlines()[-1:]}", flush=True)
        return None
    lap = report.Lap(**json.loads(done.stdout.splitlines()[-1]))
    print(
        f"  {runner:16} {lap.step * 1e3:10.2f} ms   first step {lap.first:6.2f} s   {lap.megabytes:5.0f} MB", flush=True
    )
    return lap


def race(pythons, model, args):
    """Return each runner's best lap. Rounds are interleaved, so that a slow spell of the machine hits all alike."""
    print(model, flush=True)
    best, running = {}, dict(pythons)
    for _ in range(args.rounds):
        for runner, python in list(running.items()):
            if (lap := measure(python, runner, model, args)) is None:
                del running[runner]
            else:
                best[runner] = min(lap, best.get(runner, lap), key=lambda each: each.step)
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--paddle", metavar="PYTHON")
    parser.add_argument("--torch", metavar="PYTHON")
    parser.add_argument("--torch-compile", action="store_true", help="also time torch.compile, with a C++ compiler")
    parser.add_argument("--seconds", type=float, default=2, help="the timed part of each process")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=400, help="the seconds that each process may take")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="also draw the results")
    args = parser.parse_args()
    pythons = {
        report.EAGER: sys.executable,
        report.COMPILED: sys.executable,
        report.PADDLE: args.paddle,
        report.TORCH: args.torch,
        report.TORCH_COMPILE: args.torch_compile and args.torch,
    }
    pythons = {runner: python for runner, python in pythons.items() if python}
    results = {model: race(pythons, model, args) for model in args.models}
    print(report.table(results))
    if args.chart:
        args.chart.write_text(report.chart(results))


if __name__ == "__main__":
    main()
