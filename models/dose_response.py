"""A logistic dose-response curve from twenty-four trials.

The data are close to separated, so a steep curve cannot be ruled out: the slope has a long tail,
and drags the intercept with it.
"""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

import bayescheck as bc

TAGS = ["skewed", "correlated"]
DATA = pd.DataFrame({"dose": [0.0, 0.5, 1.0, 2.0], "trials": 6, "responses": [0, 1, 4, 6]})


def model(data, prior_sd=5.0):
    data = DATA if data is None else data
    with pm.Model() as model:
        intercept = pm.Normal("intercept", 0, prior_sd)
        slope = pm.Normal("slope", 0, prior_sd)
        logit = intercept + slope * data["dose"].to_numpy()
        pm.Binomial("y", data["trials"].to_numpy(), logit_p=logit, observed=data["responses"])
    return model


def reference(data, prior_sd=5.0):
    rows = (DATA if data is None else data)[["dose", "trials", "responses"]].to_numpy()

    def log_joint(intercept, slope):
        log_prior = stats.norm.logpdf([intercept, slope], 0, prior_sd).sum(axis=0)
        return log_prior + sum(
            stats.binom.logpmf(responses, trials, special.expit(intercept + slope * dose))
            for dose, trials, responses in rows
        )

    grid = prior_sd * np.linspace(-6, 6, 601)
    return bc.Reference.from_grid({"intercept": grid, "slope": grid}, log_joint)
