"""Skipping the zeros in a product's first operand changes no bit."""

import ml_dtypes
import numpy as np
import pytest
from graph_kit import TARGETS, agree, array, normal, run

from oarlock.backends.cpu import isa, launch, tiling
from oarlock.backends.cpu.builder import Function
from oarlock.backends.cpu.tile_kernel import read_strip
from oarlock.ir import dtypes, layout, prims

SKIPPING = {name: target._replace(sparse_from=0.35, bfloat16_dot=None) for name, target in TARGETS.items()}
SKIPPING |= {
    f"{name}_{size}k": target._replace(level1_bytes=size << 10)
    for name, target in SKIPPING.items()
    for size in (32, 48)
    if target.vector_bytes == 64 and target.level1_bytes != size << 10
}
each_isa = pytest.mark.parametrize("target", SKIPPING.values(), ids=SKIPPING)
ORDERS = None, (1, 0)


def mostly_zeros(*shape, order=None, dtype=np.float32, least=0.5):
    values = np.random.default_rng(sum(shape)).standard_normal(shape)
    return array(np.where(values > least, values, np.copysign(0, values + 0.5)).astype(dtype), order)


def assert_same_bits(body, *operands, target):
    dense = run(body, *operands, target=target._replace(sparse_from=None))
    for got, want in zip(run(body, *operands, target=target), dense, strict=True):
        np.testing.assert_array_equal(got, want)
        np.testing.assert_array_equal(np.signbit(got)[got == 0], np.signbit(want)[want == 0])


@launch.compiled
def idle_kernel(isa, tile):
    code = Function("kernel", ("ptr",), "ptr")
    code.leave(read_strip(code).top)
    return code


@pytest.mark.skipif(not isa.chosen().sparse_from, reason="this CPU does not skip zeros")
@pytest.mark.parametrize("order", ORDERS)
def test_the_data_chooses_the_microkernel(order, monkeypatch):
    monkeypatch.setattr(tiling, "tile_kernel", idle_kernel)
    monkeypatch.setattr(tiling, "choose", tiling.choose.__wrapped__)
    sparse, dense, b = mostly_zeros(3072, 96, order=order, least=2), normal(3072, 96, order=order), normal(96, 1152)
    agree(prims.matmul, sparse, b)
    assert not np.allclose(run(prims.matmul, dense, b)[0], dense.to_numpy() @ b.to_numpy(), atol=1e-3)


def test_skipping_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("OARLOCK_SKIP_ZEROS", "0")
    monkeypatch.setattr(tiling, "_skipping", lambda problem, tile, fill: pytest.fail("tried") if fill else (0, 0, 0))
    agree(prims.matmul, mostly_zeros(3000, 90), normal(90, 1152), target=isa.chosen.__wrapped__())


@each_isa
@pytest.mark.parametrize("seed", range(6))
def test_random_products(target, seed):
    rng = np.random.default_rng(seed)
    rows, depth, columns = rng.integers(200, 700), rng.choice([33, 64, 131, 700, 1700]), rng.integers(240, 290)
    dtype = [np.float32, np.float16, ml_dtypes.bfloat16][seed % 3]
    for order in ORDERS:
        a, b = mostly_zeros(rows, depth, order=order, dtype=dtype), normal(depth, columns, order=order, dtype=dtype)
        assert_same_bits(prims.matmul, a, b, target=target)


@each_isa
def test_epilogues(target):
    def body(a, b, bias, residual):
        return prims.maximum(prims.matmul(a, b) + bias + residual, 0).astype(dtypes.float16)

    assert_same_bits(body, mostly_zeros(411, 150), normal(150, 251), normal(251), normal(411, 251), target=target)


@each_isa
@pytest.mark.parametrize(("channels", "taps", "stride"), [(48, 3, 2), (20, 3, 2), (50, 5, 3), (70, 1, 1)])
def test_convolutions(target, channels, taps, stride):
    window = prims.Window((stride, stride), ((taps // 2, taps // 2),) * 2, (1, 1), 1)

    def body(x, weight):
        y = prims.conv(x, weight, window)
        return y, prims.conv_weight_grad(x, y, (taps, taps), window)

    x = mostly_zeros(3, channels, 23, 25, order=layout.channels_last(4))
    assert_same_bits(body, x, normal(256, channels, taps, taps, order=layout.filter_order(4)), target=target)


@each_isa
@pytest.mark.parametrize("order", ORDERS)
def test_zero_times_infinity_is_still_nan(target, order):
    a, b = mostly_zeros(400, 100).to_numpy().copy(), normal(100, 256).to_numpy().copy()
    a[7, 3], b[99, 255], b[0, 70] = np.nan, np.inf, np.nan
    assert_same_bits(prims.matmul, array(a, order), array(b), target=target)
    [product] = run(prims.matmul, array(a, order), array(b), target=target)
    assert np.isnan(product[a[:, 99] == 0, 255]).all() and np.isnan(product[:, 70]).all() and np.isnan(product[7]).all()


@each_isa
def test_a_sum_that_underflows_has_one_sign(target):
    a = np.zeros((400, 64), np.float32)
    a[:, 0] = -1e-30
    assert_same_bits(prims.matmul, array(a), array(np.full((64, 256), 1e-30, np.float32)), target=target)
