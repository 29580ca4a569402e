"""Complex numbers run on the CPU's kernels, as pairs of real ones."""

import numpy as np
import pytest

from oarlock import paddle
from oarlock.backends import select
from oarlock.backends.reference import ReferenceExecutable
from oarlock.core.recording import recorded

pytestmark = pytest.mark.skipif(select.device != "cpu", reason="this concerns the CPU's back end")
EXTREMES = np.array([0, 3 + 4j, -2j, 1e30 + 1e30j, 1e-30 - 1e-30j, np.inf, complex(1, -np.inf)], np.complex64)


def test_sizes_and_quotients_neither_overflow_nor_underflow():
    x = paddle.to_tensor(EXTREMES)
    np.testing.assert_allclose(x.abs().numpy(), np.abs(EXTREMES), rtol=1e-6)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(((1 + 2j) / x[1:]).numpy(), (1 + 2j) / EXTREMES[1:], rtol=1e-6)


@pytest.mark.parametrize("name", ["sqrt", "log", "sin", "cos", "sinh", "cosh", "exp", "power"])
def test_functions_match_numpy_in_each_quadrant_and_on_the_cut(name):
    values, more = np.array([3 + 4j, -1 + 2j, -2 - 1e-4j, 1 - 3j, -4, 0], np.complex64), [1.5 + 1j] * (name == "power")
    found = getattr(paddle, name.replace("power", "pow"))(paddle.to_tensor(values), *more)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found.numpy(), getattr(np, name)(values, *more), rtol=1e-5)


def test_a_step_with_a_spectrum_stays_off_numpy_and_keeps_its_bits(monkeypatch):
    monkeypatch.delattr(ReferenceExecutable, "run")
    conv, x, w = paddle.nn.Conv1D(2, 3, 3), paddle.randn([2, 2, 20]), paddle.randn([3, 4]) * (1 - 2j)

    def step():
        z = paddle.einsum("bct,cd->bdt", paddle.exp(conv(x) * 1j), w.conj())
        z = paddle.concat([z[:, ::-1], z.roll(1, -1)[[1, 0]] / z.sum(-1, keepdim=True)], 1)
        return z, paddle.grad(z.abs().sum(), conv.weight)[0]

    eager = step()
    with recorded():
        together = step()
    assert [y.tolist() for y in eager] == [y.tolist() for y in together]
