"""The worked studies, through one run of the real command.

The expected figures are the studies' known answers, not output of this package.
"""

import json
import subprocess
import sys
from types import SimpleNamespace

import arviz as az
import numpy as np
import pandas as pd
import pytest
from browser import laid_out
from public_data import data_path
from pytest import approx
from scipy import stats

import bayescheck as bc
from bayescheck.studies.model_file import load
from bayescheck.studies.plan import plan
from bayescheck.studies.synthesis import exhibits

PRIORS = {
    "A": (0.09090909, 0.6666667, 0.1307441),
    "B": (0.15984016, 0.6875, 0.1124183),
    "C": (0.08923936, 0.6734938, 0.1318999),
}
SCENARIOS = {
    "one match": (-1.579838650056, 2.476260163, 0.199337922),
    "five matches": (-8.320333915928, 2.463398624, 0.193607991),
    "whole season": (-807.2555801018, 2.293627898, 0.067441967),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    command = [sys.executable, "-m", "bayescheck", "run", "--seed", "1", "--json", "--out", out]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    results = json.loads(done.stdout)
    return SimpleNamespace(out=out, results=results, **{s["name"]: s for s in results["studies"]})


def exhibit(study, title):
    (found,) = (each for each in study["exhibits"] if each["title"].startswith(title))
    rows = next(item for item in found["items"] if isinstance(item, list))
    return pd.DataFrame(rows).set_index("index")


def theta(variant):
    return pd.DataFrame(variant["posterior"]["table"]).set_index("parameter").loc["theta"]


def within_error(row, column, truth):
    return abs(row[column] - truth) < 4 * row[f"{column} error"]


def test_every_sampler_passes_and_has_its_evidence_checked(run):
    assert run.results["verdict"] == "pass"
    for variant in [*run.bernoulli["variants"].values(), *run.goals["variants"].values()]:
        verdicts = {row["sampler"]: row["verdict"] for row in variant["check"]["samplers"]}
        assert verdicts == dict.fromkeys(["nuts", "pymc-smc", "sir"], "pass")
        checked = {
            r["sampler"] for r in variant["check"]["table"] if r["statistic"] == "log evidence"
        }
        assert checked == set(verdicts)


def test_the_files_are_written(run):
    assert json.loads((run.out / "results.json").read_text()) == run.results
    assert run.results["format_version"] == 1
    fit = az.from_netcdf(run.out / run.bernoulli["variants"]["A"]["draws"]["pymc-smc"])
    assert float(fit.posterior["theta"].mean()) == approx(2 / 3, abs=4 * 0.131 / np.sqrt(1000))


@pytest.mark.parametrize("name", PRIORS)
def test_bernoulli_exact_figures(run, name):
    evidence, mean, sd = PRIORS[name]
    variant = run.bernoulli["variants"][name]
    assert np.exp(variant["evidence"]["log_z"]) == approx(evidence, abs=1e-8)
    assert list(theta(variant)[["mean", "sd"]]) == approx([mean, sd], abs=1e-4 * sd)
    for title in ("Priors and posteriors", "A grid on theta"):
        row = exhibit(run.bernoulli, title).loc[name]
        assert list(row[["evidence", "mean", "sd"]]) == approx([evidence, mean, sd], abs=1e-7)
    at_points = exhibit(run.bernoulli, "The evidence from any one").loc[name]
    assert dict(at_points) == approx(
        {f"theta = {x}": evidence for x in (0.01, 0.5, 0.75)}, abs=1e-8
    )


def test_bernoulli_prior_means_and_named_posteriors(run):
    table = exhibit(run.bernoulli, "Priors and posteriors")
    assert list(table["prior mean"]) == approx([1 / 2, 2 / 3, 1 / 2])
    assert list(table["posterior"][:2]) == ["Beta(8, 4)", "Beta(11, 5)"]


@pytest.mark.parametrize("name", PRIORS)
def test_bernoulli_monte_carlo_figures(run, name):
    evidence, mean, sd = PRIORS[name]
    importance = exhibit(run.bernoulli, "The evidence by importance").loc[name]
    sir = exhibit(run.bernoulli, "The posterior by sampling").loc[name]
    assert within_error(importance, "Monte Carlo log", np.log(evidence))
    assert within_error(sir, "SIR mean", mean)
    assert within_error(sir, "SIR sd", sd)
    assert importance["Monte Carlo"] == approx(evidence, rel=4 * 0.013)


def test_the_errors_of_sir_allow_for_both_steps():
    study, rng = load("bernoulli"), np.random.default_rng(0)
    answer, z = study.get("ByHand")(None), []
    for _ in range(200):
        uniform = rng.uniform(size=10_000)
        row = study.get("sir_figures")(answer, uniform, study.get("resample")(answer, uniform, rng))
        z.append(
            [(row[f"SIR {k}"] - row[f"exact {k}"]) / row[f"SIR {k} error"] for k in ("mean", "sd")]
        )
    assert np.std(z, axis=0) == approx([1, 1], abs=4 / np.sqrt(2 * 200))


def test_bernoulli_bayes_factors(run):
    (comparison,) = run.bernoulli["comparisons"]
    for row in comparison["table"]:
        assert np.exp(row["log_bf"]) == approx(PRIORS[row["model"]][0] / PRIORS["B"][0])
    for name, variant in run.bernoulli["variants"].items():
        assert variant["bayes_factors"][0]["bf10"] == approx(PRIORS[name][0] / (120 / 1024))


def test_the_grid_on_theta_fails_where_the_logit_scale_holds():
    study = load("bernoulli")
    settings = {"successes": 10, "prior": "logit-normal", "variance": 100}
    on_grid = study.get("theta_grid")(study.get("ByHand")(None, **settings))
    assert on_grid["nats off"] == approx(-0.87, abs=0.005)
    exact = bc.exact(study.model(None, **settings)).evidence.log_z
    assert exact == approx(study.reference(None, **settings).log_z, abs=1e-9)


@pytest.mark.parametrize("name", SCENARIOS)
def test_goals_figures(run, name):
    log_z, mean, sd = SCENARIOS[name]
    variant = run.goals["variants"][name]
    assert variant["evidence"]["log_z"] == approx(log_z, abs=1e-9)
    assert list(theta(variant)[["mean", "sd"]]) == approx([mean, sd], abs=1e-4 * sd)
    by_hand = exhibit(run.goals, "Priors and posteriors").loc[name]
    assert list(by_hand[["log evidence", "mean", "sd"]]) == approx([log_z, mean, sd], abs=1e-9)
    moved = exhibit(run.goals, "How far").loc[name]
    assert moved["in prior sds"] == approx((mean - 2.5) / 0.2, abs=0.005)
    monte_carlo = exhibit(run.goals, "Plain Monte Carlo").loc[name]
    assert within_error(monte_carlo, "log evidence", log_z)
    assert within_error(monte_carlo, "mean", mean)
    varied = {row["prior_sd"]: row["log_z"] for row in variant["sensitivities"][0]["table"]}
    assert varied[0.2] == approx(log_z, abs=1e-9)


def test_goals_monte_carlo_as_printed(run):
    table = exhibit(run.goals, "Plain Monte Carlo")
    assert float(table.loc["one match", "evidence"]) == approx(0.2060, abs=4 * 8e-5)
    assert table.loc["one match", "mean"] == approx(2.476, abs=4 * 6.3e-4)
    assert table.loc["whole season", "evidence"].endswith("e-351")


def test_scenarios_of_different_data_are_not_compared(run):
    assert "comparisons" not in run.goals


def test_the_seasons_file_gives_the_third_scenario():
    (study,) = plan(["goals"], data=data_path("colombia_primera_a_2023"))
    (variant,) = study.variants
    exact = bc.exact(variant.model())
    found = exact.evidence.log_z, exact["theta"].mean(), exact["theta"].std()
    assert found == approx(SCENARIOS["whole season"], abs=1e-6)
    assert variant.reference().log_z == approx(found[0], abs=1e-9)


def test_references_hold_for_other_settings():
    rng, bernoulli, goals = np.random.default_rng(2), load("bernoulli"), load("goals")
    for _ in range(5):
        trials = int(10 ** rng.uniform(0, 5))
        counts = {"trials": trials, "successes": rng.choice([0, rng.integers(trials), trials])}
        logit = {"prior": "logit-normal", "mean": rng.normal(), "variance": rng.uniform(0.1, 30)}
        scored = {"goals": rng.poisson(rng.choice([0, 3]), 20), "prior_sd": rng.uniform(0.05, 5)}
        for file, settings in [(bernoulli, counts), (bernoulli, counts | logit), (goals, scored)]:
            exact = bc.exact(file.model(None, **settings)).evidence.log_z
            assert file.reference(None, **settings).log_z == approx(exact, abs=1e-7), settings


@pytest.mark.parametrize(
    ("name", "data", "settings"),
    [
        ("bernoulli", None, {"successes": 0, "alpha": 0.5, "beta": 0.5}),
        ("bernoulli", None, {"successes": 7 * 10**8, "trials": 10**9, "prior": "logit-normal"}),
        ("bernoulli", pd.DataFrame({"successes": [3, 9] * 400, "trials": 10}), {}),
        ("goals", None, {"goals": [0] * 500, "prior_sd": 30}),
    ],
)
def test_exhibits_hold_for_extreme_settings(name, data, settings):
    runs = {"$x_$": SimpleNamespace(data=data, settings=settings, seed=1)}
    shown = exhibits(load(name), runs)
    assert shown.mistakes == []
    figures = exhibit(shown.records, "Priors and posteriors").iloc[0]
    assert figures.get("evidence") != 0
    exact = bc.exact(load(name).model(data, **settings))["theta"]
    assert figures["mean"] == approx(exact.mean(), abs=1e-4 * exact.std())


@pytest.mark.parametrize("width", [1280, 375])
def test_the_report_in_a_browser(run, tmp_path, width):
    page = laid_out(run.out / "index.html", width, tmp_path)
    assert page["overflow"] == 0
    assert page["fetched"] == []
    assert len(page["images"]) > 40
    assert all(page["images"])
    assert all(page["links"])
    assert "PASS" in page["text"][:100]
    for words in ("Beta(11, 5)", "our choice", "openfootball", "-807.2556", "Seeds and versions"):
        assert words in page["text"]


def test_eight_schools_shows_the_mass_that_the_centred_draws_miss(tmp_path):
    command = [sys.executable, "-m", "bayescheck", "run", "eight_schools", "--seed", "1", "--json"]
    done = subprocess.run([*command, "--out", tmp_path], capture_output=True, text=True)
    (study,) = json.loads(done.stdout)["studies"]
    centred, non_centred = study["variants"].values()
    assert (done.returncode, centred["verdict"]) in [(1, "fail"), (3, "inconclusive")]
    assert non_centred["verdict"] == "pass"
    assert "tau" in {finding["quantity"] for finding in centred["check"]["findings"]}
    assert centred["evidence"]["log_z"] == approx(-31.3113474, abs=1e-6)
    assert load("eight_schools").reference(None).log_z == approx(-31.3113474, abs=1e-6)
    share = exhibit(study, "The mass of tau").iloc[1]
    assert share["centred"] < share["exact"] / 2
    assert share["non-centred"] == approx(0.05, abs=4 * stats.binom.std(1000, 0.05) / 1000)
