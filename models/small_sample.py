"""The mean and variance of three measurements, both with heavy tails.

Under the conjugate prior the mean is Student's t with 7 degrees of freedom, and the variance an
inverse Gamma with no kurtosis. The two are uncorrelated, but not independent.
"""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import bayescheck as bc

TAGS = ["conjugate", "heavy-tailed", "skewed"]
DATA = pd.DataFrame({"y": [1.2, -0.4, 2.3]})


def model(data, shape=2.0, scale=1.0, prior_weight=0.25):
    with pm.Model() as model:
        variance = pm.InverseGamma("variance", shape, scale)
        mu = pm.Normal("mu", 0, pm.math.sqrt(variance / prior_weight))
        pm.Normal("y", mu, pm.math.sqrt(variance), observed=(DATA if data is None else data)["y"])
    return model


def reference(data, shape=2.0, scale=1.0, prior_weight=0.25):
    y = (DATA if data is None else data)["y"].to_numpy()
    weight = prior_weight + len(y)
    centre = y.sum() / weight
    new_shape, new_scale = shape + len(y) / 2, scale + (y @ y - weight * centre**2) / 2
    variance = stats.invgamma(new_shape, scale=new_scale)
    mu = stats.t(2 * new_shape, centre, np.sqrt(new_scale / (new_shape * weight)))

    # Likelihood times prior over posterior is the evidence, here at mu = 0 and a variance of 1.
    log_joint = stats.norm.logpdf(y).sum() + stats.norm.logpdf(0, 0, prior_weight**-0.5)
    log_joint += stats.invgamma.logpdf(1, shape, scale=scale)
    log_posterior = variance.logpdf(1) + stats.norm.logpdf(0, centre, weight**-0.5)

    def joint(count, rng):
        drawn = variance.rvs(count, random_state=rng)
        return {"variance": drawn, "mu": rng.normal(centre, np.sqrt(drawn / weight))}

    return bc.Reference({"variance": variance, "mu": mu}, log_joint - log_posterior, joint=joint)
