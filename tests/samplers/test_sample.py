"""The four samplers, against posteriors that are known in closed form."""

import gc
import weakref

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayescheck as bc
from bayescheck.model.density import Density
from bayescheck.samplers import nutpie_models
from bayescheck.samplers.sample import draw

SMALL = {"nuts": {}, "smc": {}, "sir": {}, "pymc-smc": {"draws": 300}}


def assert_mean(draws, exact):
    """Within five errors: ArviZ's, or the spread of the chains if that is larger."""
    draws = np.asarray(draws, dtype=float)
    across = draws.mean(axis=1).std(ddof=1) / np.sqrt(len(draws))
    assert abs(draws.mean() - exact) < 5 * max(float(az.mcse(draws)), across)


@pytest.fixture(scope="module")
def counts():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1, initval=9)
        pm.Deterministic("twice", 2 * rate)
        pm.Poisson("y", rate, observed=pm.Data("seen", [1, 2, 3]))
    return model


@pytest.mark.parametrize("method", SMALL)
def test_draws_follow_the_posterior_and_survive_netcdf(counts, method, tmp_path):
    fit = bc.sample(counts, method, random_seed=1, **SMALL[method])
    assert_mean(fit.posterior["rate"], 8 / 4)
    assert_mean(fit.posterior["twice"] ** 2, 4 * 8 * 9 / 16)
    assert fit.posterior.attrs["sampler"] == method
    fit.to_netcdf(tmp_path / "fit.nc")
    own = "bridge" if method == "nuts" else method
    saved = bc.evidence(counts, tmp_path / "fit.nc", method=own, random_seed=2)
    assert saved == bc.evidence(counts, fit, method=own, random_seed=2)
    assert saved.reliable
    assert abs(saved.log_z - np.log(5040 / 4**8 / 12)) < 5 * saved.error


@pytest.mark.parametrize("method", SMALL)
def test_other_data_are_swapped_in_and_the_seed_fixes_the_draws(counts, method):
    density = Density.of(counts).with_data({"seen": [4, 6]})
    first, second = (draw(density, method, random_seed=3, **SMALL[method]) for _ in range(2))
    assert_mean(first.posterior["rate"], 12 / 3)
    np.testing.assert_array_equal(first.posterior["rate"], second.posterior["rate"])
    assert counts["seen"].get_value().tolist() == [1, 2, 3]


def test_nuts_compiles_once_whatever_the_data(monkeypatch):
    with pm.Model(coords={"arm": list("abcd")}) as model:
        mu = pm.Normal("mu", dims="arm")
        pm.Normal("y", mu, observed=pm.Data("seen", np.zeros(4)))
    bc.sample(model, draws=10, chains=1, random_seed=0)
    monkeypatch.delattr(nutpie_models.nutpie, "compile_pymc_model")
    pm.set_data({"seen": [2.0, 4, 6, 8]}, model=model)
    fit = bc.sample(model, draws=500, chains=2, target_accept=0.9, random_seed=0)
    assert fit.posterior["mu"].shape == (2, 500, 4)
    assert_mean(fit.posterior["mu"].sel(arm="c"), 3)
    assert not fit.sample_stats["diverging"].any()


@pytest.mark.parametrize("method", ["nuts", "smc"])
def test_discrete_variables(method):
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.3)
        pm.Normal("y", pm.Normal("mu", 2 * z), observed=1.5)
    options = {"cores": 1, "chains": 2, "tune": 300} if method == "nuts" else {}
    fit = bc.sample(model, method, random_seed=0, **options)
    parts = np.array([0.7, 0.3]) * stats.norm.pdf(1.5, [0, 2], np.sqrt(2))
    assert fit.posterior["z"].dtype.kind == "i"
    assert_mean(fit.posterior["z"], parts[1] / parts.sum())


def test_smc_weighs_a_narrow_mode_beside_a_wide_one():
    with pm.Model() as model:
        x = pm.Uniform("x", -6, 6, shape=8)
        wide, narrow = (
            pm.logp(pm.Normal.dist(*each), x).sum() for each in ((1.5, 0.5), (-1.5, 0.3))
        )
        pm.Potential("like", pm.math.logaddexp(np.log(0.7) + wide, np.log(0.3) + narrow))
    assert_mean(bc.sample(model, "smc", random_seed=0).posterior["x"][..., 0] < 0, 0.3)


def test_sir_resamples_the_draws_that_importance_sampling_weighs():
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("p", 4, 2), observed=7)
    options = {"proposal": stats.uniform(), "random_seed": 5}
    fit = bc.sample(model, "sir", candidates=10_000, **options)
    direct = bc.evidence(model, method="importance", draws=10_000, **options)
    assert bc.evidence(model, fit, method="sir").log_z == direct.log_z
    assert abs(direct.log_z - np.log(0.15984016)) < 5 * direct.error
    assert_mean(fit.posterior["p"], 0.6875)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("gibbs", {}, "no sampler 'gibbs'"),
        ("smc", {"tune": 5}, "no option 'tune'"),
        ("sir", {"draws": 0}, "`draws` must be"),
        ("nuts", {"target_accept": 2}, "target_accept"),
        ("pymc-smc", {"treshold": 0.3}, "treshold"),
        ("sir", {"proposal": stats.uniform(-2, 1)}, "zero at every candidate"),
    ],
)
def test_bad_options_are_refused(counts, method, options, message):
    with pytest.raises(bc.BayescheckError, match=message):
        bc.sample(counts, method, **options)


ROUTES = [
    ("nuts", {"draws": 20, "chains": 1}),
    ("nuts", {"draws": 20, "chains": 1, "compiled": True}),
    ("nuts", {"draws": 20, "chains": 1, "tune": 20, "nuts_sampler": "pymc"}),
    ("pymc-smc", {"draws": 100, "chains": 2}),
]


@pytest.mark.parametrize(("method", "options"), ROUTES)
def test_pymc_neither_changes_the_model_nor_keeps_it_alive(method, options, monkeypatch):
    with pm.Model(coords={"arm": ["a"]}) as model:
        seen = pm.Data("seen", [1.0], dims="arm")
        # Only a start that follows the data has a finite density.
        top = pm.Exponential("top", 0.1, initval=10 * seen, dims="arm")
        pm.Uniform("y", 0, top, observed=seen, dims="arm")
    for each in (seen, model.dim_lengths["arm"]):
        monkeypatch.setattr(each, "set_value", None)
    for data in ([2.0], [30.0]) if method == "nuts" else ([2.0, 3.0],):
        fit = draw(Density.of(model).with_data({"seen": data}), method, random_seed=1, **options)
        assert (fit.posterior["top"].values > data).all()
    monkeypatch.undo()
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("method", ["nuts", "pymc-smc"])
def test_the_copy_for_pymc_keeps_the_order_of_the_variables(method):
    with pm.Model() as model:
        a, _, c = (pm.Normal(name, mean) for name, mean in zip("abc", (0, 10, 20), strict=True))
        pm.Normal("y", c - a, observed=20.0)
    fit = bc.sample(model, method, draws=300, random_seed=1)
    for name, mean in zip("abc", (0, 10, 20), strict=True):
        assert_mean(fit.posterior[name], mean)
