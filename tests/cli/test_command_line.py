"""Users' own model files, from a data file to a report."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from public_data import data_path
from pytest import approx
from scipy import special, stats
from typer.testing import CliRunner

import bayescheck as bc
from bayescheck.cli.main import app

CONVERSION = '''
"""Does the new page convert more visitors?"""
import pymc as pm

VARIANTS = {"one rate": {"shared": True}, "two rates": {"shared": False}}
CHECK = {"samplers": ["smc"]}
COMPARE = {"prior": {"one rate": 3, "two rates": 1}}
BAYES_FACTOR = {"null": lambda p: p["rate"][:, 0] > p["rate"][:, 1], "variants": ["two rates"]}

def model(data, shared=False):
    print("building")
    with pm.Model(coords={"arm": data["arm"]}) as model:
        rate = pm.Beta("rate", 1, 1, dims=None if shared else "arm")
        pm.Binomial("converted", data["visitors"].to_numpy(), rate, observed=data["converted"])
    return model
'''
ARMS = "Spring test\n\nArm;Visitors; Converted\nold;1000;100\nnew;1000;140\n"
RADIATA = """
import pymc as pm

VARIANTS = {"density": {"column": "x"}, "adjusted": {"column": "z"}}
CHECK = {"samplers": ["smc"]}

def model(data, column):
    c = (data[column] - data[column].mean()).to_numpy()
    with pm.Model() as model:
        tau = pm.Gamma("tau", 3, 180000)
        a, b = pm.Normal("a", 3000, tau=0.06 * tau), pm.Normal("b", 185, tau=6 * tau)
        pm.Normal("y", a + b * c, tau=tau, observed=data["y"])
    return model
"""
BAMBI = """
import bambi

CHECK = {"samplers": ["smc"]}

def model(data):
    normal = bambi.Prior("Normal", mu=0, sigma=3)
    regression = bambi.Model("y ~ x", data, priors={"Intercept": normal, "x": normal, "sigma": 1})
    return regression
"""
FLAT = """
import pymc as pm

CHECK = {"samplers": ["nuts"]}

def model(data):
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), 1, observed=[0.0])
    return model
"""


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def cli(*arguments, **contents):
        for name, text in contents.items():
            (tmp_path / name.replace("_", ".")).write_text(text)
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    return cli


def study_of(done):
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)["studies"][0]


def test_a_conversion_test_gives_the_same_numbers_on_any_number_of_cores(cli, tmp_path):
    arguments = ["run", "m.py", "--data", "t.csv", "--seed", "1", "--json", "--cores"]
    study = study_of(cli(*arguments, "1", m_py=CONVERSION, t_csv=ARMS))
    factor = np.exp(special.betaln(101, 901) + special.betaln(141, 861) - special.betaln(241, 1761))
    assert study["comparisons"][0]["table"][1]["probability"] == approx(factor / (3 + factor))
    better = stats.beta(141, 861).expect(stats.beta(101, 901).cdf, points=[0.14])
    (order,) = study["variants"]["two rates"]["bayes_factors"]
    assert order["bf10"] == approx(better / (1 - better), rel=1e-3)
    assert "bayes_factors" not in study["variants"]["one rate"]
    assert "Does the new page" in (tmp_path / "reports" / "index.html").read_text("utf-8")

    command = [sys.executable, "-m", "bayescheck", *arguments, "2"]
    again = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    for name, variant in again["studies"][0]["variants"].items():
        assert variant["check"]["table"] == study["variants"][name]["check"]["table"]


def test_radiata_pine(cli):
    data = data_path("radiata_friel_wyse")
    done = cli("run", "m.py", "--data", data, "--seed=1", "--json", "--cores=1", m_py=RADIATA)
    (comparison,) = study_of(done)["comparisons"]
    log_z = [row["log_z"] for row in comparison["table"]]
    assert log_z == approx([-310.12828554, -301.70460213], abs=1e-5)


def test_a_bambi_regression(cli):
    x, y = np.array([0.0, 1, 2, 3, 5]), np.array([0.5, 0.9, 2.4, 2.8, 5.1])
    table = "X,Y\n" + "".join(f"{a},{b}\n" for a, b in zip(x, y, strict=True))
    done = cli("run", "m.py", "--data", "t.csv", "--seed=1", "--json", m_py=BAMBI, t_csv=table)
    centred = x - x.mean()
    covariance = np.eye(5) + 9 + 9 * np.outer(centred, centred)
    log_z = study_of(done)["variants"]["m"]["evidence"]["log_z"]
    assert log_z == approx(stats.multivariate_normal.logpdf(y, cov=covariance), abs=1e-6)


def test_evidence_of_one_variant_and_of_several(cli):
    several = json.loads(cli("evidence", "bernoulli", "--set", "trials=20", "--json").stdout)
    assert list(several) == ["A", "B", "C"]
    assert several["B"]["log_z"] == approx(stats.betabinom.logpmf(7, 20, 4, 2), abs=1e-9)
    one = cli("evidence", "goals", "--set", "goals=1", "--json")
    assert json.loads(one.stdout)["log_z"] == approx(-1.579838650056, abs=1e-9)
    assert cli("evidence", "bernoulli").stdout.startswith("A: log evidence -2.39789527")


def test_an_unreliable_evidence_exits_with_3(cli):
    done = cli("evidence", "two_modes", "--method", "laplace")
    assert (done.exit_code, done.stderr) == (3, "")
    assert "UNRELIABLE" in done.stdout


@pytest.mark.parametrize(
    ("variant", "draws", "code"), [("A", 4000, 0), ("B", 4000, 1), ("A", 20, 3)]
)
def test_the_users_own_draws_decide_the_exit_code(cli, tmp_path, variant, draws, code):
    fit = bc.exact(bc.examples.load("bernoulli").model).sample(draws, random_seed=1)
    fit.to_netcdf(tmp_path / "fit.nc")
    done = cli("run", "bernoulli", "--variant", variant, "--draws-from", "fit.nc", "--seed=1")
    assert done.exit_code == code, done.output
    assert sorted(os.listdir(tmp_path / "reports")) == ["index.html", "results.json"]


def test_an_improper_prior_has_a_report_but_no_evidence_until_it_is_accepted(cli):
    variant = study_of(cli("run", "m.py", "--seed=1", "--json", m_py=FLAT))["variants"]["m"]
    assert (variant["verdict"], variant["evidence"]) == ("pass", None)
    refused = cli("evidence", "m.py")
    assert refused.exit_code == 2
    assert "'mu'" in refused.stderr
    assert "EVIDENCE" in refused.stderr
    accepted = cli("evidence", "m.py", "--json", m_py=FLAT + 'EVIDENCE = {"improper": ["mu"]}')
    assert json.loads(accepted.stdout)["log_z"] == approx(0, abs=1e-9)


def test_a_fault_in_an_exhibit_does_not_lose_the_report(cli, tmp_path):
    faulty = """
import pandas as pd
def exhibits(runs):
    yield "Far", pd.DataFrame({"x": [float("inf"), float("nan")]})
    yield "Broken", 1 / 0
"""
    arguments = ["run", "m.py", "--data", "t.csv", "--variant", "one rate", "--seed=1"]
    done = cli(*arguments, m_py=CONVERSION + faulty, t_csv=ARMS)
    assert done.exit_code == 2
    assert 'yield "Broken", 1 / 0' in done.stderr
    text = (tmp_path / "reports" / "results.json").read_text()
    results = json.loads(text, parse_constant=pytest.fail)
    assert [row["x"] for row in results["studies"][0]["exhibits"][0]["items"][0]] == ["inf", None]


@pytest.mark.parametrize(
    ("command", "rows", "message"),
    [
        ("run", "a,10,2.7", "number 1 is 2.7"),
        ("run", "a,10,3\nb,10,-1", "number 2 of 'converted' is -1"),
        ("evidence", "a,10,11", "number 1 of 'converted' is 11"),
        ("evidence", "", "no rows"),
    ],
)
def test_impossible_data_exit_with_2(cli, tmp_path, command, rows, message):
    table = f"arm,visitors,converted\n{rows}\n"
    done = cli(command, "m.py", "--data=t.csv", "--variant=one rate", m_py=CONVERSION, t_csv=table)
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr
    assert not (tmp_path / "reports").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "bernoulli", "--out", "."], "index.html exists and was not written by bayescheck"),
        (["run", "bernoulli", "--draws-from", "fit.nc"], "--variant"),
        (["evidence", "bernoulli", "--method", "guess"], "guess"),
    ],
)
def test_mistaken_options_exit_with_2(cli, tmp_path, arguments, message):
    done = cli(*arguments, index_html="mine")
    assert done.exit_code == 2
    assert message in done.stderr
    assert (tmp_path / "index.html").read_text() == "mine"


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_ctrl_c_stops_the_workers_and_writes_nothing(tmp_path):
    (tmp_path / "m.py").write_text(
        "import time\nVARIANTS = {'a': {}, 'b': {}}\n"
        "def model(data):\n    print('working', flush=True)\n    time.sleep(600)\n"
    )
    command = [sys.executable, "-m", "bayescheck", "run", "m.py", "--cores=2"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        assert "working" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        # The pipe closes only when every worker has gone.
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert errors.replace("working", "").strip() == "Interrupted."
    assert not (tmp_path / "reports").exists()
