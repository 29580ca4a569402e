"""Saves each row of the tests' operator table as a model. `python operators.py FOLDER [NAME...]` works as `layers.py`
does, with a name for each file of rows. Rows that are random, or that Paddle has no operators for, are left out.

Paddle's predictor takes and gives complex numbers only as pairs of reals. A row that is refused on complex inputs is
tried again on their real parts.
"""

import importlib
import re
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np

TESTS = Path(__file__).resolve().parents[2] / "tests"
sys.path[:0] = [str(TESTS), str(TESTS / "ops")]

import op_table  # noqa: E402

from oarlock import paddle  # noqa: E402
from oarlock.capture import liveness  # noqa: E402


def as_pairs(x):
    return np.stack([x.real, x.imag], -1) if np.iscomplexobj(x) else x


def save(row, folder, precision):
    trial, static = op_table.Trial(row, precision).prepare(), paddle.static
    paddle.enable_static()
    try:
        with static.program_guard(program := static.Program(), static.Program()):
            fed = list(map(as_pairs, trial.arrays))
            xs = [static.data(f"x{at}", trial.declared_shape(x), x.dtype) for at, x in enumerate(fed)]
            given = [paddle.as_complex(x) if np.iscomplexobj(array) else x for x, array in zip(xs, trial.arrays)]
            ys = [y.as_real() if paddle.is_complex(y) else paddle.assign(y) for y in row.call(row.function, given)]
        is_for_training = str(program.clone(for_test=True)) != str(program)
        if not xs or not ys or is_for_training or any(map(liveness.is_random, program.global_block().walk())):
            return
        static.save_inference_model(folder / "model", xs, ys, program=program)
    finally:
        paddle.disable_static()
    groups = {"x": fed, "y": map(as_pairs, trial.results)}
    np.savez(folder / "io.npz", **{f"{role}{at}": x for role, group in groups.items() for at, x in enumerate(group)})


def main(folder, *names):
    warnings.filterwarnings("error", "(?s).*Real Paddle cannot")
    obstacles = set()
    for name in names or sorted(path.stem.removeprefix("test_") for path in (TESTS / "ops").glob("test_*.py")):
        tables = vars(importlib.import_module(f"test_{name}")).values()
        for at, row in enumerate(row for table in tables for row in getattr(table, "rows", ()) if row.traces):
            place = Path(folder, f"{name}-{at}-{re.sub(r'[^a-z0-9_]', '_', row.name)}")
            for precision in (op_table.single_precision, lambda x: op_table.single_precision(x).real):
                try:
                    save(row, place, precision)
                    break
                except UserWarning as warning:
                    obstacles.update(line.split()[0].strip(":") for line in str(warning).splitlines()[1:])
                    shutil.rmtree(place)
    print(f"Left out, because of: {', '.join(sorted(obstacles))}")


if __name__ == "__main__":
    main(*sys.argv[1:])
