import numpy as np
import pytest
import scipy.special
from op_table import Row, bools, complexes, fixed, floats, given, ints, positives, table

from oarlock import paddle

ODD = fixed([0.0, -0.0, 1.5, -2.5, np.inf, -np.inf, np.nan])
UNIT = floats(7, low=-0.9, high=0.9)


def rows(names, *arguments, **options):
    """Return a row for each of `ours` or `ours:numpy's`."""
    pairs = [(name.split(":")[0], name.split(":")[-1]) for name in names.split()]
    return [Row(getattr(paddle, ours), getattr(np, theirs), *arguments).but(**options) for ours, theirs in pairs]


test_unary = table(
    *rows("abs neg:negative exp expm1 sin cos atan:arctan sinh cosh tanh asinh:arcsinh square", floats(7)),
    *rows("floor ceil trunc sign sinc deg2rad rad2deg round angle", floats(7)),
    *rows("sqrt log log1p log2 log10 reciprocal", positives(7)),
    *rows("tan asin:arcsin acos:arccos atanh:arctanh", UNIT),
    *rows("acosh:arccosh", floats(7, low=1.1, high=4)),
    *rows("isnan isinf isfinite isposinf isneginf signbit sign logical_not", ODD),
    *rows("real imag conj angle abs exp sqrt isreal", complexes(7)),
    *rows("bitwise_not abs", ints(7, low=-9, dtype="int32")),
    Row(paddle.erf, scipy.special.erf, floats(7)),
    Row(paddle.sigmoid, scipy.special.expit, floats(7, low=-9, high=9)),
    Row(paddle.logit, scipy.special.logit, floats(7, low=0.1, high=0.9)),
    Row(paddle.rsqrt, lambda x: x**-0.5, positives(7)),
    Row(paddle.frac, lambda x: np.modf(x)[0], floats(7)),
    Row(paddle.round, np.round, floats(7), 1),
    Row(paddle.clone, np.copy, floats(7)),
    Row(paddle.stanh, lambda x, a, b: b * np.tanh(a * x), floats(7), 0.5, 2.0),
    Row(paddle.scale, lambda x, a, b, _: (x + b) * a, floats(7), 3.0, 0.5, False),
    Row(paddle.scale, lambda x, act: scipy.special.softmax(x), floats(7), act="softmax"),
    Row(paddle.clip, np.clip, floats(7), -0.5, 0.75),
    Row(paddle.nan_to_num, np.nan_to_num, ODD, nan=1.0, posinf=2.0, neginf=3.0),
    Row(paddle.cast, lambda x, dtype: x.astype(dtype), floats(7), "int32"),
)

test_binary = table(
    *rows("add subtract multiply divide maximum minimum fmax fmin", floats(3, 4), positives(4)),
    *rows("atan2:arctan2 copysign hypot logaddexp remainder floor_divide heaviside", floats(7), floats(7)),
    *rows("multiply divide", complexes(7), complexes(7)),
    *rows("pow:power", positives(7), floats(7)),
    *rows("pow:power", positives(7), 3),
    *rows("logaddexp", given([0.0, 0.0]), given([-20.0, -30.0])),
    *rows("logaddexp", given([1.0, -2.0]), given([1.0, -2.0])),
    *rows("logaddexp", ODD, ODD),
    *rows("ldexp", floats(7), ints(7, high=4)),
    *rows("nextafter", floats(7), floats(7), gradient=False),
    *rows("fmax fmin maximum", ODD, fixed(floats(7))),
    *rows("floor_divide remainder", ints(7, low=-9), given([1, -2, 3, -4, 5, 2, -3])),
    *rows("equal not_equal less_than:less less_equal greater_than:greater greater_equal", ints(7), ints(7)),
    *rows("logical_and logical_or logical_xor", bools(7), bools(7)),
    *rows("bitwise_and bitwise_or bitwise_xor", ints(7, low=-9), ints(7)),
    *rows("bitwise_left_shift:left_shift bitwise_right_shift:right_shift", ints(7, low=-99), ints(7)),
    *rows("isclose", given([1.0, 1.000001, 1.1]), given(1.0)),
    Row(
        paddle.bitwise_right_shift,
        lambda x, y, _: (x.view("u8") >> y.view("u8")).view("i8"),
        ints(7, low=-9),
        ints(7),
        0,
    ),
    Row(paddle.divide, lambda x, y, **_: np.fix(x / y).astype(int), ints(7, low=-9), -2, rounding_mode="trunc"),
    Row(paddle.complex, lambda x, y: x + 1j * y, floats(7), floats(7)),
    Row(paddle.polar, lambda x, y: x * np.exp(1j * y), positives(7), floats(7)),
    Row(paddle.lerp, lambda x, y, w: x + w * (y - x), floats(7), floats(7), floats(7)),
    Row(paddle.where, np.where, bools(3, 4), floats(4), floats(3, 1)),
    Row(paddle.masked_fill, lambda x, mask, fill: np.where(mask, fill, x), floats(3, 4), bools(4), floats()),
    Row(paddle.add_n, sum, [floats(7), floats(7), floats(7)]),
)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_silence_in_a_compressed_spectrum_gets_no_gradient(dtype):
    x = paddle.to_tensor([0, 4], dtype, stop_gradient=False)
    (x.abs() ** 0.5 + x.angle()).sum().backward()
    assert x.grad.tolist() == [0, 0.25 + 0.25j if dtype == "complex64" else 0.25]
