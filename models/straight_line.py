"""A straight line whose intercept and slope have a correlation of -0.97.

The predictor is not centred and the noise is known, so the posterior is Normal. A mean-field
fit finds its centre, but a quarter of its width.
"""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import bayescheck as bc

TAGS = ["conjugate", "correlated"]
DATA = pd.DataFrame({"x": [5, 6, 7, 8, 9, 10, 11], "y": [3.1, 4.4, 4.2, 5.6, 5.1, 6.7, 6.4]})


def model(data, noise=0.5, prior_sd=5.0):
    data = DATA if data is None else data
    with pm.Model() as model:
        intercept = pm.Normal("intercept", 0, prior_sd)
        slope = pm.Normal("slope", 0, prior_sd)
        pm.Normal("y", intercept + slope * data["x"].to_numpy(), noise, observed=data["y"])
    return model


def reference(data, noise=0.5, prior_sd=5.0):
    data = DATA if data is None else data
    design, y = np.column_stack([np.ones(len(data)), data["x"]]), data["y"].to_numpy()
    covariance = np.linalg.inv(design.T @ design / noise**2 + np.eye(2) / prior_sd**2)
    mean, sd = covariance @ design.T @ y / noise**2, np.sqrt(np.diag(covariance))
    posterior = stats.multivariate_normal(mean, covariance)
    log_joint = stats.norm.logpdf(y, design @ mean, noise).sum()
    log_joint += stats.norm.logpdf(mean, 0, prior_sd).sum()

    def joint(count, rng):
        intercept, slope = rng.multivariate_normal(mean, covariance, count).T
        return {"intercept": intercept, "slope": slope}

    marginals = {"intercept": stats.norm(mean[0], sd[0]), "slope": stats.norm(mean[1], sd[1])}
    return bc.Reference(marginals, log_joint - posterior.logpdf(mean), joint=joint)
