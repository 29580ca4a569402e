"""Operators that only `paddle.fluid` has, or to which it gives an older meaning."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock.core.host import host_operator
from oarlock.core.operator import operator
from oarlock.ir import dims, dtypes, layout, prims
from oarlock.ir.dtypes import DType
from oarlock.ir.prims import where
from oarlock.ir.value import Value, as_value
from oarlock.ops import dense
from oarlock.ops.activation import logistic_loss, smooth_relu
from oarlock.ops.optimizers import Values, update_rule


@operator(view=True)
def align_from_axis(y: Value, *, axis: int, rank: int) -> Value:
    """Return `y` in the shape that broadcasts against the axes from `axis` on, of a tensor with `rank` axes."""
    room = rank - layout.normalize_axis(axis, rank)
    if any(size != 1 for size in y.shape[room:]):
        raise ValueError(f"a tensor of shape {list(y.shape)} does not fit in {rank} dimensions from axis {axis} on.")
    return y.reshape((*y.shape[:room], *[1] * (room - y.ndim)))


@operator(view=True)
def as_matrix(x: Value, *, axis: int) -> Value:
    if not 0 <= axis <= x.ndim:
        raise ValueError(f"the axis must be from 0 to {x.ndim} for a tensor of shape {list(x.shape)}, not {axis}.")
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator(name="mul")
def flat_matmul(x: Value, y: Value, *, x_axis: int, y_axis: int) -> Value:
    product = prims.matmul(as_matrix(x, axis=x_axis), as_matrix(y, axis=y_axis))
    return product.reshape((*x.shape[:x_axis], *y.shape[y_axis:]))


@operator(narrow=False)
def fill_batch_like(x: Value, fill: Value, *, shape: layout.Shape, axes: tuple[int, int], dtype: DType) -> Value:
    """Return a constant whose size along `axes[1]` is that of `x` along `axes[0]`."""
    sizes = list(shape)
    sizes[axes[1]] = x.shape[axes[0]]
    return prims.full(sizes, fill.reshape(()), dtype).copy().detach()


@operator(narrow=False)
def sizes_of(x: Value) -> Value:
    return prims.concat([prims.full((1,), size, dtypes.int32) for size in x.shape or (1,)], 0).narrow(0, 0, x.ndim)


@operator
def tile_as(x: Value, target: Value) -> Value:
    if x.ndim == target.ndim and any(type(size) is dims.Dim for size in (*x.shape, *target.shape)):
        # A Program is being built, and only a run can tell how many copies there are.
        places = [prims.iota(size, axis, x.ndim) % x.shape[axis] for axis, size in enumerate(target.shape)]
        return prims.gather(x, *places)
    if x.ndim != target.ndim or any(whole % part for whole, part in zip(target.shape, x.shape)):
        raise ValueError(f"copies of a tensor of shape {list(x.shape)} cannot fill the shape {list(target.shape)}.")
    pairs = [size for whole, part in zip(target.shape, x.shape) for size in (whole // part, part)]
    return x.unsqueeze(*range(0, 2 * x.ndim, 2)).broadcast_to(pairs).reshape(target.shape)


@operator
def pad_like(target: Value, x: Value, fill: Value) -> Value:
    if x.ndim != target.ndim or any(whole < part for whole, part in zip(target.shape, x.shape)):
        raise ValueError(f"a tensor of shape {list(x.shape)} cannot be padded to {list(target.shape)}.")
    return prims.pad(x, [(0, whole - part) for whole, part in zip(target.shape, x.shape)], fill)


@operator
def seeded_dropout(x: Value, rate: Value, *, seed: int, upscale: bool) -> Value:
    return dense.dropout.body(as_value(seed), x, rate, axes=None, upscale=upscale)


@operator
def l2_normalize(x: Value, epsilon: Value, *, axis: int) -> Value:
    return x / prims.sqrt((x * x).sum(axis, keepdim=True) + epsilon)


@operator
def cos_sim(x: Value, y: Value) -> Value:
    return dense.cosine_similarity(as_matrix(x, axis=1), as_matrix(y, axis=1), as_value(1e-12), axis=1).unsqueeze(1)


@operator
def add_position_encoding(x: Value, position: Value | None, alpha: Value, beta: Value) -> Value:
    """Add sines, then cosines, of each row's position: the one given, or else that on the axis before the last."""
    half = x.shape[-1] // 2
    if x.shape[-1] % 2:
        raise ValueError(f"the last size must be even, but the shape is {list(x.shape)}.")
    position = prims.iota(x.shape[-2]) if position is None else position
    wavelength = prims.exp(prims.iota(half).astype(dtypes.float32) * (math.log(10000) / max(half - 1, 1)))
    angle = position.unsqueeze(-1).astype(dtypes.float32) / (wavelength if half > 1 else 10000.0)
    return x * alpha + prims.concat([prims.sin(angle), prims.cos(angle)], -1) * beta


@operator
def fsp_matrix(x: Value, y: Value) -> Value:
    x, y = (image.reshape((*image.shape[:2], -1)) for image in (x, y))
    return prims.matmul(x, y.permute((0, 2, 1))) / x.shape[2]


@operator
def sigmoid_cross_entropy_with_logits(x: Value, label: Value, *, ignored: int, normalize: bool) -> Value:
    if x.shape != label.shape:
        raise ValueError(f"x has shape {list(x.shape)}, but the label has {list(label.shape)}.")
    label = label.detach()
    counts = label.ne(ignored)
    loss = where(counts, logistic_loss(x, label), 0)
    return loss / prims.maximum(counts.astype(loss.dtype).sum(), 1e-5) if normalize else loss


@operator
def smooth_l1(x: Value, y: Value, inside: Value | None, outside: Value | None, *, sigma: float) -> Value:
    gap, bend = x - y if inside is None else (x - y) * inside, 1 / sigma**2
    loss = where(abs(gap) < bend, 0.5 / bend * gap * gap, abs(gap) - 0.5 * bend)
    return as_matrix(loss if outside is None else loss * outside, axis=1).sum(1, keepdim=True)


@operator
def bpr_loss(x: Value, label: Value) -> Value:
    is_true = prims.iota(x.shape[-1]).eq(prims.checked_index(label, x.shape[-1], "label", negatives=False))
    lead = x - where(is_true, x, 0).sum(-1, keepdim=True)
    return where(is_true, 0, smooth_relu(lead)).sum(-1, keepdim=True) / (x.shape[-1] - 1)


@host_operator(infer=lambda x, dtype: (((-1,), x.dtype), (x.shape, dtype), ((-1,), dtype)))
def unique_in_order(x: np.ndarray, *, dtype: DType) -> Any:
    """Return the distinct elements as they first come, each element's place among them, and their counts."""
    values, first, places, counts = np.unique(x, return_index=True, return_inverse=True, return_counts=True)
    order = np.argsort(first)
    return values[order], np.argsort(order)[places].astype(dtype.numpy), counts[order].astype(dtype.numpy)


@host_operator(infer=lambda *_, classes: (((1,), "float32"), ((classes,), "int32"), ((classes,), "int32")))
def mean_iou(predicted: np.ndarray, label: np.ndarray, *, classes: int) -> Any:
    predicted, label = predicted.ravel(), label.ravel()
    if predicted.size and not 0 <= min(predicted.min(), label.min()) <= max(predicted.max(), label.max()) < classes:
        raise ValueError(f"predictions and labels must be from 0 to {classes - 1}.")
    hit = predicted == label
    right = np.bincount(label[hit], minlength=classes)
    wrong = np.bincount(np.concatenate([predicted[~hit], label[~hit]]), minlength=classes)
    seen = right + wrong > 0
    mean = (right[seen] / (right + wrong)[seen]).sum(keepdims=True) / max(seen.sum(), 1)
    return mean.astype(np.float32), wrong.astype(np.int32), right.astype(np.int32)


def _candidate_specs(label: Any, *, count: int, **_: Any) -> tuple[Any, ...]:
    shape = label.shape[0], label.shape[1] + count
    return (shape, "int64"), (shape, "float32")


@host_operator(infer=_candidate_specs, random=True)
def sample_candidates(rng: np.random.Generator, label: np.ndarray, *, classes: int, count: int, seed: int) -> Any:
    """Put after each row's labels the same distinct classes, drawn by Zipf's law. Also give each one's chance."""
    if not 0 < count <= classes:
        raise ValueError(f"there must be from 1 to {classes} samples, not {count}.")
    rng, draws = np.random.default_rng(seed) if seed else rng, np.zeros(0, np.int64)
    while len(firsts := np.sort(np.unique(draws, return_index=True)[1])[:count]) < count:
        draws = np.append(draws, ((classes + 1) ** rng.random(count + len(draws))).astype(np.int64) - 1)
    samples = np.hstack([label, np.tile(draws[firsts], (len(label), 1))])
    once, tries = np.log1p(1 / (samples + 1)) / np.log1p(classes), firsts[-1] + 1
    return samples, (once * count if tries == count else -np.expm1(tries * np.log1p(-once))).astype(np.float32)


@update_rule
def decayed_adagrad(weight: Value, grad: Value, square: Value, rate: Value, keep: Value, epsilon: Value) -> Values:
    square = keep * square + (1 - keep) * grad * grad
    return weight - rate * grad / (prims.sqrt(square) + epsilon), square


@update_rule
def lars_momentum(weight: Value, grad: Value, velocity: Value, *numbers: Value) -> Values:
    rate, keep, trust, decay = numbers
    size, slope = prims.sqrt((weight * weight).sum()), prims.sqrt((grad * grad).sum())
    rate = rate * where((size > 0) & (slope > 0), trust * size / (slope + decay * size), 1)
    velocity = keep * velocity + rate * (grad + decay * weight)
    return weight - velocity, velocity


@update_rule
def ftrl(weight: Value, grad: Value, square: Value, linear: Value, *numbers: Value, power: float) -> Values:
    rate, l1, l2 = numbers
    grown = square + grad * grad
    linear = linear + grad - (grown**-power - square**-power) / rate * weight
    shrunk = (where(linear > 0, l1, -l1) - linear) / (grown**-power / rate + 2 * l2)
    return where(abs(linear) > l1, shrunk, 0), grown, linear
