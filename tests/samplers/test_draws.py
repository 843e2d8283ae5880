"""Reading fits back: matched by name, or refused."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayescheck as bc
from bayescheck.inference.evidence import estimate
from bayescheck.model.density import Density
from bayescheck.samplers.draws import constrained_draws

SEEN = np.array([[1.0, -2.0], [0.5, 3.0]])
LOG_Z = stats.norm.logpdf(SEEN, 0, np.sqrt(2)).sum()


def grid_model(sd=1.0):
    with pm.Model(coords={"row": ["a", "b"], "column": ["c", "d"]}) as model:
        mu = pm.Normal("mu", 0, sd, dims=("row", "column"))
        pm.Normal("y", mu, observed=pm.Data("seen", SEEN))
    return model


@pytest.fixture(scope="module")
def fit():
    return bc.sample(grid_model(), "smc", random_seed=0)


def bare(values):
    """As ArviZ's converters give another library's draws: no labels, statistics or data."""
    dims = ("chain", "draw", "mu_dim_0", "mu_dim_1")
    return xr.DataTree.from_dict({"posterior": xr.Dataset({"mu": (dims, values)})})


def exact_draws(shift=0.0, scale=1.0, count=1000):
    noise = np.random.default_rng(0).normal(size=(4, count, 2, 2))
    return SEEN / 2 + np.sqrt(0.5) * (shift + scale * noise)


def test_transposed_dims_and_reordered_labels_are_matched_by_name(fit):
    posterior = fit.posterior.to_dataset().sel(row=["b", "a"])
    turned = posterior.transpose("column", "draw", "row", "chain")
    read = constrained_draws(Density.of(grid_model()), turned)
    np.testing.assert_array_equal(read["mu"], fit.posterior["mu"])


def test_unlabelled_and_thinned_fits_give_the_evidence(fit):
    thinned = fit.copy()
    thinned["posterior"] = fit.posterior.to_dataset().isel(draw=slice(None, None, 3))
    for each in (bare(exact_draws()), thinned):
        result = bc.evidence(grid_model(), each, method="bridge", random_seed=0)
        assert result.reliable
        assert abs(result.log_z - LOG_Z) < 5 * result.error


@pytest.mark.parametrize("method", ["bridge", "auto", "smc"])
def test_draws_from_before_set_data_or_of_another_prior_are_refused(fit, method):
    changed = grid_model()
    pm.set_data({"seen": SEEN + 0.05}, model=changed)
    with pytest.raises(bc.BayescheckError, match="other observations of 'y'"):
        bc.evidence(changed, fit, method=method)
    with pytest.raises(bc.BayescheckError, match="another model or from other data"):
        bc.evidence(grid_model(sd=1.1), fit, method=method)


@pytest.mark.parametrize("fault", [{"shift": 0.3}, {"scale": 0.8}, {"scale": 1.3}])
def test_wrong_draws_with_no_record_are_unreliable(fault):
    with pytest.warns(bc.BayescheckWarning, match="do not follow"):
        result = bc.evidence(grid_model(), bare(exact_draws(**fault)), "bridge", random_seed=0)
    assert not result.reliable
    assert str(result).startswith("UNRELIABLE")


def test_broken_fits_are_refused_by_name(fit, tmp_path):
    posterior, holed = fit.posterior.to_dataset(), exact_draws()
    holed[1, 5] = np.nan
    (tmp_path / "notes.nc").write_text("not a fit")
    for broken, message in [
        (bare(holed), "1 of the 4000 draws of 'mu' are NaN"),
        (bare(np.ones((4, 100, 2, 2))), "never changes"),
        (bare(exact_draws(count=5)), "needs 40 draws"),
        (bare(exact_draws()[:, :, :1]), r"shape \(1, 2\)"),
        (posterior.rename({"mu": "nu"}), "no draws of 'mu'"),
        (posterior.assign_coords(row=["x", "y"]), "other labels along 'row'"),
        (posterior.isel(chain=0), "no draws along"),
        (tmp_path / "notes.nc", "notes.nc"),
        (tmp_path / "absent.nc", "absent.nc"),
        ([1, 2], "got a list"),
    ]:
        with pytest.raises(bc.BayescheckError, match=message):
            bc.evidence(grid_model(), broken, method="bridge")


def test_fits_of_pymcs_own_samplers():
    model, quiet = grid_model(), {"cores": 1, "chains": 2, "progressbar": False, "random_seed": 0}
    nuts = pm.sample(500, tune=300, model=model, nuts_sampler="pymc", **quiet)
    smc = pm.sample_smc(500, model=model, **quiet)
    for each, method in [(nuts, "bridge"), (smc, "bridge"), (smc, "pymc-smc")]:
        result = estimate(Density.of(model), each, method=method, random_seed=0)
        assert result.reliable or result.error > 0.25
        assert abs(result.log_z - LOG_Z) < 5 * result.error


def test_bambis_dropped_offsets_and_shifted_intercept_are_restored():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": rng.normal(40, 2, 60), "w": rng.normal(-3, 1, 60), "g": np.arange(60) % 6}
    )
    table["y"] = 0.5 * table.x + rng.normal(size=6)[table.g] + rng.normal(size=60)
    model = bmb.Model("y ~ x + w + (1|g)", table)
    fit = model.fit(500, chains=2, cores=1, random_seed=0, progressbar=False, target_accept=0.9)
    assert "1|g_offset" not in fit.posterior
    draws = constrained_draws(Density.of(model.backend.model), fit)
    posterior = fit.posterior
    centred = (
        posterior["Intercept"] + table.x.mean() * posterior["x"] + table.w.mean() * posterior["w"]
    )
    np.testing.assert_allclose(draws["Intercept"], centred, atol=1e-5)
    np.testing.assert_allclose(draws["1|g_offset"], posterior["1|g"] / posterior["1|g_sigma"])
    result = bc.evidence(model.backend.model, fit, method="bridge", random_seed=0)
    assert result.reliable
    assert abs(result.log_z - bc.exact(model.backend.model).evidence.log_z) < 5 * result.error
