"""Random small models whose evidence, means and sds are known by construction."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from catalogue import Known
from scipy import stats

SHAPES = [
    (lambda: pm.Normal.dist(), stats.norm()),
    (lambda: pm.Logistic.dist(), stats.logistic()),
    (lambda: pm.Gumbel.dist(0, 1), stats.gumbel_r()),
    (lambda: pm.StudentT.dist(5), stats.t(5)),
    (lambda: pm.SkewNormal.dist(alpha=4), stats.skewnorm(4)),
    (lambda: pm.Laplace.dist(0, 1), stats.laplace()),
]


def _plain_prior(rng, name):
    """One of PyMC's distributions with random parameters, and SciPy's version of it."""
    scale, shape = 10 ** rng.uniform(-5, 5), 10 ** rng.uniform(-1, 2)
    shift = scale * rng.normal() * 10 ** rng.uniform(0, 3)
    options = [
        lambda: (pm.Weibull(name, shape + 0.4, scale), stats.weibull_min(shape + 0.4, scale=scale)),
        lambda: (pm.LogNormal(name, np.log(scale), 1.5), stats.lognorm(1.5, scale=scale)),
        lambda: (
            pm.InverseGamma(name, shape + 2.5, scale),
            stats.invgamma(shape + 2.5, scale=scale),
        ),
        lambda: (pm.ChiSquared(name, shape), stats.chi2(shape)),
        lambda: (
            pm.StudentT(name, shape + 2.5, mu=shift, sigma=scale),
            stats.t(shape + 2.5, shift, scale),
        ),
        lambda: (pm.Laplace(name, shift, scale), stats.laplace(shift, scale)),
        lambda: (
            pm.Triangular(name, shift, shift + scale, shift + 0.3 * scale),
            stats.triang(0.3, shift, scale),
        ),
        lambda: (pm.Pareto(name, shape + 2.5, scale), stats.pareto(shape + 2.5, scale=scale)),
        lambda: (
            pm.TruncatedNormal(name, shift, scale, lower=shift + scale),
            stats.truncnorm(1, np.inf, shift, scale),
        ),
        lambda: (pm.HalfNormal(name, scale, default_transform=None), stats.halfnorm(0, scale)),
        lambda: (
            pm.Wald(name, scale, scale * shape),
            stats.invgauss(1 / shape, scale=scale * shape),
        ),
    ]
    return options[rng.integers(len(options))]()


def chain(rng):
    """A prior, and a second variable centred on it: the evidence is one."""
    x, frozen = _plain_prior(rng, "x")
    moments = {"x": (frozen.mean(), frozen.std())}
    if rng.random() < 0.6:
        noise = frozen.std() * 10 ** rng.uniform(-1, 1)
        pm.Logistic("y", x, noise)
        moments["y"] = frozen.mean(), np.sqrt(frozen.var() + (noise * np.pi) ** 2 / 3)
    return Known(0.0, moments=moments)


def _coordinate(rng, name, shift, scale):
    """A parameter, a function of it that covers the line, and log(slope / prior density)."""
    match rng.integers(3):
        case 0:
            prior = {
                "mu": shift + scale * rng.normal(0, 20),
                "sigma": scale * 10 ** rng.uniform(0.5, 5),
            }
            u = pm.StudentT(name, 3, **prior)
            return u, -pm.logp(pm.StudentT.dist(3, **prior), u)
        case 1:
            u = pm.LogNormal(name, 0, 3)
            return shift + 20 * scale * pt.log(u), np.log(20 * scale) + pt.log(
                u
            ) ** 2 / 18 + np.log(3 * np.sqrt(2 * np.pi))
    u = pm.Beta(name, 1, 1)
    return shift + 20 * scale * pm.math.logit(u), np.log(20 * scale) - pt.log(u) - pt.log1p(-u)


def mixture(rng):
    """A likelihood that turns the prior into a given mixture, times a given constant."""
    size, count = rng.integers(1, 4), rng.choice([1, 1, 2, 3])
    scales = 10 ** rng.uniform(-5, 5, size)
    shifts = scales * rng.normal(size=size) * 10 ** rng.uniform(0, 3)
    values, corrections = zip(
        *(_coordinate(rng, f"u{k}", shifts[k], scales[k]) for k in range(size)), strict=True
    )
    x = pm.Deterministic("x", pt.stack(values))
    weights, parts, first, second = rng.dirichlet(np.ones(count)), [], 0.0, 0.0
    for weight in weights:
        # Kinks that cross several modes in three dimensions are beyond the quadrature's budget.
        make, frozen = SHAPES[rng.integers(len(SHAPES) - (size == 3 and count > 1))]
        shear = np.tril(
            rng.normal(size=(size, size)) * 10 ** rng.uniform(-1, 1.5 if count == 1 else 0), -1
        ) + np.eye(size)
        factor = scales[:, None] * shear * 10 ** rng.uniform(-2 if size < 3 else -0.5, 0)
        offset = scales * rng.normal(0, 4, size)
        standard = np.linalg.inv(factor) @ (x - shifts - offset)
        parts.append(
            np.log(weight) + pm.logp(make(), standard).sum() - np.log(np.diag(factor)).sum()
        )
        mean = offset + factor.sum(axis=1) * frozen.mean()
        first, second = (
            first + weight * mean,
            second + weight * (mean**2 + (factor**2).sum(axis=1) * frozen.var()),
        )
    log_z = rng.normal() * 10 ** rng.uniform(0, 4)
    pm.Potential("like", pt.logsumexp(pt.stack(parts)) + sum(corrections) + log_z)
    moments = {
        f"x[{k}]": (shifts[k] + first[k], np.sqrt(second[k] - first[k] ** 2)) for k in range(size)
    }
    return Known(log_z, moments=moments)


def random_model(seed):
    rng = np.random.default_rng(seed)
    with pm.Model() as model:
        known = (mixture if seed % 3 else chain)(rng)
    return model, known
