"""Elementwise work that a product or a convolution does before it stores its result."""

import ml_dtypes
import numpy as np
import pytest
from graph_kit import agree, each_isa, normal, run, trace

from oarlock.backends.base import Options
from oarlock.backends.cpu import timing, winograd
from oarlock.backends.cpu.blueprint import draw_up
from oarlock.backends.cpu.executable import CpuExecutable
from oarlock.ir import layout, prims
from oarlock.ir.prims import Window

IMAGE, FILTER = layout.channels_last(4), layout.filter_order(4)


def loops_in(body, *operands, **options):
    with timing.timed() as samples:
        run(body, *operands, **options)
    return [sample.kernel for sample in samples if sample.kernel.startswith("loop") and "add" in sample.kernel]


def dense(x, weight, bias, residual, scale):
    return prims.clip((prims.matmul(x, weight) + bias) * scale + residual, -0.7, 6)


@each_isa
@pytest.mark.parametrize(("batch", "rows", "depth", "columns"), [(1, 7, 9, 6), (3, 13, 40, 37), (1, 50, 700, 130)])
def test_a_product_takes_over_a_bias_a_residual_and_an_activation(target, batch, rows, depth, columns):
    matrices = normal(batch, rows, depth), normal(batch, depth, columns)
    operands = *matrices, normal(columns), normal(batch, rows, columns), 0.3
    agree(dense, *operands, target=target)
    assert not loops_in(dense, *operands, target=target)


@each_isa
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_long_sum_is_rounded_to_16_bits_only_once(target, dtype):
    def body(x, weight, bias):
        return (prims.matmul(x, weight) + bias).astype(x.dtype)

    operands = [normal(*shape, dtype=dtype) for shape in ((20, 1000), (1000, 70), (70,))]
    agree(body, *operands, target=target, tolerance=1e-2)
    assert not loops_in(body, *operands, target=target)


@each_isa
@pytest.mark.parametrize(("groups", "tile", "side"), [(1, 0, 9), (21, 0, 9), (1, 4, 9), (1, 2, 22)])
def test_every_kind_of_convolution_takes_over_a_bias_and_an_activation(target, groups, tile, side, monkeypatch):
    monkeypatch.setattr(winograd, "_cheapest", lambda *shape: tile)

    def body(x, weight, bias):
        return prims.maximum(prims.conv(x, weight, Window((1, 1), ((1, 1), (1, 1)), (1, 1), groups)) + bias, 0.1)

    operands = normal(1, 21, side, side, order=IMAGE), normal(21, 21 // groups, 3, 3, order=FILTER), normal(21, 1, 1)
    agree(body, *operands, target=target)
    assert not loops_in(body, *operands, target=target)


@pytest.mark.parametrize(
    "ending",
    [
        lambda y, z: y + z.narrow(1, 0, 1),
        lambda y, z: y + z.permute((1, 0)),
        lambda y, z: y + y.permute((1, 0)),
        lambda y, z: y.narrow(0, 1, 20) + 1,
        lambda y, z: y.narrow(0, 0, 1) + z,
        lambda y, z: y.reshape((48, 12)) + z.select(0, 0).narrow(0, 0, 12),
        lambda y, z: [y + z, y],
    ],
)
def test_other_patterns_are_left_to_a_loop(ending):
    def body(x, weight, z):
        return ending(prims.matmul(x, weight), z)

    operands = normal(24, 10), normal(10, 24), normal(24, 24)
    agree(body, *operands)
    assert loops_in(body, *operands)


def test_a_result_that_is_wanted_only_at_the_end_keeps_no_operand_waiting():
    def body(x, weight):
        return [prims.matmul(prims.exp(x + turn), weight) * 2 for turn in range(8)]

    x = normal(64, 1024)
    plan = CpuExecutable(draw_up(trace(body, (x, normal(1024, 16))), (), Options()))
    assert plan.peak_bytes < 2 * x.nbytes


def test_an_update_still_overwrites_its_parameter():
    operands = normal(24, 10), normal(10, 30), normal(24, 30)
    assert loops_in(lambda x, y, weight: weight + prims.matmul(x, y), *operands, donated=(2,))


def test_a_bias_that_the_step_goes_on_to_update_is_still_taken_over():
    operands = normal(24, 10), normal(10, 30), normal(30)
    assert not loops_in(lambda x, y, bias: (prims.matmul(x, y) + bias, bias * 0.9), *operands, donated=(2,))
