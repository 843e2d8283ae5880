"""The chances of a loaded die's faces, which lie on a simplex.

One face never came up, so its chance piles up against zero.
"""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import bayescheck as bc

TAGS = ["conjugate", "constrained", "skewed"]
DATA = pd.DataFrame({"count": [3, 0, 5, 2, 4, 11]})


def model(data, concentration=1.0):
    counts = (DATA if data is None else data)["count"].to_numpy()
    with pm.Model(coords={"face": range(1, len(counts) + 1)}) as model:
        p = pm.Dirichlet("p", np.full(len(counts), concentration), dims="face")
        pm.Multinomial("count", counts.sum(), p, observed=counts, dims="face")
    return model


def reference(data, concentration=1.0):
    counts = (DATA if data is None else data)["count"].to_numpy()
    prior = np.full(len(counts), concentration)
    return bc.Reference(
        {"p": stats.dirichlet(prior + counts)},
        stats.dirichlet_multinomial.logpmf(counts, prior, counts.sum()),
        joint=lambda count, rng: {"p": rng.dirichlet(prior + counts, count)},
    )
