"""A parameter seen only through its square, so that it has two modes far apart.

The prior gives the positive one about 70% of the mass. Chains that start on one side stay there,
and R-hat is then 1.00.
"""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import bayescheck as bc

TAGS = ["multimodal"]
DATA = pd.DataFrame({"y": [8.6, 9.7, 8.9]})


def model(data, noise=1.0, prior_mean=1.25, prior_sd=3.0):
    with pm.Model() as model:
        theta = pm.Normal("theta", prior_mean, prior_sd)
        pm.Normal("y", theta**2, noise, observed=(DATA if data is None else data)["y"])
    return model


def reference(data, noise=1.0, prior_mean=1.25, prior_sd=3.0):
    y = (DATA if data is None else data)["y"].to_numpy()
    theta = prior_mean + prior_sd * np.linspace(-8, 8, 20_001)
    log_likelihood = sum(stats.norm.logpdf(each, theta**2, noise) for each in y)
    log_prior = stats.norm.logpdf(theta, prior_mean, prior_sd)
    return bc.Reference.from_grid({"theta": theta}, log_likelihood + log_prior)
