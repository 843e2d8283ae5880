"""`exact` on every model with a known answer, and on models that it must refuse."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from catalogue import CASES, built
from hierarchies import on_grid
from random_models import random_model
from scipy import special, stats

import bayescheck as bc
from bayescheck.solver.solve import default_tolerance

pytestmark = pytest.mark.filterwarnings("ignore:Data in", "error::RuntimeWarning:bayescheck")
ROUNDING_LIMITED = {"billion_trials": 1e-4, "shifted_likelihood": 1e-8}


@pytest.mark.parametrize("name", CASES)
def test_known_answer(name):
    model, known = built(name)
    posterior = bc.exact(model, **known.options)
    assert known.faults(posterior) == []
    assert known.method in posterior.method
    if known.log_z is not None:
        promised = default_tolerance(int((~posterior.density.discrete).sum()))
        assert posterior.evidence.error <= ROUNDING_LIMITED.get(name, promised)


def test_random_models_are_solved_rightly_or_refused():
    refused = 0
    for seed in range(20, 60):
        model, known = random_model(seed)
        try:
            assert known.faults(bc.exact(model)) == [], seed
        except bc.NoExactAnswer:
            refused += 1
    assert refused <= 2


@pytest.mark.parametrize("seed", [1065, 2004, 2013, 2172])
def test_an_sd_in_a_slowly_falling_tail_is_right_or_withheld(seed):
    model, known = random_model(seed)
    assert known.faults(bc.exact(model), may_withhold=True) == []


@pytest.mark.parametrize("seed", [2038, 2045, 2054, 2171])
def test_a_component_that_overflows_over_most_of_the_prior_is_found(seed):
    model, known = random_model(seed)
    assert known.faults(bc.exact(model)) == []


def test_tol_tightens_the_error():
    model, known = built("kinks_from_data")
    evidence = bc.exact(model, tol=1e-9).evidence
    assert abs(evidence.log_z - known.log_z) <= evidence.error <= 1e-9


def test_float32_is_promoted():
    import pytensor

    with pytensor.config.change_flags(floatX="float32"), pm.Model() as model:
        pm.Normal("y", pm.Logistic("x", 0, 1), 0.5, observed=[0.25, 1.5])
    x = np.linspace(-8, 8, 801)
    joint = stats.logistic.pdf(x) * stats.norm.pdf(0.25, x, 0.5) * stats.norm.pdf(1.5, x, 0.5)
    assert bc.exact(model).evidence.log_z == pytest.approx(np.log(joint.sum() * 0.02), abs=1e-9)


def constant_data():
    pm.Normal("y", pm.Normal("mu", 0, 10), pm.HalfNormal("sigma", 1), observed=[1, 1, 1])


def constant_data_and_a_bounded_mean():
    pm.Normal("y", pm.Uniform("mu", 0.3, 7), pm.Uniform("sigma", 0, 4), observed=[1, 1, 1])


def separated_logistic():
    pm.Bernoulli("y", logit_p=pm.Flat("slope") * np.array([-1, -2, 1.0]), observed=[0, 0, 1])


def unidentified_sum():
    pm.Normal("y", pm.Flat("a") + pm.Flat("b"), 1, observed=[0.3, 1.0])


def unused_flat():
    pm.Flat("a")
    pm.Normal("y", pm.Normal("mu"), observed=1.0)


def one_observation_and_a_flat_scale():
    pm.Normal("y", 0, pm.HalfFlat("sigma"), observed=1.0)


@pytest.mark.parametrize(
    ("build", "culprit"),
    [
        (constant_data, "'sigma' goes to 0"),
        (constant_data_and_a_bounded_mean, "'(sigma|mu)'"),
        (separated_logistic, "'slope' grows"),
        (unidentified_sum, "'[ab]'"),
        (unused_flat, "'a'"),
        (one_observation_and_a_flat_scale, "'sigma' grows"),
    ],
)
def test_a_divergent_integral_is_refused_by_name(build, culprit):
    with pm.Model():
        build()
        with pytest.raises(bc.NoExactAnswer, match=f"diverges.*{culprit}"):
            bc.exact()


def test_a_proper_posterior_beyond_the_floats_is_not_called_divergent():
    with pm.Model():
        tau = pm.Gamma("tau", 0.01, 0.01)
        pm.Normal("y", pm.Normal("a", pm.Normal("mu"), tau, shape=8), 10, observed=np.arange(8))
        with pytest.raises(bc.NoExactAnswer, match="cannot be confirmed"):
            bc.exact()


def test_too_many_parameters_are_refused_with_the_next_step():
    rng = np.random.default_rng(0)
    with pm.Model():
        logit = rng.normal(size=(50, 12)) @ pm.Normal("b", shape=12)
        pm.Bernoulli("y", logit_p=logit, observed=rng.random(50) < 0.5)
        with pytest.raises(bc.NoExactAnswer, match=r"'b'.*12 parameters.*bc\.evidence"):
            bc.exact()


def test_impossible_data_are_refused():
    with pm.Model():
        pm.Binomial("y", 10, pm.Beta("p", 1, 1), observed=11)
        with pytest.raises(bc.BayescheckError, match="'y'"):
            bc.exact()


def test_nan_on_part_of_the_prior_says_where():
    with pm.Model():
        pm.Normal("y", pt.log(pm.Normal("x", 2, 1)), 1, observed=0.5)
        with pytest.raises(bc.BayescheckError, match="'y' is NaN at x = -"):
            bc.exact()


def two_level(extra):
    """Twelve Normal effects, and whatever `extra` adds to spoil the structure."""
    y = np.random.default_rng(0).normal(size=12)
    tau = pm.LogNormal("tau", 0, 0.3)
    a = pm.Normal("a", 0, tau, shape=12)
    pm.Normal("y", extra(a), 1, observed=y)
    return y


def test_a_far_switch_that_ties_the_groups_is_refused():
    with pm.Model():
        two_level(lambda a: a + pt.switch(a.sum() > 9, 3, 0))
        with pytest.raises(bc.NoExactAnswer):
            bc.exact()


@pytest.mark.parametrize(
    ("symbolic", "numeric"),
    [
        (lambda a: pt.clip(a, -2.5, 2.5), lambda a: a.clip(-2.5, 2.5)),
        (lambda a: pt.switch(abs(a - 2) < 1e-3, 0, a), lambda a: np.where(abs(a - 2) < 1e-3, 0, a)),
    ],
    ids=["clip", "narrow switch"],
)
def test_a_block_that_is_gaussian_only_near_the_mode_is_right_or_refused(symbolic, numeric):
    with pm.Model() as model:
        y = two_level(symbolic)
    try:
        evidence = bc.exact(model).evidence
    except bc.NoExactAnswer:
        return
    a = np.arange(-20, 20, 5e-4) + 2.5e-4
    likelihoods = stats.norm.pdf(y[:, None], numeric(a))

    def log_joint(log_tau):
        groups = likelihoods @ stats.norm.pdf(a, 0, np.exp(log_tau)) * 5e-4
        return stats.norm.logpdf(log_tau, 0, 0.3) + np.log(groups).sum()

    assert abs(evidence.log_z - on_grid(log_joint, (-2, 1.6))[0]) <= evidence.error + 1e-7


def test_a_spike_inside_each_group_is_right_or_refused():
    y = np.array([0.2, 1.1, -0.4, 0.9, 1.0, 2.0, 0.7])
    with pm.Model() as model:
        a = pm.NormalMixture("a", [0.7, 0.3], pt.stack([pm.Normal("mu"), 1]), [1, 1e-4], shape=7)
        pm.Normal("y", a, 0.5, observed=y)
    try:
        evidence = bc.exact(model).evidence
    except bc.NoExactAnswer:
        return

    def log_joint(mu):
        parts = stats.norm.logpdf(y, mu, 1.25**0.5), stats.norm.logpdf(y, 1, (0.25 + 1e-8) ** 0.5)
        return stats.norm.logpdf(mu) + special.logsumexp(parts, 0, [[0.7], [0.3]]).sum()

    assert abs(evidence.log_z - on_grid(log_joint, (-7, 7), count=201)[0]) <= evidence.error


def test_a_thousand_groups():
    rng, group = np.random.default_rng(0), np.arange(1000).repeat(10)
    y = rng.normal(0, 0.7, 1000)[group] + rng.normal(size=10_000)
    with pm.Model() as model:
        a = pm.Normal("a", 0, pm.LogNormal("tau"), shape=1000)
        pm.Normal("y", a[group], pm.LogNormal("sigma"), observed=y)
    rows = y.reshape(1000, 10)

    def log_joint(log_tau, log_sigma):
        spread = np.sqrt(np.exp(2 * log_tau) + np.exp(2 * log_sigma) / 10)
        within = stats.norm.logpdf(rows, rows.mean(axis=1, keepdims=True), np.exp(log_sigma)).sum()
        volume = 1000 * (log_sigma + np.log(2 * np.pi / 10) / 2)
        means = stats.norm.logpdf(rows.mean(axis=1), 0, spread).sum()
        return stats.norm.logpdf([log_tau, log_sigma]).sum() + within + volume + means

    evidence = bc.exact(model).evidence
    assert (
        abs(evidence.log_z - on_grid(log_joint, (-0.6, -0.1), (-0.07, 0.07))[0]) <= evidence.error
    )


def test_bambi_models_are_solved():
    bambi = pytest.importorskip("bambi")
    import pandas as pd

    rng, group = np.random.default_rng(0), np.arange(10).repeat(5)
    data = pd.DataFrame({"x": rng.normal(size=50), "g": group.astype(str)})
    data["y"] = data.x + rng.normal(0, 0.7, 10)[group] + rng.normal(0, 0.6, 50)
    data["hit"] = (data.y + rng.logistic(size=50) > 0).astype(int)
    priors = {
        "Intercept": bambi.Prior("Normal", mu=0, sigma=2),
        "x": bambi.Prior("Normal", mu=0, sigma=1),
        "sigma": bambi.Prior("LogNormal", mu=-0.5, sigma=0.4),
        "1|g": bambi.Prior("Normal", mu=0, sigma=bambi.Prior("LogNormal", mu=-0.5, sigma=0.4)),
    }
    linear = bambi.Model("y ~ x + (1|g)", data, priors=priors)
    logistic = bambi.Model("hit ~ x + (1|g)", data, family="bernoulli")
    linear.build()
    logistic.build()
    from hierarchies import normal_answer, same

    centred = (data.x - data.x.mean()).to_numpy()
    known = normal_answer(data.y.to_numpy(), 4 + np.outer(centred, centred), same(group))
    evidence = bc.exact(linear.backend.model).evidence
    assert abs(evidence.log_z - known.log_z) <= evidence.error + known.known_to
    assert "10 independent groups" in bc.exact(logistic.backend.model).method
