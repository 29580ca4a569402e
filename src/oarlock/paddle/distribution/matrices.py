"""Distributions that are described by, or range over, Cholesky factors."""

from __future__ import annotations

import math
from typing import Any

from oarlock import paddle
from oarlock.core.tensor import Tensor

from .base import Distribution, Shape, floats, register_kl, require
from .bounded import Beta


class MultivariateNormal(Distribution):
    """A Gaussian over vectors, given exactly one of its covariance, its precision, or the covariance's lower factor."""

    def __init__(
        self, loc: Any, covariance_matrix: Any = None, precision_matrix: Any = None, scale_tril: Any = None
    ) -> None:
        given = [x for x in (covariance_matrix, precision_matrix, scale_tril) if x is not None]
        if len(given) != 1:
            raise ValueError("MultivariateNormal takes one of covariance_matrix, precision_matrix and scale_tril.")
        loc, matrix = floats(loc, *given)
        loc = paddle.atleast_1d(loc)
        if matrix._shape[-2:] != loc._shape[-1:] * 2:
            raise ValueError(f"MultivariateNormal: a matrix of shape {matrix.shape} does not go with loc {loc.shape}.")
        if scale_tril is None:
            matrix = paddle.linalg.cholesky(matrix if precision_matrix is None else paddle.linalg.inv(matrix))
        self.loc, self.scale_tril = loc + paddle.zeros_like(matrix[..., 0]), matrix.tril()
        super().__init__(self.loc._shape[:-1], loc._shape[-1:])

    @property
    def covariance_matrix(self) -> Tensor:
        """The covariance of each distribution in the batch."""
        return (self.scale_tril @ self.scale_tril.mT).expand([*self.loc._shape, *self.event_shape])

    @property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        return paddle.linalg.inv(self.covariance_matrix)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale_tril.square().sum(-1).expand(self.loc._shape)

    def _half_log_det(self) -> Tensor:
        return self.scale_tril.diagonal(0, -2, -1).abs().log().sum(-1)

    def _whitened_square(self, columns: Tensor) -> Tensor:
        return paddle.linalg.triangular_solve(self.scale_tril, columns, upper=False).square().sum([-2, -1])

    def rsample(self, shape: Shape = ()) -> Tensor:
        noise = paddle.randn([*self._extend_shape(shape), 1], self.loc.dtype)
        return self.loc + (self.scale_tril @ noise).squeeze(-1)

    def log_prob(self, value: Any) -> Tensor:
        distance = self._whitened_square((floats(value, self.loc)[0] - self.loc).unsqueeze(-1))
        return -(distance + self.event_shape[0] * math.log(math.tau)) / 2 - self._half_log_det()

    def entropy(self) -> Tensor:
        return self.event_shape[0] / 2 - self.log_prob(self.loc)


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    return q._whitened_square(p.scale_tril) / 2 - q.log_prob(p.loc) - p.entropy()


class LKJCholesky(Distribution):
    """Lower factors of correlation matrices, whose density is proportional to `det ** (concentration - 1)`.

    The two values of `sample_method` name ways to draw from this one distribution; both draw by the onion method.
    """

    def __init__(self, dim: int = 2, concentration: Any = 1.0, sample_method: str = "onion") -> None:
        if not isinstance(dim, int) or dim < 2 or sample_method not in ("onion", "cvine"):
            raise ValueError("LKJCholesky: dim must be an integer from 2 up, and sample_method 'onion' or 'cvine'.")
        self.dim, self.sample_method, (self.concentration,) = dim, sample_method, floats(concentration)
        require(self, self.concentration > 0, "concentration must be positive")
        super().__init__(self.concentration._shape, (dim, dim))
        # Row i has i entries left of the diagonal. They point anywhere, and their squared length follows a beta.
        self._half_rows = paddle.arange(1, dim, dtype=self.concentration.dtype) / 2
        self._length = Beta(self._half_rows, self.concentration.unsqueeze(-1) + (dim - 1) / 2 - self._half_rows)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        squares = self._length._dirichlet.sample(sample_shape)
        noise = paddle.randn(self._extend_shape(sample_shape), squares.dtype).tril(-1)
        one = paddle.ones_like(squares[..., :1, 0])
        left, diagonal = paddle.concat([one, squares[..., 0]], -1), paddle.concat([one, squares[..., 1]], -1)
        return paddle.nn.functional.normalize(noise, axis=-1) * left.sqrt().unsqueeze(-1) + diagonal.sqrt().diag_embed()

    def log_prob(self, value: Any) -> Tensor:
        diagonal = floats(value, self.concentration)[0].diagonal(0, -2, -1)[..., 1:]
        half, rest = self._half_rows, self._length.beta
        log_volume = half * math.log(math.pi) + rest.lgamma() - (rest + half).lgamma()
        return (2 * (rest - 1) * diagonal.log() - log_volume).sum(-1)
