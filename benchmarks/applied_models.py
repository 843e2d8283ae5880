"""Models as applied users write them, on simulated data. No method was tuned to these."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
from scipy import special

MODELS: dict[str, Callable[[int], pm.Model]] = {}
OPTIONS: dict[str, dict] = {}
"""What a model needs to be told for its evidence."""


def applied(build):
    """`build(rng, scale)` fills the model in context; `scale` multiplies its rows or groups."""

    def model(scale: int = 1) -> pm.Model:
        with pm.Model() as context:
            return build(np.random.default_rng(len(build.__name__)), scale) or context

    MODELS[build.__name__] = model
    return model


@applied
def emax_dose_response(rng, scale):
    dose = np.tile([0, 1, 3, 10, 30, 100.0], 6 * scale)
    y = 2 + 8 * dose / (7 + dose) + rng.normal(size=len(dose))
    e0, emax, ed50 = pm.Normal("e0", 0, 10), pm.Normal("emax", 0, 20), pm.LogNormal("ed50", 2, 1.5)
    pm.Normal("y", e0 + emax * dose / (ed50 + dose), pm.HalfNormal("sigma", 3), observed=y)


@applied
def hill_curve(rng, scale):
    dose = np.tile(np.geomspace(0.1, 100, 8), 3 * scale)
    y = 1 / (1 + (5 / dose) ** 1.4) + rng.normal(0, 0.06, len(dose))
    ec50, slope = pm.LogNormal("ec50", 1, 2), pm.Gamma("slope", 2, 1)
    bottom, top = pm.Normal("bottom", 0, 0.3), pm.Normal("top", 1, 0.3)
    mean = bottom + (top - bottom) / (1 + (ec50 / dose) ** slope)
    pm.Normal("y", mean, pm.Exponential("sigma", 5), observed=y)


@applied
def probit_ld50(rng, scale):
    dose = np.tile(np.log([1, 2, 4, 8, 16]), scale)
    a, b = pm.Normal("a", 0, 5), pm.HalfNormal("b", 3)
    pm.Deterministic("ld50", pt.exp(-a / b))
    dead = rng.binomial(20, special.ndtr(-1.8 + 1.2 * dose))
    pm.Binomial("dead", 20, pm.math.invprobit(a + b * dose), observed=dead)


@applied
def weibull_survival(rng, scale):
    treated = rng.integers(2, size=120 * scale)
    time = (rng.weibull(1.4, len(treated)) * np.exp(2 + 0.5 * treated)).clip(max=12)
    life = pt.exp(pm.Normal("a", 2, 2) + pm.Normal("effect", 0, 1) * treated)
    pm.Censored("t", pm.Weibull.dist(pm.Gamma("shape", 2, 1), life), None, 12, observed=time)


@applied
def survival_by_potential(rng, scale):
    time = rng.lognormal(1, 0.8, 90 * scale)
    mu, sigma = pm.Normal("mu", 0, 3), pm.HalfNormal("sigma", 2)
    pm.LogNormal("t", mu, sigma, observed=time[time < 5])
    tail = pm.math.log1mexp(pm.logcdf(pm.LogNormal.dist(mu, sigma), 5.0))
    pm.Potential("censored", (time >= 5).sum() * tail)


OPTIONS["survival_by_potential"] = {"potentials": {"censored": "likelihood"}}


@applied
def tobit(rng, scale):
    x = rng.normal(size=80 * scale)
    latent = pm.Normal.dist(pm.Normal("a") + pm.Normal("b") * x, pm.HalfNormal("sigma"))
    pm.Censored("y", latent, 0, None, observed=(0.3 + x + rng.normal(size=len(x))).clip(0))


@applied
def zero_inflated_counts(rng, scale):
    x = rng.normal(size=150 * scale)
    y = rng.negative_binomial(3, 3 / (3 + np.exp(1 + 0.5 * x))) * (rng.random(len(x)) < 0.7)
    mu = pt.exp(pm.Normal("a", 0, 2) + pm.Normal("b") * x)
    psi, alpha = pm.Beta("psi", 2, 2), pm.Gamma("alpha", 2, 0.5)
    pm.ZeroInflatedNegativeBinomial("y", psi=psi, mu=mu, alpha=alpha, observed=y)


@applied
def hurdle_spending(rng, scale):
    y = rng.gamma(2, 15, 200 * scale) * (rng.random(200 * scale) < 0.4)
    shape, rate = pm.HalfNormal("shape", 4), pm.HalfNormal("rate", 0.5)
    pm.HurdleGamma("y", pm.Beta("buys", 1, 1), alpha=shape, beta=rate, observed=y)


@applied
def ordinal_regression(rng, scale):
    x = rng.normal(size=140 * scale)
    y = np.searchsorted([-1, 0.2, 1.5], 0.8 * x + rng.logistic(size=len(x)))
    cuts = pm.Normal("cuts", [-1, 0, 1], 2, transform=pm.distributions.transforms.ordered)
    pm.OrderedLogistic("y", pm.Normal("b", 0, 2) * x, cuts, compute_p=False, observed=y)


@applied
def change_point_in_counts(rng, scale):
    day = np.arange(70 * scale)
    y = rng.poisson(np.where(day < 44 * scale, 18, 23))
    before, after = pm.Exponential("before", 1 / 20), pm.Exponential("after", 1 / 20)
    switch = pm.DiscreteUniform("switch", 0, len(day) - 1)
    pm.Poisson("y", pm.math.switch(switch > day, before, after), observed=y)


@applied
def broken_stick(rng, scale):
    x = np.linspace(0, 10, 40 * scale)
    y = 1 + 0.2 * x + 0.9 * np.maximum(x - 6, 0) + rng.normal(0, 0.5, len(x))
    b, knot = pm.Normal("b", 0, 3, shape=3), pm.Uniform("knot", 0, 10)
    mean = b[0] + b[1] * x + b[2] * pt.maximum(x - knot, 0)
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)


@applied
def garch(rng, scale):
    y, variance = np.zeros(200 * scale), 1.0
    for day in range(len(y)):
        y[day] = rng.normal(0, np.sqrt(variance))
        variance = 0.2 + 0.3 * y[day] ** 2 + 0.5 * variance
    alpha = pm.Uniform("alpha", 0, 1)
    beta = pm.Uniform("beta", 0, 1 - alpha)
    pm.GARCH11("y", pm.HalfNormal("omega"), alpha, beta, 1.0, observed=y)


@applied
def learning_by_scan(rng, scale):
    reward = rng.random(80 * scale) < 0.7
    rate, sharpness = pm.Beta("rate", 2, 4), pm.HalfNormal("sharpness", 4)
    belief = pytensor.scan(
        lambda r, last, rate: last + rate * (r - last),
        sequences=pt.as_tensor(reward * 1.0),
        outputs_info=pt.as_tensor(np.float64(0.5)),
        non_sequences=rate,
        return_updates=False,
    )
    pm.Bernoulli("y", logit_p=sharpness * (belief - 0.5), observed=rng.random(len(reward)) < 0.68)


@applied
def meta_analysis(rng, scale):
    error = rng.uniform(0.1, 0.5, 14 * scale)
    mu, tau = pm.Normal("mu", 0, 1), pm.HalfCauchy("tau", 0.5)
    effect = pm.Deterministic("effect", mu + tau * pm.Normal("z", shape=len(error)))
    pm.Normal("y", effect, error, observed=rng.normal(0.3, np.hypot(0.2, error)))
    pm.Normal("next_study", mu, tau)


@applied
def meta_analysis_of_counts(rng, scale):
    n, studies = 120, 10 * scale
    base = pm.Normal("base", -2, 2, shape=studies)
    effect = pm.Normal("mu") + pm.HalfNormal("tau", 0.5) * pm.Normal("z", shape=studies)
    pm.Binomial("control", n, logit_p=base, observed=rng.binomial(n, 0.15, studies))
    pm.Binomial("treated", n, logit_p=base + effect, observed=rng.binomial(n, 0.1, studies))


@applied
def rasch_items(rng, scale):
    people = 40 * scale
    y = rng.random((people, 8)) < special.expit(rng.normal(size=(people, 1)) - rng.normal(size=8))
    ability = pm.HalfNormal("spread", 2) * pm.Normal("ability", shape=(people, 1))
    pm.Bernoulli("y", logit_p=ability - pm.Normal("difficulty", 0, 2, shape=8), observed=y)


@applied
def capture_recapture(rng, scale):
    captures = rng.binomial(4, 0.3, 120 * scale)
    seen, p = (captures > 0).sum(), pm.Beta("p", 1, 1)
    size = pm.DiscreteUniform("size", seen, 600 * scale, initval=2 * seen)
    pm.Binomial("seen", size, 1 - (1 - p) ** 4, observed=seen)
    pm.Truncated("times", pm.Binomial.dist(4, p), lower=1, observed=captures[captures > 0])


@applied
def site_occupancy(rng, scale):
    forest = rng.normal(size=60 * scale)
    y = rng.binomial(4, 0.4 * (rng.random(len(forest)) < special.expit(0.3 + forest)))
    logit = pm.Normal("a", 0, 1.5) + pm.Normal("b", 0, 1.5) * forest
    present = pm.Bernoulli("present", logit_p=logit, initval=np.ones(len(y), int))
    pm.Binomial("y", 4, present * pm.Beta("detection", 1, 1), observed=y)


@applied
def stores_with_coords(rng, scale):
    model, stores = pm.modelcontext(None), 9 * scale
    model.add_coords({"store": [f"S{k}" for k in range(stores)], "week": range(12 * stores)})
    store = pm.Data("index", np.arange(stores).repeat(12), dims="week")
    price = pm.Data("price", rng.normal(size=12 * stores), dims="week")
    sold = rng.poisson(np.exp(2 + rng.normal(0, 0.3, stores).repeat(12) - 0.4 * price.get_value()))
    offset = pm.Normal("offset", 0, pm.HalfNormal("spread"), dims="store")
    rate = pt.exp(pm.Normal("level", 2, 1) + offset[store] + pm.Normal("elasticity") * price)
    pm.Poisson("sold", rate, observed=pm.Data("counts", sold, dims="week"), dims="week")


@applied
def labelled_dims(rng, scale):
    pm.modelcontext(None).add_coords({"arm": list("abcd"), "unit": range(15 * scale)})
    y = pmd.as_xtensor(rng.normal([0, 0.4, 0.1, 1], 1, (15 * scale, 4)), dims=("unit", "arm"))
    effect = pmd.Normal("effect", 0, pmd.HalfNormal("spread"), dims="arm")
    pmd.StudentT("y", nu=5, mu=pmd.Normal("mu") + effect, sigma=pmd.HalfNormal("s"), observed=y)


@applied
def custom_gompertz(rng, scale):
    def logp(t, level, growth):
        return pt.log(level) + growth * t - level / growth * pt.expm1(growth * t)

    ages = np.log1p(0.1 / 0.01 * rng.exponential(size=100 * scale)) / 0.1
    level, growth = pm.LogNormal("level", -4, 1), pm.HalfNormal("growth", 0.2)
    pm.CustomDist("age", level, growth, logp=logp, observed=ages)


@applied
def custom_shifted_times(rng, scale):
    def dist(delay, mu, sigma, size):
        return delay + pm.LogNormal.dist(mu, sigma, size=size)

    y = 0.25 + rng.lognormal(-1, 0.5, 100 * scale)
    delay, mu, sigma = pm.Uniform("delay", 0, y.min()), pm.Normal("mu", -1), pm.HalfNormal("sigma")
    pm.CustomDist("y", delay, mu, sigma, dist=dist, observed=y)


@applied
def nested_submodels(rng, scale):
    noise = pm.HalfNormal("noise", 2)
    for name, centre in (("control", 0.0), ("treated", 0.7)):
        with pm.Model(name):
            y = centre + rng.standard_t(4, 30 * scale)
            pm.StudentT("y", 4, mu=pm.Normal("mean", 0, 3), sigma=noise, observed=y)


@applied
def single_precision(rng, scale):
    x = rng.normal(size=100 * scale).astype("float32")
    with pytensor.config.change_flags(floatX="float32"):
        mean = pt.exp(pm.Normal("a") + pm.Normal("b") * x)
        y = rng.gamma(3, np.exp(0.5 * x) / 3).astype("float32")
        shape = pm.Gamma("shape", 2, 0.5)
        pm.Gamma("y", shape, shape / mean, observed=y)


def _table(rng, scale):
    group = np.arange(12 * scale).repeat(8)
    table = pd.DataFrame({"x": rng.normal(size=len(group)), "g": group.astype(str)})
    table["kind"] = rng.choice(list("abc"), len(table))
    table["y"] = table.x + rng.normal(0, 0.7, 12 * scale)[group] + rng.normal(size=len(table))
    return table.assign(count=rng.poisson(np.exp(0.5 + 0.4 * table.y)))


def _bambi(formula, table, **options):
    import bambi

    model = bambi.Model(formula, table, **options)
    model.build()
    return model.backend.model


@applied
def bambi_varying_slopes(rng, scale):
    return _bambi("y ~ x + kind + (x|g)", _table(rng, scale))


@applied
def bambi_negative_binomial(rng, scale):
    return _bambi("count ~ x + kind", _table(rng, scale), family="negativebinomial")


@applied
def softmax_choices(rng, scale):
    x = rng.normal(size=(150 * scale, 3))
    y = (x @ rng.normal(size=(3, 4)) + rng.gumbel(size=(len(x), 4))).argmax(axis=1)
    b = pt.concatenate([pt.zeros((3, 1)), pm.Normal("b", 0, 2, shape=(3, 3))], axis=1)
    pm.Categorical("y", pm.math.softmax(x @ b, axis=1), observed=y)


@applied
def correlated_outcomes(rng, scale):
    y = rng.multivariate_normal([1, 2], [[1, 0.6], [0.6, 2]], 50 * scale)
    factor, _, _ = pm.LKJCholeskyCov("c", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
    pm.MvNormal("y", pm.Normal("mu", 0, 5, shape=2), chol=factor, observed=y)


@applied
def stochastic_volatility(rng, scale):
    days = 60 * scale
    start, step = pm.Normal("start"), pm.Gamma("step", 4, 20)
    level = pm.Deterministic("level", start + (step * pm.Normal("z", shape=days)).cumsum())
    y = rng.normal(0, np.exp(rng.normal(0, 0.2, days).cumsum() / 2))
    pm.Normal("y", 0, pt.exp(level / 2), observed=y)


@applied
def two_speeds_mixture(rng, scale):
    y = np.append(rng.normal(2, 0.3, 50 * scale), rng.normal(4.3, 0.45, 90 * scale))
    w, mu = pm.Dirichlet("w", [2, 2]), pm.Normal("mu", [2, 4], 1)
    pm.NormalMixture("y", w, mu, pm.LogNormal("sigma", -1, 0.5, shape=2), observed=y)
