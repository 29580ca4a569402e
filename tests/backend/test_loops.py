"""Elementwise work, reductions, gathers, scatters and scans, on every instruction set here."""

import math

import ml_dtypes
import numpy as np
import pytest
from graph_kit import agree, array, each_isa, normal, run

from oarlock.backends.base import CheckFailed
from oarlock.backends.cpu import pool, timing
from oarlock.ir import dtypes, prims
from oarlock.ir.value import elementwise

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.5, 7.0, 300.7, -1e-6, 1e30, -1e30, np.inf, -np.inf, np.nan]
REAL = [dtype for dtype in dtypes.ALL if not dtype.is_complex]


@each_isa
@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("exp", -87, 88),
        ("expm1", -30, 30),
        ("tanh", -12, 12),
        ("erf", -5, 5),
        ("log", 1e-30, 50),
        ("log1p", -0.999, 9),
        ("sin", -3e6, 3e6),
        ("cos", -40, 40),
    ],
)
def test_our_functions_are_within_a_few_ulps(target, name, low, high):
    x = np.concatenate([np.linspace(low, high, 20001), 10.0 ** np.arange(-30, 1, 0.01), SPECIAL]).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = (np.vectorize(math.erf) if name == "erf" else getattr(np, name))(x.astype(np.float64)).astype(
            np.float32
        )
    np.testing.assert_allclose(run(getattr(prims, name), array(x), target=target)[0], expected, rtol=4e-7)


@each_isa
def test_powers_are_within_an_ulp_and_exact_where_they_can_be(target):
    bases, exponents = np.geomspace(1e-30, 1e30, 997).astype(np.float32), np.linspace(-9, 9, 41, dtype=np.float32)
    bases = np.concatenate([bases, np.linspace(0.5, 2, 301, dtype=np.float32)])
    with np.errstate(all="ignore"):
        expected = (bases.astype(np.float64) ** exponents[:, None]).astype(np.float32)
    [found] = run(prims.power, array(bases), array(exponents[:, None]), target=target)
    np.testing.assert_allclose(found, expected, rtol=1.2e-7, atol=2e-38)
    whole = np.arange(1, 8, dtype=np.float32)
    np.testing.assert_array_equal(
        run(prims.power, array(whole), array(whole[:, None]), target=target)[0], whole ** whole[:, None]
    )


@each_isa
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_operations_on_special_values(target, dtype):
    def body(a, b):
        binary = ["add", "div", "maximum", "minimum", "mod", "fmod", "pow", "lt", "le", "eq", "ne", "copysign", "atan2"]
        return [elementwise(name, a, b) for name in binary] + [
            elementwise(name, a) for name in ["neg", "abs", "floor", "ceil", "rint", "trunc", "sqrt"]
        ]

    values = np.array(SPECIAL, dtype)
    agree(body, array(values[:, None]), array(values), target=target)


@each_isa
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32, np.int64])
def test_integer_operations_have_no_undefined_cases(target, dtype):
    def body(a, b):
        names = ["add", "mul", "floordiv", "mod", "maximum", "minimum", "lt", "le", "shift_left", "shift_right", "xor"]
        return [*[elementwise(name, a, b) for name in names], -a, abs(a), ~a, elementwise("pow", a, b % 5)]

    limits = np.iinfo(dtype)
    values = np.array([0, 1, -1, 2, -7, 7, 8, 64, 100, limits.min, limits.max]).astype(dtype)
    agree(body, array(values[:, None]), array(values), target=target)


@each_isa
@pytest.mark.parametrize("source", REAL, ids=repr)
def test_every_cast(target, source):
    with np.errstate(all="ignore"):
        values = np.array(SPECIAL if source.is_floating else [0, 1, -1, 100, -128, 257, 70001, 2**40 + 5, 9]).astype(
            source.numpy
        )
    agree(lambda x: [prims.concrete(x.astype(dtype)) for dtype in REAL], array(values), target=target, tolerance=0)


@each_isa
@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_half_floats_round_as_numpy_does(target, half):
    every = np.arange(1 << 16, dtype=np.uint16).view(half)
    [wide] = run(lambda x: x.astype(dtypes.float32).copy(), array(every), target=target)
    np.testing.assert_array_equal(wide, every.astype(np.float32))
    finite = np.sort(wide[np.isfinite(wide) & (np.abs(wide) > 1e-37)])
    ties = (finite[1:] / 2 + finite[:-1] / 2).astype(np.float32)
    values = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [65520, 1e30]], dtype=np.float32)
    with np.errstate(over="ignore"):
        expected = values.astype(half)
    [narrow] = run(lambda x: x.astype(dtypes.as_dtype(half)), array(values), target=target)
    np.testing.assert_array_equal(narrow.astype(np.float32), expected.astype(np.float32))


@each_isa
@pytest.mark.parametrize(
    "shape",
    [(1,), (5,), (37,), (70001,), (3, 6), (9, 21), (700, 64), (130, 2051), (4, 300, 19), (3, 40000, 2)],
    ids=str,
)
def test_reductions_over_each_axis(target, shape):
    def body(x):
        axes = [*range(x.ndim), None, *([(0, 2)] if x.ndim == 3 else [])]
        return [y for axis in axes for y in ((x * x).sum(axis), x.max(axis), (x > 2).max(axis))]

    agree(body, normal(*shape), target=target, tolerance=1e-4)


@each_isa
@pytest.mark.parametrize("shape", [(3, 5, 7), (70, 3, 150), (2, 130, 33)], ids=str)
def test_views_and_broadcasts(target, shape):
    def body(x, row, number):
        backwards = x.narrow(2, shape[2] - 1, shape[2], -1)
        joined = prims.concat([x * number, backwards + row], 1)
        return (
            x.permute((2, 1, 0)).copy(),
            joined,
            prims.pad(x, [(1, 0), (0, 2), (3, 1)], 4),
            x + prims.iota(shape[1], 1, 3),
        )

    agree(body, normal(*shape), normal(shape[2]), 1.5, target=target)


@each_isa
@pytest.mark.parametrize("shape", [(2, 17, 23), (1, 70, 131), (3, 300, 67)])
def test_transposed_operands(target, shape):
    def body(x, y):
        turned = x.permute((0, 2, 1))
        return turned.copy(), (y * turned).sum(1), y + prims.tanh(turned), (turned * 9).astype(dtypes.int32).copy()

    agree(body, normal(*shape), normal(shape[0], shape[2], shape[1]), target=target)


@each_isa
@pytest.mark.parametrize("width", [1, 5, 16, 27])
def test_gathers_and_scatters(target, width):
    def body(table, ids, updates):
        rows, each = ids.narrow(1, 0, 1), (ids, prims.iota(width))
        scattered = [prims.scatter(table, updates, rows, combine=how) for how in ("add", "set", "maximum")]
        return (
            prims.gather(table, rows),
            prims.gather(table, *each),
            prims.scatter(table, updates, ids),
            prims.scatter(table, updates, *each),
            *scattered,
        )

    ids = np.random.default_rng(0).integers(0, 9, (40, width))
    agree(body, normal(9, width), array(ids), normal(40, width), target=target)


def test_a_few_rows_added_to_a_table_of_zeros():
    def body(ids, rows):
        return prims.scatter(prims.full((9000, 40), 0, dtypes.float32), rows, ids) + 1

    agree(body, array(np.random.default_rng(0).integers(8900, 9000, (6, 50, 1))), normal(6, 50, 40))


@each_isa
def test_random_bits(target):
    agree(lambda key: prims.random_bits(key, (5, 13)), -(2**50) - 12345, target=target)


@each_isa
@pytest.mark.parametrize("place", [0, 20, 99998])
def test_a_bad_index_is_reported_with_its_value(target, place):
    ids = np.zeros(99999, np.int32)
    ids[place] = -77
    with pytest.raises(CheckFailed) as caught:
        run(lambda x, i: prims.gather(x, prims.checked_index(i, 5)), normal(5), array(ids), target=target)
    assert str(caught.value.for_user("take")) == "take: index -77 is out of range for size 5."


@each_isa
def test_ragged_rows_can_be_overwritten_in_place(target):
    x = normal(50, 37)
    expected = x.to_numpy() * 2 + np.arange(37, dtype=np.float32)
    run(lambda x: x * 2 + prims.iota(37), x, target=target, donated=(0,))
    np.testing.assert_array_equal(x.to_numpy(), expected)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("length", "rows", "width"), [(1, 5, 12), (6, 5, 12), (3, 35, 192), (2, 7, 50), (2, 40, 75)])
def test_scan(reverse, length, rows, width):
    def step(state, row, weight):
        mixed = prims.matmul(state, weight * 0.05) + row
        return prims.tanh(mixed), mixed.sum(1), weight + 1

    agree(
        lambda h, xs, w: prims.scan(step, [h], [xs * 2], [w], reverse),
        normal(rows, width),
        normal(length, rows, width),
        normal(width, width),
    )


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("rows", "threads"), [(8, 2), (13, 3), (201, 2)])
@pytest.mark.parametrize("mixes_rows", [False, True])
def test_threads_take_whole_sequences_if_those_are_independent(reverse, rows, threads, mixes_rows):
    def step(h, c, row, keeps, weight, bias):
        gates = prims.matmul(h.narrow(0, rows - 1, rows, -1) if mixes_rows else h, weight * 0.2) + row + bias
        c = prims.where(keeps > 0, c, prims.tanh(gates.narrow(1, 0, 11)))
        return prims.tanh(gates.narrow(1, 11, 11) * c), c, gates

    def body(h, c, xs, keeps, weight, bias):
        return prims.scan(step, [h, c], [xs, keeps], [weight, bias], reverse)

    sequences = normal(5, rows, 22, order=(1, 0, 2)), normal(5, rows, 1)
    operands, before = (normal(rows, 11), normal(rows, 11), *sequences, normal(11, 22), normal(22)), pool.Pool.threads
    try:
        pool.set_threads(1)
        alone = run(body, *operands)
        pool.set_threads(threads)
        agree(body, *operands)
        with timing.timed() as samples:
            np.testing.assert_equal(run(body, *operands), alone)
    finally:
        pool.set_threads(before)
    assert any(sample.kernel.startswith("recurrent") for sample in samples) != mixes_rows


def test_a_state_that_only_the_scan_reads_still_gets_its_initial_value():
    def body(hidden, shown, rows):
        return prims.scan(lambda a, b, row: (a + row, a * b), [hidden * 2, shown], [rows])[1]

    agree(body, normal(4, 9), normal(4, 9), normal(3, 4, 9))
