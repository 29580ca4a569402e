"""Factorizations, linear systems and Fourier transforms, as Paddle's operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.formats.portable import linear
from oarlock.formats.portable.operators import Rule, rule
from oarlock.formats.portable.scope import Unsupported
from oarlock.formats.program_desc.operators import call, same_meaning
from oarlock.ir import dims, dtypes, prims
from oarlock.ir.layout import Spec
from oarlock.ir.value import Value
from oarlock.ops import factorizations
from oarlock.ops.attributes import integer

RULES: dict[str, Rule] = {
    "det": same_meaning("determinant", "Input"),
    "cholesky": same_meaning("cholesky", upper=False),
}
# Those from det on have complex kernels only in Paddle 3.
TAKE_COMPLEX = frozenset(
    "eig eigh fft inverse irfft solve cumprod det lu pinv qr slogdet svd svdvals triangular_solve".split()
)


def _factors(kind: str, x: Value, slots: str, specs: Callable[[Spec], Any], **attrs: Any) -> list[Value]:
    """Give Paddle one axis of matrices, since its releases differ in what shapes they return for none."""
    stack = x.reshape((math.prod(x.shape[:-2]), *x.shape[-2:]))
    found = call(kind, {"X": stack}, dict(zip(slots.split(), specs(stack.spec))), **attrs)
    return [y.reshape((*x.shape[:-2], *y.shape[1:])) for y in found]


def _specs_of(operator: Any, **attrs: Any) -> Callable[[Spec], Any]:
    return lambda x: operator.infer(x, **attrs)


@rule("qr", RULES)
def _qr(y: Spec, x: Value, *, complete: bool) -> list[Value]:
    specs = _specs_of(factorizations.qr, complete=complete)
    return _factors("qr", x, "Q R", specs, mode="complete" if complete else "reduced")


@rule("svd", RULES)
def _svd(y: Spec, x: Value, *, full: bool = False) -> list[Value]:
    return _factors("svd", x, "U S VH", _specs_of(factorizations.svd, full=full), full_matrices=full)


rule("svdvals", RULES)(lambda y, x: _svd(y, x)[1])


@rule("eigh", RULES)
def _eigh(y: Spec, x: Value, *, side: str) -> list[Value]:
    return _factors("eigh", x, "Eigenvalues Eigenvectors", _specs_of(factorizations.eigh, side=side), UPLO=side)


@rule("eig", RULES)
def _eig(y: Spec, x: Value) -> list[Value]:
    return _factors("eig", x, "Eigenvalues Eigenvectors", _specs_of(factorizations.eig))


@rule("lu", RULES)
def _lu(y: Spec, x: Value) -> list[Value]:
    return _factors("lu", x, "Out Pivots Infos", _specs_of(factorizations.lu), pivots=True)


@rule("permutation_matrix", RULES)
def _permutation_matrix(y: Spec, pivots: Value, *, size: Any, dtype: dtypes.DType) -> Value:
    count, inner = math.prod(pivots.shape[:-1]), pivots.shape[-1]
    packed = prims.full((count, size, inner), 0, dtypes.float32)
    inputs = {"X": packed, "Pivots": pivots.astype(dtypes.int32).reshape((count, inner))}
    shapes = {"Pmat": (count, size, size), "L": packed.shape, "U": (count, inner, inner)}
    outputs = {slot: (shape, packed.dtype) for slot, shape in shapes.items()}
    return call("lu_unpack", inputs, outputs, unpack_ludata=True, unpack_pivots=True)[0].reshape(y.shape).astype(dtype)


@rule("slogdet", RULES)
def _slogdet(y: Spec, x: Value) -> list[Value]:
    """Paddle's own operator takes the logarithm of a determinant that may have overflowed."""
    packed, pivots, _ = _lu(y, x)
    diagonal = prims.where(Value.eq(*linear.rows_and_columns(x)), packed, 0).sum(-1)
    flips = pivots.ne(prims.iota(x.shape[-1]) + 1).sum(-1)
    flips = flips if y.dtype.is_complex else flips + (diagonal < 0).sum(-1)
    sign = (1 - flips % 2 * 2) * diagonal.ne(0).min(-1)
    if y.dtype.is_complex:
        sign = sign * prims.exp(prims.imag(prims.log(diagonal)).sum(-1) * 1j)
    return [sign.astype(y.dtype), prims.log(abs(diagonal)).sum(-1)]


@rule("solve", RULES)
def _solve(y: Spec, a: Value, b: Value) -> Value:
    return linear.solved_in_reals(_solve, y, a, b) if y.dtype.is_complex else same_meaning("solve", "X Y")(y, a, b)


@rule("inverse", RULES)
def _inverse(y: Spec, x: Value) -> Value:
    if y.dtype.is_complex:
        return _solve(y, x, linear.identity_like(x))
    return same_meaning("inverse", "Input", "Output")(y, x)


@rule("triangular_solve", RULES)
def _triangular_solve(y: Spec, a: Value, b: Value, *, upper: bool, unit: bool = False) -> Value:
    flags = {"upper": bool(upper), "transpose": False, "unitriangular": bool(unit)}
    return same_meaning("triangular_solve", "X Y")(y, a, b, **flags)


@rule("pinv", RULES)
def _pinv(y: Spec, x: Value, *, rcond: Any, hermitian: bool) -> Value:
    if not isinstance(rcond, int | float):
        raise Unsupported("its rcond is not one number")
    if hermitian:
        rows, columns = linear.rows_and_columns(x)
        x = prims.where(rows >= columns, x, prims.conj(x).moveaxis(-1, -2))
    u, values, vh = _svd(y, x)
    inverses = prims.where(values > values.max(-1, keepdim=True) * rcond, 1 / values, 0)
    return prims.conj(prims.matmul(u * inverses.unsqueeze(-2), vh)).moveaxis(-1, -2)


def _transform(kind: str, y: Spec, x: Value, axes: Any, norm: str, **attrs: Any) -> Value:
    axes = np.array(axes, np.int64)
    return call(kind, {"X": x}, {"Out": (y.shape, y.dtype)}, axes=axes, normalization=norm, **attrs)[0]


@rule("fft", RULES)
def _fft(y: Spec, x: Value, *, axes: Any, norm: str, inverse: bool) -> Value:
    return _transform("fft_c2c", y, x.astype(y.dtype), axes, norm, forward=not inverse)


@rule("rfft", RULES)
def _rfft(y: Spec, x: Value, *, axes: Any, norm: str) -> Value:
    return _transform("fft_r2c", y, x.astype(dtypes.real_type(y.dtype)), axes, norm, forward=True, onesided=True)


@rule("irfft", RULES)
def _irfft(y: Spec, x: Value, *, axes: Any, norm: str, length: Any) -> Value:
    length, x = integer(length), x.astype(dtypes.promote(y.dtype, dtypes.complex64))
    if not isinstance(length, dims.Dim):
        return _transform("fft_c2r", y, x, axes, norm, forward=False, last_dim_size=np.int64(length))
    return linear.signal_from_half(_fft, y, x, axes=axes, norm=norm, length=length)  # Paddle's length is an attribute.
