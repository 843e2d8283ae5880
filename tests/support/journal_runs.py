"""The runs whose journals in `journals/` were written by release 0.1.0. Do not write them again."""

import pymc as pm

import bayescheck as bc


def conversion():
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("theta", 2, 5), observed=pm.Data("x", [0, 1]))
    return model


def hierarchy():
    with pm.Model(coords={"group": ["a", "b", "c"]}) as model:
        effect = pm.Normal("effect", pm.Normal("mu", 0, 2), pm.HalfNormal("tau"), dims="group")
        pm.Normal("y", effect, 1, observed=pm.Data("x", [0.0, 1.0, 2.0], dims="group"))
    return model


def counts():
    with pm.Model() as model:
        n = pm.DiscreteUniform("n", 1, 6)
        scale = pm.TruncatedNormal("scale", 1, 1, lower=0.5, upper=3)
        pm.Deterministic("rate", n * scale)
        pm.Poisson("y", model["rate"], observed=pm.Data("x", [2, 3]))
    return model


def unsorted():
    """A clone of this has its variables in another order."""
    with pm.Model() as model:
        a, _, c = pm.Normal("a", 0, 1), pm.Normal("b", 1, 2), pm.Normal("c", 2, 3)
        pm.Normal("y", c - a, observed=1.0)
    return model


def each(build, data):
    return lambda out: bc.each(build(), [{"x": one} for one in data], out=out, random_seed=1)


RUNS = {
    "each_conversion": each(conversion, [[1], [0, 1, 1]]),
    "each_hierarchy": each(hierarchy, [[0.5, 1.0, -1.0]]),
    "each_counts": each(counts, [[4, 1, 2]]),
    "calibrate_smc": lambda out: bc.calibrate(conversion(), "smc", repeats=2, out=out),
    "calibrate_unsorted": lambda out: bc.calibrate(unsorted(), "smc", repeats=1, out=out),
}
