"""Matrix products and convolutions, on every instruction set here."""

import ml_dtypes
import numpy as np
import pytest
from graph_kit import agree, array, each_isa, normal, run

from oarlock.backends.cpu import timing, winograd
from oarlock.ir import layout, prims
from oarlock.ir.prims import Window

BF16 = ml_dtypes.bfloat16
IMAGE, FILTER = layout.channels_last(4), layout.filter_order(4)


@each_isa
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (1, 1, 1),
        (1, 70, 33),
        (33, 70, 1),
        (2, 1, 3),
        (7, 9, 6),
        (27, 1500, 5),
        (13, 40, 17),
        (24, 64, 64),
        (50, 700, 130),
        (300, 20, 2100),
        (9, 5000, 20),
    ],
)
def test_products_in_every_layout(target, rows, depth, columns):
    for first in (None, (1, 0)):
        for second in (None, (1, 0)):
            agree(prims.matmul, normal(rows, depth, order=first), normal(depth, columns, order=second), target=target)


@each_isa
@pytest.mark.parametrize("dtype", [np.float64, np.float16, ml_dtypes.bfloat16])
def test_products_of_other_floats(target, dtype):
    for order in (None, (1, 0)):
        agree(
            prims.matmul, *[normal(*shape, order=order, dtype=dtype) for shape in ((130, 75), (75, 41))], target=target
        )


@each_isa
@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(7, 2, 5), (27, 90, 5), (40, 131, 70), (200, 1702, 33), (30, 3001, 20)]
)
def test_bfloat16_products_in_every_layout(target, rows, depth, columns):
    for first in (None, (1, 0)):
        for second in (None, (1, 0)):
            a, b = normal(rows, depth, order=first, dtype=BF16), normal(depth, columns, order=second, dtype=BF16)
            agree(prims.matmul, a, b, target=target)


def test_products_of_integers():
    agree(prims.matmul, array(np.arange(35).reshape(5, 7)), array(np.arange(63).reshape(7, 9) - 30))


def test_batches_broadcast():
    agree(prims.matmul, normal(50, 4, 3), normal(50, 3, 5, order=(0, 2, 1)))
    agree(prims.matmul, normal(3, 1, 10, 12), normal(4, 12, 20))
    agree(prims.matmul, normal(3, 4, 10, 12, order=(0, 2, 1, 3)), normal(3, 4, 12, 20, order=(0, 3, 1, 2)))
    agree(lambda a, b: prims.contract(a, b, [2], (1, 3, 2, 0)), normal(5, 6, 7, 1), normal(5, 1, 7, 9))


@pytest.mark.parametrize("first", [(1, 20, 30), (4, 1, 30), (4, 20, 1), (1, 1, 1), (4, 20, 30)])
@pytest.mark.parametrize("second", [(1, 30, 17), (4, 1, 17), (4, 30, 1)])
def test_operands_that_repeat_themselves(first, second):
    def body(a, b):
        a, b = (a * 2).broadcast_to((4, 20, 30)), (b + 1).broadcast_to((4, 30, 17))
        return prims.matmul(a, b), prims.contract(a.unsqueeze(-1), b.unsqueeze(1), [0, 2])

    agree(body, normal(*first), normal(*second))


def test_a_repeated_row_is_multiplied_once():
    def body(dy, x, weight):
        dy = dy.broadcast_to((4, 50, 24))
        return prims.matmul(dy, weight), prims.contract(x.unsqueeze(-1), dy.unsqueeze(-2), [0, 1])

    with timing.timed() as samples:
        run(body, normal(4, 1, 24), normal(4, 50, 30), normal(24, 30))
    assert sum(sample.flops for sample in samples) == 2 * 2 * 4 * 24 * 30


def test_empty_products():
    agree(prims.matmul, normal(3, 0), normal(0, 4))
    agree(prims.matmul, normal(0, 3), normal(3, 4))


def all_directions(window):
    def body(x, weight):
        y = prims.conv(x, weight, window)
        dx = prims.conv_input_grad(y, weight, x.shape[2:], window)
        return y, dx, prims.conv_weight_grad(x, y, weight.shape[2:], window)

    return body


@each_isa
@pytest.mark.parametrize("seed", range(14))
def test_random_convolutions(target, seed):
    rng = np.random.default_rng(seed)
    rank, groups = (2, 2, 1, 3)[seed % 4], int(rng.choice([1, 1, 2, 9]))
    channels, outputs = (int(rng.choice([1, 1, 3, 8, 20])) for _ in range(2))
    taps, stride, dilation, before, after = (
        rng.integers(*ends, rank).tolist() for ends in [(1, 4), (1, 4), (1, 3), (0, 3), (0, 3)]
    )
    window = Window(tuple(stride), tuple(zip(before, after)), tuple(dilation), groups)
    x = normal(
        2,
        channels * groups,
        *rng.integers(5, 10, rank).tolist(),
        order=layout.channels_last(rank + 2) if seed % 3 else None,
    )
    weight = normal(outputs * groups, channels, *taps, order=layout.filter_order(rank + 2) if seed % 5 else None)
    agree(all_directions(window), x, weight, target=target)


@each_isa
@pytest.mark.parametrize("seed", range(12))
def test_random_depthwise_and_grouped_convolutions(target, seed):
    rng = np.random.default_rng(seed)
    rank, group, groups = (
        (2, 1, 3, 2)[seed % 4],
        (1, 1, 2, 1, 4)[seed % 5],
        int(rng.choice([17, 24, 520 // (seed + 1)])),
    )
    taps, stride, dilation, before, after = (
        rng.integers(*ends, rank).tolist() for ends in [(1, 8 if rank < 3 else 4), (1, 4), (1, 3), (0, 4), (0, 4)]
    )
    sizes = [step * count + int(rng.integers(0, 24 // rank)) for step, count in zip(dilation, taps)]
    x = normal(2, group * groups, *sizes, order=layout.channels_last(rank + 2) if seed % 3 else None)
    window = Window(tuple(stride), tuple(zip(before, after)), tuple(dilation), groups)
    agree(all_directions(window), x, normal(group * groups, group, *taps), target=target, tolerance=2e-5)


@each_isa
@pytest.mark.parametrize(
    ("channels", "outputs", "groups", "taps", "stride", "size"),
    [
        (64, 48, 1, 3, 1, 30),
        (160, 136, 1, 1, 2, 14),
        (3, 32, 1, 7, 2, 40),
        (24, 24, 24, 3, 2, 17),
        (20, 20, 20, 9, 1, 12),
        (64, 64, 16, 3, 1, 14),
        (40, 40, 5, 3, 2, 11),
        (540, 540, 270, 3, 1, 6),
        (64, 64, 4, 3, 1, 9),
        (96, 96, 96, 5, 1, 20),
        (6, 16, 1, 5, 1, 14),
        (40, 3, 1, 3, 1, 13),
    ],
)
def test_kinds_of_convolution(target, channels, outputs, groups, taps, stride, size):
    window = Window((stride, stride), ((taps // 2, taps // 2),) * 2, (1, 1), groups)
    x, weight = (
        normal(3, channels, size, size, order=IMAGE),
        normal(outputs, channels // groups, taps, taps, order=FILTER),
    )
    agree(all_directions(window), x, weight, target=target, tolerance=2e-5)


@each_isa
@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize(
    ("dtype", "padding"), [(np.float32, (1, 1)), (np.float32, (0, 3)), (ml_dtypes.bfloat16, (0, 0))]
)
@pytest.mark.parametrize("chained", [False, True])
def test_winograd_is_accurate(target, size, dtype, padding, chained, monkeypatch):
    monkeypatch.setattr(winograd, "_cheapest", lambda *shape: size)
    operands = (
        normal(31 if chained else 2, 70, 13, 10, order=IMAGE, dtype=dtype),
        normal(19, 70, 3, 3, order=FILTER, dtype=dtype),
    )
    body = all_directions(Window((1, 1), (padding, (1, 1)), (1, 1)))
    with timing.timed() as samples:
        agree(body, *operands, target=target, tolerance=5e-6)
    kernel = f"Winograd product {(size + 2) ** 2}x" if chained else f"transform_{size + 2}_to_{size}"
    assert any(sample.kernel.startswith(kernel) for sample in samples)
