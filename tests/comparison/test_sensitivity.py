import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, stats

import bayescheck as bc

pytestmark = pytest.mark.filterwarnings("error")


def build(sd=1.0, n=1):
    if sd < 0:
        raise ValueError("negative sd")
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, sd), 1, observed=np.full(n, 2.5))
    return model


def log_z(sd, n=1):
    return stats.multivariate_normal.logpdf(np.full(n, 2.5), cov=np.eye(n) + sd**2)


def test_lindleys_paradox_flips_where_it_should():
    sds = np.geomspace(1, 300, 9)
    result = bc.sensitivity(build, {"sd": sds}, null={"mu": 0})
    table = result.table
    assert table["log_z"].tolist() == pytest.approx([log_z(sd) for sd in sds])
    assert table["log_bf"].tolist() == pytest.approx([log_z(sd) - log_z(0) for sd in sds])
    assert table["mu_mean"].to_numpy() == pytest.approx(2.5 * sds**2 / (1 + sds**2))
    (flip,) = result.flips
    crossing = optimize.brentq(lambda sd: log_z(sd) - log_z(0), 1, 300)
    assert flip.before < crossing < flip.after
    assert flip.near == pytest.approx(crossing, rel=0.01)
    assert str(result).startswith("The conclusion flips between sd =")
    factor, posterior = result.plot()
    assert factor.get_xscale() == "log"
    assert any("flips near" in each.get_text() for each in factor.texts)
    assert posterior.lines[0].get_ydata() == pytest.approx(table["mu_mean"])
    assert len(json.loads(json.dumps(result.to_dict(), allow_nan=False))["table"]) == 9


def test_sample_sizes_against_a_rival_on_an_executor():
    grid = {"sd": [1, 3], "n": [1, 2, 5]}
    with ThreadPoolExecutor(2) as pool:
        result = bc.sensitivity(build, grid, against=lambda n: build(0.1, n), executor=pool)
    expected = [log_z(sd, n) - log_z(0.1, n) for sd in grid["sd"] for n in grid["n"]]
    assert result.table["log_bf"].tolist() == pytest.approx(expected)
    assert "always favour the model" in str(result)
    assert "cannot be compared with each other" in str(result)
    assert result.along == "n"
    assert result.plot()[0].get_legend().texts[1].get_text() == "sd = 3"


def test_settings_that_are_names_and_a_fixed_rival():
    sds = {"$wide_$": 100, "narrow": 2}
    result = bc.sensitivity(lambda mu_sd: build(sds[mu_sd]), {"mu_sd": sds}, against=build(0.1))
    assert [(each.before, each.near) for each in result.flips] == [("$wide_$", None)]
    assert result.table["mu_sd"].tolist() == list(sds)
    result.plot()[0].figure.canvas.draw()


def test_a_setting_that_fails_is_recorded_but_a_wrong_call_raises():
    with pytest.warns(bc.BayescheckWarning, match="negative sd"):
        result = bc.sensitivity(build, {"sd": [1, -1]})
    assert result.table["problem"].notna().tolist() == [False, True]
    assert result.table["reliable"].tolist() == [True, False]
    with pytest.raises(bc.BayescheckError, match="same data"):
        bc.sensitivity(build, {"n": [2, 3]}, against=build())
    with pytest.raises(bc.BayescheckError, match="'sigma'"):
        bc.sensitivity(build, {"sigma": [1, 2]})
    for builder, grid in [
        (build(), {"sd": [1]}),
        (build, {"sd": 1}),
        (build, {"sd": []}),
        (build, {}),
    ]:
        with pytest.raises(bc.BayescheckError):
            bc.sensitivity(builder, grid)


def test_a_builder_may_be_annotated_with_names_that_are_never_imported():
    def annotated(sd: OnlyForTypeCheckers) -> pm.Model:  # noqa: F821
        return build(sd)

    table = bc.sensitivity(annotated, {"sd": [1.0, 2.0]}).table
    assert table["log_z"].tolist() == pytest.approx([log_z(1), log_z(2)])
