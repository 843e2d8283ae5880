"""Hierarchical models, each with its evidence derived by another route, in NumPy and SciPy.

Normal models use the covariance of the data; others use Gauss-Hermite rules on the prior of the
effects, or a closed form. Two global parameters are then integrated on a plain grid.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from catalogue import Known, add_variants, case
from scipy import special, stats


def on_grid(log_joint, *spans, count=41):
    """log Z by the trapezoidal rule, and the weighted grid."""
    axes = [np.linspace(*span, count) for span in spans]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    logs = np.array([log_joint(*point) for point in grid])
    rim = ((grid == grid.min(axis=0)) | (grid == grid.max(axis=0))).any(axis=1)
    assert logs[rim].max() < logs.max() - 14, "the reference's grid is too small"
    cell = np.prod([axis[1] - axis[0] for axis in axes])
    return special.logsumexp(logs) + np.log(cell), grid, special.softmax(logs)


def scales():
    return pm.LogNormal("tau", -0.5, 0.4), pm.LogNormal("sigma", -0.5, 0.4)


def normal_answer(y, fixed, varying, probe=None):
    """y ~ N(0, fixed + tau^2 varying + sigma^2 I). `probe(tau)` is a label's variance and its
    covariance with y."""
    unit = np.eye(len(y))

    def covariance(log_tau, log_sigma):
        return fixed + np.exp(2 * log_tau) * varying + np.exp(2 * log_sigma) * unit

    def log_joint(*logs):
        factor = np.linalg.cholesky(covariance(*logs))
        white = np.linalg.solve(factor, y)
        prior = -((np.array(logs) + 0.5) ** 2).sum() / 0.32 - np.log(2 * np.pi * 0.16)
        return prior - white @ white / 2 - np.log(np.diag(factor) * np.sqrt(2 * np.pi)).sum()

    log_z, grid, weights = on_grid(log_joint, (-3, 1.6), (-2.8, 0.8), count=49)
    moments = {"tau": weights @ np.exp(grid[:, 0])}
    if probe:
        label, given, first, second = *probe, 0.0, 0.0
        for point, weight in zip(grid[weights > 1e-11], weights[weights > 1e-11], strict=True):
            variance, shared = given(np.exp(point[0]))
            gain = np.linalg.solve(covariance(*point), shared)
            first += weight * (gain @ y)
            second += weight * (variance - gain @ shared + (gain @ y) ** 2)
        moments[label] = (first, np.sqrt(second - first**2))
    return Known(log_z, 1e-7, moments, method="Gaussian block")


def same(index):
    return np.equal.outer(index, index) * 1.0


def varying_intercepts(centred):
    rng = np.random.default_rng(1)
    group, x = rng.integers(12, size=50), rng.normal(size=50)
    y = 1 + x + rng.normal(0, 0.6, 12)[group] + rng.normal(0, 0.5, 50)
    (tau, sigma), mu, b = scales(), pm.Normal("mu", 0, 3), pm.Normal("b", 0, 2)
    if centred:
        a = pm.Normal("a", mu, tau, shape=12)
    else:
        a = pm.Deterministic("a", mu + tau * pm.Normal("z", shape=12))
    pm.Deterministic("ratio", pt.exp(a))
    pm.Normal("y", a[group] + b * x, sigma, observed=y)
    probe = "a[3]", lambda tau: (9 + tau**2, 9 + tau**2 * (group == 3))
    return normal_answer(y, 9 + 4 * np.outer(x, x), same(group), probe)


add_variants(varying_intercepts, centred=(True,), non_centred=(False,))


@case
def crossed_effects():
    rng = np.random.default_rng(2)
    row, column = rng.integers(20, size=60), rng.integers(7, size=60)
    y = rng.normal(0, 0.6, 20)[row] + rng.normal(0, 0.6, 7)[column] + rng.normal(0, 0.5, 60)
    tau, sigma = scales()
    a, b = pm.Normal("a", 0, tau, shape=20), pm.Normal("b", 0, tau, shape=7)
    pm.Deterministic("cell", a[row] + b[column])
    pm.Normal("y", a[row] + b[column], sigma, observed=y)
    shared = same(row) + same(column)
    return normal_answer(y, 0, shared, ("cell[0]", lambda tau: (2 * tau**2, tau**2 * shared[0])))


@case
def zero_sum_effects():
    rng = np.random.default_rng(3)
    group = rng.integers(30, size=45)
    y = rng.normal(0, 0.6, 30)[group] + rng.normal(0, 0.5, 45)
    tau, sigma = scales()
    pm.Normal("y", pm.Normal("mu") + pm.ZeroSumNormal("a", tau, shape=30)[group], sigma, observed=y)
    probe = "a[8]", lambda tau: (tau**2 * 29 / 30, tau**2 * ((group == 8) - 1 / 30))
    return normal_answer(y, 1, same(group) - 1 / 30, probe)


def random_walk(written_as):
    rng, steps = np.random.default_rng(4), np.arange(1, 41)
    y = rng.normal(0, 0.6, 40).cumsum() + rng.normal(0, 0.5, 40)
    tau, sigma = scales()
    if written_as == "walk":
        x = pm.GaussianRandomWalk("x", 0, tau, init_dist=pm.Normal.dist(0, tau), shape=40)
    else:
        x = pm.Deterministic("x", (tau * pm.Normal("z", shape=40)).cumsum())
    pm.Normal("y", x, sigma, observed=y)
    shared = np.minimum.outer(steps, steps)
    return normal_answer(y, 0, shared, ("x[9]", lambda tau: (10 * tau**2, tau**2 * shared[9])))


add_variants(random_walk, plain=("walk",), summed=("cumsum",))


@case
def autoregressive_state():
    rng, lags = np.random.default_rng(5), abs(np.subtract.outer(np.arange(50), np.arange(50)))
    shared = 0.8**lags / 0.36
    y = rng.multivariate_normal(np.zeros(50), 0.36 * shared + 0.25 * np.eye(50))
    tau, sigma = scales()
    x = pm.AR("x", [0.8], tau, init_dist=pm.Normal.dist(0, tau / 0.6), shape=50)
    pm.Normal("y", x, sigma, observed=y)
    return normal_answer(y, 0, shared, ("x[7]", lambda tau: (tau**2 / 0.36, tau**2 * shared[7])))


def latent_process(reparameterize):
    rng, times = np.random.default_rng(6), np.linspace(0, 10, 30)
    y = np.sin(times) + rng.normal(0, 0.5, 30)
    tau, sigma = scales()
    kernel = tau**2 * pm.gp.cov.ExpQuad(1, 1.5) + pm.gp.cov.WhiteNoise(0.1)
    f = pm.gp.Latent(cov_func=kernel).prior("f", times[:, None], reparameterize=reparameterize)
    pm.Normal("y", f, sigma, observed=y)
    shared, nugget = np.exp(-(np.subtract.outer(times, times) ** 2) / 4.5), 0.010001 * np.eye(30)
    probe = "f[4]", lambda tau: (tau**2 + 0.010001, tau**2 * shared[4] + nugget[4])
    return normal_answer(y, nugget, shared, probe)


add_variants(latent_process, rotated=(True,), centred=(False,))


def effects_answer(log_groups, effects, label):
    """`log_groups(values)` is each group's log likelihood, (nodes, groups), and `effects` the
    standardised effect's nodes and weights. The globals are mu ~ N(0, 1), tau ~ LogNormal."""
    z, weights = effects

    def parts(mu, log_tau):
        values = mu + np.exp(log_tau) * z
        return values, log_groups(values[:, None]) + np.log(weights)[:, None]

    def log_joint(mu, log_tau):
        prior = -(mu**2) / 2 - (log_tau + 0.5) ** 2 / 0.32 - np.log(2 * np.pi * 0.4)
        return prior + special.logsumexp(parts(mu, log_tau)[1], axis=0).sum()

    log_z, grid, shares = on_grid(log_joint, (-1.6, 2.8), (-3.2, 1.2), count=45)
    first, second = sum(
        share * np.array([values, values**2]) @ special.softmax(logs[:, 0])
        for point, share in zip(grid, shares, strict=True)
        for values, logs in [parts(*point)]
    )
    moments = {"mu": shares @ grid[:, 0], label: (first, np.sqrt(second - first**2))}
    return Known(log_z, 2e-7, moments, method="independent groups")


def even_rule(distribution, reach):
    t = np.linspace(-reach, reach, 401)
    return np.sinh(t), distribution.pdf(np.sinh(t)) * np.cosh(t) * (t[1] - t[0])


def mixed_model(link, centred):
    rng, group = np.random.default_rng(7), np.arange(20).repeat(4)
    truth = rng.normal(0.5, 0.6, 20)[group]
    mu, tau = pm.Normal("mu"), pm.LogNormal("tau", -0.5, 0.4)
    if centred:
        a = pm.Normal("a", mu, tau, shape=20)
    else:
        a = pm.Deterministic("a", mu + tau * pm.Normal("z", shape=20))
    if link == "log":
        y = rng.poisson(np.exp(truth))
        pm.Poisson("y", pt.exp(a[group]), observed=y)
        totals, constants = y.reshape(20, 4).sum(1), special.gammaln(y + 1).reshape(20, 4).sum(1)

        def log_groups(a):
            return totals * a - 4 * np.exp(a) - constants
    else:
        y = rng.random(80) < special.expit(truth)
        pm.Bernoulli("y", logit_p=a[group], observed=y)

        def log_groups(a):
            return y.reshape(20, 4).sum(1) * a - 4 * np.logaddexp(0, a)

    return effects_answer(log_groups, even_rule(stats.norm, 2.9), "a[0]")


add_variants(mixed_model, poisson=("log", False), centred=("log", True), logistic=("logit", False))


@case
def student_effects():
    y = np.append(4.5, np.random.default_rng(8).normal(0.5, 0.9, 19))
    a = pm.StudentT("a", 4, mu=pm.Normal("mu"), sigma=pm.LogNormal("tau", -0.5, 0.4), shape=20)
    pm.Normal("y", a, 0.7, observed=y)
    return effects_answer(
        lambda a: -((y - a) ** 2) / 0.98 - np.log(0.7 * np.sqrt(2 * np.pi)),
        even_rule(stats.t(4), 6),
        "a[0]",
    )


def two_positive(log_likelihood):
    def log_joint(*logs):
        return stats.norm.logpdf(logs, 1, 0.7).sum() + log_likelihood(*np.exp(logs)).sum()

    return on_grid(log_joint, (-3, 5), (-3, 5), count=81)


@case
def beta_binomial_hierarchy():
    rng = np.random.default_rng(9)
    n = rng.integers(5, 30, size=30)
    y = rng.binomial(n, rng.beta(1.5, 5, 30))
    p = pm.Beta("p", pm.LogNormal("a", 1, 0.7), pm.LogNormal("b", 1, 0.7), shape=30)
    pm.Binomial("y", n, p, observed=y)

    def log_likelihood(a, b):
        ways = -np.log(n + 1) - special.betaln(y + 1, n - y + 1)
        return ways + special.betaln(a + y, b + n - y) - special.betaln(a, b)

    log_z, grid, weights = two_positive(log_likelihood)
    a, b = np.exp(grid.T)
    return Known(log_z, 1e-7, {"p[0]": weights @ ((a + y[0]) / (a + b + n[0]))}, method="groups")


@case
def beta_binomial_with_a_heavy_tailed_strength():
    """At a strength of 1e16, the rounding of the Beta's normaliser looks like a tall peak."""
    rng = np.random.default_rng(12)
    n = rng.integers(14, 52, 70)
    y = rng.binomial(n, rng.beta(2.4, 14, 70))
    mean, strength = pm.Beta("mean", 1, 1), pm.Pareto("strength", 1.5, 1)
    pm.Binomial("y", n, pm.Beta("p", mean * strength, (1 - mean) * strength, shape=70), observed=y)

    def log_joint(mean, log_strength):
        a, b = np.exp(log_strength) * np.array([mean, 1 - mean])
        return np.log(1.5) - 1.5 * log_strength + stats.betabinom.logpmf(y, n, a, b).sum()

    log_z, grid, weights = on_grid(log_joint, (0.06, 0.3), (1, 11), count=61)
    return Known(log_z, 1e-6, {"mean": weights @ grid[:, 0]}, method="groups")


@case
def gamma_poisson_hierarchy():
    y = np.array([0, 0, 1, 5, 1, 14, 3, 19, 1, 4, 22, 0])
    rate = pm.Gamma("rate", pm.LogNormal("a", 1, 0.7), pm.LogNormal("b", 1, 0.7), shape=12)
    pm.Poisson("y", 8 * rate, observed=y)
    log_z, grid, weights = two_positive(lambda a, b: stats.nbinom.logpmf(y, a, b / (b + 8)))
    a, b = np.exp(grid.T)
    return Known(log_z, 1e-7, {"rate[0]": weights @ (a / (b + 8))}, method="groups")


@case
def intercept_and_slope_pairs():
    rng, x = np.random.default_rng(10), np.linspace(-1, 1, 6)
    y = rng.poisson(np.exp(1 + rng.normal(0, 0.5, (6, 1)) + rng.normal(0, 0.5, (6, 1)) * x))
    tau = pm.LogNormal("tau", -0.5, 0.4)
    a, b = pm.Normal("a", 1, tau, shape=(6, 1)), pm.Normal("b", 0, tau, shape=(6, 1))
    pm.Poisson("y", pt.exp(a + b * x), observed=y)
    u, v = np.meshgrid(np.arange(-3, 4, 0.05), np.arange(-4, 4, 0.05))
    groups = stats.poisson.logpmf(y[:, None, None], np.exp(u[..., None] + v[..., None] * x)).sum(-1)

    def log_joint(log_tau):
        prior = stats.norm.logpdf([u - 1, v], 0, np.exp(log_tau)).sum(axis=0) + np.log(0.05**2)
        return (
            stats.norm.logpdf(log_tau, -0.5, 0.4) + special.logsumexp(groups + prior, (1, 2)).sum()
        )

    return Known(on_grid(log_joint, (-2.9, 1.8))[0], 1e-6, method="groups of two")


@case
def outlier_mixture():
    y = np.append([6.0, -4.0], np.random.default_rng(11).normal(0.5, 0.6, 38))
    mu, sigma = pm.Normal("mu"), pm.LogNormal("sigma", -0.5, 0.4)
    outlier = pm.Bernoulli("outlier", 0.1, shape=40)
    pm.Normal("y", mu, pt.switch(outlier, 5.0, sigma), observed=y)

    def parts(mu, log_sigma):
        return 0.9 * stats.norm.pdf(y, mu, np.exp(log_sigma)), 0.1 * stats.norm.pdf(y, mu, 5)

    def log_joint(mu, log_sigma):
        prior = stats.norm.logpdf(mu) + stats.norm.logpdf(log_sigma, -0.5, 0.4)
        return prior + np.log(sum(parts(mu, log_sigma))).sum()

    log_z, grid, weights = on_grid(log_joint, (-0.6, 1.6), (-1.8, 0.8))
    chances = [parts(*point)[1][5] / sum(parts(*point))[5] for point in grid]
    return Known(log_z, 1e-7, {"outlier[5]": weights @ chances}, method="discrete")


@case
def indicators_inside_groups():
    rng = np.random.default_rng(12)
    y = rng.poisson(np.exp(rng.normal(0.8, 0.5, (10, 1))), (10, 3)) * (rng.random((10, 3)) < 0.8)
    a = pm.Normal("a", pm.Normal("mu"), pm.LogNormal("tau", -0.5, 0.4), shape=10)
    present = pm.Bernoulli("present", 0.8, shape=(10, 3))
    pm.Poisson("y", present * pt.exp(a)[:, None], observed=y)

    def log_groups(a):
        counts = np.exp(y * a[..., None] - np.exp(a[..., None]) - special.gammaln(y + 1))
        return np.log(0.8 * counts + 0.2 * (y == 0) + 1e-300).sum(axis=-1)

    return effects_answer(log_groups, even_rule(stats.norm, 2.9), "a[0]")


@case
def variable_selection():
    rng = np.random.default_rng(13)
    design = rng.normal(size=(25, 4))
    y = design @ [1, 0, 0.3, 0] + rng.normal(0, 0.6, 25)
    used, b = pm.Bernoulli("used", 0.5, shape=4), pm.Normal("b", shape=4)
    pm.Normal("y", design @ (used * b), pm.LogNormal("sigma", -0.5, 0.4), observed=y)
    states = np.array(list(np.ndindex(2, 2, 2, 2)))

    def log_z(state):
        def log_joint(log_sigma):
            covariance = design * state @ design.T + np.exp(2 * log_sigma) * np.eye(25)
            likelihood = stats.multivariate_normal.logpdf(y, cov=covariance)
            return stats.norm.logpdf(log_sigma, -0.5, 0.4) + likelihood

        return on_grid(log_joint, (-2, 1.4))[0]

    logs = np.array([log_z(state) for state in states]) - np.log(16)
    return Known(special.logsumexp(logs), 1e-7, {"used[2]": special.softmax(logs) @ states[:, 2]})
