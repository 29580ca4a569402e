import numpy as np
import pytest
from scipy import stats

from oarlock import paddle

D = paddle.distribution
COVARIANCE = np.array([[2.0, 0.6], [0.6, 1.0]])


def wide(values):
    return paddle.to_tensor(values, "float64")


class ContinuousBernoulli(stats.rv_continuous):
    def _pdf(self, x, p):
        return p**x * (1 - p) ** (1 - x) * 2 * np.arctanh(1 - 2 * p) / (1 - 2 * p)


# Ours and SciPy's, as functions of one parameter between 0 and 1.
FAMILIES = {
    "Normal": (lambda p: D.Normal(p, p + 1), lambda p: stats.norm(p, p + 1)),
    "Laplace": (lambda p: D.Laplace(p, p + 1), lambda p: stats.laplace(p, p + 1)),
    "Cauchy": (lambda p: D.Cauchy(p, p + 1), lambda p: stats.cauchy(p, p + 1)),
    "Gumbel": (lambda p: D.Gumbel(p, p + 1), lambda p: stats.gumbel_r(p, p + 1)),
    "StudentT": (lambda p: D.StudentT(20 * p, p, 2.0), lambda p: stats.t(20 * p, p, 2)),
    "LogNormal": (lambda p: D.LogNormal(p, p), lambda p: stats.lognorm(p, scale=np.exp(p))),
    "Gamma": (lambda p: D.Gamma(5 * p, p), lambda p: stats.gamma(5 * p, scale=1 / p)),
    "Chi2": (lambda p: D.Chi2(9 * p), lambda p: stats.chi2(9 * p)),
    "Exponential": (D.Exponential, lambda p: stats.expon(scale=1 / p)),
    "Uniform": (lambda p: D.Uniform(-p, p), lambda p: stats.uniform(-p, 2 * p)),
    "Beta": (lambda p: D.Beta(5 * p, 2.0), lambda p: stats.beta(5 * p, 2)),
    "ContinuousBernoulli": (D.ContinuousBernoulli, ContinuousBernoulli(a=0, b=1)),
    "Bernoulli": (D.Bernoulli, stats.bernoulli),
    "Geometric": (D.Geometric, lambda p: stats.geom(p, loc=-1)),
    "Binomial": (lambda p: D.Binomial(7, p), lambda p: stats.binom(7, p)),
    "Poisson": (lambda p: D.Poisson(9 * p), lambda p: stats.poisson(9 * p)),
    "Dirichlet": (lambda p: D.Dirichlet(p * wide([4, 5, 9])), lambda p: stats.dirichlet(p * np.array([4, 5, 9]))),
    "Multinomial": (
        lambda p: D.Multinomial(6, paddle.stack([p, 1 - p], -1)),
        lambda p: stats.multinomial(6, [p, 1 - p]),
    ),
    "MultivariateNormal": (
        lambda p: D.MultivariateNormal(p * wide([1, 2]), p * wide(COVARIANCE)),
        lambda p: stats.multivariate_normal([p, 2 * p], p * COVARIANCE),
    ),
}
DIFFERENTIABLE = ["Normal", "StudentT", "LogNormal", "Gamma", "Beta", "ContinuousBernoulli", "MultivariateNormal"]


def log_density(theirs, x):
    x = x.T if type(theirs).__name__.startswith("dirichlet") else x
    return theirs.logpdf(x) if hasattr(theirs.dist if hasattr(theirs, "dist") else theirs, "pdf") else theirs.logpmf(x)


@pytest.mark.parametrize("name", FAMILIES)
def test_agrees_with_scipy_and_with_its_own_samples(name):
    make, reference = FAMILIES[name]
    ours, theirs = make(wide(0.3)), reference(0.3)
    x = ours.sample([4000])
    assert x.shape == [4000, *ours.batch_shape, *ours.event_shape] and x.stop_gradient
    logs = ours.log_prob(x).numpy().ravel()
    np.testing.assert_allclose(logs[:50], log_density(theirs, x.numpy()[:50]).ravel(), atol=1e-6)
    assert ours.entropy().item() == pytest.approx(theirs.entropy(), abs=1e-6)
    assert -logs.mean() == pytest.approx(theirs.entropy(), abs=4 * logs.std() / 63 + 1e-6)
    if name != "Cauchy":
        np.testing.assert_allclose(x.mean(0), ours.mean, atol=ours.stddev.max().item() / 15)
        np.testing.assert_allclose(x.var(0), ours.variance, rtol=0.2)
    if hasattr(ours, "cdf"):
        np.testing.assert_allclose(ours.cdf(x[:9]), theirs.cdf(x.numpy()[:9]), atol=1e-6)
    if hasattr(ours, "icdf"):
        np.testing.assert_allclose(ours.icdf(ours.cdf(x[:9])), x[:9], atol=1e-6)
    if name not in ("Gumbel", "StudentT", "Multinomial"):
        other = make(wide(0.6))
        ratios = logs - other.log_prob(x).numpy().ravel()
        assert ours.kl_divergence(other).item() == pytest.approx(ratios.mean(), abs=4 * ratios.std() / 63 + 1e-6)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_rsample_has_the_gradient_of_the_mean(name):
    p, make = paddle.to_tensor(0.4, "float64", stop_gradient=False), FAMILIES[name][0]
    (estimate,), (exact,) = paddle.grad(make(p).rsample([4000]).mean(), p), paddle.grad(make(p).mean.mean(), p)
    assert estimate.item() == pytest.approx(exact.item(), abs=0.12)


def test_categorical_keeps_paddles_two_readings():
    weights = np.array([[1, 1, 2], [0, 3, 1]], "float32")
    ours, shares = D.Categorical(weights), np.exp(weights) / np.exp(weights).sum(1, keepdims=True)
    np.testing.assert_allclose((ours.sample([50, 80]) == 1).astype("float32").mean([0, 1]), shares[:, 1], atol=0.03)
    np.testing.assert_allclose(ours.entropy(), stats.entropy(shares, axis=1), rtol=1e-5)
    divergence = ours.kl_divergence(D.Categorical([0.0] * 3))
    np.testing.assert_allclose(divergence, np.log(3) - ours.entropy().numpy()[:, None], rtol=1e-4)
    assert ours.probs(paddle.to_tensor([[2], [1]])).tolist() == [[0.5], [0.75]]
    assert ours.probs(paddle.to_tensor([2, 1])).tolist() == [[0.5, 0.25], [0.25, 0.75]]
    assert D.Categorical([0.0, -np.inf]).entropy().item() == 0


def test_lkj_draws_factors_of_correlations_with_beta_marginals():
    factors = D.LKJCholesky(4, 2.0).sample([3000])
    correlations = (factors @ factors.mT).numpy()
    np.testing.assert_allclose(correlations.diagonal(0, 1, 2), 1, atol=1e-5)
    for row, column in ((1, 0), (3, 2)):
        assert stats.kstest(correlations[:, row, column], stats.beta(3, 3, -1, 2).cdf).pvalue > 0.001
    density = D.LKJCholesky(2, 2.0).log_prob([[1, 0], [0.6, 0.8]])
    assert density.item() == pytest.approx(stats.beta(2, 2, -1, 2).logpdf(0.6), abs=1e-5)


def test_an_exponential_family_gets_entropy_and_divergence():
    class Waiting(D.ExponentialFamily):
        _mean_carrier_measure = 0
        _log_normalizer = staticmethod(lambda natural: -(-natural).log())

        def __init__(self, rate):
            self._natural_parameters = [-wide(rate)]

    assert Waiting(2).entropy().item() == pytest.approx(1 - np.log(2))
    assert D.kl_divergence(Waiting(2), Waiting(4)).item() == pytest.approx(1 - np.log(2))
    with pytest.raises(NotImplementedError, match="register_kl"):
        D.kl_divergence(Waiting(2), D.Bernoulli(0.5))
    D.register_kl(Waiting, D.Distribution)(lambda p, q: "mine")
    assert Waiting(2).kl_divergence(D.Normal(0, 1)) == "mine"


TRANSFORMS = {
    "exp": D.ExpTransform,
    "sigmoid": D.SigmoidTransform,
    "tanh": D.TanhTransform,
    "affine": lambda: D.AffineTransform(wide(1), wide(-2)),
    "power": lambda: D.PowerTransform(wide([2, 3, 0.5])),
    "reshape": lambda: D.ReshapeTransform([3], [1, 3]),
    "stick": D.StickBreakingTransform,
    "stack": lambda: D.StackTransform([D.ExpTransform(), D.TanhTransform(), TRANSFORMS["affine"]()]),
    "chain": lambda: D.ChainTransform([TRANSFORMS["affine"](), D.StickBreakingTransform()]),
    "independent": lambda: D.IndependentTransform(D.ExpTransform(), 1),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_invert_and_know_their_jacobians(name):
    transform, x = TRANSFORMS[name](), paddle.to_tensor([0.3, 0.9, 1.4], "float64", stop_gradient=False)
    y = transform(x)
    assert (transform.forward_shape([3]), transform.inverse_shape(y.shape)) == (tuple(y.shape), (3,))
    np.testing.assert_allclose(transform.inverse(y), x)
    growth = np.linalg.slogdet(paddle.autograd.jacobian(y.flatten()[:3], x)[:].numpy())[1]
    base = D.Independent(D.Normal(wide([0, 1, 2]), 2.0), 1)
    pushed = transform(base)
    assert (pushed.batch_shape, pushed.event_shape) == ((), tuple(y.shape))
    assert pushed.log_prob(y).item() == pytest.approx(base.log_prob(x).item() - growth)


def test_edges():
    assert D.Uniform(0, 2).log_prob([0, 2, -1]).tolist() == [pytest.approx(-np.log(2)), -np.inf, -np.inf]
    assert D.Binomial(3, 1.0).entropy().item() == D.Poisson(0.0).entropy().item() == 0
    assert D.ContinuousBernoulli(0.5).variance.item() == pytest.approx(1 / 12)
    assert D.Dirichlet([1e-4] * 3).sample([20]).sum().item() == pytest.approx(20)
    assert D.Normal(0, 1).sample([3], seed=5).tolist() == D.Normal(0, 1).sample([3], seed=5).tolist()
    for bad in (lambda: D.Geometric(0.0), lambda: D.Cauchy(0, 1).mean, lambda: D.MultivariateNormal([0.0])):
        with pytest.raises(ValueError):
            bad()
    with pytest.raises(TypeError, match="list of sizes"):
        D.Normal(0, 1).sample(3)


def test_laplace_has_a_slope_at_its_middle():
    x, p = (paddle.to_tensor(value, stop_gradient=False) for value in (0.0, 0.5))
    (D.Laplace(0.0, 1.0).cdf(x) + D.Laplace(0.0, 1.0).icdf(p)).backward()
    assert (x.grad.item(), p.grad.item()) == (0.5, 2)


def test_draws_and_matrices_have_paddles_shapes():
    assert D.StudentT(3.0, 0.0, 1.0).sample([2]).shape == D.Cauchy(0.0, 1.0).sample([2], name="draws").shape == [2]
    assert D.MultivariateNormal(paddle.zeros([3, 2]), paddle.eye(2)).covariance_matrix.shape == [3, 2, 2]
