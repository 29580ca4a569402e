"""Runs a graph on the generated kernels and on NumPy, and compares."""

import numpy as np
import pytest

from oarlock.backends.array import Array
from oarlock.backends.base import Options
from oarlock.backends.cpu import isa
from oarlock.backends.cpu.blueprint import draw_up
from oarlock.backends.cpu.executable import CpuExecutable
from oarlock.backends.reference import ReferenceExecutable
from oarlock.ir import dtypes, layout
from oarlock.ir.graph import Graph
from oarlock.ir.value import Value, placeholder


def _stand_in(name):
    """Return another CPU's vector width and tiles, in this CPU's instructions."""
    wanted = isa.KNOWN[name]
    dot = wanted.bfloat16_dot and "emulated"
    return isa.chosen()._replace(vector_bytes=wanted.vector_bytes, tile_rows=wanted.tile_rows, bfloat16_dot=dot)


TARGETS = isa.available() | {
    f"like_{name}": _stand_in(name) for name in ("avx512_bf16", "neon") if name not in isa.available()
}
each_isa = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
NO_PASSES = Options(False, False, False)


def array(values, order=None):
    values = np.asarray(values)
    return Array.from_numpy(values, layout.dense_spec(values.shape, dtypes.as_dtype(values.dtype), order))


def normal(*shape, order=None, dtype=np.float32):
    return array(np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype), order)


def trace(body, operands):
    inputs = [placeholder(x.spec if isinstance(x, Array) else type(x)) for x in operands]
    outputs = body(*inputs)
    return Graph(inputs, [outputs] if isinstance(outputs, Value) else outputs)


def run(body, *operands, target=None, options=Options(), donated=()):  # noqa: B008
    return [y.to_numpy() for y in CpuExecutable(draw_up(trace(body, operands), donated, options, target)).run(operands)]


def agree(body, *operands, target=None, tolerance=1e-5):
    """Assert that the kernels match the reference, and that the passes change no bit."""
    found = run(body, *operands, target=target)
    expected = ReferenceExecutable(trace(body, operands)).run(operands)
    for got, want in zip(found, [y.to_numpy() for y in expected], strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind in "iub":
            np.testing.assert_array_equal(got, want)
            continue
        got, want = got.astype(np.float64), want.astype(np.float64)
        np.testing.assert_allclose(got, want, tolerance, tolerance * np.abs(want[np.isfinite(want)]).max(initial=0))
    for got, plain in zip(found, run(body, *operands, target=target, options=NO_PASSES)):
        np.testing.assert_array_equal(got.astype(np.float64), plain.astype(np.float64))
