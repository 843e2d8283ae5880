"""Neal's funnel: one parameter sets the log variance of all the others.

No one step size suits both the neck and the mouth. There are no data, so the posterior is the
prior and the evidence is 1.
"""

import numpy as np
import pymc as pm
from scipy import stats

import bayescheck as bc

TAGS = ["funnel", "heavy-tailed", "hierarchical"]


def model(data, size=3, spread=3.0):
    if data is not None:
        raise ValueError("this model takes no data.")
    with pm.Model() as model:
        v = pm.Normal("v", 0, spread)
        pm.Normal("x", 0, pm.math.exp(v / 2), shape=size)
    return model


def reference(data, size=3, spread=3.0):
    # Each x is a mixture of Normals over v, which Gauss-Hermite nodes sum.
    nodes, weights = np.polynomial.hermite_e.hermegauss(41)
    parts = [stats.Normal(mu=0, sigma=np.exp(spread * node / 2)) for node in nodes]
    x = stats.Mixture(parts, weights=weights / weights.sum())

    def joint(count, rng):
        v = rng.normal(0, spread, count)
        return {"v": v, "x": rng.normal(0, np.exp(v / 2), (size, count)).T}

    return bc.Reference({"v": stats.norm(0, spread), "x": x}, 0.0, joint=joint)
