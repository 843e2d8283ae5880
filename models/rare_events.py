"""A rate of rare events, whose posterior is skewed and leans on zero.

Counts over unequal exposures are Poisson, and the rate has a Gamma prior. A sampler that works
on the log of the rate and forgets the Jacobian is far off here.
"""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import bayescheck as bc

TAGS = ["conjugate", "skewed", "constrained"]
DATA = pd.DataFrame({"events": [0, 1, 0, 0], "exposure": [0.5, 2.0, 1.0, 1.5]})


def model(data, shape=1.5, rate=1.0):
    data = DATA if data is None else data
    with pm.Model() as model:
        theta = pm.Gamma("theta", shape, rate)
        pm.Poisson("events", theta * data["exposure"].to_numpy(), observed=data["events"])
    return model


def reference(data, shape=1.5, rate=1.0):
    data = DATA if data is None else data
    events, exposure = data["events"].to_numpy(), data["exposure"].to_numpy()
    prior = stats.gamma(shape, scale=1 / rate)
    posterior = stats.gamma(shape + events.sum(), scale=1 / (rate + exposure.sum()))
    # Likelihood times prior over posterior is the evidence, at any theta.
    theta = posterior.mean()
    log_joint = np.sum(stats.poisson.logpmf(events, theta * exposure)) + prior.logpdf(theta)
    return bc.Reference({"theta": posterior}, log_joint - posterior.logpdf(theta))
