"""Draws are matched to the model by their labels, in whatever order they come."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayescheck as bc
from bayescheck.model.density import Density
from bayescheck.samplers.draws import constrained_draws

DAYS = pd.date_range("2024-01-01", periods=3)
LABELS = {
    "text": ["b", "c", "a"],
    "numbers": [30, 10, 20],
    "a permutation": [2, 0, 1],
    "floats": [0.5, 2.0, 1.0],
    "times": DAYS,
    "zoned times": DAYS.tz_localize("Europe/Paris"),
    "dates": DAYS.date,
    "pairs": [("a", 1), ("a", 2), ("b", 1)],
    "none": None,
}
CENTRES = np.arange(9.0).reshape(3, 3)


def grid(labels, dim="row", centres=CENTRES):
    with pm.Model(coords={"column": list("xyz")}) as model:
        model.add_coord(dim, labels, length=3)
        pm.Normal("m", centres, 0.01, dims=(dim, "column"))
        pm.Normal("y", 0, observed=0.0)
    return model


def read(model, posterior):
    return constrained_draws(Density.of(model), posterior)["m"].mean(axis=(0, 1)).round()


@pytest.mark.parametrize("name", LABELS)
def test_labels_of_any_kind_in_any_order_and_under_any_name(name):
    model = grid(LABELS[name])
    posterior = bc.exact(model).sample(20, random_seed=1)["posterior"].to_dataset()
    mixed = posterior.isel(row=[1, 2, 0], column=[2, 1, 0]).transpose(..., "column", "row")
    for each in (posterior, mixed, mixed.rename(row="r"), mixed.rename(row="r", column="c")):
        np.testing.assert_array_equal(read(model, each), CENTRES)
    bare = xr.Dataset({"m": (("chain", "draw", "m_dim_0", "m_dim_1"), posterior["m"].values)})
    numbered = bare.assign_coords(m_dim_0=range(3), m_dim_1=range(3))
    for each in (bare, numbered, numbered.isel(m_dim_0=[2, 0, 1]).transpose(..., "m_dim_0")):
        np.testing.assert_array_equal(read(model, each), CENTRES)


def test_repeated_labels_serve_only_in_their_order():
    model = grid([0, 0, 1])
    posterior = bc.exact(model).sample(20, random_seed=1)["posterior"].to_dataset()
    for each in (posterior, posterior.assign_coords(row=range(3))):
        np.testing.assert_array_equal(read(model, each), CENTRES)
    with pytest.raises(bc.BayescheckError, match="other labels"):
        read(model, posterior.isel(row=[2, 0, 1]))


def test_a_variable_with_no_dims_and_shuffled_draws():
    with pm.Model() as model:
        pm.Multinomial("y", 10, pm.Dirichlet("p", [1, 2, 3]), observed=[7, 2, 1])
    fit = bc.exact(model).sample(500, random_seed=1)
    shuffled = np.random.default_rng(0).permutation(500)
    mixed = fit["posterior"].to_dataset().isel(p_dim_0=[2, 0, 1], draw=shuffled)
    pd.testing.assert_frame_equal(bc.check(model, mixed).table, bc.check(model, fit).table)
    one, other = (bc.evidence(model, each, method="bridge", random_seed=1) for each in (fit, mixed))
    assert one.log_z == other.log_z


def test_models_are_averaged_by_label():
    models = {"a": grid(["a", "b", "c"]), "b": grid(["c", "b", "a"], "line", CENTRES[::-1])}
    draws = bc.compare(models).sample(50, random_seed=1)["posterior"]["m"]
    assert draws.dims == ("chain", "draw", "row", "column")
    assert abs(draws.values - CENTRES).max() < 0.1
