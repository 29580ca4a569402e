"""Counterparts of linear algebra, by elimination in a loop, and what formats share of Fourier transforms."""

from __future__ import annotations

import math
from typing import Any

from oarlock.formats.portable.operators import Rule, node, rule
from oarlock.formats.portable.pieces import (
    counting,
    number,
    repeat,
)
from oarlock.ir import dtypes, layout, prims
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value
from oarlock.ops.attributes import integer


@rule("matrix_exp")
def _matrix_exp(y: Spec, x: Value) -> Value:
    """Halve each matrix until its norm is under 1/4, where a short series is exact in float64, and square it back."""
    x, size = x.astype(dtypes.float64), x.shape[-1]
    norm = abs(x).sum(-1, keepdim=True).max(-2, keepdim=True)
    halvings = prims.where((norm > 0.125) & (norm < math.inf), prims.ceil(prims.log2(norm)) + 3, 1)
    small, identity = x / number(2, x.dtype) ** halvings, prims.iota(size, 0, 2).eq(prims.iota(size)).astype(x.dtype)
    series = identity.broadcast_to(x.shape)
    for power in range(12, 0, -1):
        series = identity + prims.matmul(small, series) / power

    def squared(matrices: Value, turn: Value, turns: Value) -> list[Value]:
        return [prims.where(turn < turns, prims.matmul(matrices, matrices), matrices)]

    turns = counting(halvings.max().astype(dtypes.int64))
    return prims.scan(squared, [series], [turns], [halvings])[0].select(0, turns.shape[0]).astype(y.dtype)


def rows_and_columns(x: Value) -> tuple[Value, Value]:
    return prims.iota(x.shape[-2], 0, 2), prims.iota(x.shape[-1], 1, 2)


def identity_like(x: Value) -> Value:
    return Value.eq(*rows_and_columns(x)).astype(x.dtype).broadcast_to(x.shape)


def _line(x: Value, axis: int, at: Value) -> Value:
    """Return a row or a column of each matrix, keeping its axis."""
    axis += x.ndim
    return node("Gather", [x, at.reshape((1,))], (*x.shape[:axis], 1, *x.shape[axis + 1 :]), axis=axis)


def _eliminated(a: Value, *sides: Value) -> tuple[Value, Value]:
    """Do Gauss-Jordan elimination with row exchanges. Return the table, and the pivots signed for their exchanges."""
    batch, size = layout.broadcast_shapes(*[x.shape[:-2] for x in (a, *sides)]), a.shape[-1]
    parts = [x.astype(dtypes.float64).broadcast_to(batch + x.shape[-2:]) for x in (a, *sides)]
    rows = prims.iota(size, 0, 2)

    def step(turn: Value, table: Value, pivots: Value) -> list[Value]:
        weights = prims.where(rows < turn, -1, abs(_line(table, -1, turn)))
        chosen = prims.where(weights < weights.max(-2, keepdim=True), size, rows).min(-2, keepdim=True)
        row = prims.where(rows.eq(chosen), table, 0).sum(-2, keepdim=True)
        table, pivot = prims.where(rows.eq(chosen), _line(table, -2, turn), table), _line(row, -1, turn)
        # A determinant goes on to be 0, and a solution becomes infinite.
        row = row / (pivot if sides else prims.where(pivot.eq(0), 1, pivot))
        table = prims.where(rows.eq(turn), row, table - _line(table, -1, turn) * row)
        return [turn + 1, table, prims.where(rows.eq(turn), prims.where(chosen.eq(turn), pivot, -pivot), pivots)]

    start = [number(0), prims.concat(parts, len(batch) + 1), prims.full((*batch, size, 1), 0, dtypes.float64)]
    _, table, pivots = repeat(step, start, lambda turn, *_: turn < size)
    return table, pivots.squeeze(-1)


def solved_in_reals(solve: Rule, y: Spec, a: Value, b: Value) -> Value:
    """A complex system is a real one of twice the size."""
    (re, im), sides = ((prims.real(x), prims.imag(x)) for x in (a.astype(y.dtype), b.astype(y.dtype)))
    rows, size = [prims.concat(pair, a.ndim - 1) for pair in ((re, -im), (im, re))], a.shape[-1]
    doubled = layout.dense_spec((*y.shape[:-2], 2 * size, y.shape[-1]), re.dtype)
    found = solve(doubled, prims.concat(rows, a.ndim - 2), prims.concat(sides, b.ndim - 2))
    return prims.complex_from(*[found.narrow(found.ndim - 2, start, size) for start in (0, size)])


@rule("solve")
def _solve(y: Spec, a: Value, b: Value) -> Value:
    if y.dtype.is_complex:
        return solved_in_reals(_solve, y, a, b)
    return _eliminated(a, b)[0].narrow(-1, a.shape[-1], b.shape[-1]).astype(y.dtype)


rule("inverse")(lambda y, x: _solve(y, x, identity_like(x)))
rule("det")(lambda y, x: _eliminated(x)[1].prod(-1).astype(y.dtype))


@rule("slogdet")
def _slogdet(y: Spec, x: Value) -> list[Value]:
    pivots = _eliminated(x)[1]
    sign = (1 - (pivots < 0).sum(-1) % 2 * 2) * pivots.ne(0).min(-1)
    return [sign.astype(y.dtype), prims.log(abs(pivots)).sum(-1).astype(y.dtype)]


@rule("triangular_solve")
def _triangular_solve(y: Spec, a: Value, b: Value, *, upper: bool, unit: bool = False) -> Value:
    rows, columns = rows_and_columns(a)
    a = prims.where(rows <= columns if upper else rows >= columns, a, 0)
    return _solve(y, prims.where(rows.eq(columns), 1, a) if unit else a, b)


@rule("cholesky")
def _cholesky(y: Spec, x: Value) -> Value:
    rows, columns = rows_and_columns(x)

    def step(turn: Value, table: Value) -> list[Value]:
        column = _line(table, -1, turn)
        column = prims.where(rows < turn, 0, column / prims.sqrt(_line(column, -2, turn)))
        return [turn + 1, prims.where(columns.eq(turn), column, table - column * column.moveaxis(-1, -2))]

    return repeat(step, [number(0), x], lambda turn, _: turn < x.shape[-1])[1]


def signal_from_half(fft: Rule, y: Spec, x: Value, *, axes: Any, norm: str, length: Any) -> Value:
    """Do an `irfft` as a whole transform, with zeros for the mirrored half of the spectrum, and the rest twice."""
    x = x.astype(dtypes.promote(y.dtype, dtypes.complex64))
    at = prims.iota(x.shape[axes[-1]], axes[-1], x.ndim)
    x = prims.where((at > 0) & (at * 2 < integer(length)), x + x, x)
    x = prims.pad(x, [(0, whole - half) for whole, half in zip(y.shape, x.shape)])
    return prims.real(fft(x.spec, x, axes=axes, norm=norm, inverse=True))
