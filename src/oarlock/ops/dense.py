"""Linear maps, embeddings and dropout."""

from __future__ import annotations

from typing import Any

from oarlock.core.operator import operator
from oarlock.ir import dtypes, layout, prims
from oarlock.ir.prims import where
from oarlock.ir.value import Value
from oarlock.ops.attributes import integer


@operator
def linear(x: Value, weight: Value, bias: Value | None) -> Value:
    if not x.ndim or not weight.ndim or x.shape[-1] != weight.shape[-min(weight.ndim, 2)]:
        raise ValueError(
            f"x has shape {list(x.shape)} and the weight has shape {list(weight.shape)}, "
            "but the last size of x must be the weight's number of rows."
        )
    if weight.ndim == 1:
        y = prims.contract(x, weight, [-1]).squeeze(-1)
    else:
        y = prims.matmul(x, weight) if x.ndim > 1 else prims.matmul(x.unsqueeze(0), weight).squeeze(-2)
    return y if bias is None else y + bias


@operator
def bilinear(x1: Value, x2: Value, weight: Value, bias: Value | None) -> Value:
    if x1.ndim != 2 or x2.ndim != 2 or weight.shape[1:] != (x1.shape[1], x2.shape[1]):
        raise ValueError(f"inputs {list(x1.shape)} and {list(x2.shape)} do not fit the weight {list(weight.shape)}.")
    y = (prims.matmul(x1, weight) * x2).sum(-1).permute((1, 0)).copy()
    return y if bias is None else y + bias


@operator
def embedding(ids: Value, weight: Value, *, padding: int | None = None) -> Value:
    if weight.ndim != 2:
        raise ValueError(f"the weight must have 2 dimensions, but its shape is {list(weight.shape)}.")
    ids = prims.checked_index(ids, weight.shape[0], "id", negatives=False).unsqueeze(-1)
    rows = prims.gather(weight, ids)
    return rows if padding is None else where(ids.eq(padding), 0, rows)


@operator
def divide_gradient_by_frequency(rows: Value, ids: Value, *, size: int) -> Value:
    counts = prims.scatter(prims.full((size,), 0, dtypes.float32), prims.full(ids.shape, 1, dtypes.float32), ids)
    return rows.detach() + (rows - rows.detach()) / prims.gather(counts, ids).unsqueeze(-1)


@operator
def embedding_renorm(weight: Value, ids: Value, limit: Value, *, power: float) -> Value:
    ids = prims.checked_index(ids, weight.shape[0], "id", negatives=False).unsqueeze(-1)
    rows = prims.gather(weight, ids)
    norm = vector_norm(rows, power, -1)
    return prims.scatter(weight, where(norm > limit, rows * (limit / (norm + 1e-7)), rows), ids, combine="set")


def vector_norm(x: Value, power: float, axis: int) -> Value:
    """Return the norm along `axis`, which is kept. Where it is 0, so is its gradient."""
    if power in (float("inf"), float("-inf")):
        return abs(x).max(axis, keepdim=True) if power > 0 else abs(x).min(axis, keepdim=True)
    if power == 0:
        return x.ne(0).astype(x.dtype).sum(axis, keepdim=True)
    total = (x * x if power == 2 else abs(x) ** power).sum(axis, keepdim=True)
    return where(total.eq(0), 0, where(total.eq(0), 1, total) ** (1 / power))


@operator
def normalize(x: Value, epsilon: Value, *, power: float, axis: int) -> Value:
    return x / prims.maximum(vector_norm(x, power, axis), epsilon)


@operator
def cosine_similarity(x1: Value, x2: Value, epsilon: Value, *, axis: int) -> Value:
    shape = layout.broadcast_shapes(x1.shape, x2.shape)
    x1, x2 = x1.broadcast_to(shape), x2.broadcast_to(shape)
    squares = (x1 * x1).sum(axis) * (x2 * x2).sum(axis)
    return (x1 * x2).sum(axis) / prims.sqrt(prims.maximum(squares, epsilon * epsilon))


@operator
def pairwise_distance(x: Value, y: Value, epsilon: Value, *, power: float, keepdim: bool) -> Value:
    distance = vector_norm(x - y + epsilon, power, -1)
    return distance if keepdim else distance.squeeze(-1)


@operator
def one_hot(x: Value, *, classes: Any) -> Value:
    classes = integer(classes)
    x = prims.checked_index(x, classes, "class", negatives=False)
    return x.unsqueeze(-1).eq(prims.iota(classes)).astype(dtypes.float32)


def _kept(key: Value, x: Value, rate: Value | float, axes: tuple[int, ...] | None) -> Value:
    varying = layout.normalize_axes(axes, x.ndim)
    shape = [size if axis in varying else 1 for axis, size in enumerate(x.shape)]
    return prims.random_uniform(key, shape, dtypes.float32, x.order) >= rate


@operator(random=True)
def dropout(key: Value, x: Value, rate: Value, *, axes: tuple[int, ...] | None, upscale: bool) -> Value:
    kept = _kept(key, x, rate, axes)
    if not upscale:
        return where(kept, x, 0)
    survivors = (1 - rate).astype(dtypes.compute_type(x.dtype))
    return where(kept, x * where(survivors > 0, 1 / survivors, 0), 0)


# What SELU tends to for very negative inputs.
_SELU_FLOOR = -1.7580993408473766


@operator(random=True)
def alpha_dropout(key: Value, x: Value, *, rate: float, axes: tuple[int, ...] | None) -> Value:
    scale = ((1 - rate) * (1 + rate * _SELU_FLOOR**2)) ** -0.5 if rate < 1 else 0.0
    return (where(_kept(key, x, rate, axes), x, _SELU_FLOOR) - rate * _SELU_FLOOR) * scale


@operator
def label_smooth(label: Value, prior: Value | None, epsilon: Value) -> Value:
    return label * (1 - epsilon) + (epsilon / label.shape[-1] if prior is None else epsilon * prior.reshape((-1,)))
