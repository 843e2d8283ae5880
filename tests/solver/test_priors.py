"""Priors of mass one: what is divided out, what is refused, and true draws from them."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from catalogue import ORDERED, Interval, built
from scipy import stats

import bayescheck as bc
from bayescheck.model.density import Density
from bayescheck.solver.prior import normalise, prior_draws


def test_an_improper_prior_has_a_posterior_but_no_evidence():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), 1, observed=[0.0])
    posterior = bc.exact(model)
    assert posterior["mu"].std() == pytest.approx(1)
    assert "No evidence" in str(posterior)
    with pytest.raises(bc.NoEvidence, match="'mu' has an improper prior"):
        _ = posterior.evidence
    assert bc.exact(model, improper=["mu"]).evidence.log_z == pytest.approx(0, abs=1e-12)
    with pytest.raises(bc.BayescheckError, match="'nu'"):
        bc.exact(model, improper=["nu"])


@pytest.mark.parametrize(
    "improper",
    [
        lambda: pm.GaussianRandomWalk("x", 0, 1, init_dist=pm.Flat.dist(), shape=3),
        lambda: pm.CustomDist("x", logp=lambda value: 0 * value),
    ],
    ids=["init_dist", "custom"],
)
def test_a_hidden_improper_prior_is_named(improper):
    with pm.Model():
        pm.Normal("y", improper(), 1, observed=[0.0, 1, 2])
        with pytest.raises(bc.NoEvidence, match="'x' has an improper prior"):
            _ = bc.exact().evidence


def test_a_potential_beside_data_needs_a_role():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("tilt", -(x**2) / 2)
        pm.Normal("y", x, 1, observed=1.0)
    assert bc.exact(model)["x"].mean() == pytest.approx(1 / 3)
    with pytest.raises(bc.NoEvidence, match="'tilt' could be prior or likelihood"):
        _ = bc.exact(model).evidence
    as_prior = stats.norm.logpdf(1, 0, np.sqrt(1.5))
    for role, log_z in (("prior", as_prior), ("likelihood", as_prior - np.log(2) / 2)):
        assert bc.exact(model, potentials={"tilt": role}).evidence.log_z == pytest.approx(log_z)
    assert bc.exact(model, potentials={"tilt": "prior"}).prior["x"].var() == pytest.approx(0.5)


def test_a_flat_prior_that_a_potential_makes_proper():
    with pm.Model() as model:
        x = pm.Flat("x")
        pm.Potential("shape", -(x**2) / 2)
        pm.Normal("y", x, 1, observed=1.0)
    evidence = bc.exact(model, potentials={"shape": "prior"}).evidence
    assert evidence.log_z == pytest.approx(stats.norm.logpdf(1, 0, np.sqrt(2)))


def ring(size):
    return np.roll(np.eye(size, dtype=int), 1, 0) + np.roll(np.eye(size, dtype=int), -1, 0)


def car_with_random_parameters():
    pm.CAR("x", np.zeros(30), ring(30), pm.Uniform("alpha", 0, 0.95), pm.Gamma("tau", 3, 2))


MASSES = {
    "twelve ordered": (
        lambda: pm.Normal("x", pm.Normal("m"), 1, shape=12, transform=ORDERED),
        -np.log(479001600),
    ),
    "ordered, unlike": (
        lambda: pm.Normal("x", [-1, 1], 1, transform=ORDERED),
        stats.norm.logcdf(np.sqrt(2)),
    ),
    "ordered and positive": (lambda: pm.HalfNormal("x", shape=3, transform=ORDERED), -np.log(6)),
    "log of a Normal": (
        lambda: pm.Normal("x", shape=40, transform=pm.distributions.transforms.log),
        -40 * np.log(2),
    ),
    "interval": (
        lambda: pm.Normal("x", transform=Interval(-1, 2)),
        np.log(np.diff(stats.norm.cdf([-1, 2]))[0]),
    ),
    "logit-normal": (lambda: pm.LogitNormal("x", 0, 2, shape=300), 0),
    "hurdle": (lambda: pm.HurdleGamma("x", 0.6, 2, 2), np.log(0.6)),
    "car": (car_with_random_parameters, 15 * np.log(2 * np.pi) - 15 * np.log(2)),
    "truncated": (lambda: pm.Truncated("x", pm.Gamma.dist(2, 1), 1, 3, shape=20), 0),
    "mixture": (
        lambda: pm.Mixture("x", [0.5, 0.5], [pm.Gamma.dist(2, 1), pm.Exponential.dist(1)]),
        0,
    ),
    "circular mixture": (lambda: pm.Mixture("x", [0.5, 0.5], pm.VonMises.dist([0, 2], 3)), 0),
    "custom": (lambda: pm.CustomDist("x", logp=lambda value: -abs(value), shape=2), 2 * np.log(2)),
}


@pytest.mark.filterwarnings("ignore:No safe default transform")
@pytest.mark.parametrize("name", MASSES)
def test_prior_mass(name):
    build, expected = MASSES[name]
    with pm.Model():
        build()
        _, log_mass, error = normalise(Density.of())
    assert abs(log_mass - expected) <= error + 1e-12 < 1e-4


def test_mass_beyond_the_quadrature_is_counted_with_an_error():
    with pm.Model():
        x = pm.Normal("x", shape=10)
        pm.Potential("positive", pt.switch(x.sum() > 1, 0, -np.inf))
        _, log_mass, error = normalise(Density.of(), potentials={"positive": "prior"})
    assert abs(log_mass - stats.norm.logsf(1 / np.sqrt(10))) < 4 * error < 0.02


@pytest.mark.parametrize(
    ("name", "statistic", "cdf"),
    [
        ("initval", lambda p: p["x"], stats.norm(0, 10).cdf),
        ("ordered_alike", lambda p: p["x"][:, 2], lambda x: stats.norm.cdf(x) ** 3),
        (
            "transform_with_a_random_parent",
            lambda p: p["x"],
            stats.truncnorm(-(0.5**0.5), np.inf, 1, 2**0.5).cdf,
        ),
        ("car_prior", lambda p: p["phi"][:, 1], stats.norm(0, (1 / (4 * 0.64)) ** 0.5).cdf),
        ("custom_density", lambda p: p["x"], stats.norm.cdf),
        ("constraint_as_prior", lambda p: p["b"] - p["a"], stats.halfnorm(0, 2**0.5).cdf),
    ],
)
def test_prior_draws_follow_the_normalised_prior(name, statistic, cdf):
    model, known = built(name)
    density = normalise(Density.of(model), **known.options)[0]
    values = density.constrain(prior_draws(density, 4000, np.random.default_rng(0)))
    assert stats.kstest(statistic(values), cdf).pvalue > 1e-3


@pytest.mark.filterwarnings("ignore:Data in")
def test_a_missing_part_of_a_pair_has_no_prior_draws():
    density = Density.of(built("partly_missing_pair")[0])
    with pytest.raises(bc.BayescheckError, match="'y_unobserved'"):
        prior_draws(density, 10, np.random.default_rng(0))
