"""A `bambi.Model` in place of a PyMC one, and Bambi's fits of its inner model."""

import numpy as np
import pandas as pd
import pytest
from public_data import read
from scipy import stats

import bayescheck as bc

bmb = pytest.importorskip("bambi")
pytestmark = pytest.mark.filterwarnings("ignore")

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(5, 1, 40), "f": RNG.choice(list("abc"), 40)})
DATA["y"] = RNG.normal(1 + 0.5 * DATA["x"] + (DATA["f"] == "b"), 0.7)
DESIGN = np.column_stack([np.ones(40), DATA["x"], DATA["f"] == "b", DATA["f"] == "c"])


def regression():
    """With its log evidence, and the posterior mean of its coefficients as Bambi reports them."""
    normal = bmb.Prior("Normal", mu=0, sigma=3)
    priors = {"Intercept": normal, "common": normal, "sigma": 0.7}
    means = np.append(0, DESIGN[:, 1:].mean(axis=0))
    centred = DESIGN - means
    covariance = 9 * centred @ centred.T + 0.49 * np.eye(40)
    coefficients = 9 * centred.T @ np.linalg.solve(covariance, DATA["y"])
    coefficients[0] -= means @ coefficients
    log_z = stats.multivariate_normal.logpdf(DATA["y"], cov=covariance)
    return bmb.Model("y ~ x + f", DATA, priors=priors), log_z, coefficients


def test_labels_and_the_intercept_are_bambis():
    model, log_z, coefficients = regression()
    model.set_alias({"Intercept": "alpha", "x": "slope"})
    posterior = bc.exact(model)
    assert not model.built
    assert posterior.evidence.log_z == pytest.approx(log_z, abs=1e-8)
    labels = ["alpha", "slope", "f[b]", "f[c]"]
    assert sorted(posterior.labels) == sorted(labels)
    np.testing.assert_allclose(posterior.moments(labels)["mean"], coefficients, atol=1e-6)


def test_exact_draws_predict_as_bambis_own_do():
    data = read("sleepstudy")
    model = bmb.Model("Reaction ~ Days", data)
    draws = bc.exact(model).sample(2000, random_seed=0)
    predicted = model.predict(draws, data=pd.DataFrame({"Days": [0]}), inplace=False)
    at_zero = predicted["posterior"]["mu"].values.ravel()
    line = stats.linregress(data["Days"], data["Reaction"])
    # Bambi's wide priors move it by under a hundredth of its sd.
    assert at_zero.mean() == pytest.approx(line.intercept, abs=4 * stats.sem(at_zero) + 0.07)


def test_a_fit_with_aliases_serves_the_model_and_its_inner_one():
    model, log_z, _ = regression()
    model.set_alias({"Intercept": "alpha", "x": "slope"})
    fit = model.fit(500, 300, chains=2, cores=1, random_seed=0, progressbar=False)
    for each in (model, model.backend.model):
        assert bc.check(each, fit).verdict == "pass"
        found = bc.evidence(each, fit, method="bridge", random_seed=0)
        assert found.reliable
        assert found.log_z == pytest.approx(log_z, abs=4 * found.error)
