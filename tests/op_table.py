"""The operator table's harness. A file in tests/ops/ holds nothing but rows:

    test_shapes = table(
        Row(paddle.transpose, np.transpose, floats(2, 3, 4), [2, 0, 1]),
        Row(paddle.floor, np.floor, floats(5)).but(gradient=False),
    )

Each row is checked against its NumPy reference, its gradient against finite differences, its written gradient rules
against derived ones, the default back end against the reference one, and every mode against eager, bit for bit.
"""

from __future__ import annotations

import contextlib
import copy
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pytest

from oarlock import paddle
from oarlock.backends.array import placement
from oarlock.backends.base import CheckFailed
from oarlock.backends.reference import ReferenceExecutable
from oarlock.backends.select import Options
from oarlock.core.recording import recorded
from oarlock.core.state import using
from oarlock.ir.cache import BoundedCache

_SINGLE = {np.dtype(np.float64): np.float32, np.dtype(np.complex128): np.complex64}
_STEP = 1e-6


class Input(NamedTuple):
    """A tensor argument. The reference gets it as an array, in float64 if it holds floats."""

    draw: Callable[[np.random.Generator], np.ndarray]
    takes_gradient: bool = True


def floats(*shape: int, low: float = -2.0, high: float = 2.0) -> Input:
    return Input(lambda rng: rng.uniform(low, high, shape))


def positives(*shape: int) -> Input:
    return floats(*shape, low=0.2, high=2.0)


def complexes(*shape: int) -> Input:
    return Input(lambda rng: rng.uniform(-2, 2, shape) + 1j * rng.uniform(-2, 2, shape))


def ints(*shape: int, low: int = 0, high: int = 10, dtype: str = "int64") -> Input:
    return Input(lambda rng: rng.integers(low, high, shape).astype(dtype))


def bools(*shape: int) -> Input:
    return Input(lambda rng: rng.random(shape) < 0.5)


def given(values: Any) -> Input:
    return Input(lambda rng: np.array(values))


def fixed(source: Any) -> Input:
    """Return an input, or given values, as one that takes no gradient."""
    return (source if isinstance(source, Input) else given(source))._replace(takes_gradient=False)


class Row:
    """`function(*arguments, **keywords)` must give what `reference` gives. An Input may sit inside a list."""

    # Whether to check gradients, and whether the operators' bodies can be differentiated without their written rules.
    gradient = derived = True
    # Whether the function can be traced, as one that reads values cannot.
    traces = True
    # Whether a Program leaves the first size of each input unknown.
    batched = False
    # For float32 results, relative to the largest magnitude.
    tolerance = 2e-5
    # The first result's dtype, where it is not the reference's in single precision.
    dtype: str | None = None

    def __init__(self, function: Callable[..., Any], reference: Callable[..., Any] | None, *arguments, **keywords):
        """With no reference, as for a random function, only the values go unchecked."""
        self.function, self.reference, self.arguments = function, reference, (arguments, keywords)
        names = [getattr(f, "__name__", "<lambda>") for f in (function, reference)]
        self.name = next((name for name in names if name != "<lambda>"), "lambda")

    def but(self, **options: Any) -> Row:
        """Return the row with another `name`, or other values for the options above."""
        assert all(hasattr(self, option) for option in options), options
        row = copy.copy(self)
        vars(row).update(options)
        return row

    def inputs(self) -> list[Input]:
        found: list[Input] = []
        substitute(self.arguments, found.append)
        return found

    def call(self, function: Callable[..., Any], operands: list[Any]) -> list[Any]:
        remaining = iter(operands)
        arguments, keywords = substitute(self.arguments, lambda _: next(remaining))
        return _leaves(function(*arguments, **keywords))


def substitute(item: Any, replace: Callable[[Input], Any]) -> Any:
    if isinstance(item, Input):
        return replace(item)
    if isinstance(item, dict):
        return {key: substitute(value, replace) for key, value in item.items()}
    return type(item)(substitute(x, replace) for x in item) if type(item) in (list, tuple) else item


def _leaves(result: Any) -> list[Any]:
    if isinstance(result, list | tuple):
        return [leaf for part in result for leaf in _leaves(part)]
    return [] if result is None else [result]


class _Interpreter:
    """Takes the place of a recording, and runs each call at once on NumPy."""

    def __init__(self) -> None:
        self.definitions: set[Any] = set()

    def add(self, call: Any, operands: Any) -> Any:
        self.definitions.add(call.signature.definition)
        try:
            return ReferenceExecutable(call.graph).run(operands)
        except CheckFailed as error:
            raise error.for_user(call.name) from None

    def note_change(self, owner: Any, attribute: str) -> None:
        pass


@contextlib.contextmanager
def on_reference() -> Iterator[set[Any]]:
    """Run a block on the NumPy back end, which compiles nothing. Yields the set of operators that it runs."""
    interpreter = _Interpreter()
    with using(recording=interpreter):
        yield interpreter.definitions


def single_precision(values: np.ndarray) -> np.ndarray:
    return values.astype(_SINGLE.get(values.dtype, values.dtype))


def _direction(like: np.ndarray, seed: int) -> np.ndarray:
    real, imaginary = np.random.default_rng(seed).uniform(-1, 1, (2, *like.shape))
    return np.asarray(real + 1j * imaginary if like.dtype.kind == "c" else real).astype(like.dtype)


class Trial:
    """A row with its inputs drawn. Its modes each return the results, followed by the inputs' gradients."""

    def __init__(self, row: Row, precision: Callable[[np.ndarray], np.ndarray]) -> None:
        rng, self.row = np.random.default_rng(zlib.crc32(row.name.encode())), row
        drawn = [np.asarray(x.draw(rng)) for x in row.inputs()]
        # Every precision sees numbers that float32 holds exactly.
        self.arrays = [precision(single_precision(x).astype(x.dtype)) for x in drawn]
        self.live = [row.gradient and x.takes_gradient and a.dtype.kind in "fc" for x, a in zip(row.inputs(), drawn)]
        self.results: list[np.ndarray] = []
        self.seeds: list[np.ndarray] = []

    def prepare(self) -> Trial:
        """Find the results on the reference back end, and draw a cotangent for each."""
        with on_reference():
            self.results = self.forward(self.arrays)
        self.seeds = [_direction(y, at) for at, y in enumerate(self.results)]
        return self

    def tensors(self, arrays: list[np.ndarray]) -> list[Any]:
        paddle.seed(7)
        return [paddle.to_tensor(x, stop_gradient=not live) for x, live in zip(arrays, self.live)]

    def forward(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        return _read(self.row.call(self.row.function, self.tensors(arrays)))

    def with_gradients(self, xs: list[Any], ys: list[Any], gradients: Callable[..., Any] | None = None) -> list[Any]:
        flowing = [at for at, y in enumerate(ys) if not y.stop_gradient and y.dtype.is_inexact]
        wanted = [x for x, live in zip(xs, self.live) if live]
        if not flowing or not wanted:
            return [*ys, *[None] * len(wanted)]
        arguments = [ys[at] for at in flowing], wanted, [paddle.to_tensor(self.seeds[at]) for at in flowing]
        return [*ys, *(gradients(*arguments) if gradients else paddle.grad(*arguments, allow_unused=True))]

    def run(self, block: Any) -> list[Any]:
        xs = self.tensors(self.arrays)
        with block:
            found = self.with_gradients(xs, self.row.call(self.row.function, xs))
        return _read(found)

    def declared_shape(self, x: np.ndarray) -> tuple[int, ...]:
        return (-1, *x.shape[1:]) if self.row.batched and x.ndim and len(x) > 1 else x.shape

    def run_as_program(self) -> list[Any]:
        static, names = paddle.static, [f"x{at}" for at in range(len(self.arrays))]
        paddle.enable_static()
        try:
            with static.program_guard(program := static.Program(), static.Program()):
                xs = [static.data(name, self.declared_shape(x), x.dtype) for name, x in zip(names, self.arrays)]
                for x, live in zip(xs, self.live):
                    x.stop_gradient = not live
                found = self.with_gradients(xs, self.row.call(self.row.function, xs), static.gradients)
            for y, eager in zip(found, self.results):
                assert y.dtype.numpy == eager.dtype, "a Program infers another dtype"
                assert all(a in (b, -1) for a, b in zip(y.shape, eager.shape, strict=True)), "a wrong inferred shape"
            paddle.seed(7)
            fetches = [y for y in found if y is not None]
            fetched = iter(static.Executor().run(program, dict(zip(names, self.arrays)), fetches))
            return [None if y is None else np.asarray(next(fetched)) for y in found]
        finally:
            paddle.disable_static()


def _read(tensors: list[Any]) -> list[Any]:
    return [None if y is None else y.numpy() for y in tensors]


def assert_close(found: list[Any], expected: list[Any], tolerance: float, what: str) -> None:
    assert len(found) == len(expected), f"{what}: {len(found)} results instead of {len(expected)}"
    for at, (got, want) in enumerate(zip(found, expected)):
        if got is None or want is None:
            assert all(x is None or not x.any() for x in (got, want)), f"{what}: gradient {at} is missing"
            continue
        want = np.asarray(want)
        assert got.shape == want.shape, f"{what}: result {at} has shape {got.shape} instead of {want.shape}"
        if tolerance and want.dtype.kind in "fc":
            scale = np.abs(want[np.isfinite(want)]).max(initial=1e-3)
            np.testing.assert_allclose(got, want, tolerance, tolerance * scale, err_msg=f"{what}: result {at}")
        else:
            np.testing.assert_array_equal(got, want, err_msg=f"{what}: result {at}")


def _check_values(single: Trial, double: Trial) -> None:
    row = single.row
    with np.errstate(all="ignore"):
        expected = [np.asarray(y) for y in row.call(row.reference, [x.copy() for x in double.arrays])]
    assert_close(single.results, expected, row.tolerance, "against NumPy")
    dtypes = [single_precision(y).dtype.name for y in expected]
    assert [y.dtype.name for y in single.results] == [row.dtype or dtypes[0], *dtypes[1:]]


def _check_gradients(double: Trial) -> None:
    def loss(at: int, shift: np.ndarray) -> float:
        ys = double.forward([np.asarray(x + shift) if i == at else x for i, x in enumerate(double.arrays)])
        pairs = [(seed, np.where(np.isfinite(y), y, 0)) for seed, y in zip(double.seeds, ys) if y.dtype.kind in "fc"]
        return sum(np.vdot(seed, y).real for seed, y in pairs)

    with on_reference() as operators:
        gradients = double.run(contextlib.nullcontext())[len(double.results) :]
        for at, gradient in zip(np.flatnonzero(double.live), gradients):
            for seed in (101, 102):
                direction = _direction(double.arrays[at], seed)
                measured = (loss(at, _STEP * direction) - loss(at, -_STEP * direction)) / (2 * _STEP)
                claimed = 0 if gradient is None else np.vdot(gradient, direction).real
                assert claimed == pytest.approx(measured, rel=1e-5, abs=1e-6), f"the gradient of input {at} is wrong"
    written = [operator for operator in operators if operator.gradient_rule]
    if written and double.row.derived:
        with contextlib.ExitStack() as stack:
            for operator in written:
                stack.enter_context(mock.patch.multiple(operator, gradient_rule=None, _calls=BoundedCache(64)))
            derived = double.run(on_reference())[len(double.results) :]
        assert_close(gradients, derived, 1e-8, "the written gradient against the derived one")


def _check_modes(single: Trial) -> None:
    eager = single.run(contextlib.nullcontext())
    assert_close(eager, single.run(on_reference()), single.row.tolerance, "against the reference back end")
    # XLA's own fusion may round differently.
    drift = 0 if placement.current is None else single.row.tolerance
    assert_close(single.run(recorded()), eager, drift, "recorded against eager")
    assert_close(single.run(recorded(Options(False, False, False))), eager, drift, "without passes against eager")
    if single.row.traces:
        assert_close(single.run_as_program(), eager, drift, "a Program against eager")


def check(row: Row) -> None:
    single, double = Trial(row, single_precision).prepare(), Trial(row, np.asarray).prepare()
    if row.reference is not None:
        _check_values(single, double)
    if any(double.live):
        _check_gradients(double)
    _check_modes(single)


def table(*rows: Row, **options: Any) -> Callable[[Row], None]:
    """Return a test of each row, with `options` where it has not its own. Give it a name that starts with `test_`."""
    rows = tuple(row.but(**options | vars(row)) for row in rows)

    @pytest.mark.parametrize("row", rows, ids=lambda row: row.name)
    def test(row: Row) -> None:
        check(row)

    test.rows = rows
    return test
