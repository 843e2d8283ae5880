"""Reliable and exact mean the same whatever the method, the size or the cost of the model."""

import json

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special, stats

import bayescheck as bc
from bayescheck.estimators import search
from bayescheck.expr.convexity import is_concave
from bayescheck.expr.terms import Terms
from bayescheck.expr.thinning import thinned
from bayescheck.inference import evidence as module
from bayescheck.model.density import Density


def assert_right(result, log_z):
    assert result.reliable, result
    assert abs(result.log_z - log_z) < 4 * np.hypot(result.error, 1e-6), result


def on_grids(log_joint, *spans, count=201):
    grids = [np.linspace(*span, count, retstep=True) for span in spans]
    return special.logsumexp([[log_joint(x) + np.log(step) for x in xs] for xs, step in grids])


def two_modes(size, sds=(0.3, 0.1)):
    """The model, its log evidence, and draws of the mode at -6 alone."""
    with pm.Model() as model:
        x = pm.Normal("x", 0, 10, shape=size)
        parts = (
            pm.logp(pm.Normal.dist(c, sd), x).sum() for c, sd in zip((-6, 7), sds, strict=True)
        )
        pm.Potential("likelihood", pt.logaddexp(*parts))
    variance = 1 / (sds[0] ** -2 + 0.01)
    draws = np.random.default_rng(0).normal(-6 * variance / 0.09, variance**0.5, (4, 500, size))
    log_z = special.logsumexp(size * stats.norm.logpdf([-6, 7], 0, np.hypot(10, sds)))
    return model, log_z, xr.Dataset({"x": (("chain", "draw", "axis"), draws)})


@pytest.fixture
def no_exact_answer(monkeypatch):
    def refuse(*args, **kwargs):
        raise bc.NoExactAnswer("Out of reach.")

    monkeypatch.setattr(module, "solve", refuse)


@pytest.mark.parametrize("size", [3, 40])
def test_bridge_does_not_vouch_for_chains_that_missed_a_mode(size):
    model, log_z, stuck = two_modes(size, (0.3, 0.3 if size == 3 else 0.1))
    with pytest.warns(bc.BayescheckWarning, match="missed a mode"):
        assert not bc.evidence(model, stuck, method="bridge", random_seed=0).reliable
    assert_right(bc.evidence(model, stuck, random_seed=0), -9.6049628 if size == 3 else log_z)


def test_a_given_proposal_that_missed_a_mode_is_not_vouched_for():
    with pytest.warns(bc.BayescheckWarning, match="missed a mode"):
        bc.evidence(two_modes(3)[0], method="sir", proposal=stats.norm(-6, 0.4), random_seed=0)


def test_a_stored_estimate_is_guarded_when_it_is_read():
    model, log_z, _ = two_modes(2)
    fit = bc.sample(model, "smc", draws=64, random_seed=0)
    stored = json.loads(fit["posterior"].attrs["log_density_integral"])
    stored["findings"] = [{"severity": "note", "message": "No search was made for modes."}]
    fit["posterior"].attrs["log_density_integral"] = json.dumps(stored)
    assert_right(found := bc.evidence(model, fit, method="smc"), log_z)
    assert not found.findings
    fit["posterior"].attrs["log_density_integral"] = json.dumps(stored | {"log_z": log_z - 0.6})
    with pytest.warns(bc.BayescheckWarning, match="0.6 nats below"):
        bc.evidence(model, fit, method="smc")


def test_a_method_and_its_guard_search_once(monkeypatch):
    calls, optimised = [], search.Search._optimised
    monkeypatch.setattr(
        search.Search, "_optimised", lambda *args: calls.append(1) or optimised(*args)
    )
    model, log_z, _ = two_modes(12)
    assert_right(bc.evidence(model, method="importance", random_seed=0), log_z)
    assert len(calls) == 1


def test_a_search_that_cannot_be_afforded_ends_in_a_refusal(monkeypatch):
    monkeypatch.setattr(search, "SEARCH_SECONDS", 0.0)
    with pytest.warns(bc.BayescheckWarning, match="could not be afforded"):
        assert not bc.evidence(two_modes(12)[0], random_seed=0).reliable
    y = np.random.default_rng(0).poisson(3, 12)
    with pm.Model() as concave:
        pm.Poisson("y", pt.exp(pm.Normal("b", shape=12)), observed=y)
    assert bc.evidence(concave, method="importance", random_seed=0).reliable


def test_a_narrow_basin_in_one_of_many_parameters(no_exact_answer, monkeypatch):
    monkeypatch.setattr("bayescheck.solver.collapsed.Collapsed.if_quicker", lambda density: None)
    with pm.Model() as model:
        pm.Normal("b", shape=60)
        pm.Normal("y", pt.exp(-(((pm.Normal("a") - 2) / 0.03) ** 2)), 0.25, observed=1.0)
    a = np.linspace(-8, 8, 16001)
    joint = stats.norm.pdf(a) * stats.norm.pdf(1, np.exp(-(((a - 2) / 0.03) ** 2)), 0.25)
    assert_right(bc.evidence(model, random_seed=0), np.log(joint.sum() / 1000))


def test_the_second_mode_of_a_costly_model(no_exact_answer):
    rng = np.random.default_rng(0)
    x = rng.normal(size=10_000)
    y = rng.random(10_000) < special.expit(x)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b", 1, 0.5) ** 2 * x, observed=y)
        pm.Normal("favours the far mode", model["b"], 0.5, observed=-1.0)

    def log_joint(b):
        return (
            stats.norm.logpdf(b, [1, -1], 0.5).sum()
            + special.log_expit((2 * y - 1) * b**2 * x).sum()
        )

    assert_right(bc.evidence(model, random_seed=0), on_grids(log_joint, (-1.2, -0.8), (0.8, 1.2)))


@pytest.mark.parametrize("beside", ["many rows", "a hierarchy"])
def test_exact_finds_a_spike_beside_a_costly_likelihood(beside):
    y = np.random.default_rng(0).normal(0, 10, 20_000 if beside == "many rows" else 300)
    given = stats.t(4, scale=10) if beside == "many rows" else stats.norm(0, np.sqrt(101))
    height = given.logpdf(y).sum() - given.logpdf(y - 4).sum() + 8
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 3)
        pm.Potential("spike", height * pt.exp(-(((mu - 4) / 0.002) ** 2)))
        if beside == "many rows":
            pm.StudentT("y", 4, mu=mu, sigma=10, observed=y)
        else:
            pm.Normal("y", pm.Normal("a", mu, 1, shape=300), 10, observed=y)

    def log_joint(mu):
        spike = height * np.exp(-(((mu - 4) / 0.002) ** 2))
        return stats.norm.logpdf(mu, 0, 3) + spike + given.logpdf(y - mu).sum()

    found = bc.exact(model, potentials={"spike": "likelihood"}).evidence
    truth = on_grids(log_joint, (-3.9, 3.9), (3.998, 4.002))
    assert found.log_z == pytest.approx(truth, abs=1e-4)


def test_exact_searches_a_frequency_in_full_or_refuses():
    def fitted(rows):
        rng = np.random.default_rng(0)
        t = rng.uniform(0, 1000, rows)
        y = np.sin(7.3 * t) + rng.normal(size=rows)
        with pm.Model() as model:
            pm.Normal("y", pt.sin(pm.Uniform("w", 0, 20) * t), observed=y)
        return model, lambda w: stats.norm.logpdf(y, np.sin(w * t)).sum() - np.log(20)

    model, log_joint = fitted(600)
    assert bc.exact(model).evidence.log_z == pytest.approx(on_grids(log_joint, (7.298, 7.302)))
    with pytest.raises(bc.NoExactAnswer):
        bc.exact(fitted(100_000)[0])


@pytest.mark.parametrize(("groups", "seed"), [(2, 2), (3, 1)])
def test_the_mass_on_a_ridge_that_narrows_without_end_is_reached(groups, seed, monkeypatch):
    monkeypatch.setattr(module, "guarded", lambda estimate, automatic: estimate)
    y = np.random.default_rng(3).normal(size=groups)
    with pm.Model() as model:
        mean = pm.Normal("mu", 0, 10) + pm.HalfCauchy("tau", 100) * pm.Normal("z", shape=groups)
        pm.Normal("y", mean, 0.005, observed=y)

    def log_joint(log_tau):
        covariance = 100 + (np.exp(2 * log_tau) + 0.005**2) * np.eye(groups)
        prior = stats.halfcauchy.logpdf(np.exp(log_tau), scale=100) + log_tau
        return prior + stats.multivariate_normal.logpdf(y, cov=covariance)

    found = bc.evidence(model, method="importance", random_seed=seed)
    assert_right(found, on_grids(log_joint, (-6, 14)))
    assert found.error < 0.005


X = np.linspace(-1, 1, 5)
CONCAVE = {
    "scale": lambda: pm.Normal("y", 0, pm.HalfCauchy("s", 1), observed=X),
    "probit": lambda: pm.Bernoulli(
        "y", pm.math.invprobit(pm.Laplace("b", 0, 1) * X), observed=X > 0
    ),
    "rate": lambda: pm.Poisson(
        "y", pm.Gamma("r", 2, 1) * pt.exp(pm.Normal("b") * X), observed=X > 0
    ),
}
CONCAVE["counts"] = lambda: pm.NegativeBinomial(
    "y", mu=pt.exp(pm.Normal("b") * X), alpha=2, observed=np.arange(5)
)
NOT_CONCAVE = {
    "heavy tails": lambda: pm.Cauchy("y", pm.Normal("m"), 0.1, observed=X),
    "product": lambda: pm.Normal("y", pm.Normal("a") * pm.Normal("b"), observed=X),
    "square": lambda: pm.Normal("y", pm.Normal("a") ** 2, observed=X),
    "positive mean": lambda: pm.Normal("y", pm.HalfNormal("a"), observed=X),
    "mean and scale": lambda: pm.Normal("y", pm.Normal("m"), pm.HalfNormal("s"), observed=X),
    "mixed signs": lambda: pm.Potential("p", -pt.softplus(X * pt.exp(pm.Normal("a")))),
    "mixture": lambda: pm.NormalMixture("x", [0.5, 0.5], [-3, 3], 1),
}


@pytest.mark.parametrize("name", [*CONCAVE, *NOT_CONCAVE])
def test_what_the_graph_proves_concave(name):
    with pm.Model() as model:
        (CONCAVE | NOT_CONCAVE)[name]()
    density = Density.of(model)
    assert is_concave(density.terms(density.factors).terms) == (name in CONCAVE)


def test_a_thinned_mixture_is_cheap_and_near_the_whole():
    y = np.random.default_rng(0).normal(size=50_000)
    with pm.Model() as model:
        pm.NormalMixture("y", [0.3, 0.7], pm.Normal("mu", shape=2), 1, observed=y)
    terms = Density.of(model).terms(["y"])
    light = Terms(thinned(terms.terms, 1000), terms.offset)
    points = np.array([[0.0, 1.0], [-2.0, 0.5]])
    assert light.program.cost < terms.program.cost / 20
    assert light(points) == pytest.approx(terms(points), rel=0.08)
