"""Every distribution of PyMC, as prior and as likelihood, plain and wrapped, against PyMC."""

import itertools
import os

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from differential import assert_witness_agrees, draws, pymc_values
from distributions import ELSEWHERE, OTHER, SCALAR, wrapped
from scipy import stats

import bayescheck as bc
from bayescheck.model import families
from bayescheck.model.density import Density

pytestmark = pytest.mark.filterwarnings("ignore")

WRAPPERS = ("plain", "Truncated", "Censored", "Mixture")
FIXED = [pt.constant(each) for each in (0.4, 1.3, 0.35)]
# What PyMC raises for a combination that it does not support.
UNSUPPORTED = (NotImplementedError, ValueError, TypeError, AttributeError, StopIteration)


def test_every_distribution_is_listed():
    assert set(pm.distributions.__all__) == {*SCALAR, *OTHER, *ELSEWHERE}


def parents():
    return pm.Normal("r", 0.4, 0.3), pm.LogNormal("s", 0.3, 0.2), pm.Beta("p", 7, 13)


def pairs(offset):
    """Each distribution with one wrapper in turn; with BAYESCHECK_EXHAUSTIVE set, with each."""
    if os.environ.get("BAYESCHECK_EXHAUSTIVE"):
        return list(itertools.product(SCALAR, WRAPPERS))
    return list(zip(SCALAR, itertools.cycle(np.roll(WRAPPERS, offset).tolist())))


def supported(name, wrapper):
    """The wrapper, or "plain" if PyMC has no density for the pair."""
    try:
        family, keywords = wrapped(wrapper, name, SCALAR[name](*FIXED))
        fixed = family.dist(**keywords, shape=4)
        pm.logp(fixed, fixed.type())
    except UNSUPPORTED:
        return "plain"
    return wrapper


def fixed_draws(name, wrapper, count):
    family, keywords = wrapped(wrapper, name, SCALAR[name](*FIXED))
    rv = family.dist(**keywords, shape=count)
    return rv, draws(rv, 1)


def assert_same_factors(model):
    density = Density.of(model)
    points = density.starts(3, np.random.default_rng(1))
    names = [name for name in density.factors if name not in density.stretches]
    theirs = pymc_values(density, [density.graphs.logps[name] for name in names], points)
    for name, values in zip(names, zip(*theirs, strict=True), strict=True):
        sums = [each.sum() for each in values]
        np.testing.assert_allclose(density.terms([name])(points), sums, 1e-8, 1e-12, err_msg=name)
    assert_witness_agrees(density)


@pytest.mark.parametrize(("name", "wrapper"), pairs(0))
def test_a_scalar_distribution_has_pymcs_density(name, wrapper):
    wrapper = supported(name, wrapper)
    rv, y = fixed_draws(name, wrapper, 4)
    # Only the atoms at the ends of its support can be restored to a missing value.
    imputable = not any(map(families.has_atoms, families.components(rv.owner)[-2:]))
    with pm.Model() as model:
        given = parents()
        for role, observed in {
            "prior": None,
            "data": y,
            "gaps": np.where([0, 1, 0, 0], np.nan, y),
        }.items():
            family, keywords = wrapped(wrapper, name, SCALAR[name](*given))
            if role != "gaps" or (name != "DiracDelta" and (imputable or wrapper == "plain")):
                family(role, **keywords, observed=observed)
    assert_same_factors(model)


@pytest.mark.parametrize("name", OTHER)
def test_any_other_distribution_has_pymcs_density(name):
    family = getattr(pm, name)
    with pm.Model() as model:
        given = parents()
        prior = family("prior", **OTHER[name](*given))
    density = Density.of(model)
    y = density.constrain(density.starts(1, np.random.default_rng(0)))[prior.name][0]
    with model:
        if name != "LKJCholeskyCov":  # PyMC cannot observe it.
            family("data", **OTHER[name](*given), observed=y)
    assert_same_factors(model)


@pytest.mark.parametrize(("name", "wrapper"), pairs(2))
def test_the_evidence_under_a_prior_is_the_mean_likelihood_of_its_draws(name, wrapper):
    wrapper = supported(name, wrapper)
    x = fixed_draws(name, wrapper, 5000)[1]
    family, keywords = wrapped(wrapper, name, SCALAR[name](*FIXED))
    with pm.Model():
        prior = family("x", **keywords)
        pm.Normal("y", pt.tanh(prior / 3), 0.3, observed=0.2)
        found = bc.exact().evidence.log_z
    if families.has_atoms(prior):
        # PyMC's density of a latent variable has no atoms, and we divide by the mass that is left.
        _, places, counts = np.unique(x, return_inverse=True, return_counts=True)
        x = x[counts[places] == 1]
    likelihoods = stats.norm.pdf(0.2, np.tanh(x / 3), 0.3)
    assert np.exp(found) == pytest.approx(
        likelihoods.mean(), abs=4.5 * stats.sem(likelihoods) + 1e-9
    )
