"""A hundred parameters: the means of 99 groups, and the mean that they share.

All scales are known, so the posterior is Normal. The data are simulated with a fixed seed; the
setting `groups` changes their number.
"""

import numpy as np
import pymc as pm
from scipy import stats

import bayescheck as bc

TAGS = ["hierarchical", "conjugate", "correlated"]


def observations(data, groups):
    return np.random.default_rng(0).normal(1, 1.5, groups) if data is None else data["y"].to_numpy()


def model(data, groups=99, spread=1.0, noise=1.0, prior_sd=5.0):
    y = observations(data, groups)
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, prior_sd)
        theta = pm.Normal("theta", mu, spread, shape=len(y))
        pm.Normal("y", theta, noise, observed=y)
    return model


def reference(data, groups=99, spread=1.0, noise=1.0, prior_sd=5.0):
    y = observations(data, groups)
    # With theta integrated out, each y is Normal round mu. Given mu, theta shrinks y towards it.
    total = spread**2 + noise**2
    precision = prior_sd**-2.0 + len(y) / total
    mu = stats.norm(y.sum() / total / precision, precision**-0.5)
    pull = noise**2 / total
    rest = spread * np.sqrt(pull)
    theta = stats.norm(y + pull * (mu.mean() - y), np.hypot(rest, pull * mu.std()))
    log_joint = stats.norm.logpdf(y, 0, np.sqrt(total)).sum() + stats.norm.logpdf(0, 0, prior_sd)

    def joint(count, rng):
        shared = mu.rvs(count, random_state=rng)
        return {"mu": shared, "theta": rng.normal(y + pull * (shared[:, None] - y), rest)}

    return bc.Reference({"mu": mu, "theta": theta}, log_joint - mu.logpdf(0), joint=joint)
