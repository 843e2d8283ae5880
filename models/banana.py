"""Two parameters of which the data see only a + b², so that the posterior is a curved ridge.

Their correlation is zero, though each says much about the size of the other.
"""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import bayescheck as bc

TAGS = ["correlated", "skewed"]
DATA = pd.DataFrame({"y": [0.9, -0.6, 1.4, 0.3]})


def model(data, noise=1.0):
    with pm.Model() as model:
        a = pm.Normal("a", 0, 1)
        b = pm.Normal("b", 0, 1)
        pm.Normal("y", a + b**2, noise, observed=(DATA if data is None else data)["y"])
    return model


def reference(data, noise=1.0):
    y = (DATA if data is None else data)["y"].to_numpy()

    def log_joint(a, b):
        log_likelihood = sum(stats.norm.logpdf(each, a + b**2, noise) for each in y)
        return log_likelihood + stats.norm.logpdf(a) + stats.norm.logpdf(b)

    grid = np.linspace(-8, 8, 641)
    return bc.Reference.from_grid({"a": grid, "b": grid}, log_joint)
