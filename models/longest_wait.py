"""The gap between buses, from one wait: a hard edge, and a tail with no variance.

A wait is uniform up to the gap, so the gap is at least the longest wait. With a Pareto prior the
posterior is Pareto too. It has a mean but no sd.
"""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import bayescheck as bc

TAGS = ["conjugate", "heavy-tailed", "constrained"]
DATA = pd.DataFrame({"wait": [4.0]})


def model(data, shape=0.8, shortest=5.0):
    with pm.Model() as model:
        gap = pm.Pareto("gap", shape, shortest)
        pm.Uniform("wait", 0, gap, observed=(DATA if data is None else data)["wait"])
    return model


def reference(data, shape=0.8, shortest=5.0):
    waits = (DATA if data is None else data)["wait"].to_numpy()
    new_shape, edge = shape + len(waits), max(shortest, waits.max())
    log_z = np.log(shape / new_shape) + shape * np.log(shortest) - new_shape * np.log(edge)
    return bc.Reference({"gap": stats.pareto(new_shape, scale=edge)}, log_z)
