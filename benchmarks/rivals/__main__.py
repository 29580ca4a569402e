"""Compares a step on Oarlock, PaddlePaddle and PyTorch. Each rival needs the path of a Python that has it installed."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from models import CASES

# PyTorch has no caching allocator on the CPU. Telling malloc to keep its pages gives it the same advantage.
KEEP_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}


def measure(python, framework, mode, model, seconds):
    command = [python, Path(__file__).with_name("measure.py"), framework, mode, model, str(seconds)]
    done = subprocess.run(
        command, env=os.environ | (KEEP_PAGES if framework == "torch" else {}), capture_output=True, text=True
    )
    if done.returncode:
        print(f"  {framework + ' ' + mode:16} failed: {done.stderr.strip().splitlines()[-1:]}")
        return None
    step, first, megabytes = json.loads(done.stdout.splitlines()[-1])
    print(
        f"  {framework + ' ' + mode:16} {step * 1e3:10.2f} ms   first step {first:6.2f} s   {megabytes:5.0f} MB",
        flush=True,
    )
    return step


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--paddle", metavar="PYTHON")
    parser.add_argument("--torch", metavar="PYTHON")
    parser.add_argument(
        "--torch-compile", action="store_true", help="also time torch.compile, which needs a C++ compiler"
    )
    parser.add_argument("--seconds", type=float, default=2)
    args = parser.parse_args()
    runners = [
        (sys.executable, "oarlock", "eager"),
        (sys.executable, "oarlock", "fit"),
        (args.paddle, "paddle", "eager"),
    ]
    runners += [(args.torch, "torch", "eager"), (args.torch_compile and args.torch, "torch", "compile")]
    ratios = []
    for model in args.models:
        print(model, flush=True)
        eager, compiled, *rivals = [
            python and measure(python, *runner, model, args.seconds) for python, *runner in runners
        ]
        if eager and compiled and any(rivals[:2]):
            ratios.append((min(filter(None, rivals[:2])) / eager, min(filter(None, rivals)) / compiled))
            print("  against the fastest rival: eager {:.2f}x, compiled {:.2f}x".format(*ratios[-1]))
    if ratios:
        print("Geometric mean: eager {:.2f}x, compiled {:.2f}x".format(*map(statistics.geometric_mean, zip(*ratios))))


if __name__ == "__main__":
    main()
