"""Comparing with results recorded from real Paddle.

A cases file has `CASES`, a dict of functions of a `Kit`. To record its results beside it, in data/, run
`python tests/paddle_results.py CASES_FILE` with PaddlePaddle 3.3.1.
"""

import multiprocessing
import runpy
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest


class Kit:
    """Seeded inputs for one case. Those from `weights` take gradients, which are compared too."""

    def __init__(self, paddle, name):
        self.paddle, self.rng, self.watched = paddle, np.random.RandomState(zlib.crc32(name.encode())), []

    def tensor(self, values, dtype="float32"):
        return self.paddle.to_tensor(np.asarray(values, dtype))

    def floats(self, *shape, low=-1, high=1):
        return self.tensor(self.rng.uniform(low, high, shape))

    def ints(self, *shape, high, dtype="int32"):
        return self.tensor(self.rng.randint(0, high, shape), dtype)

    def weights(self, *shape, **bounds):
        self.watched.append(self.floats(*shape, **bounds))
        self.watched[-1].stop_gradient = False
        return self.watched[-1]

    def results(self, case):
        outputs = _leaves(case(self))
        if self.watched:
            sum((y * self.floats(*y.shape)).sum() for y in outputs if not getattr(y, "stop_gradient", True)).backward()
        return [np.asarray(y) for y in (*outputs, *[x.grad for x in self.watched])]


def _leaves(result):
    if isinstance(result, list | tuple):
        return [leaf for part in result for leaf in _leaves(part)]
    return [] if result is None else [result]


def _store(path):
    return Path(path).parent / "data" / f"{Path(path).stem}.npz"


def matches_paddle(module):
    """Return a test of each of a module's cases. Give it a name that starts with `test_`."""
    from op_table import on_reference

    from oarlock import paddle

    @pytest.mark.parametrize("name", module.CASES)
    def test(name):
        with on_reference():
            found = Kit(paddle, name).results(module.CASES[name])
        with np.load(_store(module.__file__)) as stored:
            expected = [stored[key] for key in stored if key.rpartition(" ")[0] == name]
        assert [(y.shape, y.dtype) for y in found] == [(y.shape, y.dtype) for y in expected]
        for at, (got, want) in enumerate(zip(found, expected)):
            scale = np.abs(want.astype(complex)).max(initial=1e-3)
            np.testing.assert_allclose(got, want, 1e-4, 2e-5 * scale, err_msg=f"result {at}")

    return test


def _record(paddle, name, case, file):
    np.savez(file, **{f"{name} {at}": y for at, y in enumerate(Kit(paddle, name).results(case))})


if __name__ == "__main__":
    import paddle

    for path in sys.argv[1:]:
        arrays = {}
        for name, case in runpy.run_path(path)["CASES"].items():
            # In a child, because Paddle may crash.
            with tempfile.NamedTemporaryFile(suffix=".npz") as file:
                child = multiprocessing.get_context("fork").Process(
                    target=_record, args=(paddle, name, case, file.name)
                )
                child.start()
                child.join()
                if child.exitcode:
                    print(f"{name} is not recorded.", file=sys.stderr)
                else:
                    arrays |= np.load(file.name)
        np.savez_compressed(_store(path), **arrays)
