"""Weights that are worked out from parameters: weight normalisation and spectral normalisation."""

from __future__ import annotations

from oarlock.core.operator import operator
from oarlock.ir import layout, prims
from oarlock.ir.value import Value
from oarlock.ops.dense import vector_norm


def _norms(v: Value, axis: int | None) -> Value:
    kept = None if axis is None else layout.normalize_axis(axis, v.ndim)
    return prims.sqrt((v * v).sum([other for other in range(v.ndim) if other != kept], keepdim=True) + 1e-12)


@operator
def slice_norms(v: Value, *, axis: int | None) -> Value:
    """Return the norm of each slice along `axis`, or of the whole."""
    return _norms(v, axis).reshape(() if axis is None else (-1,))


@operator
def weight_norm(v: Value, g: Value, *, axis: int | None) -> Value:
    """Return `v` with its slices along `axis` scaled to the norms `g`."""
    norms = _norms(v, axis)
    return v * (g.reshape(norms.shape) / norms)


def _as_matrix(weight: Value, u: Value, v: Value, axis: int) -> Value:
    moved = weight.moveaxis(axis, 0)
    if u.size != moved.shape[0] or u.size * v.size != weight.size:
        raise ValueError(f"vectors of {u.size} and {v.size} do not fit axis {axis} of a weight {list(weight.shape)}.")
    return moved.reshape((u.size, v.size))


@operator
def power_iteration(weight: Value, u: Value, v: Value, *, axis: int, steps: int, epsilon: float) -> tuple[Value, Value]:
    """Move `u` and `v` towards the first singular vectors of the weight, whose rows lie along `axis`."""
    matrix, left, right = _as_matrix(weight, u, v, axis), u.reshape((-1, 1)), v.reshape((1, -1))
    for _ in range(steps):
        right = (matrix * left).sum(0, keepdim=True)
        right = right / (vector_norm(right, 2, 1) + epsilon)
        left = (matrix * right).sum(1, keepdim=True)
        left = left / (vector_norm(left, 2, 0) + epsilon)
    return left.reshape(u.shape).astype(u.dtype).detach(), right.reshape(v.shape).astype(v.dtype).detach()


@operator
def spectral_norm(weight: Value, u: Value, v: Value, *, axis: int) -> Value:
    """Divide the weight by the singular value that `u` and `v` estimate."""
    return weight / (_as_matrix(weight, u, v, axis) * u.detach().reshape((-1, 1)) * v.detach().reshape((-1,))).sum()


@operator(narrow=False)
def joint_norm(*parts: Value, power: float) -> Value:
    """Return the norm of all the elements together."""
    flat = [x.permute(x.order).reshape((-1,)) for x in parts]
    return vector_norm(prims.concat(flat, 0) if flat[1:] else flat[0], power, 0).reshape(())
