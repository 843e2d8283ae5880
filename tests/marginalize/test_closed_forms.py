"""Each rule against the model's own log density, and near misses that must not match."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayescheck as bc

RNG = np.random.default_rng(0)
GROUP, COUNTS, Y = np.array([0, 1, 1, 2, 0]), np.array([3, 1, 4, 2, 6]), RNG.normal(size=5)
X = RNG.normal(size=(5, 2))


def beta(shape=None):
    return pm.Beta("x", 2.5, 1.5, shape=shape)


def gamma(shape=None):
    return pm.Gamma("x", 2.5, 1.5, shape=shape)


def simplex(shape=None):
    return pm.Dirichlet("x", [1.5, 2, 0.7], shape=shape)


def two_likelihoods():
    x = beta()
    pm.Binomial("y", 9, x, observed=COUNTS)
    pm.Geometric("waits", x, observed=COUNTS)


SCALAR_RULES = {
    "bernoulli": lambda: pm.Bernoulli("y", beta(), observed=COUNTS % 2),
    "binomial": lambda: pm.Binomial("y", COUNTS + 2, beta(3)[GROUP], observed=COUNTS),
    "uniform": lambda: pm.Binomial("y", 9, pm.Uniform("x"), observed=COUNTS),
    "geometric": lambda: pm.Geometric("y", beta(5), observed=COUNTS),
    "negative binomial": lambda: pm.NegativeBinomial("y", n=2.5, p=beta(), observed=COUNTS),
    "two likelihoods": two_likelihoods,
    "poisson": lambda: pm.Poisson("y", gamma(), observed=COUNTS),
    "exposures": lambda: pm.Poisson("y", gamma(3)[GROUP] * np.exp(Y), observed=COUNTS),
    "exponential prior": lambda: pm.Poisson("y", pm.Exponential("x", 3) / 2, observed=COUNTS),
    "exponential": lambda: pm.Exponential("y", 2 * gamma(), observed=np.exp(Y)),
    "normal mean": lambda: pm.Normal("y", pm.Normal("x", 1, 2), np.exp(X[:, 0]), observed=Y),
    "precision": lambda: pm.Normal("y", 0.5, tau=gamma(), observed=Y),
    "variance": lambda: pm.Normal("y", 0.5, 2 * pt.sqrt(pm.InverseGamma("x", 3, 2)), observed=Y),
}


def log_joint(posterior, count=5):
    """Some draws, and the model's log density of their constrained values."""
    points = posterior.points(count, np.random.default_rng(1))
    density = posterior.density
    return density.constrain(points), density.log_density(points) - density.log_jacobian(points)


@pytest.mark.parametrize("rule", SCALAR_RULES)
def test_joint_density_is_evidence_times_posterior(rule):
    with pm.Model():
        SCALAR_RULES[rule]()
        posterior = bc.exact()
    assert posterior.method.startswith("closed form")
    values, logs = log_joint(posterior)
    columns = values["x"].reshape(5, -1).T
    log_posterior = sum(
        posterior[a].logpdf(b) for a, b in zip(posterior.labels, columns, strict=True)
    )
    np.testing.assert_allclose(logs - log_posterior, posterior.evidence.log_z, atol=1e-10)


@pytest.mark.parametrize(
    ("observe", "counts"),
    [
        (lambda: pm.Categorical("y", simplex(), observed=GROUP), [[2, 2, 1]]),
        (
            lambda: pm.Multinomial("y", [3, 4], simplex(), observed=[[1, 2, 0], [1, 0, 3]]),
            [[2, 2, 3]],
        ),
        (
            lambda: pm.Categorical("y", simplex((2, 3))[COUNTS % 2], observed=GROUP),
            [[1, 1, 1], [1, 1, 0]],
        ),
    ],
    ids=["categorical", "multinomial", "rows"],
)
def test_dirichlet_rules(observe, counts):
    with pm.Model():
        observe()
        posterior = bc.exact()
    assert posterior.method.startswith("closed form")
    values, logs = log_joint(posterior)
    rows = zip(
        np.add(counts, [1.5, 2, 0.7]), values["x"].reshape(5, -1, 3).swapaxes(0, 1), strict=True
    )
    log_posterior = sum(stats.dirichlet(a).logpdf(x.T) for a, x in rows)
    np.testing.assert_allclose(logs - log_posterior, posterior.evidence.log_z, atol=1e-10)


def test_regression_with_a_known_variance():
    with pm.Model():
        pm.Normal("y", X @ pm.Normal("b", 1, 2, shape=2), 0.5, observed=Y)
        posterior = bc.exact()
    marginal = stats.multivariate_normal(X.sum(axis=1), 4 * X @ X.T + 0.25 * np.eye(5))
    covariance = np.linalg.inv(X.T @ X / 0.25 + np.eye(2) / 4)
    assert posterior.evidence.log_z == pytest.approx(marginal.logpdf(Y), abs=1e-10)
    assert posterior["b[1]"].var() == pytest.approx(covariance[1, 1])
    assert posterior["b[1]"].mean() == pytest.approx((covariance @ (X.T @ Y / 0.25 + 0.25))[1])


def test_regression_with_the_conjugate_variance():
    with pm.Model():
        sd = pt.sqrt(pm.InverseGamma("s2", 3, 2))
        pm.Normal("y", X @ pm.Normal("b", 0, 5 * sd, shape=2), sd, observed=Y)
        posterior = bc.exact()
    covariance = np.linalg.inv(X.T @ X + np.eye(2) / 25)
    mean = covariance @ X.T @ Y
    variance = stats.invgamma(5.5, scale=2 + (Y @ Y - mean @ X.T @ Y) / 2)
    assert posterior["s2"].ppf(0.3) == pytest.approx(variance.ppf(0.3))
    assert posterior["b[0]"].var() == pytest.approx(variance.mean() * covariance[0, 0])


def test_the_posterior_is_named():
    with pm.Model():
        pm.Binomial("y", 10, pm.Beta("theta", 1, 1), observed=7)
        assert "Beta(8, 4)" in bc.exact().method


def test_closed_forms_work_at_any_size():
    counts = RNG.integers(20, size=10_000)
    with pm.Model():
        pm.Binomial("y", 20, pm.Beta("p", 1, 1, shape=10_000), observed=counts)
        pm.Multinomial(
            "z", counts[:500].sum(), pm.Dirichlet("w", np.ones(500)), observed=counts[:500]
        )
        posterior = bc.exact()
    total = counts[:500].sum()
    compositions = special.gammaln(total + 500) - special.gammaln(total + 1) - special.gammaln(500)
    assert posterior.evidence.log_z == pytest.approx(-10_000 * np.log(21) - compositions, abs=1e-8)
    assert posterior.summary().loc["p[9999]", "mean"] == pytest.approx((counts[-1] + 1) / 22)


def used_elsewhere(x):
    pm.Normal("other", x, 0.3, observed=0.2)
    return x


def with_a_potential(x):
    pm.Potential("tilt", 3 * x)
    return x


@pytest.mark.parametrize(
    ("probability", "options", "log_factor", "upper"),
    [
        (used_elsewhere, {}, lambda x: stats.norm.logpdf(0.2, x, 0.3), 1),
        (with_a_potential, {}, lambda x: 3 * x, 1),
        (
            lambda x: x / 2,
            {},
            lambda x: stats.binom.logpmf(7, 10, x / 2) - stats.binom.logpmf(7, 10, x),
            1,
        ),
        (
            lambda x: x,
            {"default_transform": pm.distributions.transforms.Interval(0, 0.6)},
            np.zeros_like,
            0.6,
        ),
    ],
    ids=["used elsewhere", "potential", "scaled", "transform"],
)
def test_a_near_miss_is_integrated_instead(probability, options, log_factor, upper):
    with pm.Model():
        pm.Binomial("y", 10, probability(pm.Beta("x", 1, 1, **options)), observed=7)
        posterior = bc.exact()
    x, weights = special.roots_legendre(60)
    x = upper * (x + 1) / 2
    weights = weights * stats.binom.pmf(7, 10, x) * np.exp(log_factor(x))
    assert "closed" not in posterior.method
    assert posterior["x"].mean() == pytest.approx(weights @ x / weights.sum(), abs=1e-8)
