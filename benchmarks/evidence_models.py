"""Models with known evidence, each written for PyMC, for R and, if small, for nested samplers.

All data are simulated here, but for the eight schools (Rubin 1981). Each truth is a closed form
or a quadrature written below, with no use of bayescheck.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pymc as pm
from scipy import integrate, optimize, special, stats


@dataclass(frozen=True)
class Case:
    """`r_density` is the body of an R function of `p`, the point on PyMC's unconstrained scale.

    `from_cube` and `log_likelihood` take batches, for the nested samplers.
    """

    kind: str
    size: int
    build: Callable[[], pm.Model]
    log_z: float
    r_density: str
    data: dict = field(default_factory=dict)
    from_cube: Callable | None = None
    log_likelihood: Callable | None = None


def log_normal(x, mean, sd):
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd) - 0.5 * np.log(2 * np.pi)


def log_integral(log_f, low, high):
    grid = np.linspace(low, high, 4001)
    values = np.array([log_f(each) for each in grid])
    return values.max() + np.log(integrate.simpson(np.exp(values - values.max()), x=grid))


def coin():
    def build():
        with pm.Model() as model:
            pm.Binomial("y", 10, pm.Beta("theta", 4, 2), observed=7)
        return model

    return Case(
        "smooth", 1, build, stats.betabinom(10, 4, 2).logpmf(7),
        "t <- plogis(p[1]); dbinom(7, 10, t, TRUE) + dbeta(t, 4, 2, log=TRUE) + log(t * (1 - t))",
        from_cube=lambda u: special.betaincinv(4, 2, u),
        log_likelihood=lambda p: np.log(120) + 7 * np.log(p[:, 0]) + 3 * np.log1p(-p[:, 0]),
    )  # fmt: skip


def regression(slopes, rows):
    rng = np.random.default_rng(slopes)
    x = rng.normal(size=(rows, slopes)) + 0.5 * rng.normal(size=(rows, 1))
    y = x @ rng.normal(size=slopes) + rng.normal(size=rows)

    def build():
        with pm.Model() as model:
            sd = pm.math.sqrt(pm.InverseGamma("s2", 3, 2))
            pm.Normal("y", x @ pm.Normal("b", 0, 5 * sd, shape=slopes), sd, observed=y)
        return model

    def from_cube(u):
        s2 = 2 / special.gammainccinv(3, u[:, :1])
        return np.hstack([s2, 5 * np.sqrt(s2) * special.ndtri(u[:, 1:])])

    precision = x.T @ x + np.eye(slopes) / 25
    scale = 2 + (y @ y - y @ x @ np.linalg.solve(precision, x.T @ y)) / 2
    log_z = special.gammaln(3 + rows / 2) - special.gammaln(3) + 3 * np.log(2)
    log_z -= (3 + rows / 2) * np.log(scale) + rows / 2 * np.log(2 * np.pi)
    log_z -= np.linalg.slogdet(25 * precision)[1] / 2
    return Case(
        "smooth", slopes + 1, build, log_z,
        "s <- exp(p[1] / 2); b <- p[-1]; 2 * log(2) - 3 * p[1] - 2 / s^2 +"
        " sum(dnorm(b, 0, 5 * s, TRUE)) + sum(dnorm(y, x %*% b, s, TRUE))",
        {"x": x, "y": y}, from_cube,
        lambda p: log_normal(y, p[:, 1:] @ x.T, np.sqrt(p[:, :1])).sum(axis=1),
    )  # fmt: skip


def logistic():
    rng = np.random.default_rng(5)
    x = np.column_stack([np.ones(150), rng.normal(size=(150, 4))])
    y = rng.binomial(1, special.expit(x @ [-0.7, 1, 0.5, -0.5, 0]))

    def build():
        with pm.Model() as model:
            pm.Bernoulli("y", logit_p=x @ pm.Normal("b", 0, 10, shape=5), observed=y)
        return model

    def log_likelihood(b):
        eta = b @ x.T
        return eta @ y - np.logaddexp(0, eta).sum(axis=-1)

    def log_joint(b):
        return log_likelihood(b) + log_normal(b, 0, 10).sum(axis=-1)

    mode = optimize.minimize(lambda b: -log_joint(b), np.zeros(5)).x
    p = special.expit(x @ mode)
    root = np.linalg.cholesky(np.linalg.inv(x.T * (p * (1 - p)) @ x))
    nodes, weights = special.roots_hermitenorm(11)
    index = np.indices((11,) * 5).reshape(5, -1).T
    terms = log_joint(mode + nodes[index] @ root.T) + (np.log(weights) + nodes**2 / 2)[index].sum(1)
    return Case(
        "smooth", 5, build, special.logsumexp(terms) + np.log(np.diag(root)).sum(),
        "eta <- x %*% p; sum(y * eta - log1p(exp(eta))) + sum(dnorm(p, 0, 10, TRUE))",
        {"x": x, "y": y}, lambda u: 10 * special.ndtri(u), log_likelihood,
    )  # fmt: skip


def eight_schools():
    y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    s = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])

    def build():
        with pm.Model() as model:
            mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
            pm.Normal("y", mu + tau * pm.Normal("z", shape=8), s, observed=y)
        return model

    def given(log_tau):
        tau = np.exp(log_tau)
        marginal = stats.multivariate_normal.logpdf(y, cov=np.diag(s**2 + tau**2) + 25)
        return marginal + stats.halfcauchy.logpdf(tau, scale=5) + log_tau

    def from_cube(u):
        tau = 5 * np.tan(np.pi / 2 * u[:, 1:2])
        return np.hstack([5 * special.ndtri(u[:, :1]), tau, special.ndtri(u[:, 2:])])

    return Case(
        "hierarchical", 10, build, log_integral(given, -25, 8),
        "tau <- exp(p[2]); z <- p[3:10]; dnorm(p[1], 0, 5, TRUE) + dcauchy(tau, 0, 5, TRUE) +"
        " log(2) + p[2] + sum(dnorm(z, log=TRUE)) + sum(dnorm(y, p[1] + tau * z, s, TRUE))",
        {"y": y, "s": s}, from_cube,
        lambda p: log_normal(y, p[:, :1] + p[:, 1:2] * p[:, 2:], s).sum(axis=1),
    )  # fmt: skip


def centred_means(groups=20):
    y = np.random.default_rng(20).normal(0, 1.4, groups)

    def build():
        with pm.Model() as model:
            mu, t2 = pm.Normal("mu"), pm.InverseGamma("t2", 1, 1)
            pm.Normal("y", pm.Normal("theta", mu, pm.math.sqrt(t2), shape=groups), observed=y)
        return model

    def given(log_t2):
        t2 = np.exp(log_t2)
        marginal = stats.multivariate_normal.logpdf(y, cov=(1 + t2) * np.eye(groups) + 1)
        return marginal - log_t2 - 1 / t2

    return Case(
        "hierarchical", groups + 2, build, log_integral(given, -6, 6),
        "theta <- p[-(1:2)]; dnorm(p[1], log=TRUE) - p[2] - exp(-p[2]) +"
        " sum(dnorm(theta, p[1], exp(p[2] / 2), TRUE)) + sum(dnorm(y, theta, 1, TRUE))",
        {"y": y},
    )  # fmt: skip


def poisson_groups(groups=100):
    rng = np.random.default_rng(100)
    y = rng.poisson(np.exp(rng.normal(1.5, 0.6, groups)))

    def build():
        with pm.Model() as model:
            mu, tau = pm.Normal("mu", 0, 3), pm.HalfNormal("tau")
            pm.Poisson("y", pm.math.exp(mu + tau * pm.Normal("z", shape=groups)), observed=y)
        return model

    mu, log_tau = np.linspace(0.7, 2.3, 81), np.linspace(-2.2, 0.6, 81)
    z = np.linspace(-8, 8, 321)
    rate = np.exp(mu[:, None, None] + np.exp(log_tau)[:, None] * z)
    joint = log_normal(mu[:, None], 0, 3) + log_normal(np.exp(log_tau), 0, 1) + np.log(2) + log_tau
    for value, count in zip(*np.unique(y, return_counts=True), strict=True):
        joint += count * np.log(stats.poisson.pmf(value, rate) @ stats.norm.pdf(z) * 0.05)
    return Case(
        "hierarchical", groups + 2, build, special.logsumexp(joint) + np.log(0.02 * 0.035),
        "tau <- exp(p[2]); z <- p[-(1:2)]; eta <- p[1] + tau * z; dnorm(p[1], 0, 3, TRUE) +"
        " dnorm(tau, log=TRUE) + log(2) + p[2] + sum(dnorm(z, log=TRUE)) +"
        " sum(y * eta - exp(eta)) - constant",
        {"y": y, "constant": special.gammaln(y + 1).sum()},
    )  # fmt: skip


def in_box(kind, size, low, high, log_l, log_z, r_log_l):
    """A likelihood under a uniform prior. `log_l` takes a point or a batch, and a math module."""

    def build():
        with pm.Model() as model:
            pm.Potential("likelihood", log_l(pm.Uniform("x", low, high, shape=size), pm.math))
        return model

    return Case(
        kind, size, build, log_z,
        f"x <- {low} + {high - low} * plogis(p); sum(dlogis(p, log=TRUE)) + {r_log_l}",
        {}, lambda u: low + (high - low) * u, lambda p: log_l(p, np),
    )  # fmt: skip


def rosenbrock():
    def given(x):
        inside = special.ndtr(10 * (10 - x**2)) - special.ndtr(10 * (-10 - x**2))
        return -((1 - x) ** 2) / 2 + np.log(inside * np.sqrt(2 * np.pi) / 10 / 400)

    return in_box(
        "curved", 2, -10, 10,
        lambda x, m: -((1 - x[..., 0]) ** 2 + 100 * (x[..., 1] - x[..., 0] ** 2) ** 2) / 2,
        log_integral(given, -3.5, 3.5), "-((1 - x[1])^2 + 100 * (x[2] - x[1]^2)^2) / 2",
    )  # fmt: skip


def eggbox():
    def log_l(x, m):
        return (2 + m.cos(x[..., 0] / 2) * m.cos(x[..., 1] / 2)) ** 5

    grid = (np.arange(1500) + 0.5) / 1500 * 10 * np.pi
    log_z = special.logsumexp(log_l(np.stack(np.meshgrid(grid, grid), -1), np)) - 2 * np.log(1500)
    return in_box("multimodal", 2, 0, 10 * np.pi, log_l, log_z, "(2 + prod(cos(x / 2)))^5")


def shells(size):
    centre = 3.5 * np.eye(size)[0]

    def log_l(x, m):
        radii = (m.sqrt(((x - each) ** 2).sum(axis=-1)) for each in (centre, -centre))
        return m.logaddexp(*(log_normal(radius, 2, 0.1) for radius in radii))

    sphere = np.log(2) + size / 2 * np.log(np.pi) - special.gammaln(size / 2)
    radial = log_integral(lambda r: log_normal(r, 2, 0.1) + (size - 1) * np.log(r), 1, 3)
    return in_box(
        "multimodal", size, -6, 6, log_l, np.log(2) + sphere + radial - size * np.log(12),
        "{ l <- dnorm(sqrt(sum(x[-1]^2) + (x[1] + c(-3.5, 3.5))^2), 2, 0.1, TRUE);"
        " max(l) + log1p(exp(min(l) - max(l))) }",
    )  # fmt: skip


def two_modes(size=8):
    def log_l(x, m):
        wide = np.log(0.7) + log_normal(x, 1.5, 0.5).sum(axis=-1)
        return m.logaddexp(wide, np.log(0.3) + log_normal(x, -1.5, 0.3).sum(axis=-1))

    return in_box(
        "multimodal", size, -6, 6, log_l, -size * np.log(12),
        "{ l <- c(log(0.7) + sum(dnorm(x, 1.5, 0.5, TRUE)), log(0.3) +"
        " sum(dnorm(x, -1.5, 0.3, TRUE))); max(l) + log1p(exp(min(l) - max(l))) }",
    )  # fmt: skip


CASES = {
    "coin": coin,
    "rosenbrock": rosenbrock,
    "regression-4": lambda: regression(3, 50),
    "logistic-5": logistic,
    "eight-schools": eight_schools,
    "centred-22": centred_means,
    "regression-31": lambda: regression(30, 100),
    "poisson-102": poisson_groups,
    "regression-200": lambda: regression(199, 400),
    "eggbox": eggbox,
    "shells-5": lambda: shells(5),
    "two-modes-8": two_modes,
}


@cache
def case(name):
    return CASES[name]()
