import numpy as np
import pymc as pm
import pytest
from check_scenarios import example

import bayescheck as bc


@pytest.fixture(scope="module")
def mixed():
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        scale = pm.HalfNormal("scale")
        effect = pm.Normal("effect", dims="arm")
        pm.VonMises("angle", 0, 1)
        pm.Poisson("count", 3)
        pm.Deterministic("scaled", scale * effect, dims="arm")
    return model


def test_draws_are_constrained_named_and_labelled(mixed):
    points = np.tile([np.log(2), 1, -3, 7.0, 4], (2, 5, 1))
    by_name = {"scale_log__": points[..., 0], "effect": points[..., 1:3]}
    by_name |= {"angle_circular__": points[..., 3], "count": points[..., 4]}
    for given in (points, by_name):
        posterior = bc.testing.to_datatree(mixed, given)["posterior"]
        assert dict(posterior.sizes) == {"chain": 2, "draw": 5, "arm": 2}
        assert posterior["scaled"].sel(arm="b").values == pytest.approx(-6)
        assert posterior["angle"].values == pytest.approx(7 - 2 * np.pi)
        assert (posterior["count"] == 4).all()
    assert (points[..., 3] == 7).all()


@pytest.mark.parametrize(
    ("shape", "chains"), [((40,), 1), ((40, 1), 1), ((4, 10), 4), ((4, 10, 1), 4)]
)
def test_one_parameter_needs_no_last_axis(shape, chains):
    fit = bc.testing.to_datatree(example("rare_events").model, np.zeros(shape))
    assert fit["posterior"]["theta"].shape == (chains, 40 // chains)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((10, 4)), "order: scale_log__, effect"),
        (np.full((10, 5), 0.5), "'count' is discrete"),
        ({"scale": np.ones(10)}, "no draws of 'scale_log__'"),
    ],
)
def test_draws_that_do_not_fit_the_model_are_refused(mixed, given, message):
    with pytest.raises(bc.BayescheckError, match=message):
        bc.testing.to_datatree(mixed, given)


def test_only_a_pass_gets_through_the_assertion():
    model = example("rare_events").model
    draws = np.log(np.random.default_rng(0).gamma(2.5, 1 / 6, 4000))
    assert bc.testing.assert_matches_exact(model, bc.testing.to_datatree(model, draws))
    for wrong, message in ((draws + 0.2, "FAIL"), (draws[:20], "INCONCLUSIVE")):
        with pytest.raises(AssertionError, match=message):
            bc.testing.assert_matches_exact(model, bc.testing.to_datatree(model, wrong))
