"""How many animals there are, when a survey sees each with a known chance.

The one parameter is a count with no upper bound. Under a Poisson prior, the animals that went
unseen are Poisson too.
"""

import pymc as pm
from scipy import stats

import bayescheck as bc

TAGS = ["discrete", "conjugate"]


def model(data, seen=7, chance=0.6, expected=12.0):
    if data is not None:
        raise ValueError("this model takes no table. Set `seen` instead.")
    with pm.Model() as model:
        animals = pm.Poisson("animals", expected, initval=max(seen, round(expected)))
        pm.Binomial("seen", animals, chance, observed=seen)
    return model


def reference(data, seen=7, chance=0.6, expected=12.0):
    posterior = stats.poisson(expected * (1 - chance), loc=seen)
    return bc.Reference({"animals": posterior}, stats.poisson.logpmf(seen, expected * chance))
