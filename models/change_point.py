"""The day on which a rate of counts changed, with the rates before and after.

The day is discrete, so a gradient sampler cannot move it. Given the day, both rates are Gamma.
"""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

import bayescheck as bc

TAGS = ["discrete"]
DATA = pd.DataFrame({"count": [4, 6, 3, 5, 7, 4, 3, 4, 2, 3, 1, 2, 0, 1, 2, 1]})


def model(data, shape=2.0, rate=0.5):
    counts = (DATA if data is None else data)["count"].to_numpy()
    with pm.Model() as model:
        day = pm.DiscreteUniform("day", 1, len(counts) - 1)
        before = pm.Gamma("before", shape, rate)
        after = pm.Gamma("after", shape, rate)
        rates = pm.math.switch(np.arange(len(counts)) < day, before, after)
        pm.Poisson("count", rates, observed=counts)
    return model


def reference(data, shape=2.0, rate=0.5):
    counts = (DATA if data is None else data)["count"].to_numpy()
    days = np.arange(1, len(counts))
    early = counts.cumsum()[:-1]
    # Row 0 is the rate before each possible day, and row 1 the rate from it on.
    shapes = shape + np.array([early, counts.sum() - early])
    rates = rate + np.array([days, len(counts) - days])
    log_joint = np.sum(special.gammaln(shapes) - shapes * np.log(rates), axis=0)
    log_joint -= 2 * (special.gammaln(shape) - shape * np.log(rate))
    log_joint -= special.gammaln(counts + 1).sum() + np.log(len(days))
    chances = special.softmax(log_joint)

    def mixed(side):
        grid = np.linspace(0, stats.gamma.isf(1e-12, shapes[side], 0, 1 / rates[side]).max(), 8001)
        logs = stats.gamma.logpdf(grid[1:, None], shapes[side], 0, 1 / rates[side])
        return bc.Reference.from_grid({"x": grid[1:]}, special.logsumexp(logs, 1, chances))["x"]

    def joint(count, rng):
        place = rng.choice(len(days), count, p=chances)
        before, after = rng.gamma(shapes[:, place], 1 / rates[:, place])
        return {"day": days[place], "before": before, "after": after}

    day = stats.rv_discrete(values=(days, chances))
    marginals = {"day": day, "before": mixed(0), "after": mixed(1)}
    return bc.Reference(marginals, special.logsumexp(log_joint), joint=joint)
