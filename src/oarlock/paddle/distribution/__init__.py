"""Probability distributions, and the invertible maps that make new ones."""

from .base import Distribution, ExponentialFamily, Independent, kl_divergence, register_kl
from .bounded import Beta, ContinuousBernoulli, Dirichlet, Uniform
from .discrete import Bernoulli, Binomial, Categorical, Geometric, Multinomial, Poisson
from .location_scale import Cauchy, Gumbel, Laplace, Normal, StudentT
from .matrices import LKJCholesky, MultivariateNormal
from .positive import Chi2, Exponential, Gamma, LogNormal
from .transform import (
    AbsTransform,
    AffineTransform,
    ChainTransform,
    ExpTransform,
    IndependentTransform,
    PowerTransform,
    ReshapeTransform,
    SigmoidTransform,
    SoftmaxTransform,
    StackTransform,
    StickBreakingTransform,
    TanhTransform,
    Transform,
)
from .transformed_distribution import TransformedDistribution
