import json
from dataclasses import replace

import arviz as az
import check_scenarios as scenarios
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from check_scenarios import as_fit, example, solved
from scipy import special, stats

import bayescheck as bc
from bayescheck.checking.check import check_fits
from bayescheck.checking.references import estimated
from bayescheck.model.density import Density

pytestmark = pytest.mark.filterwarnings("error")
SHAPE = (4, 1000)


@pytest.fixture
def rng():
    return np.random.default_rng(11)


@pytest.fixture(scope="module")
def coin():
    with pm.Model() as model:
        pm.Binomial("heads", 10, pm.Beta("theta", 1, 1), observed=7)
    return model


def coin_fit(rng, a=8, b=4, shape=SHAPE):
    return as_fit({"theta": rng.beta(a, b, shape)})


def checked(name, maker, rng, **options):
    case = example(name)
    fits = {"draws": as_fit(maker(case, rng))}
    return check_fits(Density.of(case.model), fits, solved(case), **options)


def test_right_draws_pass_and_the_table_holds_the_comparison(coin, rng):
    fit = coin_fit(rng)
    result = bc.check(coin, fit)
    assert result and result.verdict == "pass" and not result.findings
    mean = result.table.set_index("quantity").loc["mean of theta"]
    assert mean.exact == pytest.approx(2 / 3)
    assert mean.estimate == pytest.approx(float(fit["posterior"]["theta"].mean()))
    assert mean.mcse == pytest.approx(stats.beta(8, 4).std() / np.sqrt(4000), rel=0.1)
    assert mean.z == pytest.approx((mean.estimate - mean.exact) / mean.mcse)
    assert result.diagnostics.r_hat.item() == pytest.approx(az.rhat(fit)["theta"].item())
    assert f"{result.undetected:.2g} posterior sds could have gone unseen" in str(result)
    assert result.table.equals(bc.check(coin, fit).table)


def test_draws_made_under_the_wrong_prior_fail(coin, rng):
    result = bc.check(coin, coin_fit(rng, 11, 5))
    assert result.verdict == "fail" and not result
    [finding] = result.findings
    assert finding.quantity == "theta" and finding.cause and finding.remedy
    # The mean is 0.16 sds too high, and the sd 0.14 too low.
    assert abs(finding.size) == pytest.approx(0.15, abs=0.01 + 4 / np.sqrt(4000))


@pytest.mark.parametrize(
    ("name", "maker", "quantity", "words"),
    [
        ("two_modes", scenarios.one_mode, "theta", "missed a mode"),
        ("rare_events", scenarios.no_jacobian, "theta", "Jacobian"),
        ("longest_wait", scenarios.cut_off, "gap", "cut off"),
        ("straight_line", scenarios.clipped, "slope", "cut off"),
        ("straight_line", scenarios.unpaired, "intercept and slope", "mean-field"),
        ("banana", scenarios.unpaired, "a and |b|", "dependence"),
        ("change_point", scenarios.unpaired, "day and", "dependence"),
    ],
)
def test_each_fault_is_named(name, maker, quantity, words, rng):
    result = checked(name, maker, rng)
    assert result.verdict == "fail"
    assert result.findings[0].quantity.startswith(quantity)
    assert words in result.findings[0].cause
    assert np.isfinite(result.findings[0].size)


def test_a_dependence_that_no_pair_shows_fails(rng):
    with pm.Model() as model:
        x = pm.Bernoulli("x", 0.5, shape=3)
        pm.Bernoulli("odd", 0.1 + 0.8 * (x.sum() % 2), observed=1)
    result = bc.check(model, as_fit({"x": rng.integers(2, size=(*SHAPE, 3))}))
    assert [each.quantity for each in result.findings] == ["the joint log density"]


@pytest.mark.parametrize(
    ("family", "parameters", "drawn", "verdict"),
    [
        (pm.Beta, (0.02, 0.02), stats.beta(0.02, 0.02), "pass"),
        (pm.Gamma, (0.005, 1), stats.gamma(0.005), "pass"),
        (pm.Normal, (1e9, 1e-3), stats.norm(1e9, 1e-3), "pass"),
        (pm.Bernoulli, (1e-5,), stats.bernoulli(0), "pass"),
        (pm.Bernoulli, (0.5,), stats.bernoulli(0.5), "pass"),
        (pm.Bernoulli, (0.3,), stats.bernoulli(0), "fail"),
        (pm.Poisson, (300,), stats.norm(300, 300**0.5), "fail"),
        (pm.Cauchy, (0, 1), stats.t(1.5), "fail"),
    ],
)
def test_marginals_at_the_limits_of_floats_and_of_chance(family, parameters, drawn, verdict, rng):
    with pm.Model() as model:
        family("x", *parameters)
    assert bc.check(model, as_fit({"x": drawn.rvs(SHAPE, random_state=rng)})).verdict == verdict


def test_moments_that_do_not_exist_are_skipped(rng):
    result = checked("longest_wait", scenarios.independent, rng)
    assert result and {"mean", "sd"}.isdisjoint(result.table.statistic)


@pytest.mark.parametrize(
    ("spoil", "verdict", "words"),
    [
        (lambda x: x * np.nan, "fail", "4,000 of 4,000 draws are NaN"),
        (lambda x: np.where(x == x[1, 7], np.inf, x), "fail", "1 of 4,000"),
        (lambda x: np.full_like(x, 2 / 3), "fail", "are the same"),
        (lambda x: np.where(x == x[1, 7], 1.01, x), "fail", "outside the support"),
        (special.logit, "fail", "unconstrained scale"),
        (lambda x: x[:, :5], "inconclusive", "only 20 draws"),
        (lambda x: x[:1, :1], "inconclusive", "only 1 draw"),
        (lambda x: x[:, :1].repeat(1000, axis=1), "inconclusive", "independent ones"),
        (lambda x: np.sort(x, axis=None).reshape(SHAPE), "inconclusive", "chains disagree"),
    ],
)
def test_broken_or_scant_draws_never_pass(coin, rng, spoil, verdict, words):
    result = bc.check(coin, as_fit({"theta": spoil(rng.beta(8, 4, SHAPE))}))
    assert result.verdict == verdict
    assert words in str(result)
    json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize("shape", [(1, 4000), (40, 100), (4000, 1)])
def test_chains_of_any_number_and_length(coin, rng, shape):
    for a, b, verdict in ((8, 4, "pass"), (11, 5, "fail")):
        fit = bc.testing.to_datatree(coin, special.logit(rng.beta(a, b, (*shape, 1))))
        assert bc.check(coin, fit).verdict == verdict


def test_identical_chains_count_once(coin, rng):
    fit = as_fit({"theta": np.tile(rng.beta(8, 4, 1000), (4, 1))})
    assert bc.check(coin, fit).samplers.ess.item() < 1010


def test_a_check_too_weak_for_max_undetected_is_inconclusive(coin, rng):
    fit = coin_fit(rng)
    assert bc.check(coin, fit, max_undetected=0.1)
    assert bc.check(coin, fit, max_undetected=0.05).verdict == "inconclusive"


def test_several_samplers_each_get_a_verdict(coin, rng, tmp_path):
    coin_fit(rng).to_netcdf(tmp_path / "fit.nc")
    result = bc.check(coin, {"saved": tmp_path / "fit.nc", "other": coin_fit(rng, 11, 5)})
    assert result.verdicts == {"saved": "pass", "other": "fail"}
    assert result.verdict == "fail" and result.findings[0].message.startswith("other: ")
    table = result.table
    assert (table.agrees == (table.p_value >= result.alpha)).all()
    table["agrees"] = True
    assert not result.table.agrees.all()


def test_with_no_draws_it_runs_nuts_and_smc_and_checks_their_evidence(coin):
    with coin:
        result = bc.check(random_seed=1)
    assert result and list(result.fits) == ["nuts", "smc"]
    evidence = result.table.query("quantity == 'log evidence'")
    assert list(evidence.exact) == pytest.approx([-np.log(11)] * 2)
    assert (result.samplers.ess_per_second > 0).all()


def test_centred_eight_schools_does_not_pass_even_without_its_divergences():
    model = example("eight_schools", centred=True).model
    fit = bc.sample(model, random_seed=1).drop_nodes("sample_stats")
    result = bc.check(model, fit)
    assert not result
    assert result.findings[0].severity == "problem" and result.findings[0].quantity == "tau"


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({}, "pass"),
        ({"log_z": -2.2}, "fail"),
        ({"log_z": np.nan}, "fail"),
        ({"log_z": -2.2, "reliable": False}, "inconclusive"),
        ({"error": np.inf, "reliable": False}, "inconclusive"),
    ],
)
def test_an_estimate_of_the_evidence_is_held_to_its_error(coin, rng, change, verdict):
    estimate = replace(bc.Evidence(-2.39, 0.01, "mine"), **change)
    assert bc.check(coin, coin_fit(rng), evidence=estimate).verdict == verdict


def test_a_wrong_reference_is_not_blamed_on_the_sampler(coin, rng):
    fit, grid = coin_fit(rng), np.linspace(0.5, 1, 501)
    for wrong in (
        bc.Reference({"theta": stats.beta(11, 5)}),
        bc.Reference({"theta": stats.beta(8, 4)}, log_z=-2.0),
        bc.Reference.from_grid({"theta": grid}, stats.binom.logpmf(7, 10, grid)),
    ):
        result = bc.check(coin, fit, wrong)
        assert result.verdict == "inconclusive" and result.table.agrees.all()
        assert "hand-written reference" in result.findings[0].message


def test_a_grid_may_drop_its_constants(coin, rng):
    grid = np.linspace(0, 1, 1001)
    reference = bc.Reference.from_grid({"theta": grid}, lambda p: 7 * np.log(p) + 3 * np.log(1 - p))
    result = bc.check(coin, coin_fit(rng), reference)
    assert result and [each.severity for each in result.findings] == ["warning"]


def test_a_hand_written_reference_serves_alone_and_says_what_it_leaves_out(rng):
    case = example("straight_line")
    density, fits = Density.of(case.model), {"draws": as_fit(scenarios.unpaired(case, rng))}
    assert check_fits(density, fits, None, reference=case.reference).verdict == "fail"
    result = check_fits(density, fits, None, reference=bc.Reference(case.reference.marginals))
    assert result and "dependence between parameters was not checked" in str(result)
    part = bc.Reference({"slope": case.reference["slope"]})
    assert "leaves out intercept" in str(check_fits(density, fits, None, reference=part))


def test_with_no_exact_answer_an_estimate_stands_in_and_says_so(rng):
    case = example("small_sample")
    fits = {
        "right": as_fit(scenarios.independent(case, rng)),
        "wrong": as_fit(scenarios.unpaired(case, rng)),
    }
    result = check_fits(Density.of(case.model), fits, None)
    assert result.verdicts == {"right": "pass", "wrong": "fail"}
    assert "an estimate, not exact" in str(result)


def test_with_no_trustworthy_reference_it_is_inconclusive(rng, monkeypatch):
    with pm.Model() as model:
        pm.Normal("x", shape=2)
    monkeypatch.setattr(estimated, "FEWEST_EFFECTIVE", 1e9)  # No estimate is this good.
    fits = {"draws": as_fit({"x": rng.normal(size=(*SHAPE, 2))})}
    result = check_fits(Density.of(model), fits, None)
    assert result.verdict == "inconclusive" and "could be trusted" in str(result)


def test_odd_or_many_deterministics_raise_no_alarm(rng):
    with pm.Model() as model:
        p = pm.Dirichlet("p", [2, 3, 4])
        pm.Deterministic("one", p.sum())
        pm.Deterministic("zero", 1e9 * (p.sum() - 1))
        pm.Deterministic("ahead", p[0] > p[1])
        pm.Deterministic("excess", pm.math.maximum(p[0] - 0.2, 0))
        pm.Deterministic("odds", p[0] / p[1])
        pm.Deterministic("curve", p[0] * np.arange(2000))
    fit = as_fit({"p": rng.dirichlet([2, 3, 4], SHAPE)})
    result = bc.check(model, fit)
    assert result, result
    compared = set(result.table.parameter)
    assert {"ahead", "excess", "odds"} <= compared and compared.isdisjoint({"one", "zero"})
    assert "not compared one by one: curve" in str(result)
    assert set(bc.check(model, fit, var_names=["ahead", "p[1]"]).table.parameter) == {
        "ahead",
        "p[1]",
    }
    assert bc.check(model, fit, var_names="one").verdict == "inconclusive"


def test_a_fit_of_other_data_is_pointed_out(rng):
    with pm.Model():
        pm.Binomial("y", 10, pm.Beta("theta", 1, 1), observed=pm.Data("heads", 7))
        before = bc.check(bc.exact().sample(4000, random_seed=rng))
        pm.set_data({"heads": 2})
        after = bc.check(before.fits.popitem()[1])
    assert before and after.verdict == "fail" and "made with other data" in str(after)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 0}, "alpha"),
        ({"max_undetected": -1}, "max_undetected"),
        ({"var_names": ["p"]}, "no scalar called 'p'"),
        ({"var_names": []}, "is empty"),
        ({"reference": stats.beta(8, 4)}, "Give a Reference"),
        ({"reference": {"p": stats.beta(8, 4)}}, "'p', which the model does not have"),
        ({"reference": {"theta": stats.beta([8, 8], 4)}}, "shape"),
        ({"idata": {}}, "empty"),
        ({"idata": as_fit({"p": np.ones(SHAPE)})}, "no draws of 'theta'"),
        ({"idata": None, "samplers": ["gibbs"]}, "no sampler 'gibbs'"),
        ({"evidence": -2.4}, "`evidence`"),
    ],
)
def test_bad_input_is_refused(coin, rng, options, message):
    with pytest.raises(bc.BayescheckError, match=message):
        bc.check(coin, **{"idata": coin_fit(rng)} | options)


def test_every_plot_is_drawn_and_names_stay_text(rng):
    case = example("change_point")
    fits = {name: as_fit(scenarios.independent(case, rng)) for name in ("$x_$", "_mine")}
    evidence = {"_mine": bc.Evidence(case.reference.log_z, 0.01, "bridge")}
    result = check_fits(Density.of(case.model), fits, solved(case), evidence=evidence)
    for kind in result.plot_kinds:
        axes = np.ravel(result.plot(kind=kind))
        assert len(axes) == (1 if kind == "evidence" else 3)
        assert len(axes[0].get_legend().texts) >= (1 if kind == "evidence" else 2)
        axes[0].figure.canvas.draw()
    _, ax = plt.subplots()
    assert result.plot("after", ax) is ax
    x, height = ax.lines[0].get_data()
    assert height == pytest.approx(case.reference["after"].pdf(x), abs=2e-3)
    with pytest.raises(bc.BayescheckError, match="Its kinds: 'density'"):
        result.plot(kind="trace")
    plt.close("all")


def test_an_unknown_sampler_is_refused_before_anything_runs(coin, monkeypatch):
    monkeypatch.setattr("bayescheck.checking.check.solve", None)
    with pytest.raises(bc.BayescheckError, match="no sampler 'nutz'"):
        bc.check(coin, samplers=["nuts", "nutz"])


def test_what_was_asked_for_and_could_not_be_checked_bars_a_pass(rng, tmp_path):
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), observed=0.0)
    assert bc.check(model, random_seed=1)
    result = bc.check(model, samplers=["nuts", "sir"], random_seed=1)
    assert result.verdicts == {"nuts": "pass", "sir": "inconclusive"} and not result
    assert "sir could not be run" in str(result)
    alone = bc.check(model, samplers="sir")
    assert alone.verdict == "inconclusive"
    json.dumps([result.to_dict(), alone.to_dict()], allow_nan=False)
    bc.report([result, alone], tmp_path / "report.html")
    fit = as_fit({"mu": rng.normal(size=SHAPE)})
    for evidence in (True, bc.Evidence(0.0, 0.01, "mine")):
        assert bc.check(model, fit, evidence=evidence).verdict == "inconclusive"


def test_a_pass_names_what_it_left_uncompared(rng, monkeypatch):
    with pm.Model() as model:
        pm.Deterministic("root", pm.math.sqrt(pm.Normal("x")))
        pm.Cauchy("c", 0, 1)
    fit = as_fit({"x": rng.normal(size=SHAPE), "c": rng.standard_cauchy(SHAPE)})

    def notes(**options):
        result = bc.check(model, fit, **options)
        assert result
        return " ".join(str(result).split())

    assert "not compared: root" in (text := notes()) and "mean and sd of c were not" in text
    assert "outside `var_names`" in notes(var_names="x")
    monkeypatch.setattr(Density, "cost", 1e-3)
    assert "joint log density was not compared" in notes()
