"""Rules for the operators that draw random numbers. They use our generator, whatever seed they have."""

from __future__ import annotations

from oarlock import paddle
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.paddle.nn import functional as F

from .shapes import with_batch_size
from .table import Dtype, Number, Numbers, Shaped, rule


@rule("uniform_random uniform")
def uniform(shape: Numbers, min: Number = -1.0, max: Number = 1.0, dtype: Dtype = dtypes.float32) -> Tensor:
    return paddle.uniform(shape, dtype, min, max)


@rule("gaussian_random gaussian")
def gaussian(shape: Numbers, mean: float = 0.0, std: float = 1.0, dtype: Dtype = dtypes.float32) -> Tensor:
    return paddle.randn(shape, dtype) * std + mean


@rule("uniform_random_batch_size_like")
def uniform_like(
    x: Shaped,
    *,
    shape: Numbers,
    dtype: Dtype,
    min: float = -1.0,
    max: float = 1.0,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Tensor:
    return uniform(with_batch_size(shape, x, input_dim_idx, output_dim_idx), min, max, dtype)


@rule("gaussian_random_batch_size_like")
def gaussian_like(
    x: Shaped,
    *,
    shape: Numbers,
    dtype: Dtype,
    mean: float = 0.0,
    std: float = 1.0,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Tensor:
    return gaussian(with_batch_size(shape, x, input_dim_idx, output_dim_idx), mean, std, dtype)


@rule("randint")
def randint(shape: Numbers, *, low: int, high: int, dtype: Dtype) -> Tensor:
    return paddle.randint(low, high, shape, dtype)


@rule("randperm")
def randperm(*, n: int, dtype: Dtype) -> Tensor:
    return paddle.randperm(n, dtype)


@rule("bernoulli poisson standard_gamma")
def for_each(x: Tensor, *, type: str) -> Tensor:
    return getattr(paddle, type)(x)


@rule("binomial")
def binomial(count: Tensor, prob: Tensor) -> Tensor:
    return paddle.binomial(count, prob)


@rule("multinomial")
def multinomial(x: Tensor, num_samples: Number = 1, replacement: bool = False) -> Tensor:
    return paddle.multinomial(x, num_samples, replacement)


@rule("sampling_id")
def sampling_id(x: Tensor) -> Tensor:
    return paddle.multinomial(x).squeeze(1)


@rule("gumbel_softmax")
def gumbel_softmax(x: Tensor, temperature: float = 1.0, hard: bool = False, axis: int = -1) -> Tensor:
    return F.gumbel_softmax(x, temperature, hard, axis)


@rule("rrelu")
def rrelu(x: Tensor, *, lower: float, upper: float, training: bool = False) -> Tensor:
    return F.rrelu(x, lower, upper, training)
