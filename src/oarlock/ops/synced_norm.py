"""Batch normalisation in two halves, between which the sums of several ranks can be added."""

from __future__ import annotations

from oarlock.core.operator import operator
from oarlock.ir import dtypes, prims
from oarlock.ir.value import Value
from oarlock.ops.normalization import Maybe, _across_batch, _apply, _batch_moments, _image
from oarlock.ops.spatial import per_channel


@operator(narrow=False)
def batch_sums(x: Value, *, data_format: str) -> Value:
    """Return each channel's count, sum and sum of squares. They are float64, so that no digits cancel later."""
    image = _image(x, data_format)
    count, channels = _across_batch(image)[1], image.shape[1]
    if not count:
        return prims.full((3, channels), image.sum(), dtypes.float64).copy()
    mean, variance = (moment.astype(dtypes.float64).reshape((1, channels)) for moment in _batch_moments(image))
    return prims.concat([prims.full((1, channels), 1, dtypes.float64), mean, variance + mean * mean], 0) * count


@operator(narrow=False)
def batch_norm_from_sums(
    x: Value,
    weight: Maybe,
    bias: Maybe,
    running_mean: Value,
    running_variance: Value,
    momentum: Value,
    sums: Value,
    *,
    epsilon: float,
    data_format: str,
) -> tuple[Value, ...]:
    """Return the result and the next running statistics."""
    image, dtype = _image(x, data_format), dtypes.compute_type(x.dtype)
    count, total, squares = (sums.select(0, row) for row in range(3))
    mean = total / count
    mean, variance = mean.astype(dtype), prims.maximum(squares / count - mean * mean, 0).astype(dtype)
    updated = [
        (old * momentum + new * (1 - momentum)).astype(old.dtype).detach()
        for old, new in ((running_mean, mean), (running_variance, variance))
    ]
    inverse = 1 / prims.sqrt(variance + epsilon)
    return _apply(image, per_channel(mean, image), per_channel(inverse, image), weight, bias, data_format), *updated
