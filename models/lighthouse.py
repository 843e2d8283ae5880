"""Where a lighthouse stands, from the places on the shore that its flashes hit.

Flashes leave at uniform angles, so the hits are Cauchy round the lighthouse's place along the
shore, with its distance out to sea as their scale.
"""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import bayescheck as bc

TAGS = ["heavy-tailed", "skewed"]
DATA = pd.DataFrame({"hit": [1.9, -0.3, 2.6, 14.0, 1.1, 0.4, -5.2]})


def model(data, prior_sd=10.0):
    with pm.Model() as model:
        along = pm.Normal("along", 0, prior_sd)
        out = pm.HalfNormal("out", prior_sd)
        pm.Cauchy("hit", along, out, observed=(DATA if data is None else data)["hit"])
    return model


def reference(data, prior_sd=10.0):
    hits = (DATA if data is None else data)["hit"].to_numpy()

    def log_joint(along, out):
        log_prior = stats.norm.logpdf(along, 0, prior_sd) + stats.halfnorm.logpdf(out, 0, prior_sd)
        return log_prior + sum(stats.cauchy.logpdf(hit, along, out) for hit in hits)

    # Both grids are fine near the peak and coarse in the tails.
    grids = {
        "along": np.median(hits) + prior_sd * np.sinh(np.linspace(-5.5, 5.5, 601)) / 20,
        "out": prior_sd * np.geomspace(1e-4, 6, 601),
    }
    return bc.Reference.from_grid(grids, log_joint)
