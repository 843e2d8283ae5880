"""Models as applied users write them, on simulated data. No method was tuned to these."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
from scipy import interpolate, special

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


@applied
def regression_with_fitted_values(rng, scale):
    x = rng.normal(size=(3000 * scale, 3))
    fitted = pm.Deterministic("fitted", pm.Normal("a", 0, 5) + x @ pm.Normal("b", shape=3))
    y = 1 + x @ [0.5, 0, -1] + rng.normal(size=len(x))
    pm.Normal("y", fitted, pm.HalfNormal("sigma", 2), observed=y)


@applied
def logistic_with_fitted_chances(rng, scale):
    x = rng.normal(size=(500 * scale, 2))
    p = pm.Deterministic("p", pm.math.sigmoid(pm.Normal("a") + x @ pm.Normal("b", shape=2)))
    pm.Bernoulli("y", p, observed=rng.random(len(x)) < special.expit(x @ [1, -0.5]))


@applied
def tumour_rates(rng, scale):
    rats = rng.integers(14, 52, 70 * scale)
    mean, strength = pm.Beta("mean", 1, 1), pm.Pareto("strength", 1.5, 1)
    rate = pm.Beta("rate", mean * strength, (1 - mean) * strength, shape=len(rats))
    pm.Binomial("y", rats, rate, observed=rng.binomial(rats, rng.beta(2.4, 14, len(rats))))


@applied
def piecewise_hazard(rng, scale):
    treated = rng.integers(2, size=80 * scale)
    time, edges = rng.exponential(8 * np.exp(0.4 * treated)), np.arange(0, 25, 4)
    exposure = (time[:, None] - edges[:-1]).clip(0, 4)
    died = (time[:, None] > edges[:-1]) & (time[:, None] <= edges[1:])
    hazard = pt.outer(pt.exp(pm.Normal("b") * treated), pm.Gamma("base", 1, 5, shape=6))
    pm.Poisson("died", exposure * hazard, observed=died)


@applied
def second_order_autoregression(rng, scale):
    y = np.zeros(200 * scale)
    for t in range(2, len(y)):
        y[t] = 0.3 + 0.6 * y[t - 1] - 0.2 * y[t - 2] + rng.normal()
    rho, sigma = pm.Normal("rho", shape=3), pm.HalfNormal("sigma")
    pm.AR("y", rho, sigma, constant=True, init_dist=pm.Normal.dist(0, 3), observed=y)


@applied
def local_level(rng, scale):
    y = rng.normal(0, 0.3, 150 * scale).cumsum() + rng.normal(size=150 * scale)
    start = pm.Normal.dist(0, 5)
    level = pm.GaussianRandomWalk("level", 0, pm.HalfNormal("step"), init_dist=start, shape=len(y))
    pm.Normal("y", level, pm.HalfNormal("sigma", 2), observed=y)


@applied
def gaussian_process(rng, scale):
    x = np.sort(rng.uniform(0, 10, 30 * scale))
    kernel = pm.HalfNormal("height", 2) ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 4, 2))
    y = np.sin(x) + rng.normal(0, 0.3, len(x))
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x[:, None], y, pm.HalfNormal("noise"))


@applied
def penalised_spline(rng, scale):
    x = np.sort(rng.random(120 * scale))
    knots = np.r_[[0] * 3, np.linspace(0, 1, 12), [1] * 3]
    basis = interpolate.BSpline.design_matrix(x, knots, 3).toarray()
    weights = (pm.HalfNormal("wiggle") * pm.Normal("z", shape=basis.shape[1])).cumsum()
    y = np.sin(6 * x) + rng.normal(0, 0.3, len(x))
    pm.Normal("y", pm.Normal("a") + pt.dot(basis, weights), pm.HalfNormal("sigma"), observed=y)


@applied
def horseshoe(rng, scale):
    x = rng.normal(size=(60 * scale, 10))
    widths = pm.HalfCauchy("overall", 0.3) * pm.HalfCauchy("own", 1, shape=10)
    b = pm.Deterministic("b", widths * pm.Normal("z", shape=10))
    y = 2 * x[:, 0] - x[:, 3] + rng.normal(size=len(x))
    pm.Normal("y", x @ b, pm.HalfNormal("sigma", 2), observed=y)


@applied
def errors_in_variables(rng, scale):
    truth = rng.normal(size=50 * scale)
    x = pm.Normal("x", 0, 1, shape=len(truth))
    pm.Normal("measured", x, 0.4, observed=rng.normal(truth, 0.4))
    mean = pm.Normal("a") + pm.Normal("b") * x
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=rng.normal(0.8 * truth, 0.5))


@applied
def beta_regression(rng, scale):
    x = rng.normal(size=90 * scale)
    y = rng.beta(12 * special.expit(0.6 * x), 12 * special.expit(-0.6 * x))
    mean = pm.math.sigmoid(pm.Normal("a") + pm.Normal("b") * x)
    pm.Beta("y", mu=mean, nu=pm.Gamma("precision", 2, 0.1), observed=y)


@applied
def repeated_bird_counts(rng, scale):
    y = rng.binomial(rng.poisson(6, (30 * scale, 1)), 0.45, (30 * scale, 3))
    birds = pm.Poisson("birds", pm.Gamma("abundance", 2, 0.3), shape=len(y), initval=y.max(1) + 2)
    pm.Binomial("y", birds[:, None], pm.Beta("detection", 2, 2), observed=y)


@applied
def league_table(rng, scale):
    home, away = np.array([rng.permutation(12)[:2] for _ in range(130 * scale)]).T
    truth = rng.normal(0, 0.8, 12)
    skill = pm.ZeroSumNormal("skill", pm.HalfNormal("spread"), shape=12)
    won = rng.random(len(home)) < special.expit(0.3 + truth[home] - truth[away])
    pm.Bernoulli("won", logit_p=pm.Normal("edge") + skill[home] - skill[away], observed=won)


@applied
def epidemic_by_scan(rng, scale):
    def day(well, ill, spread, recovery):
        caught = spread * well * ill / scale
        return well - caught, ill + caught - recovery * ill / scale

    state, ill = (0.99, 0.01), []
    for _ in range(40 * scale):
        ill.append((state := day(*state, 0.5, 0.15))[1])
    rates = [pm.Beta("spread", 3, 3), pm.Beta("recovery", 2, 8)]
    starts = [pt.as_tensor(np.float64(each)) for each in (0.99, 0.01)]
    path = pytensor.scan(day, None, starts, rates, n_steps=len(ill), return_updates=False)[1]
    pm.Poisson("cases", 300 * path, observed=rng.poisson(300 * np.array(ill)))


@applied
def hidden_markov(rng, scale):
    y = rng.normal(np.where((rng.random(100 * scale) < 0.1).cumsum() % 2, 2.5, 0))
    stay, high = pm.Beta("stay", 8, 2), pm.HalfNormal("high", 3)
    fits = pm.logp(pm.Normal.dist(pt.stack([0, high])), y[:, None])
    moves = pt.log(pt.stacklists([[stay, 1 - stay], [1 - stay, stay]]))
    forward = pytensor.scan(
        lambda fit, last, moves: pt.logsumexp(last[:, None] + moves, axis=0) + fit,
        fits[1:],
        fits[0] + np.log(0.5),
        moves,
        return_updates=False,
    )
    pm.Potential("y", pt.logsumexp(forward[-1]))


@applied
def quantile_regression(rng, scale):
    x = rng.uniform(-1, 1, 50 * scale)
    line = pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * x
    y = 1 + x + rng.normal(size=len(x))
    pm.AsymmetricLaplace("y", q=0.8, mu=line, b=pm.HalfNormal("rate", 3), observed=y)


@applied
def robust_two_groups(rng, scale):
    freedom = pm.Exponential("extra", 1 / 29) + 1
    mean, sd = pm.Normal("mean", 100, 20, shape=2), pm.Uniform("sd", 0.1, 20, shape=2)
    group = np.arange(2).repeat(45 * scale)
    y = 100 + 1.5 * group + (1 + group) * rng.standard_t(3, len(group))
    pm.StudentT("y", freedom, mu=mean[group], sigma=sd[group], observed=y)
    pm.Deterministic("effect", (mean[1] - mean[0]) / pt.sqrt((sd**2).mean()))


@applied
def correlated_slopes(rng, scale):
    subject = np.arange(18 * scale).repeat(10)
    days = np.tile(np.arange(10), 18 * scale)
    truth = rng.normal([2.5, 0.1], [0.25, 0.06], (18 * scale, 2))[subject]
    factor, _, _ = pm.LKJCholeskyCov("c", n=2, eta=2, sd_dist=pm.HalfNormal.dist(0.5))
    own = pm.Normal("mu", 0, 3, shape=2) + pm.Normal("z", shape=(18 * scale, 2)) @ factor.T
    y = rng.normal(truth[:, 0] + truth[:, 1] * days, 0.25)
    pm.Normal("y", own[subject, 0] + own[subject, 1] * days, pm.HalfNormal("sigma"), observed=y)


@applied
def missing_covariate(rng, scale):
    x = rng.normal(size=60 * scale)
    y = rng.poisson(np.exp(1 + 0.5 * x))
    x = pm.Normal("x", 0, 1, observed=np.where(rng.random(len(x)) < 0.2, np.nan, x))
    pm.Poisson("y", pt.exp(pm.Normal("a") + pm.Normal("b") * x), observed=y)


@applied
def overdispersed_shares(rng, scale):
    y = rng.multinomial(40, rng.dirichlet([6, 3, 2, 1], 25 * scale))
    shares = pm.Dirichlet("shares", np.ones(4))
    pm.DirichletMultinomial("y", 40, shares * pm.LogNormal("strength", 2, 1), observed=y)


@applied
def bugs_style_precisions(rng, scale):
    batch = np.arange(6 * scale).repeat(5)
    y = 1500 + rng.normal(0, 40, 6 * scale)[batch] + rng.normal(0, 50, len(batch))
    between, within = pm.Gamma("between", 0.001, 0.001), pm.Gamma("within", 0.001, 0.001)
    mean = pm.Normal("mean", pm.Normal("overall", 0, tau=1e-10), tau=between, shape=6 * scale)
    pm.Normal("y", mean[batch], tau=within, observed=y)
