"""Has real Paddle 2 or 3 save each row of the tests' operator table as a model, with the outputs that it computes.
`python their_operators.py FOLDER [NAME...]` works as `operators.py` does. Rows that Paddle cannot save are left out, as
are those that are random, complex, or not the same in its dynamic and static modes.
"""

import importlib.util
import os
import re
import shutil
import sys
import types
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import paddle

TESTS = Path(__file__).resolve().parents[2] / "tests"


class StandIns:
    """Makes `oarlock.paddle` real Paddle, and mocks what else the table imports and Paddle's Python lacks."""

    def find_spec(self, name, *_):
        is_ours = name.partition(".")[0] in ("oarlock", "pytest", "scipy", "ml_dtypes", "hypothesis")
        return importlib.util.spec_from_loader(name, self, is_package=True) if is_ours else None

    def create_module(self, spec):
        module = types.ModuleType(spec.name)
        module.__getattr__ = lambda name: self.attribute(spec.name, name)
        return module

    def exec_module(self, module):
        pass

    def attribute(self, home, name):
        if name.startswith("__"):
            raise AttributeError(name)
        found = paddle if f"{home}.{name}".startswith("oarlock.paddle") else None
        for part in f"{home}.{name}".split(".")[2:]:
            found = getattr(found, part, None)
        if isinstance(found, types.ModuleType):
            return self.create_module(types.SimpleNamespace(name=f"{home}.{name}"))
        return mock.MagicMock(__name__=name) if found is None else found


def save(row, folder, single_precision):
    rng = np.random.default_rng(zlib.crc32(row.name.encode()))
    arrays = [single_precision(np.asarray(x.draw(rng))) for x in row.inputs()]
    paddle.disable_static()
    eager = [y.numpy() for y in row.call(row.function, list(map(paddle.to_tensor, arrays)))]
    paddle.enable_static()
    with paddle.static.program_guard(program := paddle.static.Program(), paddle.static.Program()):
        xs = [paddle.static.data(f"x{at}", x.shape, x.dtype.name) for at, x in enumerate(arrays)]
        ys = list(map(paddle.assign, row.call(row.function, xs)))
    fed, executor = {f"x{at}": x for at, x in enumerate(arrays)}, paddle.static.Executor()
    paddle.static.save_inference_model(str(folder / "model"), xs, ys, executor, program=program)
    program, names, ys = paddle.static.load_inference_model(str(folder / "model"), executor)
    found = executor.run(program, {name: fed[name] for name in names}, ys)
    assert xs and ys and not any(map(np.iscomplexobj, arrays + found))
    assert all(np.allclose(a, b, 1e-4, 1e-5, True) and a.size == b.size for a, b in zip(found, eager))
    np.savez(folder / "io.npz", **fed, **{f"y{at}": y for at, y in enumerate(found)})


def main(folder, *names):
    paddle.disable_signal_handler()
    sys.meta_path.insert(0, StandIns())
    importlib.import_module("pytest").mark = types.SimpleNamespace(parametrize=lambda *_, **__: lambda test: test)
    sys.path[:0] = [str(TESTS), str(TESTS / "ops")]
    single_precision = importlib.import_module("op_table").single_precision
    for name in names or sorted(path.stem.removeprefix("test_") for path in (TESTS / "ops").glob("test_*.py")):
        tables = vars(importlib.import_module(f"test_{name}")).values()
        rows = [row for table in tables if isinstance(table, types.FunctionType) for row in getattr(table, "rows", ())]
        for at, row in enumerate(rows):
            place = Path(folder, f"{name}-{at}-{re.sub(r'[^a-z0-9_]', '_', row.name)}")
            if row.traces and row.reference is not None:
                if not os.fork():  # Some rows crash Paddle.
                    try:
                        save(row, place, single_precision)
                    finally:
                        os._exit(0)
                os.wait()
            if not (place / "io.npz").exists():
                shutil.rmtree(place, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
